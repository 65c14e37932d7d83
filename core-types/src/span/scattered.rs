//! A layout at an address, and the copies that pack and unpack it.

use alloc::borrow::Cow;
use core::mem::MaybeUninit;

use super::{Span, SpanMut};
use crate::layout::Layout;

/// A [`Layout`] at an address. Its [`span`](Self::span) stands for the packed form, which never
/// exists as a whole: each copy packs or unpacks just its own part.
#[derive(Debug)]
pub struct Scattered<'l> {
    origin: *mut u8,
    item: Cow<'l, Layout>,
    /// The distance between the copies of `item`.
    stride: isize,
    /// The bytes in all copies.
    size: usize,
}

// SAFETY: it only describes memory, and whoever makes one answers for the use of that.
unsafe impl Send for Scattered<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Scattered<'_> {}

impl<'l> Scattered<'l> {
    /// The bytes that `layout` names, counted from `origin`.
    ///
    /// # Safety
    /// For as long as this lives, they meet the conditions of [`Span::from_raw`], and if they are
    /// written those of [`SpanMut::from_raw`].
    pub unsafe fn new(origin: *mut u8, layout: Layout) -> Self {
        Self { origin, stride: 0, size: layout.size(), item: Cow::Owned(layout) }
    }

    /// The bytes of [`item.repeated(count, stride)`](Layout::repeated), with no allocation. It is
    /// `None` if their number would not fit an `isize`.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    #[inline]
    pub unsafe fn repeated(
        origin: *mut u8,
        item: &'l Layout,
        count: usize,
        stride: isize,
    ) -> Option<Self> {
        let size = item.size().checked_mul(count).filter(|&size| size <= isize::MAX as usize)?;
        Some(Self { origin, item: Cow::Borrowed(item), stride, size })
    }

    /// The packed form.
    #[inline]
    pub fn span(&self) -> SpanMut<'_> {
        SpanMut::packed(self, self.size)
    }

    /// Moves `len` bytes of the packed form, from `at` on, to or from `packed`.
    ///
    /// # Safety
    /// They lie within the size, `len` is not 0, and `packed` is valid for as many.
    unsafe fn transfer<const PACK: bool>(&self, at: usize, len: usize, packed: *mut u8) {
        // SAFETY: the constructor was promised that the runs are valid.
        unsafe { self.item.transfer_copies::<PACK>(self.origin, self.stride, at..at + len, packed) }
    }
}

/// Copies between two spans of one length, not 0, of which at least one has gaps.
#[cold]
#[inline(never)]
pub(super) fn copy(to: SpanMut<'_>, from: Span<'_>) {
    let len = to.len();
    // SAFETY: a span lies within its data, and each piece within `between`.
    unsafe {
        match (to.scattered(), from.scattered()) {
            (Some((to, to_at)), Some((from, from_at))) => {
                let mut between = [MaybeUninit::<u8>::uninit(); 4096];
                for done in (0..len).step_by(between.len()) {
                    let piece = between.len().min(len - done);
                    from.transfer::<true>(from_at + done, piece, between.as_mut_ptr().cast());
                    to.transfer::<false>(to_at + done, piece, between.as_mut_ptr().cast());
                }
            }
            (Some((to, at)), None) => to.transfer::<false>(at, len, from.as_ptr().cast_mut()),
            (None, Some((from, at))) => from.transfer::<true>(at, len, to.as_mut_ptr()),
            (None, None) => to.as_mut_ptr().copy_from(from.as_ptr(), len),
        }
    }
}
