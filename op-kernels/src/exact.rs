//! Sums of floats with no rounding until the end.

use core::marker::PhantomData;

use crate::float::soft::{DOUBLE, Magnitude, Number, SINGLE};

/// Each word holds this many bits of the fixed-point sum, and carries in the rest.
const DIGIT: u32 = 32;
/// Words for every bit of a finite `f64`, and for the carries of 2^64 terms.
const DIGITS: usize = 68;
/// The exponent of the fixed-point sum's last bit: half the smallest `f64`.
const LEAST_EXPONENT: i32 = -1075;
/// A term adds less than 2^53 to a word, so this many cannot overflow one.
const BATCH: usize = 1000;

/// From this many terms, it pays to clear and search a bin for every exponent.
const MANY: usize = 1 << 14;

/// Positions of the counters that follow the digits.
const NANS: usize = DIGITS;
const INFINITIES: [usize; 2] = [DIGITS + 1, DIGITS + 2];
/// Terms in batches of either kind. Negative terms add up to zero only if all are -0.
const ALL_NEGATIVE: usize = DIGITS + 3;
const NOT_ALL_NEGATIVE: usize = DIGITS + 4;
const WORDS: usize = DIGITS + 5;

const SIGN: u64 = 1 << 63;
const FRACTION: u64 = (1 << 52) - 1;
const EXPONENT: u64 = 0x7ff << 52;

/// The exact sum of any number of `f32` or `f64`, rounded once when it is read. The result does
/// not depend on the order of the terms, or on how they were divided among sums that are merged.
///
/// Infinities, NaNs and the sign of zero come out as in IEEE addition; an empty sum is +0.
///
/// ```
/// # use scoll_op_kernels::ExactSum;
/// let sum: ExactSum<f64> = [1e16, 1.0, -1e16, 1.0].into_iter().collect();
/// assert_eq!(sum.value(), 2.0);
/// ```
#[derive(Clone, Debug)]
pub struct ExactSum<T> {
    words: [i64; WORDS],
    term: PhantomData<T>,
}

impl<T> Default for ExactSum<T> {
    fn default() -> Self {
        Self { words: [0; WORDS], term: PhantomData }
    }
}

impl<T> ExactSum<T> {
    /// Adds all of another sum.
    pub fn merge(&mut self, other: &Self) {
        self.words
            .iter_mut()
            .zip(other.words)
            .for_each(|(word, more)| *word = word.wrapping_add(more));
        self.carry();
    }

    /// Lets `add_words` replace the sum's words by their element-wise sum with those of up to
    /// 2^30 other sums, which merges them all. An integer allreduce does that.
    pub fn merge_with<R>(&mut self, add_words: impl FnOnce(&mut [i64]) -> R) -> R {
        let result = add_words(&mut self.words);
        self.carry();
        result
    }

    /// Leaves every digit but the top one, which has the sign, within `0..2^DIGIT`.
    fn carry(&mut self) {
        let mut carried = 0;
        for word in &mut self.words[..DIGITS - 1] {
            let sum = word.wrapping_add(carried);
            (*word, carried) = (i64::from(sum as u32), sum >> DIGIT);
        }
        self.words[DIGITS - 1] = self.words[DIGITS - 1].wrapping_add(carried);
    }

    /// Adds `digits`, below 2^53, at the sign and exponent that are the top 12 bits of an `f64`.
    #[inline(always)]
    fn add_digits(&mut self, head: usize, digits: u64, words_up: usize) {
        let (sign, position) = (-(head as i64 >> 11), (head as u32 & 0x7ff).max(1));
        let digits = (digits as i64 ^ sign) - sign;
        let (word, shift) = ((position / DIGIT) as usize + words_up, position % DIGIT);
        self.words[word] += i64::from((digits as u32) << shift);
        self.words[word + 1] += digits >> (DIGIT - shift);
    }

    /// Passes each finite term's head and digits to `add`, and returns the number of terms. Only
    /// an infinity or a NaN takes a branch, since zeros are common and come at random.
    #[inline(always)]
    fn split(
        &mut self,
        terms: impl Iterator<Item = f64>,
        mut add: impl FnMut(&mut Self, usize, u64),
    ) -> usize {
        let (count, signs) = terms.map(f64::to_bits).fold((0, SIGN), |(count, signs), bits| {
            match bits & EXPONENT {
                EXPONENT => self.count_special(f64::from_bits(bits)),
                exponent => {
                    add(self, (bits >> 52) as usize, bits & FRACTION | exponent.min(1 << 52))
                }
            }
            (count + 1, signs & bits)
        });
        self.words[if signs == SIGN { ALL_NEGATIVE } else { NOT_ALL_NEGATIVE }] += count as i64;
        self.carry();
        count
    }

    /// Sums the terms of each sign and exponent apart first, which takes no shifting.
    #[inline(never)]
    fn add_many(&mut self, terms: impl Iterator<Item = f64>) {
        let mut bins = [0u64; 1 << 12];
        self.split(terms, |sum, head, digits| match bins[head].checked_add(digits) {
            Some(more) => bins[head] = more,
            None => sum.add_bin(head, core::mem::replace(&mut bins[head], digits)),
        });
        bins.into_iter()
            .enumerate()
            .filter(|&(_, bin)| bin != 0)
            .for_each(|(head, bin)| self.add_bin(head, bin));
    }

    #[cold]
    fn add_bin(&mut self, head: usize, bin: u64) {
        self.add_digits(head, u64::from(bin as u32), 0);
        self.add_digits(head, bin >> DIGIT, 1);
        self.carry();
    }

    #[cold]
    fn count_special(&mut self, term: f64) {
        self.words[if term.is_nan() { NANS } else { INFINITIES[usize::from(term < 0.0)] }] += 1;
    }

    fn number(&self) -> Number {
        let present = |counter: usize| self.words.get(counter) != Some(&0);
        let [rising, falling] = INFINITIES.map(present);
        if present(NANS) || rising || falling {
            let nan = present(NANS) || rising && falling;
            let magnitude = if nan { Magnitude::Nan } else { Magnitude::Infinite };
            return Number { negative: falling && !nan, magnitude };
        }
        let negative = self.words[DIGITS - 1] < 0;
        let sign = if negative { -1 } else { 1 };
        let mut absolute =
            Self { words: self.words.map(|word| word.wrapping_mul(sign)), term: PhantomData };
        absolute.carry();
        let Some(top) = absolute.words[..DIGITS].iter().rposition(|&word| word != 0) else {
            let negative = present(ALL_NEGATIVE) && !present(NOT_ALL_NEGATIVE);
            return Number { negative, magnitude: Magnitude::Zero };
        };
        // Three words hold more digits than an `f64`; lower ones only break ties.
        let (lower, leading) = absolute.words[..=top].split_at(top.saturating_sub(2));
        let digits = leading.iter().rev().fold(0, |digits, &word| digits << DIGIT | word as u128);
        let digits = digits | u128::from(lower.iter().any(|&word| word != 0));
        let exponent = LEAST_EXPONENT + (lower.len() as u32 * DIGIT) as i32;
        Number { negative, magnitude: Magnitude::new(digits, exponent) }
    }
}

impl ExactSum<f64> {
    /// The `f64` nearest to the sum.
    pub fn value(&self) -> f64 {
        f64::from_bits(DOUBLE.encode(self.number()) as u64)
    }
}

impl ExactSum<f32> {
    /// The `f32` nearest to the sum.
    pub fn value(&self) -> f32 {
        f32::from_bits(SINGLE.encode(self.number()) as u32)
    }
}

impl<T: Into<f64>> Extend<T> for ExactSum<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, terms: I) {
        let mut terms = terms.into_iter().map(Into::into);
        // The bins take 32 KiB of stack, which a microcontroller may not have.
        if cfg!(target_pointer_width = "64") && terms.size_hint().0 >= MANY {
            return self.add_many(terms);
        }
        while self
            .split(terms.by_ref().take(BATCH), |sum, head, digits| sum.add_digits(head, digits, 0))
            == BATCH
        {}
    }
}

impl<T: Into<f64>> FromIterator<T> for ExactSum<T> {
    fn from_iter<I: IntoIterator<Item = T>>(terms: I) -> Self {
        let mut sum = Self::default();
        sum.extend(terms);
        sum
    }
}
