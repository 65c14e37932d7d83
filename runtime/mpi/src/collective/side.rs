//! The ways in which a collective's arguments describe one of its two buffers.

use std::ops::Range;

use scoll_core_types::SpanMut;
use smallvec::SmallVec;

use crate::Result;
use crate::buffer::{Block, Buffer, Keep};
use crate::datatype::Datatype;

/// How the blocks of a buffer lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spacing {
    /// All are like block 0, and follow each other.
    Equal,
    /// All are block 0 itself: the input of a neighbourhood allgather.
    Same,
    /// They have one type and follow each other, whatever their offsets say: the input of a
    /// reduce-scatter.
    Consecutive,
    /// Each has its own count, type and offset, as in the `v` and `w` forms.
    Listed,
}

/// The arguments that describe one of a collective's buffers, which has a block for each rank or
/// neighbour. They are read only if the call uses them, since the standard lets others be anything.
pub trait Side: Copy {
    /// How the blocks lie.
    const SPACING: Spacing;

    /// Reads what all blocks have in common, and gives a function from a block's number to the block.
    fn blocks<'s>(&'s self) -> Result<impl Fn(usize) -> Result<Block<'s>>>;
}

/// So many elements of a type in each block.
#[derive(Clone, Copy)]
pub struct Elements<'t>(pub usize, pub &'t Datatype);

impl<'t> Elements<'t> {
    /// The block with this number.
    #[inline(always)]
    pub fn at(self, index: usize) -> Block<'t> {
        let Self(count, datatype) = self;
        let offset = datatype.map().extent().wrapping_mul(count.wrapping_mul(index) as isize);
        Block { offset, count, datatype }
    }
}

impl Side for Elements<'_> {
    const SPACING: Spacing = Spacing::Equal;

    #[inline(always)]
    fn blocks<'s>(&'s self) -> Result<impl Fn(usize) -> Result<Block<'s>>> {
        Ok(
            #[inline(always)]
            |index| Ok(self.at(index)),
        )
    }
}

/// Room for the list of a buffer's blocks. A blocking call has it on its stack.
#[derive(Default)]
pub struct Ranges(pub(super) SmallVec<[Range<usize>; 32]>);

/// A buffer, and unless its blocks are equal where each is, in the call's elements.
pub(super) type Described<'k> = (SpanMut<'k>, &'k [Range<usize>]);

/// `spare`, or else room on the heap.
#[inline(always)]
pub(super) fn room_for_ranges<'k>(keep: &'k Keep, spare: Option<&'k mut Ranges>) -> &'k mut Ranges {
    let ranges = spare.unwrap_or_else(|| keep.hold(Ranges::default()));
    ranges.0.clear();
    ranges
}

/// Describes the first `blocks` blocks of a buffer.
#[inline(always)]
pub(super) fn describe<'k, S: Side>(
    keep: &'k Keep,
    spare: Option<&'k mut Ranges>,
    (buffer, side): (Buffer<'k>, &S),
    blocks: usize,
) -> Result<Described<'k>> {
    let block = side.blocks()?;
    match S::SPACING {
        Spacing::Equal | Spacing::Same => {
            let blocks = if S::SPACING == Spacing::Same { blocks.min(1) } else { blocks };
            let Block { count, datatype, .. } = block(0)?;
            Ok((keep.span(buffer, count.saturating_mul(blocks), datatype)?, &[]))
        }
        Spacing::Consecutive => {
            let (ranges, datatype) = (room_for_ranges(keep, spare), block(0)?.datatype);
            let mut end = 0usize;
            for index in 0..blocks {
                let (start, count) = (end, block(index)?.count);
                end = start.saturating_add(if datatype.map().size() == 0 { 0 } else { count });
                ranges.0.push(start..end);
            }
            Ok((keep.span(buffer, end, datatype)?, &ranges.0))
        }
        Spacing::Listed => {
            let ranges = room_for_ranges(keep, spare);
            if let Some(len) = list_plainly(&block, blocks, ranges).filter(|_| !buffer.is_null()) {
                return Ok((buffer.bytes(len, 1)?, &ranges.0));
            }
            ranges.0.clear();
            let span = keep.blocks(buffer, (0..blocks).map(block), &mut ranges.0)?;
            Ok((span, &ranges.0))
        }
    }
}

/// Lists the bytes of each block and returns their end, if they have no gaps and do not start
/// before the buffer's address.
#[inline(always)]
fn list_plainly<'s>(
    block: impl Fn(usize) -> Result<Block<'s>>,
    blocks: usize,
    ranges: &mut Ranges,
) -> Option<usize> {
    let mut end = 0usize;
    for index in 0..blocks {
        let Block { offset, count, datatype } = block(index).ok()?;
        // The displacement of an empty block may be anything.
        let start = if count == 0 { end } else { usize::try_from(offset).ok()? };
        let range = start..start.checked_add(count.checked_mul(datatype.dense_size()?)?)?;
        end = end.max(range.end);
        ranges.0.push(range);
    }
    Some(end)
}

/// Whether some block of each side starts at the same byte. That is the test of overlap for data
/// with gaps, which may interleave, and where comparing every byte would cost more than the call.
#[inline(never)]
pub(super) fn start_together(
    (from, send, sent): (Buffer<'_>, impl Side, usize),
    (to, receive, received): (Buffer<'_>, impl Side, usize),
) -> bool {
    if sent == 0 || received == 0 {
        return false;
    }
    let (Ok(send), Ok(receive)) = (send.blocks(), receive.blocks()) else { return false };
    let starts = (0..sent).filter_map(|at| from.first_byte(send(at).ok()?));
    let mut starts = SmallVec::<[_; 32]>::from_iter(starts);
    starts.sort_unstable();
    let mut others = (0..received).filter_map(|at| to.first_byte(receive(at).ok()?));
    others.any(|start| starts.binary_search(&start).is_ok())
}
