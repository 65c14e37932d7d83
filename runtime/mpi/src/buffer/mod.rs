//! Buffers as MPI describes them, by an address, a count and a datatype, turned into spans.
#![allow(unsafe_code)]

mod keep;

use std::marker::PhantomData;
use std::ops::Range;

pub use keep::Keep;
use scoll_core_types::layout::Layout;
use scoll_core_types::{Scattered, SpanMut};

use crate::datatype::Datatype;
use crate::{Error, Result};

/// No data lies below this address, so it tells a null pointer from a use of `MPI_BOTTOM`.
const FIRST_PAGE: usize = 4096;

/// The address from which a datatype's displacements count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer<'a>(*mut u8, PhantomData<&'a [u8]>);

/// `count` elements that start `offset` bytes after a buffer's address.
#[derive(Clone, Copy)]
pub struct Block<'t> {
    /// In bytes.
    pub offset: isize,
    /// In elements.
    pub count: usize,
    /// The elements' type.
    pub datatype: &'t Datatype,
}

fn too_large(count: usize) -> Error {
    fail!(Count, "the count {count} is too large")
}

impl<'a> Buffer<'a> {
    /// `MPI_IN_PLACE`, which only some arguments of the collectives may be.
    pub const IN_PLACE: Self = Self(std::ptr::without_provenance_mut(1), PhantomData);

    /// The buffer at `address`. A null address is `MPI_BOTTOM`, for a datatype whose displacements
    /// are absolute, and is otherwise refused by any call that needs data from it.
    ///
    /// # Safety
    /// Whatever counts and datatypes it is used with, the bytes that they name meet the conditions
    /// of [`Span::from_raw`](crate::Span::from_raw) for `'a`, and those of [`SpanMut::from_raw`]
    /// if they are written.
    #[inline(always)]
    pub const unsafe fn from_raw(address: *mut u8) -> Self {
        Self(address, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    #[inline(always)]
    pub(crate) fn is_in_place(self) -> bool {
        self == Self::IN_PLACE
    }

    fn missing(self) -> Error {
        let what = if self.is_in_place() { "MPI_IN_PLACE" } else { "a null pointer" };
        fail!(Buffer, "{what} stands where a buffer is needed")
    }

    /// The buffer that starts `offset` bytes further on, which may be in any of the program's
    /// allocations.
    #[inline(always)]
    fn shifted(self, offset: isize) -> Self {
        let address = self.0.expose_provenance().wrapping_add_signed(offset);
        Self(std::ptr::with_exposed_provenance_mut(address), PhantomData)
    }

    /// Its first `count` elements of `size` bytes.
    #[inline(always)]
    pub fn bytes(self, count: usize, size: usize) -> Result<SpanMut<'a>> {
        let len = count.checked_mul(size).filter(|&len| len <= isize::MAX as usize);
        let len = len.ok_or_else(|| too_large(count))?;
        if self.0.addr() < FIRST_PAGE {
            scoll_core_types::unlikely();
            if len > 0 {
                return Err(self.missing());
            }
        }
        // SAFETY: the promise that `from_raw` was given. Padding may be uninitialised, but is only
        // ever copied.
        Ok(unsafe { SpanMut::from_raw(self.0, len) })
    }

    /// Where a block's elements lie, counted from the address.
    fn layout(self, Block { offset, count, datatype }: Block<'_>) -> Result<Layout> {
        let map = datatype.committed()?;
        let layout = map.layout.repeated(count, map.extent()).ok_or_else(|| too_large(count))?;
        let is_absolute =
            self.is_null() && offset.wrapping_add(map.true_lower()) >= FIRST_PAGE as isize;
        if self.0.addr() < FIRST_PAGE && !is_absolute && layout.size() > 0 {
            return Err(self.missing());
        }
        Ok(layout.shifted(offset))
    }

    /// The address of the lowest byte of a block's first element, unless the block is empty.
    pub(crate) fn first_byte(self, Block { offset, count, datatype }: Block<'_>) -> Option<usize> {
        let map = datatype.map();
        (count > 0 && map.size() > 0)
            .then(|| self.shifted(offset).shifted(map.true_lower()).0.addr())
    }
}

impl Keep {
    /// `len` bytes of scratch memory, which are written before they are read.
    pub(crate) fn room(&self, len: usize) -> Result<SpanMut<'_>> {
        let mut memory = Vec::<u8>::new();
        memory
            .try_reserve_exact(len)
            .map_err(|_| fail!(NoMem, "{len} bytes cannot be allocated"))?;
        // SAFETY: the memory is held, and callers write it before they read it.
        Ok(unsafe { SpanMut::from_raw(self.hold(memory).as_mut_ptr(), len) })
    }

    /// The packed form of `count` elements. If they have gaps it never exists as a whole: each copy
    /// to or from the span packs or unpacks its own part.
    #[inline(always)]
    pub fn span<'k>(
        &'k self,
        buffer: Buffer<'k>,
        count: usize,
        datatype: &Datatype,
    ) -> Result<SpanMut<'k>> {
        match datatype.dense_size() {
            Some(size) => buffer.bytes(count, size),
            None => {
                scoll_core_types::unlikely();
                let span = self.lay_out(buffer, count, datatype)?;
                // This cuts nothing. A span that was passed on whole would go through memory in the
                // other arm too, where loading it waits for all earlier stores to peers' lines.
                Ok(span.clip(0..count * datatype.map().size()))
            }
        }
    }

    #[inline(never)]
    fn lay_out<'k>(
        &'k self,
        buffer: Buffer<'k>,
        count: usize,
        datatype: &Datatype,
    ) -> Result<SpanMut<'k>> {
        let map = datatype.committed()?;
        let (run, extent) = (map.layout.as_run(), map.extent());
        if buffer.0.addr() < FIRST_PAGE || count == 0 || map.size() == 0 {
            return self.place(buffer, buffer.layout(Block { offset: 0, count, datatype })?);
        }
        if let Some(offset) = run.filter(|_| count == 1 || extent == map.size() as isize) {
            return buffer.shifted(offset).bytes(count, map.size());
        }
        // SAFETY: as in `Buffer::bytes`. The layout is on the heap, in the map that is held with it.
        let data = unsafe {
            Scattered::repeated(
                buffer.shifted(0).0,
                &*std::ptr::from_ref(&map.layout),
                count,
                extent,
            )
        };
        Ok(self.hold((data.ok_or_else(|| too_large(count))?, map.clone())).0.span())
    }

    fn place<'k>(&'k self, buffer: Buffer<'k>, layout: Layout) -> Result<SpanMut<'k>> {
        match layout.as_run() {
            Some(offset) => buffer.shifted(offset).bytes(layout.size(), 1),
            // SAFETY: as in `Buffer::bytes`.
            None => Ok(self.hold(unsafe { Scattered::new(buffer.shifted(0).0, layout) }).span()),
        }
    }

    /// One span for all `blocks`. `ranges` gets the bytes that each has in it.
    pub(crate) fn blocks<'k, 't>(
        &'k self,
        buffer: Buffer<'k>,
        blocks: impl Iterator<Item = Result<Block<'t>>>,
        ranges: &mut impl Extend<Range<usize>>,
    ) -> Result<SpanMut<'k>> {
        let layouts = blocks.map(|block| buffer.layout(block?)).collect::<Result<Vec<_>>>()?;
        // Blocks without gaps stay where they are. Otherwise they are packed one after the other.
        let filled = layouts.iter().filter(|layout| layout.size() > 0);
        let lowest = filled.map(Layout::as_run).min().flatten();
        let (mut end, mut len) = (0usize, 0);
        ranges.extend(layouts.iter().map(|layout| {
            let in_place = layout.as_run().zip(lowest).filter(|_| layout.size() > 0);
            let start = in_place.map_or(end, |(offset, lowest)| offset.abs_diff(lowest));
            end = start.saturating_add(layout.size());
            len = len.max(end);
            start..end
        }));
        let all = match lowest {
            Some(lowest) => Layout::run(len).shifted(lowest),
            None => Layout::joined(layouts).ok_or_else(|| too_large(len))?,
        };
        self.place(buffer, all)
    }
}

#[cfg(test)]
mod tests {
    use scoll_core_types::Span;

    use super::*;
    use crate::Class;
    use crate::datatype::TypeMap;

    #[test]
    fn a_span_packs_and_unpacks_a_committed_type() -> Result {
        let (keep, byte) = (Keep::new(), Datatype::named("MPI_BYTE").unwrap());
        let (odd, mut bytes) = (Datatype::new(TypeMap::vector(2, 1, 2, byte.map())?), [0u8; 6]);
        // SAFETY: two elements of the type span six bytes.
        let buffer = unsafe { Buffer::from_raw(bytes.as_mut_ptr()) };
        assert_eq!(keep.span(buffer, 2, &odd).unwrap_err().class(), Class::Type);
        odd.commit();
        keep.span(buffer, 2, &odd)?.copy_from(Span::new(&[1u8, 2, 3, 4]));
        assert_eq!(bytes, [1, 0, 2, 3, 0, 4]);
        assert_eq!(keep.span(Buffer::IN_PLACE, 1, &odd).unwrap_err().class(), Class::Buffer);
        assert!(keep.span(Buffer::IN_PLACE, 0, &byte)?.is_empty());
        Ok(())
    }
}
