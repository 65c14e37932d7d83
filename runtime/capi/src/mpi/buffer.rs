//! Buffers as C describes them, turned into spans.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;

use scoll_core_types::SpanMut;
use scoll_core_types::layout::{Layout, Scattered};

use super::prelude::*;

/// No data lies below this address, so it tells a null pointer from a use of `MPI_BOTTOM`.
const FIRST_PAGE: usize = 4096;

fn too_large(count: usize) -> Failure {
    fail!(ERR_COUNT, "the count {count} is too large")
}

fn no_buffer(address: Address) -> Failure {
    let what = if address.is(IN_PLACE) { "MPI_IN_PLACE" } else { "a null pointer" };
    fail!(ERR_BUFFER, "{what} stands where a buffer is needed")
}

/// The caller's `count` elements of `size` bytes. Only a buffer that it passed for output is written.
#[inline(always)]
pub(super) fn bytes<'a>(address: Address, count: usize, size: usize) -> Result<SpanMut<'a>> {
    let len = count.checked_mul(size).filter(|&len| len <= isize::MAX as usize);
    let len = len.ok_or_else(|| too_large(count))?;
    if (address.get().addr() as isize) < FIRST_PAGE as isize {
        scoll_core_types::unlikely();
        if len > 0 {
            return Err(no_buffer(address));
        }
    }
    // SAFETY: by the standard's rules they are the library's until the operation is complete.
    // Padding may be uninitialised, but is only ever copied.
    Ok(unsafe { SpanMut::from_raw(address.get(), len) })
}

/// The address as one from which offsets may lead to any of the program's memory.
fn origin(address: Address) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address.get().expose_provenance())
}

/// Where `count` elements lie, counted from the buffer's address.
fn layout(address: Address, offset: isize, count: usize, datatype: &Datatype) -> Result<Layout> {
    let map = datatype.committed()?;
    let layout = map.layout.repeated(count, map.extent).ok_or_else(|| too_large(count))?;
    let is_absolute =
        address.is(BOTTOM) && offset.wrapping_add(map.true_lower) >= FIRST_PAGE as isize;
    if address.get().addr() < FIRST_PAGE && !is_absolute && layout.size() > 0 {
        return Err(no_buffer(address));
    }
    Ok(layout.shifted(offset))
}

/// Owns what an operation borrows besides the program's buffers. It is empty for most.
#[allow(clippy::box_collection, reason = "every call makes one, so it is one word")]
pub(crate) struct Keep(Cell<Option<Box<Vec<Kept>>>>);

type Kept = Box<dyn Any>;

impl Keep {
    #[inline(always)]
    pub(super) const fn new() -> Self {
        Self(Cell::new(None))
    }

    pub(super) fn hold<T: 'static>(&self, value: T) -> &T {
        let mut kept = self.0.take().unwrap_or_default();
        kept.push(Box::new(value));
        let held: *const dyn Any = &*kept[kept.len() - 1];
        self.0.set(Some(kept));
        // SAFETY: it is a `T` on the heap, which stays until this is dropped or `take` is called.
        unsafe { &*held.cast() }
    }

    /// # Safety
    /// What was borrowed from this is not used after the result is dropped.
    pub(super) unsafe fn take(&self) -> Self {
        Self(Cell::new(self.0.take()))
    }

    /// `len` bytes of the library's own.
    pub(super) fn room(&self, len: usize) -> Result<SpanMut<'_>> {
        let mut memory = Vec::<u8>::new();
        memory
            .try_reserve_exact(len)
            .map_err(|_| fail!(ERR_NO_MEM, "{len} bytes cannot be allocated"))?;
        let start = memory.as_mut_ptr();
        self.hold(memory);
        // SAFETY: they are held, and callers write them before they read them.
        Ok(unsafe { SpanMut::from_raw(start, len) })
    }

    /// The packed form of `count` elements.
    #[inline(always)]
    pub(super) fn span(
        &self,
        address: Address,
        count: usize,
        datatype: &Datatype,
    ) -> Result<SpanMut<'_>> {
        self.span_at(address, 0, count, datatype)
    }

    /// The same for elements that start `offset` bytes after the address.
    #[inline(always)]
    pub(super) fn span_at(
        &self,
        address: Address,
        offset: isize,
        count: usize,
        datatype: &Datatype,
    ) -> Result<SpanMut<'_>> {
        match datatype.dense_size() {
            Some(size) if offset == 0 || address.get().addr() >= FIRST_PAGE => {
                bytes(Address::new(origin(address).wrapping_offset(offset)), count, size)
            }
            _ => self.lay_out(address, offset, count, datatype),
        }
    }

    #[inline(never)]
    fn lay_out(
        &self,
        address: Address,
        offset: isize,
        count: usize,
        datatype: &Datatype,
    ) -> Result<SpanMut<'_>> {
        self.place(address, layout(address, offset, count, datatype)?)
    }

    pub(super) fn place(&self, address: Address, layout: Layout) -> Result<SpanMut<'_>> {
        let origin = origin(address);
        match layout.as_run() {
            Some(offset) => bytes(Address::new(origin.wrapping_offset(offset)), layout.size(), 1),
            // SAFETY: as in `bytes`. `op` gives such spans only to the program's own operators.
            None => Ok(self.hold(unsafe { Scattered::new(origin, layout) }?).span()),
        }
    }

    /// One span for all `blocks`, each an offset, a count and a type, and the bytes of each in it.
    pub(super) fn blocks<'t>(
        &self,
        address: Address,
        blocks: impl Iterator<Item = Result<(isize, usize, &'t Datatype)>>,
    ) -> Result<(SpanMut<'_>, &[Range<usize>])> {
        let layouts = blocks.map(|block| {
            block.and_then(|(offset, count, datatype)| layout(address, offset, count, datatype))
        });
        let layouts = layouts.collect::<Result<Vec<_>>>()?;
        let filled = || layouts.iter().filter(|layout| layout.size() > 0);
        // Blocks without gaps stay where they are. Otherwise they are packed one after the other.
        let lowest = filled().map(Layout::as_run).min().flatten();
        let mut end = 0usize;
        let range = |layout: &Layout| {
            let in_place = layout.as_run().zip(lowest).filter(|_| layout.size() > 0);
            let start = in_place.map_or(end, |(offset, lowest)| offset.abs_diff(lowest));
            end = start.saturating_add(layout.size());
            start..end
        };
        let ranges = self.hold(Vec::from_iter(layouts.iter().map(range)));
        let len = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        let all = match lowest {
            Some(lowest) => Layout::run(len).shifted(lowest),
            None => Layout::joined(layouts).ok_or_else(|| too_large(len))?,
        };
        Ok((self.place(address, all)?, ranges))
    }
}
