//! Spans of data that is not contiguous.
//!
//! Such a span is two words like any other, but its address is made up: the top bit, which no
//! address of a process has, then the number of a slot that holds the layout, then the position in
//! the packed form. Clipping and comparing spans therefore need no case for it, and only a copy
//! looks at the top bit.

use alloc::boxed::Box;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::Layout;
use crate::{Error, Result, Span, SpanMut};

const SLOT_BITS: u32 = 20;
const POSITION_BITS: u32 = 63 - SLOT_BITS;
const MAX_BYTES: usize = (1 << POSITION_BITS) - 1;

static SLOTS: [AtomicPtr<Placed>; 1 << SLOT_BITS] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
/// Where the search for a free slot begins.
static LIKELY_FREE: AtomicUsize = AtomicUsize::new(0);

struct Placed {
    origin: *mut u8,
    layout: Layout,
}

/// A [`Layout`] at an address. Its [`span`](Self::span) stands for the packed form, which never
/// exists as a whole: each copy packs or unpacks just its own part.
#[derive(Debug)]
pub struct Scattered {
    slot: usize,
    size: usize,
}

impl Scattered {
    /// The bytes that `layout` names, counted from `origin`.
    ///
    /// # Safety
    /// For as long as this lives, they meet the conditions of [`Span::from_raw`], and if they are
    /// written those of [`SpanMut::from_raw`]. No built-in kernel is given a span of them, nor any
    /// code that uses a span's address without asking [`Span::is_contiguous`].
    pub unsafe fn new(origin: *mut u8, layout: Layout) -> Result<Self> {
        let size = layout.size;
        if size > MAX_BYTES {
            return Err(Error::Capacity { what: "bytes in a buffer with gaps", limit: MAX_BYTES });
        }
        let placed = Box::into_raw(Box::new(Placed { origin, layout }));
        let first = LIKELY_FREE.load(Relaxed);
        let take = |slot: &usize| {
            SLOTS[*slot].load(Relaxed).is_null()
                && SLOTS[*slot].compare_exchange(ptr::null_mut(), placed, Release, Relaxed).is_ok()
        };
        let Some(slot) = (first..SLOTS.len()).chain(0..first).find(take) else {
            // SAFETY: no slot took the box.
            drop(unsafe { Box::from_raw(placed) });
            return Err(Error::Capacity { what: "buffers with gaps in use", limit: SLOTS.len() });
        };
        LIKELY_FREE.store(slot + 1, Relaxed);
        Ok(Self { slot, size })
    }

    /// The packed form.
    pub fn span(&self) -> SpanMut<'_> {
        let start = ptr::without_provenance_mut(1 << 63 | self.slot << POSITION_BITS);
        // SAFETY: `copy` resolves the address for as long as the slot is taken.
        unsafe { SpanMut::from_raw(start, self.size) }
    }
}

impl Drop for Scattered {
    fn drop(&mut self) {
        // SAFETY: `new` put this box there, and no span of it is left.
        drop(unsafe { Box::from_raw(SLOTS[self.slot].swap(ptr::null_mut(), Acquire)) });
        LIKELY_FREE.fetch_min(self.slot, Relaxed);
    }
}

/// # Safety
/// `span` is neither contiguous nor empty, and `packed` is valid for its length.
unsafe fn transfer<const PACK: bool>(span: Span<'_>, packed: *mut u8) {
    let address = span.as_ptr().addr();
    let (slot, at) = ((address >> POSITION_BITS) % SLOTS.len(), address & MAX_BYTES);
    // SAFETY: the span borrows the `Scattered` that keeps the slot, and lies within its size.
    unsafe {
        let Placed { origin, layout } = &*SLOTS[slot].load(Acquire);
        layout.transfer::<PACK>(*origin, at..at + span.len(), packed);
    }
}

/// Copies between two spans of one length, not 0, of which at least one is not contiguous.
#[cold]
#[inline(never)]
pub(crate) fn copy(to: SpanMut<'_>, from: Span<'_>) {
    // SAFETY: a contiguous span is valid for its length, and so is each piece in `between`.
    unsafe {
        if to.is_contiguous() {
            transfer::<true>(from, to.as_mut_ptr());
        } else if from.is_contiguous() {
            transfer::<false>(*to, from.as_ptr().cast_mut());
        } else {
            let mut between = [MaybeUninit::<u8>::uninit(); 4096];
            for start in (0..to.len()).step_by(between.len()) {
                let piece = start..start + between.len();
                transfer::<true>(from.clip(piece.clone()), between.as_mut_ptr().cast());
                transfer::<false>(*to.clip(piece), between.as_mut_ptr().cast());
            }
        }
    }
}
