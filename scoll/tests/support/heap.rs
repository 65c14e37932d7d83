//! A team's shared memory on the heap, for ranks that are all in one process.
#![allow(unsafe_code)]

extern crate std;

use core::ptr::NonNull;
use std::alloc::{Layout, alloc_zeroed, dealloc};

use scoll::Result;
use scoll::shared::{Board, FRAGMENTS, Place, Region};

pub(crate) struct Heap {
    start: NonNull<u8>,
    layout: Layout,
    pub(crate) size: usize,
    fragment_bytes: usize,
    is_oversubscribed: bool,
    /// The ranks that share a cache.
    per_cache: usize,
}

/// One rank's view of a heap.
pub(crate) struct HeapRegion<'h> {
    pub(crate) heap: &'h Heap,
    pub(crate) rank: usize,
}

impl Heap {
    pub(crate) fn new(
        size: usize,
        fragment_bytes: usize,
        is_oversubscribed: bool,
        per_cache: usize,
    ) -> Self {
        let bytes = Board::bytes(size) + size * FRAGMENTS * fragment_bytes;
        // At the allocator's own alignment, zeroed pages cost nothing until they are touched.
        let layout = Layout::array::<u8>(Board::ALIGN + bytes).unwrap();
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc_zeroed(layout) }).unwrap();
        Self { start, layout, size, fragment_bytes, is_oversubscribed, per_cache }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { dealloc(self.start.as_ptr(), self.layout) }
    }
}

// SAFETY: the board is zeroed and serves one team, and each rank has fragments of its own.
unsafe impl Region for HeapRegion<'_> {
    fn board(&self) -> Result<Board> {
        // SAFETY: the heap starts with an aligned board.
        Ok(unsafe { Board::new(self.resolve(0)?, self.heap.size) })
    }

    fn fragment_bytes(&self) -> usize {
        self.heap.fragment_bytes
    }

    fn borrow_fragments(&self) -> Result<u64> {
        Ok((Board::bytes(self.heap.size) + self.rank * FRAGMENTS * self.heap.fragment_bytes) as u64)
    }

    fn resolve(&self, offset: u64) -> Result<NonNull<u8>> {
        let offset = self.heap.start.align_offset(Board::ALIGN) + offset as usize;
        assert!(offset <= self.heap.layout.size());
        // SAFETY: it lies within the allocation.
        Ok(unsafe { self.heap.start.add(offset) })
    }

    fn place(&self, rank: usize) -> Place {
        Place::new(0, (rank / self.heap.per_cache) as u32)
    }

    fn is_oversubscribed(&self) -> bool {
        self.heap.is_oversubscribed
    }
}
