//! The maximum of floats with AVX-512's `vrange`, which orders the two zeros itself. That makes it
//! two instructions in the place of five, but the compiler does not know it.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86")]
use core::arch::x86::*;
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

use crate::{Combine, Element, ElementType, Op, Operands};

/// For shorter buffers the masks at the ends cost more than it saves.
const LEAST_BYTES: usize = 2 << 10;

const VECTOR: usize = 64;
const UNROLLED: usize = 4;
/// The greater operand, with its own sign.
const GREATER: i32 = 0b0101;

/// Computes `operands` if that is quicker here, and says whether it did.
#[inline]
#[target_feature(enable = "avx512f,avx512dq")]
pub(crate) fn combine<T: Element, O: Combine<T>>(operands: &Operands<'_>) -> bool {
    match (O::OP, T::TYPE) {
        _ if operands.out().len() < LEAST_BYTES => return false,
        (Op::Max, ElementType::Float) => max_f32(operands),
        (Op::Max, ElementType::Double) => max_f64(operands),
        _ => return false,
    }
    true
}

macro_rules! maximum {
    ($name:ident, $real:ty, $load:ident, $store:ident, $all:ident, $compare:ident, $range:ident) => {
        #[target_feature(enable = "avx512f,avx512dq")]
        fn $name(operands: &Operands<'_>) {
            const LANES: usize = VECTOR / size_of::<$real>();
            let [left, right] = [operands.left(), operands.right()].map(|span| span.as_ptr());
            let (left, right) = (left.cast::<$real>(), right.cast::<$real>());
            let out = operands.out().as_mut_ptr().cast::<$real>();
            let count = operands.out().len() / size_of::<$real>();
            // The NaN that the other instruction sets give. If the compiler saw it, it would make it
            // anew for each vector, with an instruction that waits for the vector before.
            let nan = $all(core::hint::black_box(<$real>::from_bits(!0)));
            let vector = |at: usize, lanes: usize| {
                let used = ((1u32 << lanes) - 1) as _;
                // SAFETY: all three buffers hold `count` elements, and the mask keeps within them.
                unsafe {
                    let (left, right) = ($load(used, left.add(at)), $load(used, right.add(at)));
                    let are_numbers = $compare::<_CMP_ORD_Q>(left, right);
                    $store(out.add(at), used, $range::<GREATER>(nan, are_numbers, left, right));
                }
            };
            // The first vector ends where the output's next cache line starts.
            let mut at = count.min(LANES - out.addr() % VECTOR / size_of::<$real>());
            vector(0, at);
            while count - at >= UNROLLED * LANES {
                (0..UNROLLED).for_each(|nth| vector(at + nth * LANES, LANES));
                at += UNROLLED * LANES;
            }
            for at in (at..count).step_by(LANES) {
                vector(at, LANES.min(count - at));
            }
        }
    };
}

maximum!(
    max_f32,
    f32,
    _mm512_maskz_loadu_ps,
    _mm512_mask_storeu_ps,
    _mm512_set1_ps,
    _mm512_cmp_ps_mask,
    _mm512_mask_range_ps
);
maximum!(
    max_f64,
    f64,
    _mm512_maskz_loadu_pd,
    _mm512_mask_storeu_pd,
    _mm512_set1_pd,
    _mm512_cmp_pd_mask,
    _mm512_mask_range_pd
);
