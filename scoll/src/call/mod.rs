//! A collective call: as the caller describes it, and as algorithms see it once it is checked.

mod blocks;
mod check;
mod typed;

use core::ops::Range;

pub(crate) use blocks::Blocks;
pub use check::Args;
use scoll_op_kernels::Reduction;

use crate::{Collective, Span, SpanMut};

/// The root of a rooted call. A plain `usize` converts to [`Root::Rank`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Root {
    /// This rank of the team, or between groups this rank of the other group.
    Rank(usize),
    /// Between groups: the caller is the root.
    Here,
    /// Between groups: the root is another rank of the caller's group, and the caller takes no
    /// part.
    Sibling,
}

impl From<usize> for Root {
    #[inline]
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

/// A collective call with its buffers, not yet made.
///
/// Each collective has a typed constructor that works in place, and one ending in `_into` that
/// takes an input and an output. All ranks must make the same call, though each may choose its
/// form, except in the all-to-all calls. What matters only at the root is ignored elsewhere.
/// Between groups data always crosses to the other group, and only the `_into` forms, `bcast` and
/// `barrier` are allowed.
///
/// [`Call::untyped`] and its setters are for bindings to other languages.
#[derive(Clone, Copy)]
#[must_use = "a call does nothing until a team runs it"]
pub struct Call<'a> {
    collective: Collective,
    root: Root,
    unit: usize,
    input: Option<Span<'a>>,
    output: SpanMut<'a>,
    input_blocks: &'a [Range<usize>],
    output_blocks: &'a [Range<usize>],
    reduction: Option<Reduction<'a>>,
    finalizes: bool,
}

impl<'a> Call<'a> {
    /// A call that works in place on `buffer`, whose elements have `element_size` bytes.
    #[inline(always)]
    pub fn untyped(collective: Collective, element_size: usize, buffer: SpanMut<'a>) -> Self {
        Self {
            collective,
            root: Root::Rank(0),
            unit: element_size.max(1),
            input: None,
            output: buffer,
            input_blocks: &[],
            output_blocks: &[],
            reduction: None,
            finalizes: false,
        }
    }

    #[inline(always)]
    pub(crate) fn collective(&self) -> Collective {
        self.collective
    }

    #[inline(always)]
    pub(crate) fn is_rooted_at(&self, rank: usize) -> bool {
        self.root == Root::Rank(rank)
    }

    #[inline(always)]
    pub(crate) fn longest_buffer(&self) -> usize {
        self.input.map_or(0, |input| input.len()).max(self.output.len())
    }

    /// The last call of a job: an allreduce that adds up `sum`, and agrees with no other call.
    #[doc(hidden)]
    pub fn finalize(sum: &'a mut [u64; 1]) -> Self {
        Self { finalizes: true, ..Self::allreduce(sum, scoll_op_kernels::Sum) }
    }

    /// Takes the input from elsewhere, so that the buffer is only the output.
    #[inline(always)]
    pub fn with_input(self, input: Span<'a>) -> Self {
        Self { input: Some(input), ..self }
    }

    /// Sets the root, which is otherwise rank 0.
    #[inline(always)]
    pub fn with_root(self, root: impl Into<Root>) -> Self {
        Self { root: root.into(), ..self }
    }

    /// Sets the operator of a reduction.
    #[inline(always)]
    pub fn with_reduction(self, reduction: Reduction<'a>) -> Self {
        Self { reduction: Some(reduction), ..self }
    }

    /// Sets the elements of the input that are meant for each rank.
    #[inline(always)]
    pub fn with_input_blocks(self, input_blocks: &'a [Range<usize>]) -> Self {
        Self { input_blocks, ..self }
    }

    /// Sets the elements of the output that come from each rank.
    #[inline(always)]
    pub fn with_output_blocks(self, output_blocks: &'a [Range<usize>]) -> Self {
        Self { output_blocks, ..self }
    }
}
