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

/// Positions of the counters that follow the digits.
const NANS: usize = DIGITS;
const INFINITIES: [usize; 2] = [DIGITS + 1, DIGITS + 2];
const NEGATIVE_ZEROS: usize = DIGITS + 3;
const OTHER_TERMS: usize = DIGITS + 4;
const WORDS: usize = DIGITS + 5;

const SIGN: u64 = 1 << 63;
const FRACTION: u64 = (1 << 52) - 1;
const TOP_EXPONENT: u64 = 0x7ff;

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

    #[inline(always)]
    fn add_digits(&mut self, digits: u64, position: u64, negative: bool) {
        let digits = if negative { -(digits as i64) } else { digits as i64 };
        let (word, shift) = ((position / u64::from(DIGIT)) as usize, position as u32 % DIGIT);
        self.words[word] += i64::from((digits as u32) << shift);
        self.words[word + 1] += digits >> (DIGIT - shift);
    }

    /// Adds a zero, a subnormal number, an infinity or a NaN.
    fn add_unusual(&mut self, term: f64) {
        let negative = term.is_sign_negative();
        if term.is_nan() {
            self.words[NANS] += 1;
        } else if term.is_infinite() {
            self.words[INFINITIES[usize::from(negative)]] += 1;
        } else if term.to_bits() == SIGN {
            self.words[NEGATIVE_ZEROS] += 1;
            self.words[OTHER_TERMS] -= 1;
        } else {
            self.add_digits(term.to_bits() & FRACTION, 1, negative);
        }
    }

    fn number(&self) -> Number {
        let present = |counter: usize| self.words[counter] != 0;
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
            let negative = present(NEGATIVE_ZEROS) && !present(OTHER_TERMS);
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
        let mut count = BATCH;
        while count == BATCH {
            count = 0;
            for term in terms.by_ref().take(BATCH) {
                let bits = f64::to_bits(term);
                match bits >> 52 & TOP_EXPONENT {
                    0 | TOP_EXPONENT => self.add_unusual(term),
                    exponent => self.add_digits(bits & FRACTION | 1 << 52, exponent, bits >= SIGN),
                }
                count += 1;
            }
            self.words[OTHER_TERMS] += count as i64;
            self.carry();
        }
    }
}

impl<T: Into<f64>> FromIterator<T> for ExactSum<T> {
    fn from_iter<I: IntoIterator<Item = T>>(terms: I) -> Self {
        let mut sum = Self::default();
        sum.extend(terms);
        sum
    }
}
