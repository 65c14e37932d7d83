//! What each built-in operator does to two elements. This is the only place that says so.

use half::{bf16, f16};
use num_complex::Complex;
use scoll_core_types::Op;

use crate::element::sealed::Sealed;
use crate::float::half::{narrow, widen};
use crate::number::{Arithmetic, Ordered};
use crate::{Element, F128, Locatable, Located, LongDouble, Operator, Reduction};

/// A built-in operator that fits the element type `T`.
#[diagnostic::on_unimplemented(
    message = "the operator `{Self}` does not work on `{T}`",
    note = "the documentation of scoll-op-kernels lists the types that each operator fits"
)]
pub trait Combine<T>: Copy + Sealed {
    /// Its place in the operator table.
    const OP: Op;

    /// `left op right`.
    fn combine(left: T, right: T) -> T;
}

macro_rules! integers {
    ($($int:ty)*) => {$(
        impl Arithmetic for $int {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }

        impl Ordered for $int {
            #[inline(always)]
            fn is_nan(self) -> bool {
                false
            }

            #[inline(always)]
            fn is_below(self, other: Self) -> bool {
                self < other
            }

            // AVX2 has no 64-bit minimum, and the compiler would turn a plain choice into masked
            // stores, which are slow.
            #[inline(always)]
            fn pick(self, other: Self, take_other: bool) -> Self {
                let mask = Self::from(take_other).wrapping_neg();
                match Self::BITS {
                    64 if cfg!(target_arch = "x86_64") => (self | mask) & (other | !mask),
                    _ if take_other => other,
                    _ => self,
                }
            }
        }
    )*};
}

macro_rules! native_reals {
    ($($real:ty: $bits:ty),*) => {$(
        impl Arithmetic for $real {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
        }

        impl Arithmetic for Complex<$real> {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
        }

        // A bare comparison is one vector instruction, and yields its second operand for a NaN or
        // for two zeros. Making it both ways round and merging the bits settles those cases.
        impl Ordered for $real {
            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }

            #[inline(always)]
            fn is_below(self, other: Self) -> bool {
                self.total_cmp(&other).is_lt()
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                let bare = if self > other { self } else { other }.to_bits();
                let nan = <$bits>::from(self.is_nan() | other.is_nan()).wrapping_neg();
                // It is negative only if both are, which orders the two zeros.
                Self::from_bits(bare & (self.to_bits() | <$bits>::MAX >> 1) | nan)
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let bare = |a: Self, b: Self| if a < b { a } else { b }.to_bits();
                Self::from_bits(bare(self, other) | bare(other, self))
            }
        }
    )*};
}

// An `f32` has more than twice the digits of either, so rounding twice equals rounding once.
macro_rules! half_reals {
    ($($real:ty: $widen:expr, $narrow:expr;)*) => {$(
        impl Arithmetic for $real {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $narrow($widen(self) + $widen(other))
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $narrow($widen(self) * $widen(other))
            }
        }

        impl Ordered for $real {
            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }

            #[inline(always)]
            fn is_below(self, other: Self) -> bool {
                let key = |x: Self| x.to_bits() as i16 ^ (x.to_bits() as i16 >> 15 & i16::MAX);
                key(self) < key(other)
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 u8 u16 u32 u64);
native_reals!(f32: u32, f64: u64);
half_reals! {
    f16: widen, narrow;
    bf16: |x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16), bf16::from_f32;
}

/// A NaN wins, then the value that `beats` the other, then the lower index.
#[inline(always)]
fn locate<T: Locatable + Ordered>(
    a: Located<T>,
    b: Located<T>,
    beats: fn(T, T) -> bool,
) -> Located<T> {
    let wins = |x: T, y: T| !y.is_nan() && (x.is_nan() || beats(x, y));
    if wins(b.value, a.value) || !wins(a.value, b.value) && b.index < a.index { b } else { a }
}

macro_rules! operator {
    ($(#[$doc:meta])* $op:ident, |$left:ident, $right:pat_param| $body:expr, $($class:ident)+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $op;

        impl Sealed for $op {}

        $(operator!(@$class $op, |$left, $right| $body);)+
    };
    (@integer $($rest:tt)*) => { operator!(@each [i8, i16, i32, i64, u8, u16, u32, u64] $($rest)*); };
    (@real $($rest:tt)*) => {
        operator!(@each [f16, bf16, f32, f64, F128] $($rest)*);
        #[cfg(target_arch = "x86_64")]
        operator!(@each [LongDouble] $($rest)*);
    };
    (@complex $($rest:tt)*) => { operator!(@each [Complex<f32>, Complex<f64>] $($rest)*); };
    (@atomic $($rest:tt)*) => { operator!(@each [i32, i64] $($rest)*); };
    (@located $($rest:tt)*) => {
        operator!(@each [Located<i16>, Located<i32>, Located<i64>] $($rest)*);
        operator!(@each [Located<f32>, Located<f64>, Located<LongDouble>] $($rest)*);
    };
    (@each [$($element:ty),*] $op:ident, |$left:ident, $right:pat_param| $body:expr) => {$(
        impl Combine<$element> for $op {
            const OP: Op = Op::$op;

            #[inline(always)]
            fn combine($left: $element, $right: $element) -> $element {
                $body
            }
        }
    )*};
}

operator! {
    /// Bitwise and.
    And, |a, b| a & b, integer
}
operator! {
    /// Bitwise or.
    Or, |a, b| a | b, integer
}
operator! {
    /// Bitwise exclusive or.
    Xor, |a, b| a ^ b, integer
}
operator! {
    /// The greater. A NaN gives NaN, and -0 < +0.
    Max, |a, b| a.greater(b), integer real
}
operator! {
    /// The lesser. A NaN gives NaN, and -0 < +0.
    Min, |a, b| a.lesser(b), integer real
}
operator! {
    /// The sum. Integers wrap.
    Sum, |a, b| a.plus(b), integer real complex
}
operator! {
    /// The product. Integers wrap; complex numbers use the plain four-product formula.
    Prod, |a, b| a.times(b), integer real complex
}
operator! {
    /// Stores the input. It serves atomics, and is no reduction.
    Swap, |a, _| a, atomic
}
operator! {
    /// 1 if neither is zero, else 0.
    LogicalAnd, |a, b| ((a != 0) & (b != 0)).into(), integer
}
operator! {
    /// 1 if either is not zero, else 0.
    LogicalOr, |a, b| (a | b != 0).into(), integer
}
operator! {
    /// 1 if just one is zero, else 0.
    LogicalXor, |a, b| ((a != 0) ^ (b != 0)).into(), integer
}
operator! {
    /// The value that [`Min`] picks, with the lowest index at which it occurs.
    MinLoc, |a, b| locate(a, b, |x, y| x.is_below(y)), located
}
operator! {
    /// The value that [`Max`] picks, with the lowest index at which it occurs.
    MaxLoc, |a, b| locate(a, b, |x, y| y.is_below(x)), located
}

macro_rules! reductions {
    ($($op:ident)*) => {$(
        impl<T: Element> Operator<'_, T> for $op where $op: Combine<T> {
            #[inline]
            fn reduction(self) -> Reduction<'static> {
                Reduction::Builtin(Op::$op, T::TYPE)
            }
        }
    )*};
}

reductions!(And Or Xor Max Min Sum Prod LogicalAnd LogicalOr LogicalXor MinLoc MaxLoc);
