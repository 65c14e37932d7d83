//! The program's own operators. They expect elements laid out as their datatype says, aligned, and
//! in two buffers, where scoll has three that may be packed.

use scoll_core_types::{Span, SpanMut};
use scoll_runtime::scoll::kernels::{Operands, UserKernel};

use crate::mpi::buffer::Keep;
use crate::mpi::error::abort;
use crate::mpi::prelude::*;

/// The memory in which operands are laid out, unless one element needs more.
const BATCH_BYTES: usize = 16 << 10;
const MAX_ELEMENT_BYTES: isize = 1 << 30;
const ALIGNMENT: usize = align_of::<u128>();

pub(super) type UserFunction<N> = extern "C" fn(Address, Address, Out<N>, Out<Handle<Datatype>>);

#[derive(Clone, Copy)]
pub(crate) enum Function {
    Small(UserFunction<c_int>),
    Large(UserFunction<i64>),
}

impl From<UserFunction<c_int>> for Function {
    fn from(function: UserFunction<c_int>) -> Self {
        Self::Small(function)
    }
}

impl From<UserFunction<i64>> for Function {
    fn from(function: UserFunction<i64>) -> Self {
        Self::Large(function)
    }
}

/// An operator with the datatype of one call.
pub(super) struct Applied {
    function: Function,
    commutes: bool,
    handle: Handle<Datatype>,
    pub(super) datatype: Arc<Datatype>,
}

impl Applied {
    pub(super) fn new(
        function: Function,
        commutes: bool,
        handle: Handle<Datatype>,
        datatype: Arc<Datatype>,
    ) -> Result<Self> {
        let is_small = datatype.committed()?.true_extent <= MAX_ELEMENT_BYTES;
        ensure!(
            is_small,
            ERR_TYPE,
            "an element of a reduction spans at most {MAX_ELEMENT_BYTES} bytes"
        );
        Ok(Self { function, commutes, handle, datatype })
    }

    fn call(&self, input: Address, inout: Address, count: usize) -> Result {
        // A program may free the type while a non-blocking call is still using it.
        let is_freed = self.handle.get().is_err();
        let handle = if is_freed { Handle::insert(self.datatype.clone())? } else { self.handle };
        match self.function {
            Function::Small(function) => {
                function(input, inout, Out::new(&mut (count as c_int)), Out::new(&mut { handle }))
            }
            Function::Large(function) => {
                function(input, inout, Out::new(&mut (count as i64)), Out::new(&mut { handle }))
            }
        }
        if is_freed { handle.remove().map(drop) } else { Ok(()) }
    }

    fn is_usable(&self, span: Span<'_>) -> bool {
        let alignment = ALIGNMENT.min(1 << self.element_size().trailing_zeros());
        self.datatype.map.is_dense()
            && span.is_contiguous()
            && span.as_ptr().addr().is_multiple_of(alignment)
    }

    fn reduce(&self, left: Span<'_>, right: Span<'_>, out: SpanMut<'_>) -> Result {
        let (map, size) = (&self.datatype.map, self.element_size());
        if self.is_usable(left) && self.is_usable(*out) && left.as_ptr() != out.as_ptr() {
            out.copy_from(right);
            let step = size * c_int::MAX as usize;
            return (0..out.len()).step_by(step).try_for_each(|at| {
                let (left, out) = (left.clip(at..at + step), out.clip(at..at + step));
                self.call(Address::new(left.as_ptr()), Address::new(out.as_ptr()), out.len() / size)
            });
        }
        // Elements that run backwards or overlap are laid out one at a time.
        let stride = if map.extent >= map.true_extent { map.extent as usize } else { usize::MAX };
        let batch = (BATCH_BYTES / stride).min(out.len() / size).max(1);
        // Operators copy whole structs, padding included, so there is room on both sides.
        let margin = (map.extent - map.true_extent).clamp(0, BATCH_BYTES as isize) as usize;
        let before = margin.next_multiple_of(ALIGNMENT)
            + map.true_lower.rem_euclid(ALIGNMENT as isize) as usize;
        let words =
            (before + (batch - 1) * stride + map.true_extent as usize + margin).div_ceil(ALIGNMENT);
        let (mut memory, keep) = (vec![0u128; 2 * words], Keep::new());
        let first = memory
            .as_mut_ptr()
            .cast::<u8>()
            .wrapping_add(before)
            .wrapping_offset(map.true_lower.wrapping_neg());
        let [input, inout] = [0, words * ALIGNMENT].map(|at| Address::new(first.wrapping_add(at)));
        let (laid_left, laid_right) =
            (keep.span(input, batch, &self.datatype)?, keep.span(inout, batch, &self.datatype)?);
        (0..out.len()).step_by(batch * size).try_for_each(|at| {
            let piece = at..at + batch * size;
            laid_left.copy_from(left.clip(piece.clone()));
            laid_right.copy_from(right.clip(piece.clone()));
            let out = out.clip(piece);
            self.call(input, inout, out.len() / size).map(|()| out.copy_from(*laid_right))
        })
    }
}

impl UserKernel for Applied {
    fn element_size(&self) -> usize {
        self.datatype.map.size().max(1)
    }

    fn is_commutative(&self) -> bool {
        self.commutes
    }

    fn apply(&self, operands: &Operands<'_>) {
        if !operands.out().is_empty()
            && let Err(failure) = self.reduce(operands.left(), operands.right(), operands.out())
        {
            abort(failure.code(), format_args!("a reduction: no handle or layout is left for it"));
        }
    }
}
