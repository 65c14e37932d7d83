//! The calls on an active set, and their checks.

use core::ops::Range;

use scoll_op_kernels::Kernel;

use super::{Result, SetError, Slot, Strides};
use crate::{Collective, Error, Signature};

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
