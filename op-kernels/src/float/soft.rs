//! IEEE 754 addition, multiplication and rounding to nearest even, for any binary format of up
//! to 113 digits.

/// The layout of a binary floating-point format.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    /// Digits of the significand, the leading one included.
    precision: u32,
    exponent_bits: u32,
    /// Whether the leading digit is stored, as x87 does.
    explicit: bool,
}

pub(crate) const SINGLE: Format = Format { precision: 24, exponent_bits: 8, explicit: false };
pub(crate) const DOUBLE: Format = Format { precision: 53, exponent_bits: 11, explicit: false };
pub(crate) const X87: Format = Format { precision: 64, exponent_bits: 15, explicit: true };
pub(crate) const QUAD: Format = Format { precision: 113, exponent_bits: 15, explicit: false };

/// A number apart from any format.
#[derive(Clone, Copy)]
pub(crate) struct Number {
    pub(crate) negative: bool,
    pub(crate) magnitude: Magnitude,
}

/// Ordered by size, as long as `digits` is normalised.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Magnitude {
    Zero,
    /// `digits * 2^exponent`. The top digit is bit 126, and bit 0 stands for any lost below it.
    Finite {
        exponent: i32,
        digits: u128,
    },
    Infinite,
    Nan,
}

use Magnitude::{Finite, Infinite, Nan, Zero};

const TOP: u32 = 126;

/// Shifts right, and sets the last bit if any set bit is lost.
fn shift_sticky(digits: u128, by: u32) -> u128 {
    let by = by.min(127);
    digits >> by | u128::from(digits & ((1 << by) - 1) != 0)
}

impl Magnitude {
    /// `digits * 2^exponent`.
    pub(crate) fn new(digits: u128, exponent: i32) -> Self {
        let Some(top) = digits.checked_ilog2() else { return Zero };
        let digits = if top > TOP { shift_sticky(digits, 1) } else { digits << (TOP - top) };
        Finite { exponent: exponent + top as i32 - TOP as i32, digits }
    }
}

impl Number {
    pub(crate) fn add(self, other: Self) -> Self {
        let (big, small) =
            if self.magnitude >= other.magnitude { (self, other) } else { (other, self) };
        let opposed = big.negative != small.negative;
        let magnitude = match (big.magnitude, small.magnitude) {
            (Infinite, Infinite) if opposed => Nan,
            (Finite { exponent, digits }, Finite { exponent: lower, digits: lesser }) => {
                let lesser = shift_sticky(lesser, exponent.abs_diff(lower));
                Magnitude::new(if opposed { digits - lesser } else { digits + lesser }, exponent)
            }
            (magnitude, _) => magnitude,
        };
        Self { negative: big.negative && !(opposed && magnitude == Zero), magnitude }
    }

    pub(crate) fn mul(self, other: Self) -> Self {
        let magnitude = match (self.magnitude, other.magnitude) {
            (Nan, _) | (_, Nan) | (Infinite, Zero) | (Zero, Infinite) => Nan,
            (Infinite, _) | (_, Infinite) => Infinite,
            (Zero, _) | (_, Zero) => Zero,
            (Finite { exponent: e, digits: a }, Finite { exponent: f, digits: b }) => {
                let halves = |x: u128| (x >> 64, u128::from(x as u64));
                let ((a1, a0), (b1, b0)) = (halves(a), halves(b));
                let (carry, lowest) = halves(a0 * b0);
                // Both factors are below 2^127, so this sum fits.
                let (middle, low) = halves(a1 * b0 + a0 * b1 + carry);
                Magnitude::new((a1 * b1 + middle) | u128::from(low | lowest != 0), e + f + 128)
            }
        };
        Self { negative: self.negative != other.negative, magnitude }
    }

    /// The order in which -0 is below +0. It means nothing for a NaN.
    pub(crate) fn is_below(self, other: Self) -> bool {
        match (self.negative, other.negative) {
            (false, false) => self.magnitude < other.magnitude,
            (true, true) => self.magnitude > other.magnitude,
            (negative, _) => negative,
        }
    }
}

impl Format {
    const fn stored_digits(self) -> u32 {
        self.precision - !self.explicit as u32
    }

    const fn top_exponent(self) -> u32 {
        (1 << self.exponent_bits) - 1
    }

    /// The exponent of the last digit of a subnormal number.
    const fn least_exponent(self) -> i32 {
        2 - (self.top_exponent() / 2 + self.precision) as i32
    }

    #[inline]
    pub(crate) fn decode(self, bits: u128) -> Number {
        let (stored, leading) = (self.stored_digits(), 1 << (self.precision - 1));
        let biased = (bits >> stored) as u32 & self.top_exponent();
        let implied = if biased == 0 || self.explicit { 0 } else { leading };
        let digits = bits & ((1 << stored) - 1) | implied;
        let magnitude = match biased {
            0 => Magnitude::new(digits, self.least_exponent()),
            _ if biased == self.top_exponent() && digits == leading => Infinite,
            // x87 also takes a missing leading digit as invalid.
            _ if biased == self.top_exponent() || digits < leading => Nan,
            _ => Magnitude::new(digits, self.least_exponent() + biased as i32 - 1),
        };
        Number { negative: bits >> (stored + self.exponent_bits) & 1 == 1, magnitude }
    }

    #[inline]
    pub(crate) fn encode(self, number: Number) -> u128 {
        let (stored, leading) = (self.stored_digits(), 1 << (self.precision - 1));
        let infinity = (self.top_exponent(), leading);
        let (biased, digits) = match number.magnitude {
            Zero => (0, 0),
            Finite { exponent, digits } => self.round(digits, exponent).min(infinity),
            Infinite => infinity,
            Nan => (self.top_exponent(), leading | leading >> 1),
        };
        let head = u32::from(number.negative) << self.exponent_bits | biased;
        u128::from(head) << stored | digits & ((1 << stored) - 1)
    }

    /// The biased exponent and the digits, leading one included, of the nearest number.
    fn round(self, digits: u128, exponent: i32) -> (u32, u128) {
        let last = (exponent + (TOP + 1 - self.precision) as i32).max(self.least_exponent());
        let guarded = shift_sticky(digits, last.abs_diff(exponent) - 2);
        let rounded = (guarded + 1 + (guarded >> 2 & 1)) >> 2;
        let carried = (rounded >> self.precision) as u32;
        let normal = rounded >> (self.precision - 1) != 0;
        (last.abs_diff(self.least_exponent()) + carried + u32::from(normal), rounded >> carried)
    }
}
