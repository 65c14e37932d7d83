//! The most even grid for a number of ranks.

use crate::Result;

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
fn factors(number: u32, count: usize) -> Option<Vec<u32>> {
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

/// Replaces the zeros among `lengths` so that the grid has `size` ranks. The new lengths fall, and
/// their first and last are as close as can be.
pub fn fill_dimensions(size: i32, lengths: &mut [i32]) -> Result {
    ensure!(size > 0, Dims, "a grid cannot have {size} ranks");
    let divide = |left: i32, &len: &i32| (len > 0 && left % len == 0).then(|| left / len);
    let left = lengths.iter().filter(|&&len| len != 0).try_fold(size, divide);
    let open = Vec::from_iter(lengths.iter_mut().filter(|len| **len == 0));
    let factors = left
        .and_then(|left| factors(left as u32, open.len()))
        .ok_or_else(|| fail!(Dims, "the given dimensions do not make {size} ranks"))?;
    open.into_iter().zip(factors).for_each(|(len, factor)| *len = factor as i32);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The least spread of any `count` factors of `number`, with those before within `low..=high`.
    fn least_spread(number: u32, count: usize, low: u32, high: u32) -> Option<u32> {
        if count == 0 {
            return (number == 1).then_some(high - low);
        }
        let divisors = (1..=number.min(low)).filter(|&divisor| number.is_multiple_of(divisor));
        divisors.filter_map(|it| least_spread(number / it, count - 1, it, high.max(it))).min()
    }

    #[test]
    fn no_other_grid_is_more_even() {
        for (number, count) in
            (1..600).chain([4620, 13_860]).flat_map(|n| (1..6).map(move |c| (n, c)))
        {
            let found = factors(number, count).unwrap();
            assert!(found.iter().product::<u32>() == number && found.iter().rev().is_sorted());
            let spread = found[0] - found[count - 1];
            assert_eq!(Some(spread), least_spread(number, count, u32::MAX, 0), "{found:?}");
        }
    }

    #[test]
    fn the_hardest_numbers_end() {
        // The first has the most divisors of any int, and the last is prime.
        for number in [2_095_133_040, 1 << 30, 720_720 * 2971, i32::MAX as u32] {
            for count in (1..20).chain([31, 40]) {
                assert_eq!(factors(number, count).unwrap().iter().product::<u32>(), number);
            }
        }
    }

    #[test]
    fn given_lengths_stay() {
        let mut lengths = [0, 3, 0];
        fill_dimensions(36, &mut lengths).unwrap();
        assert_eq!(lengths, [4, 3, 3]);
        assert!(fill_dimensions(7, &mut [0, 3]).is_err() && fill_dimensions(6, &mut [3]).is_err());
    }
}
