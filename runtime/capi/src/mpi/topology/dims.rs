//! The most even grid for a number of ranks.

/// A search among the ways to write a number as a product of falling factors.
struct Search {
    /// All of the number's divisors, rising.
    divisors: Vec<u64>,
    /// Its prime factors, rising.
    primes: Vec<u64>,
    chosen: Vec<u64>,
    /// The most even factors so far, and by how much their first exceeds their last.
    best: (Vec<u64>, u64),
}

impl Search {
    /// Tries the ways to split `left` into `count` more factors, smallest first.
    fn extend(&mut self, left: u64, count: u32) {
        if count == 0 {
            let spread = self.chosen[0] - self.chosen[self.chosen.len() - 1];
            if spread < self.best.1 {
                self.best = (self.chosen.clone(), spread);
            }
            return;
        }
        // The next factor is the largest of those to come.
        let least =
            self.primes.iter().rfind(|&&prime| left.is_multiple_of(prime)).map_or(1, |p| *p);
        let most = self.chosen.last().map_or(left, |&last| last.min(left));
        let is_too_small = |&factor: &u64| factor < least || factor.saturating_pow(count) < left;
        for at in self.divisors.partition_point(is_too_small)..self.divisors.len() {
            let factor = self.divisors[at];
            // To do better, each later factor must be at least this.
            let floor = (self.chosen.first().unwrap_or(&factor) + 1).saturating_sub(self.best.1);
            if factor > most || floor.saturating_pow(count - 1) > left / factor {
                return;
            }
            if left.is_multiple_of(factor) {
                self.chosen.push(factor);
                self.extend(left / factor, count - 1);
                self.chosen.pop();
            }
        }
    }
}

/// Splits `number`, which is positive, into `count` falling factors whose first and last are as
/// close as can be. Of equally even ways it takes the one whose first factors are smallest.
pub(super) fn factors(number: u32, count: usize) -> Option<Vec<u32>> {
    if count == 0 {
        return (number == 1).then(Vec::new);
    }
    let number = u64::from(number);
    let small = (1..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor));
    let mut divisors = Vec::from_iter(small.flat_map(|divisor| [divisor, number / divisor]));
    divisors.sort_unstable();
    divisors.dedup();
    let mut primes = Vec::new();
    for &divisor in &divisors[1..] {
        if !primes.iter().any(|&prime| divisor.is_multiple_of(prime)) {
            primes.push(divisor);
        }
    }
    let mut search = Search { divisors, primes, chosen: Vec::new(), best: (Vec::new(), u64::MAX) };
    // No number has 32 factors above 1.
    search.extend(number, count.min(32) as u32);
    let found = search.best.0.into_iter().map(|factor| factor as u32);
    Some(found.chain(std::iter::repeat(1)).take(count).collect())
}
