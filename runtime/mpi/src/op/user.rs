//! The program's own operators. They expect elements laid out as their datatype says, aligned, and
//! in two buffers, where scoll has three that may be packed.
#![allow(unsafe_code)]

use scoll_core_types::{Span, SpanMut};
use scoll_runtime::scoll::kernels::{Operands, UserKernel};

use crate::buffer::{Buffer, Keep};
use crate::datatype::Datatype;
use crate::{Error, Result};

/// The memory in which operands are laid out, unless one element needs more.
const BATCH_BYTES: usize = 16 << 10;
const MAX_ELEMENT_BYTES: isize = 1 << 30;
const ALIGNMENT: usize = align_of::<u128>();

/// A program's function, with the datatype of one reduction.
pub trait UserFunction: Sync {
    /// The type of the elements, which is always the same one.
    fn datatype(&self) -> &Datatype;

    /// Sets `inout[i] = input[i] op inout[i]` for `count` elements, a number that fits an `int`.
    ///
    /// # Safety
    /// Each pointer is the address of an aligned array of that many elements, and `inout`'s may be
    /// written.
    unsafe fn call(&self, input: *const u8, inout: *mut u8, count: usize) -> Result;

    /// Ends the job, because the function cannot be applied in the middle of a reduction.
    fn give_up(&self, error: Error) -> !;
}

/// A [`UserFunction`] as a kernel for the collectives.
pub struct UserOperator<F> {
    function: F,
    commutes: bool,
}

impl<F: UserFunction> UserOperator<F> {
    /// The operands of a function that `commutes` may be combined in any order.
    #[inline]
    pub fn new(function: F, commutes: bool) -> Result<Self> {
        let is_small = function.datatype().committed()?.true_extent() <= MAX_ELEMENT_BYTES;
        ensure!(
            is_small,
            Type,
            "an element of a reduction spans at most {MAX_ELEMENT_BYTES} bytes"
        );
        Ok(Self { function, commutes })
    }

    fn is_usable(&self, span: Span<'_>) -> bool {
        let alignment = ALIGNMENT.min(1 << self.element_size().trailing_zeros());
        self.function.datatype().dense_size().is_some()
            && span.is_contiguous()
            && span.as_ptr().addr().is_multiple_of(alignment)
    }

    fn reduce(&self, left: Span<'_>, right: Span<'_>, out: SpanMut<'_>) -> Result {
        let (datatype, size) = (self.function.datatype(), self.element_size());
        let map = datatype.map();
        if self.is_usable(left) && self.is_usable(*out) && left.as_ptr() != out.as_ptr() {
            out.copy_from(right);
            let step = size * i32::MAX as usize;
            return (0..out.len()).step_by(step).try_for_each(|at| {
                let (left, out) = (left.clip(at..at + step), out.clip(at..at + step));
                // SAFETY: both are dense, aligned and of one length.
                unsafe { self.function.call(left.as_ptr(), out.as_mut_ptr(), out.len() / size) }
            });
        }
        // Elements that run backwards or overlap are laid out one at a time.
        let stride =
            if map.extent() >= map.true_extent() { map.extent() as usize } else { usize::MAX };
        let batch = (BATCH_BYTES / stride).min(out.len() / size).max(1);
        // Operators copy whole structs, padding included, so there is room on both sides.
        let margin = (map.extent() - map.true_extent()).clamp(0, BATCH_BYTES as isize) as usize;
        let before = margin.next_multiple_of(ALIGNMENT)
            + map.true_lower().rem_euclid(ALIGNMENT as isize) as usize;
        let words = (before + (batch - 1) * stride + map.true_extent() as usize + margin)
            .div_ceil(ALIGNMENT);
        let (mut memory, keep) = (vec![0u128; 2 * words], Keep::new());
        let first = memory
            .as_mut_ptr()
            .cast::<u8>()
            .wrapping_add(before)
            .wrapping_offset(map.true_lower().wrapping_neg());
        let [input, inout] = [0, words * ALIGNMENT].map(|at| first.wrapping_add(at));
        // SAFETY: `memory` has room for a batch at each address, and outlives the spans.
        let lay_out = |at| keep.span(unsafe { Buffer::from_raw(at) }, batch, datatype);
        let (laid_left, laid_right) = (lay_out(input)?, lay_out(inout)?);
        (0..out.len()).step_by(batch * size).try_for_each(|at| {
            let piece = at..at + batch * size;
            laid_left.copy_from(left.clip(piece.clone()));
            laid_right.copy_from(right.clip(piece.clone()));
            let out = out.clip(piece);
            // SAFETY: so many elements have just been laid out at both addresses.
            unsafe { self.function.call(input, inout, out.len() / size) }?;
            out.copy_from(*laid_right);
            Ok(())
        })
    }
}

impl<F: UserFunction> UserKernel for UserOperator<F> {
    fn element_size(&self) -> usize {
        self.function.datatype().map().size().max(1)
    }

    fn is_commutative(&self) -> bool {
        self.commutes
    }

    fn apply(&self, operands: &Operands<'_>) {
        if !operands.out().is_empty()
            && let Err(failure) = self.reduce(operands.left(), operands.right(), operands.out())
        {
            self.function.give_up(failure);
        }
    }
}
