//! Kernels for the few types of MPI, mostly Fortran's, that the operator table lacks.
//!
//! All of it is `#[inline]`, so that only a program that calls it gets any code.

use crate::float::soft::{QUAD, X87};
use crate::{Combine, F128, Located, LongDouble, Op, UserKernel, UserOp, f16};
use crate::{MaxLoc, MinLoc, Prod, Sum};

/// An element that has kernels of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rare {
    /// `i128`.
    Int128,
    /// The real and the imaginary part, as `f16`.
    HalfComplex,
    /// The real and the imaginary part, as [`LongDouble`].
    LongDoubleComplex,
    /// The real and the imaginary part, as [`F128`].
    QuadComplex,
    /// A value and its index, both `f32`.
    FloatPair,
    /// A value and its index, both `f64`.
    DoublePair,
}

macro_rules! kernel {
    ($type:ty, $combine:expr) => {
        &const { UserOp::<$type, fn($type, $type) -> $type>::commutative($combine) }
    };
}

macro_rules! complex {
    ($op:expr, $real:ty, $minus_one:expr) => {
        match $op {
            Op::Sum => {
                kernel!([$real; 2], |[a, b], [c, d]| [Sum::combine(a, c), Sum::combine(b, d)])
            }
            Op::Prod => kernel!([$real; 2], |[a, b], [c, d]| {
                let (plus, times) = (Sum::combine, Prod::combine);
                [plus(times(a, c), times($minus_one, times(b, d))), plus(times(a, d), times(b, c))]
            }),
            _ => return None,
        }
    };
}

macro_rules! pair {
    ($op:expr, $real:ty) => {
        match $op {
            Op::MinLoc => pair!(@with MinLoc, $real),
            Op::MaxLoc => pair!(@with MaxLoc, $real),
            _ => return None,
        }
    };
    (@with $op:ident, $real:ty) => {
        kernel!([$real; 2], |a, b| {
            let by_index = if a[1] <= b[1] { [a, b] } else { [b, a] };
            let best = $op::combine(Located::new(by_index[0][0], 0), Located::new(by_index[1][0], 1));
            [best.value, by_index[best.index as usize][1]]
        })
    };
}

impl Rare {
    /// The kernel of an operator, if that fits the type.
    #[inline]
    pub fn kernel(self, op: Op) -> Option<&'static dyn UserKernel> {
        Some(match self {
            Self::HalfComplex => complex!(op, f16, f16::NEG_ONE),
            Self::LongDoubleComplex => complex!(op, LongDouble, LongDouble::from(-1.0)),
            Self::QuadComplex => complex!(op, F128, F128::from(-1.0)),
            Self::FloatPair => pair!(op, f32),
            Self::DoublePair => pair!(op, f64),
            Self::Int128 => match op {
                Op::Sum => kernel!(i128, i128::wrapping_add),
                Op::Prod => kernel!(i128, i128::wrapping_mul),
                Op::Min => kernel!(i128, i128::min),
                Op::Max => kernel!(i128, i128::max),
                Op::And => kernel!(i128, |a, b| a & b),
                Op::Or => kernel!(i128, |a, b| a | b),
                Op::Xor => kernel!(i128, |a, b| a ^ b),
                Op::LogicalAnd => kernel!(i128, |a, b| (a != 0 && b != 0).into()),
                Op::LogicalOr => kernel!(i128, |a, b| (a != 0 || b != 0).into()),
                Op::LogicalXor => kernel!(i128, |a, b| ((a != 0) != (b != 0)).into()),
                _ => return None,
            },
        })
    }
}

/// The IEEE binary128 encoding of an x87 number.
#[inline]
pub fn x87_to_quad(bits: u128) -> u128 {
    QUAD.encode(X87.decode(bits))
}

/// The x87 number that is nearest to an IEEE binary128 one.
#[inline]
pub fn quad_to_x87(bits: u128) -> u128 {
    X87.encode(QUAD.decode(bits))
}
