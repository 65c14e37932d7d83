//! The calls on an active set, their checks, and what a module is given to run one.

use core::ops::Range;

use scoll_op_kernels::Kernel;
use scoll_topo::pattern::{doublings, reduction_split};

use super::{OneSided, Result, SetError, SetFacts, Strides, Table};
use crate::{Collective, Error, Signature, Span, SpanMut};

/// An entry of a set's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each serves the calls of its name")]
#[non_exhaustive]
pub enum Slot {
    Barrier,
    Broadcast,
    /// With blocks of one size or of many.
    Collect,
    Reduce,
    Alltoall,
}

impl Slot {
    /// All of them.
    pub const ALL: &[Self] =
        &[Self::Barrier, Self::Broadcast, Self::Collect, Self::Reduce, Self::Alltoall];

    /// Its name in settings and logs.
    pub fn name(self) -> &'static str {
        ["barrier", "broadcast", "collect", "reduce", "alltoall"][self as usize]
    }

    /// The 64-bit words that its calls need in a sync array.
    #[inline]
    pub const fn sync_words(self) -> usize {
        [1, 2, 3, 3, 1][self as usize]
    }
}

/// Bytes of symmetric memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffer {
    /// The offset of the first.
    pub at: usize,
    /// Their number.
    pub len: usize,
}

impl Buffer {
    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.at..self.at.saturating_add(self.len)
    }

    /// The part of `range` that lies within it.
    #[inline]
    pub(super) fn clip(self, range: Range<usize>) -> Self {
        let end = range.end.min(self.len);
        let start = range.start.min(end);
        Self { at: self.at + start, len: end - start }
    }

    #[inline]
    pub(super) fn overlaps(self, other: Self) -> bool {
        self.at.max(other.at) < self.range().end.min(other.range().end)
    }
}

/// The offset of the words through which members signal. They hold
/// [`SYNC_VALUE`](super::SYNC_VALUE) before and after a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncArray {
    /// OpenSHMEM's `pSync`, of [`Slot::sync_words`]. Barriers in a row may share one; other calls
    /// need a barrier in between, or two arrays in turn. Every member's target must be free
    /// before any member calls.
    Given(usize),
    /// [`OWN_WORDS`](Self::OWN_WORDS) words that serve this set alone, for any calls in a row.
    Own(usize),
}

impl SyncArray {
    /// The length of an array of the set's own.
    pub const OWN_WORDS: usize = 4;
}

/// A collective. All members make the same one, on the same symmetric objects. A call of no bytes
/// returns at once, apart from `Collect`.
#[derive(Clone, Copy)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum SetCall<'a> {
    /// Nobody leaves until all have entered, and earlier puts have arrived.
    Barrier,
    /// A barrier after which puts may still be under way.
    Sync,
    /// The `source` of the index `root` reaches the `target` of the others, and its own if
    /// `writes_root`.
    Broadcast { target: Buffer, source: Buffer, root: usize, writes_root: bool },
    /// Joins sources of one length, in the order of the indices.
    Fcollect { target: Buffer, source: Buffer },
    /// Joins sources of any lengths, in the order of the indices.
    Collect { target: Buffer, source: Buffer },
    /// Reduces the sources into every target, which may be the source itself.
    Reduce { target: Buffer, source: Buffer, kernel: Kernel<'a> },
    /// Block j of index i becomes block i of index j. A block has `count` elements.
    Alltoall { target: Buffer, source: Buffer, count: usize, by: Strides },
}

impl SetCall<'_> {
    /// The slot that serves it.
    #[inline]
    pub fn slot(&self) -> Slot {
        match self {
            Self::Barrier | Self::Sync => Slot::Barrier,
            Self::Broadcast { .. } => Slot::Broadcast,
            Self::Fcollect { .. } | Self::Collect { .. } => Slot::Collect,
            Self::Reduce { .. } => Slot::Reduce,
            Self::Alltoall { .. } => Slot::Alltoall,
        }
    }

    #[inline]
    pub(super) fn signature(&self) -> Signature {
        let plain = |collective, bytes| Signature::new(collective, 0, bytes);
        match *self {
            Self::Barrier | Self::Sync => plain(Collective::Barrier, 0),
            Self::Broadcast { source, root, .. } => {
                plain(Collective::Bcast, source.len).with_root(root)
            }
            Self::Fcollect { source, .. } => plain(Collective::Allgather, source.len),
            Self::Collect { .. } => plain(Collective::Allgatherv, 0),
            Self::Reduce { source, kernel, .. } => {
                kernel.sign(plain(Collective::Allreduce, source.len))
            }
            Self::Alltoall { count, by, .. } => plain(Collective::Alltoall, count * by.element),
        }
    }

    /// Says whether there is anything to do, for `size` members with `bytes` of memory each.
    #[inline]
    pub(super) fn check(&self, size: usize, bytes: usize) -> Result<bool> {
        let (target, source, needed) = match *self {
            Self::Barrier | Self::Sync => return Ok(true),
            Self::Broadcast { root, .. } if root >= size => {
                return Err(Error::RootOutOfRange { root, size }.into());
            }
            Self::Broadcast { target, source, .. } | Self::Collect { target, source } => {
                (target, source, source.len)
            }
            Self::Fcollect { target, source } => (target, source, source.len.saturating_mul(size)),
            Self::Reduce { target, source, kernel } => {
                if source.at != target.at && source.overlaps(target.clip(0..source.len)) {
                    return Err(Error::Invalid(
                        "the source and the target overlap, but are not the same",
                    )
                    .into());
                }
                (target, source, source.len.next_multiple_of(kernel.element_size()))
            }
            Self::Alltoall { target, source, count, by } => {
                if by.element == 0 || by.source.min(by.target) < by.element {
                    return Err(Error::Invalid("strides must be at least one element").into());
                }
                let [read, written] = [by.source, by.target]
                    .map(|stride| by.extent(stride, count.saturating_mul(size)));
                check_room("the source", source, read)?;
                if read > 0 && source.at == target.at && size > 1 {
                    return Err(Error::Invalid(
                        "an all-to-all needs a target that is not its source",
                    )
                    .into());
                }
                (target, source.clip(0..read), written)
            }
        };
        for (what, buffer) in [("the source", source), ("the target", target)] {
            if buffer.range().end > bytes {
                return Err(SetError::NotSymmetric { what });
            }
        }
        if matches!(self, Self::Collect { .. }) {
            return Ok(true);
        }
        check_room("the target", target, needed).map(|()| needed > 0)
    }
}

#[inline]
pub(super) fn check_room(what: &'static str, buffer: Buffer, expected: usize) -> Result<()> {
    match buffer.len < expected {
        true => Err(Error::Length { what, actual: buffer.len, expected }.into()),
        false => Ok(()),
    }
}

/// What a module has to run a call with. The call has been checked, and has something to do.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct SetContext<'a> {
    /// The job's symmetric memory.
    pub memory: &'a dyn OneSided,
    /// The set.
    pub facts: &'a SetFacts,
    /// The caller's index in it.
    pub index: usize,
    /// The words to signal through.
    pub sync: SyncArray,
    /// Private memory, for reductions.
    pub scratch: SpanMut<'a>,
    pub(super) own: SpanMut<'a>,
    pub(super) table: &'a Table,
    pub(super) level: usize,
}

impl<'a> SetContext<'a> {
    /// Hands the call to the next module down that fills its slot.
    #[inline]
    pub fn pass_down(&self, call: &SetCall<'_>) -> Result<usize> {
        let (level, module) = self.table.under(self.level, call.slot())?;
        module.run(&Self { level, ..*self }, call)
    }

    /// The caller's own bytes of a buffer.
    #[inline]
    pub fn local(&self, buffer: Buffer) -> SpanMut<'a> {
        self.own.clip(buffer.range())
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.facts.set.size()
    }

    #[inline]
    pub(super) fn pe(&self, index: usize) -> usize {
        self.facts.set.member(index)
    }

    /// Cuts `range` into pieces of whole elements, of at most `most` bytes, of which `rooms` fit
    /// the scratch memory.
    #[inline]
    pub(super) fn pieces(
        &self,
        range: Range<usize>,
        kernel: Kernel<'_>,
        rooms: usize,
        most: usize,
    ) -> Result<impl Iterator<Item = Range<usize>> + use<>> {
        let (element, end) = (kernel.element_size(), range.end);
        let step = match range.len() {
            len if len <= most && len * rooms <= self.scratch.len() => len.max(1),
            _ => (self.scratch.len() / rooms).min(most.max(element)) / element * element,
        };
        if step == 0 {
            let limit = self.scratch.len() / rooms;
            return Err(Error::Capacity {
                what: "bytes in an element for the scratch memory",
                limit,
            }
            .into());
        }
        let starts = core::iter::successors(Some(range.start), move |start| Some(start + step));
        Ok(starts
            .take_while(move |&start| start < end)
            .map(move |start| start..end.min(start + step)))
    }

    /// The rooms that [`fold`](Self::fold) needs.
    #[inline]
    pub(super) fn fold_rooms(&self) -> usize {
        2 * doublings(self.size()).len().max(1)
    }

    /// Reduces one operand of each member along the one tree, `((0+1)+(2+3))+4`. `operand` finds
    /// a member's, and may fetch it into the room that it is lent. Only the last step writes `out`.
    #[inline]
    pub(super) fn fold(
        &self,
        kernel: Kernel<'_>,
        out: SpanMut<'a>,
        operand: &impl Fn(usize, SpanMut<'a>) -> Result<Span<'a>>,
    ) -> Result<()> {
        let result = fold(kernel, 0..self.size(), out, self.scratch, operand)?;
        if !result.starts_at(*out) {
            self.memory.copy(out, result);
        }
        Ok(())
    }
}

fn fold<'a>(
    kernel: Kernel<'_>,
    members: Range<usize>,
    out: SpanMut<'a>,
    scratch: SpanMut<'a>,
    operand: &impl Fn(usize, SpanMut<'a>) -> Result<Span<'a>>,
) -> Result<Span<'a>> {
    let (middle, len) = (members.start + reduction_split(members.len()), out.len());
    let side = |members: Range<usize>, room| match members.len() {
        1 => operand(members.start, room),
        _ => fold(kernel, members, room, scratch.clip(2 * len..usize::MAX), operand),
    };
    if members.len() == 1 {
        return side(members, out);
    }
    let left = side(members.start..middle, scratch.clip(0..len))?;
    kernel.apply(left, side(middle..members.end, scratch.clip(len..2 * len))?, out);
    Ok(*out)
}
