//! A buffer that holds one block for each rank.

use core::ops::Range;

use crate::{Error, Result, Span, SpanMut};

/// Blocks that are out of order are compared pair by pair only up to this many.
const MOST_COMPARED: usize = 256;

/// A span, divided into blocks.
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a, S> {
    pub(crate) all: S,
    /// The bytes in each block, or in each element if `ranges` is not empty.
    unit: usize,
    ranges: &'a [Range<usize>],
}

impl<'a, S> Blocks<'a, S> {
    /// Blocks of `len` bytes, one after the other. The last ones may be cut short or empty.
    #[inline(always)]
    pub(crate) fn equal(all: S, len: usize) -> Self {
        Self { all, unit: len, ranges: &[] }
    }

    /// Whether neighbouring blocks are adjacent on every rank.
    #[inline(always)]
    pub(crate) fn are_equal(&self) -> bool {
        self.ranges.is_empty()
    }

    /// The length of the longest block.
    #[inline(always)]
    pub(crate) fn longest(&self) -> usize {
        let mut most = usize::from(self.are_equal());
        // The compiler would not inline a `max`.
        for range in self.ranges {
            most = most.max(range.len());
        }
        most * self.unit
    }

    /// The length of a block, or of the only one, unless it is cut short.
    #[inline(always)]
    pub(crate) fn len_of(&self, rank: usize) -> usize {
        self.ranges.get(rank).map_or(1, Range::len) * self.unit
    }

    /// The lengths of blocks that are not equal.
    #[inline(always)]
    pub(crate) fn lengths(&self) -> impl Iterator<Item = usize> + use<'a, S> {
        let unit = self.unit;
        self.ranges.iter().map(move |range| range.len() * unit)
    }

    /// The offset of a block in the buffer, in bytes.
    #[inline(always)]
    pub(crate) fn offset_of(&self, rank: usize) -> usize {
        self.bytes(rank).start
    }

    #[inline(always)]
    fn bytes(&self, rank: usize) -> Range<usize> {
        let range = self.ranges.get(rank).cloned().unwrap_or(rank..rank + 1);
        range.start * self.unit..range.end * self.unit
    }
}

impl<'a> Blocks<'a, Span<'a>> {
    /// `count` blocks at the given elements, all of which must lie within the buffer `what`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn listed(
        what: &'static str,
        all: Span<'a>,
        unit: usize,
        ranges: &'a [Range<usize>],
        count: usize,
    ) -> Result<Self> {
        Error::check_length("the list of blocks", ranges.len(), count)?;
        let elements = all.len() / unit;
        match ranges.iter().position(|range| range.start > range.end || range.end > elements) {
            Some(rank) => Err(Error::BlockOutside { what, rank }),
            None => Ok(Self { all, unit, ranges }),
        }
    }

    #[inline(always)]
    pub(crate) fn block(&self, rank: usize) -> Span<'a> {
        self.all.clip(self.bytes(rank))
    }

    /// Whether some byte is in a block of each. What lies between listed blocks does not count, so
    /// one array may hold the blocks of both.
    #[inline(always)]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.all.overlaps(other.all) && { *self }.overlaps_by_block(*other)
    }

    #[cold]
    fn overlaps_by_block(self, other: Self) -> bool {
        let mut near = self.parts().filter(|part| part.overlaps(other.all));
        near.any(|ours| other.parts().any(|theirs| ours.overlaps(theirs)))
    }

    /// The parts of the buffer that a call uses.
    fn parts(&self) -> impl Iterator<Item = Span<'a>> {
        let part = |rank| if self.are_equal() { self.all } else { self.block(rank) };
        (0..self.ranges.len().max(1)).map(part)
    }
}

impl<'a> Blocks<'a, SpanMut<'a>> {
    /// Like [`Blocks::listed`], for blocks that are written and so may not overlap.
    pub(crate) fn listed_apart(
        all: SpanMut<'a>,
        unit: usize,
        ranges: &'a [Range<usize>],
        count: usize,
    ) -> Result<Self> {
        Blocks::listed("the output", *all, unit, ranges, count)?;
        let overlap = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
        let filled = ranges.iter().filter(|range| range.start < range.end);
        let ascending = filled.is_sorted_by(|a, b| a.end <= b.start);
        let reach = if ranges.len() <= MOST_COMPARED { ranges.len() } else { 1 };
        let clashes =
            |at: usize| ranges[at + 1..].iter().take(reach).any(|b| overlap(&ranges[at], b));
        if !ascending && (0..ranges.len()).any(clashes) {
            return Err(Error::Invalid("two blocks of the output overlap: give each rank its own"));
        }
        Ok(Self { all, unit, ranges })
    }

    #[inline(always)]
    pub(crate) fn block(&self, rank: usize) -> SpanMut<'a> {
        self.all.clip(self.bytes(rank))
    }

    /// The blocks of `ranks`, in as few spans as every rank can agree on.
    pub(crate) fn run(self, ranks: Range<usize>) -> impl Iterator<Item = SpanMut<'a>> {
        let together = if self.are_equal() { ranks.len().max(1) } else { 1 };
        let span = move |first| {
            self.all.clip(self.bytes(first).start..self.bytes(first + together - 1).end)
        };
        ranks.step_by(together).map(span)
    }

    /// These blocks, to be read.
    #[inline(always)]
    pub(crate) fn read(&self) -> Blocks<'a, Span<'a>> {
        Blocks { all: *self.all, unit: self.unit, ranges: self.ranges }
    }
}
