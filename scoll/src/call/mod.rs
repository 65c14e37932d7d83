//! A collective call: as the caller describes it, and as algorithms see it once it is checked.
#![allow(unsafe_code)]

mod blocks;
mod check;
mod typed;

use core::ops::Range;

pub(crate) use blocks::Blocks;
pub use check::Args;
use scoll_op_kernels::{Pod, Reduction};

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
/// A call holds the only borrow of its output, so it cannot be copied: make a new one for each run.
///
/// [`Call::untyped`], [`Call::from_raw`] and their setters are for bindings to other languages.
#[must_use = "a call does nothing until a team runs it"]
pub struct Call<'a> {
    pub(crate) collective: Collective,
    root: Root,
    pub(crate) unit: usize,
    input: Option<Span<'a>>,
    output: SpanMut<'a>,
    input_blocks: &'a [Range<usize>],
    output_blocks: &'a [Range<usize>],
    reduction: Option<Reduction<'a>>,
    has_spare_room: bool,
    purpose: Purpose,
}

/// On whose behalf a call is made. Calls for different purposes never agree.
#[derive(Clone, Copy)]
enum Purpose {
    Program,
    MakeTeam,
    Finalize,
}

impl<'a> Call<'a> {
    /// A call that works in place on `buffer`, whose elements have `element_size` bytes.
    #[inline(always)]
    pub fn untyped(collective: Collective, element_size: usize, buffer: &'a mut [u8]) -> Self {
        // SAFETY: the call takes over an exclusive borrow.
        unsafe { Self::from_raw(collective, element_size, SpanMut::new(buffer)) }
    }

    /// [`Call::untyped`] on a span, which may be foreign memory or have gaps.
    ///
    /// # Safety
    /// From the start of the call until its end, nothing else reads or writes the bytes that it
    /// writes, nor writes those that it reads. Any thread may run it.
    #[inline(always)]
    pub unsafe fn from_raw(
        collective: Collective,
        element_size: usize,
        buffer: SpanMut<'a>,
    ) -> Self {
        Self {
            collective,
            root: Root::Rank(0),
            unit: element_size.max(1),
            input: None,
            output: buffer,
            input_blocks: &[],
            output_blocks: &[],
            reduction: None,
            has_spare_room: false,
            purpose: Purpose::Program,
        }
    }

    /// The last call of a job: an allreduce that adds up `sum`, and agrees with no other call.
    pub fn finalize(sum: &'a mut [u64; 1]) -> Self {
        Self { purpose: Purpose::Finalize, ..Self::allreduce(sum, scoll_op_kernels::Sum) }
    }

    /// Marks a call as part of making a team, so that it agrees with no call of the program's own.
    ///
    /// # Safety
    /// Only the code that makes teams does this, since its peers trust the data that it sends.
    #[inline(always)]
    pub unsafe fn making_team(self) -> Self {
        Self { purpose: Purpose::MakeTeam, ..self }
    }

    /// Takes the input from elsewhere, so that the buffer is only the output.
    #[inline(always)]
    pub fn with_input<T: Pod>(self, input: &'a [T]) -> Self {
        // SAFETY: the shared borrow keeps the bytes unchanged.
        unsafe { self.with_raw_input(Span::new(input)) }
    }

    /// [`Call::with_input`] on a span. A call whose input overlaps its output is refused.
    ///
    /// # Safety
    /// From the start of the call until its end, nothing else writes the bytes that it reads.
    #[inline(always)]
    pub unsafe fn with_raw_input(self, input: Span<'a>) -> Self {
        Self { input: Some(input), ..self }
    }

    /// Sets the root, which is otherwise rank 0.
    #[inline(always)]
    pub fn with_root(self, root: impl Into<Root>) -> Self {
        Self { root: root.into(), ..self }
    }

    /// Lets the output of a `scatterv` be longer than the root's block for this rank. The rest of it
    /// is left alone. Each rank chooses for itself, and other collectives ignore it.
    #[inline(always)]
    pub fn with_spare_room(self) -> Self {
        Self { has_spare_room: true, ..self }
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

static_assertions::assert_not_impl_any!(Call<'static>: Clone);
