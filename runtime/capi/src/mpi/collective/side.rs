//! The ways in which a collective's arguments describe one of its two buffers.

use std::ops::Range;

use scoll_core_types::SpanMut;

use crate::mpi::buffer::{Keep, bytes};
use crate::mpi::op::Reducer;
use crate::mpi::prelude::*;

/// A buffer, and where each rank's block is unless they are equal.
pub(super) type Described<'k> = (SpanMut<'k>, &'k [Range<usize>]);

/// Room for the blocks of a small team, which a blocking call has on its stack.
pub(super) type FewRanges = heapless::Vec<Range<usize>, 32>;
pub(super) type Spare<'k> = Option<&'k mut FewRanges>;

pub(super) trait Side<'k>: Copy {
    /// Nothing is looked at before this, since the standard lets unused arguments be anything.
    fn describe(self, keep: &'k Keep, address: Address, blocks: usize) -> Result<Described<'k>>;

    /// The same, which may put the blocks in `spare` and so need no heap.
    #[inline(always)]
    fn describe_in(
        self,
        _spare: Spare<'k>,
        keep: &'k Keep,
        address: Address,
        blocks: usize,
    ) -> Result<Described<'k>> {
        self.describe(keep, address, blocks)
    }
}

/// A side whose blocks can be taken one by one, as those for neighbours are.
pub(super) trait Divided: Copy {
    /// The offset in bytes, the count and the type of each block.
    fn blocks(
        &self,
        count: usize,
    ) -> Result<impl Iterator<Item = Result<(isize, usize, &Datatype)>>>;
}

#[inline(always)]
fn total(count: impl Integer, blocks: usize) -> Result<usize> {
    Ok(count.count()?.saturating_mul(blocks))
}

/// The same count and type for each block.
#[derive(Clone, Copy)]
pub(super) struct Equal<N>(pub(super) N, pub(super) Handle<Datatype>);

pub(super) const UNUSED: (Address, Equal<i64>) = (Address::NULL, Equal(0, DATATYPE_NULL));

impl<'k, N: Integer> Side<'k> for Equal<N> {
    #[inline(always)]
    fn describe(self, keep: &'k Keep, address: Address, blocks: usize) -> Result<Described<'k>> {
        Ok((keep.span(address, total(self.0, blocks)?, self.1.get()?)?, &[]))
    }
}

impl<N: Integer> Divided for Equal<N> {
    fn blocks(
        &self,
        count: usize,
    ) -> Result<impl Iterator<Item = Result<(isize, usize, &Datatype)>>> {
        let (len, datatype) = (self.0.count()?, self.1.get()?);
        let stride = datatype.map.extent.wrapping_mul(len as isize);
        Ok((0..count).map(move |at| Ok((stride.wrapping_mul(at as isize), len, datatype))))
    }
}

/// One block, which every neighbour gets.
#[derive(Clone, Copy)]
pub(super) struct Same<N>(pub(super) N, pub(super) Handle<Datatype>);

impl<N: Integer> Divided for Same<N> {
    fn blocks(
        &self,
        count: usize,
    ) -> Result<impl Iterator<Item = Result<(isize, usize, &Datatype)>>> {
        Ok(std::iter::repeat_n(Ok((0, self.0.count()?, self.1.get()?)), count))
    }
}

/// The `v` forms: a count and a displacement in elements for each block.
#[derive(Clone, Copy)]
pub(super) struct Varied<N, D>(pub(super) In<N>, pub(super) In<D>, pub(super) Handle<Datatype>);

impl<N: Integer, D: Integer> Divided for Varied<N, D> {
    #[inline(always)]
    fn blocks(
        &self,
        count: usize,
    ) -> Result<impl Iterator<Item = Result<(isize, usize, &Datatype)>>> {
        let datatype = self.2.get()?;
        let block = move |(len, offset): (&N, &D)| {
            Ok((datatype.map.extent.wrapping_mul(offset.wide() as isize), len.count()?, datatype))
        };
        Ok(self.0.slice(count)?.iter().zip(self.1.slice(count)?).map(block))
    }
}

/// The `w` forms: a count, a displacement in bytes and a type for each block.
#[derive(Clone, Copy)]
pub(super) struct Typed<N, D>(pub(super) In<N>, pub(super) In<D>, pub(super) In<Handle<Datatype>>);

impl<N: Integer, D: Integer> Divided for Typed<N, D> {
    fn blocks(
        &self,
        count: usize,
    ) -> Result<impl Iterator<Item = Result<(isize, usize, &Datatype)>>> {
        let blocks =
            self.0.slice(count)?.iter().zip(self.1.slice(count)?).zip(self.2.slice(count)?);
        Ok(blocks.map(|((len, offset), datatype)| {
            // Programs pass null types for the ranks that they have nothing for.
            let datatype = if len.wide() == 0 { &BYTE } else { datatype };
            Ok((offset.wide() as isize, len.count()?, datatype.get()?))
        }))
    }
}

/// The sides whose blocks may each have a length and a place of their own.
trait Uneven: Divided {
    /// Lists the bytes of each block and returns their end, if they fit, have no gaps, and do not
    /// start before the buffer's address.
    #[inline(always)]
    fn list_plainly(self, blocks: usize, ranges: &mut FewRanges) -> Option<usize> {
        let mut end = 0usize;
        for block in self.blocks(blocks).ok()? {
            let (offset, count, datatype) = block.ok()?;
            // The displacement of an empty block may be anything.
            let start = if count == 0 { end } else { usize::try_from(offset).ok()? };
            let range = start..start.checked_add(count.checked_mul(datatype.dense_size()?)?)?;
            end = end.max(range.end);
            ranges.push(range).ok()?;
        }
        Some(end)
    }
}

impl<N: Integer, D: Integer> Uneven for Varied<N, D> {}
impl<N: Integer, D: Integer> Uneven for Typed<N, D> {}

impl<'k, U: Uneven> Side<'k> for U {
    fn describe(self, keep: &'k Keep, address: Address, blocks: usize) -> Result<Described<'k>> {
        keep.blocks(address, self.blocks(blocks)?)
    }

    fn describe_in(
        self,
        spare: Spare<'k>,
        keep: &'k Keep,
        address: Address,
        blocks: usize,
    ) -> Result<Described<'k>> {
        if let Some(ranges) = spare.filter(|_| !address.is(BOTTOM))
            && let Some(len) = self.list_plainly(blocks, ranges)
        {
            return Ok((bytes(address, len, 1)?, ranges));
        }
        self.describe(keep, address, blocks)
    }
}

/// So many elements of a reduction in each block.
impl<'k, N: Integer> Side<'k> for (N, Reducer<'k>) {
    #[inline(always)]
    fn describe(self, keep: &'k Keep, address: Address, blocks: usize) -> Result<Described<'k>> {
        Ok((self.1.span(keep, address, total(self.0, blocks)?)?, &[]))
    }
}

/// The input of a reduce-scatter: a count for each block, one after the other.
#[derive(Clone, Copy)]
pub(super) struct Shares<'k, N>(pub(super) In<N>, pub(super) Reducer<'k>);

impl<N: Integer> Shares<'_, N> {
    /// Lists the elements of each block, and returns their end.
    fn list(self, blocks: usize, ranges: &mut impl Extend<Range<usize>>) -> Result<usize> {
        self.0.slice(blocks)?.iter().try_fold(0usize, |start, count| {
            let count = count.count()?;
            let end = start.saturating_add(if self.1.is_empty() { 0 } else { count });
            ranges.extend(Some(start..end));
            Ok(end)
        })
    }
}

impl<'k, N: Integer> Side<'k> for Shares<'k, N> {
    fn describe(self, keep: &'k Keep, address: Address, blocks: usize) -> Result<Described<'k>> {
        let mut ranges = Vec::with_capacity(blocks);
        let end = self.list(blocks, &mut ranges)?;
        Ok((self.1.span(keep, address, end)?, keep.hold(ranges)))
    }

    fn describe_in(
        self,
        spare: Spare<'k>,
        keep: &'k Keep,
        address: Address,
        blocks: usize,
    ) -> Result<Described<'k>> {
        match spare.filter(|ranges| blocks <= ranges.capacity()) {
            Some(ranges) => Ok((self.1.span(keep, address, self.list(blocks, ranges)?)?, ranges)),
            None => self.describe(keep, address, blocks),
        }
    }
}
