//! The 16-byte reals: C's `long double` and Fortran's `real(16)`.

use bytemuck::{Pod, Zeroable};

use super::soft::{DOUBLE, Magnitude, QUAD, X87};
use crate::number::{Arithmetic, Ordered};

/// C's `long double`: [`F80`] on x86-64, and [`F128`] elsewhere.
#[cfg(target_arch = "x86_64")]
pub type LongDouble = F80;

/// C's `long double`: [`F80`] on x86-64, and [`F128`] elsewhere.
#[cfg(not(target_arch = "x86_64"))]
pub type LongDouble = F128;

macro_rules! wide_real {
    ($(#[$doc:meta])* $name:ident, $format:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(u128);

        impl $name {
            /// The number with this encoding.
            pub const fn from_bits(bits: u128) -> Self {
                Self(bits)
            }

            /// The encoding.
            pub const fn to_bits(self) -> u128 {
                self.0
            }

            /// The nearest `f64`.
            pub fn to_f64(self) -> f64 {
                f64::from_bits(DOUBLE.encode($format.decode(self.0)) as u64)
            }
        }

        impl From<f64> for $name {
            fn from(value: f64) -> Self {
                Self($format.encode(DOUBLE.decode(value.to_bits().into())))
            }
        }

        impl Arithmetic for $name {
            fn plus(self, other: Self) -> Self {
                Self($format.encode($format.decode(self.0).add($format.decode(other.0))))
            }

            fn times(self, other: Self) -> Self {
                Self($format.encode($format.decode(self.0).mul($format.decode(other.0))))
            }
        }

        impl Ordered for $name {
            fn is_nan(self) -> bool {
                $format.decode(self.0).magnitude == Magnitude::Nan
            }

            fn is_below(self, other: Self) -> bool {
                $format.decode(self.0).is_below($format.decode(other.0))
            }
        }
    };
}

wide_real! {
    /// An x87 extended-precision number in the low 80 of 128 bits, computed in software.
    F80, X87
}

wide_real! {
    /// An IEEE binary128 number, computed in software.
    F128, QUAD
}
