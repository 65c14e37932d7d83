//! The maximum of floats with AVX2. It looks for NaNs in several vectors at once, which saves one
//! instruction in five, and leaves a left operand that has any to the plain loop.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86")]
use core::arch::x86::*;
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

use crate::{Combine, Element, ElementType, Op, Operands};

const LEAST_BYTES: usize = 1 << 10;
const VECTOR: usize = 32;
const GROUP: usize = 4 * VECTOR;

/// Computes `operands` if that is quicker here, and says whether it did. It may stop halfway, which
/// does no harm even in place: a maximum can be taken twice.
#[inline]
#[target_feature(enable = "avx2")]
pub(crate) fn combine<T: Element, O: Combine<T>>(operands: &Operands<'_>) -> bool {
    match (O::OP, T::TYPE) {
        _ if operands.out().len() < LEAST_BYTES => false,
        (Op::Max, ElementType::Float) => max_f32(operands),
        (Op::Max, ElementType::Double) => max_f64(operands),
        _ => false,
    }
}

macro_rules! maximum {
    (
        $name:ident, $real:ty, $load:ident $store:ident $all:ident;
        $compare:ident $signs:ident; $max:ident $and:ident $or:ident
    ) => {
        #[target_feature(enable = "avx2")]
        fn $name(operands: &Operands<'_>) -> bool {
            const SIZE: usize = size_of::<$real>();
            let [left, right] = [operands.left(), operands.right()].map(|span| span.as_ptr());
            let out = operands.out().as_mut_ptr();
            let last = operands.out().len() / SIZE * SIZE - GROUP;
            let all_but_sign = $all(<$real>::from_bits(!0 >> 1));
            // SAFETY: all three buffers hold a group from `last` on, and none starts later.
            let group = |at: usize| unsafe {
                let load = |from: *const u8, nth: usize| $load(from.add(at + nth * VECTOR).cast());
                let lefts = [load(left, 0), load(left, 1), load(left, 2), load(left, 3)];
                let nans = |nth: usize| $compare::<_CMP_UNORD_Q>(lefts[nth], lefts[nth + 1]);
                if $signs($or(nans(0), nans(2))) != 0 {
                    return false;
                }
                for (nth, left) in lefts.into_iter().enumerate() {
                    // A NaN on the right wins anyway. The result is negative only if both are.
                    let result = $and($max(left, load(right, nth)), $or(left, all_but_sign));
                    $store(out.add(at + nth * VECTOR).cast(), result);
                }
                true
            };
            // Between the first group and the last, no store straddles two cache lines.
            let aligned = GROUP - out.addr() % VECTOR / SIZE * SIZE;
            group(0) && (aligned..last).step_by(GROUP).all(group) && group(last)
        }
    };
}

maximum!(
    max_f32, f32, _mm256_loadu_ps _mm256_storeu_ps _mm256_set1_ps;
    _mm256_cmp_ps _mm256_movemask_ps; _mm256_max_ps _mm256_and_ps _mm256_or_ps
);
maximum!(
    max_f64, f64, _mm256_loadu_pd _mm256_storeu_pd _mm256_set1_pd;
    _mm256_cmp_pd _mm256_movemask_pd; _mm256_max_pd _mm256_and_pd _mm256_or_pd
);
