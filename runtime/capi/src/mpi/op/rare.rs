//! The predefined operators on the few types, mostly Fortran's, that the operator table lacks.

use scoll_core_types::Op::{self, *};
use scoll_runtime::scoll::kernels::{self, Combine, Element, UserKernel};
use scoll_runtime::{F128, Located, LongDouble, UserOp, f16};

use super::Operand::{self, *};

macro_rules! kernel {
    ($type:ty, $combine:expr) => {{
        static KERNEL: UserOp<$type, fn($type, $type) -> $type> = UserOp::commutative($combine);
        &KERNEL
    }};
}

fn combine<T: Element>(op: impl Combine<T>, left: T, right: T) -> T {
    let mut result = [right];
    kernels::reduce(&[left], &mut result, op).expect("both have one element");
    result[0]
}

macro_rules! complex {
    ($op:expr, $real:ty, $minus_one:expr) => {
        match $op {
            Sum => kernel!([$real; 2], |a, b| [0, 1].map(|at| combine(kernels::Sum, a[at], b[at]))),
            Prod => kernel!([$real; 2], |[a, b], [c, d]| {
                let (plus, times) =
                    (|x, y| combine(kernels::Sum, x, y), |x, y| combine(kernels::Prod, x, y));
                [plus(times(a, c), times($minus_one, times(b, d))), plus(times(a, d), times(b, c))]
            }),
            _ => return None,
        }
    };
}

/// Fortran's pairs, whose index is a real number too.
macro_rules! pair {
    ($op:expr, $real:ty) => {
        match $op {
            MinLoc => pair!(@with kernels::MinLoc, $real),
            MaxLoc => pair!(@with kernels::MaxLoc, $real),
            _ => return None,
        }
    };
    (@with $op:expr, $real:ty) => {
        kernel!([$real; 2], |a, b| {
            let by_index = if a[1] <= b[1] { [a, b] } else { [b, a] };
            let best = combine($op, Located::new(by_index[0][0], 0), Located::new(by_index[1][0], 1));
            [best.value, by_index[best.index as usize][1]]
        })
    };
}

pub(super) fn kernel(op: Op, operand: Operand) -> Option<&'static dyn UserKernel> {
    Some(match operand {
        Table(_) => return None,
        HalfComplex => complex!(op, f16, f16::NEG_ONE),
        LongDoubleComplex => complex!(op, LongDouble, LongDouble::from(-1.0)),
        QuadComplex => complex!(op, F128, F128::from(-1.0)),
        FloatPair => pair!(op, f32),
        DoublePair => pair!(op, f64),
        Int128 => match op {
            Sum => kernel!(i128, i128::wrapping_add),
            Prod => kernel!(i128, i128::wrapping_mul),
            Min => kernel!(i128, i128::min),
            Max => kernel!(i128, i128::max),
            And => kernel!(i128, |a, b| a & b),
            Or => kernel!(i128, |a, b| a | b),
            Xor => kernel!(i128, |a, b| a ^ b),
            LogicalAnd => kernel!(i128, |a, b| (a != 0 && b != 0).into()),
            LogicalOr => kernel!(i128, |a, b| (a != 0 || b != 0).into()),
            LogicalXor => kernel!(i128, |a, b| ((a != 0) != (b != 0)).into()),
            _ => return None,
        },
    })
}
