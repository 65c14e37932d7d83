//! Views of bytes that may alias, as the input and output of an in-place call do.
#![allow(unsafe_code)]

#[cfg(feature = "layout")]
mod scattered;

use core::marker::PhantomData;
use core::ops::{Deref, Range};
use core::ptr::NonNull;

use bytemuck::Pod;
#[cfg(feature = "layout")]
pub use scattered::Scattered;

/// The lengths for which glibc's `memcpy` may use x86's string instruction.
const STRING_COPIES: Range<usize> = (2 << 10) + 1..1 << 20;

/// Bytes that can be read for `'a`.
///
/// Like `&[Cell<u8>]`, a span can be copied but stays on its thread, and never gives out a
/// reference to its bytes.
///
/// With the `layout` feature, a span may stand for the packed form of data with gaps. Such a span
/// has no address: it can be clipped, compared and copied, and nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    /// The first byte, or for data with gaps its position in the packed form.
    start: *mut u8,
    len: usize,
    gaps: Gaps<'a>,
    borrow: PhantomData<&'a [u8]>,
}

/// The data that a span is a part of, if that has gaps.
#[cfg(feature = "layout")]
type Gaps<'a> = Option<&'a Scattered<'a>>;
#[cfg(not(feature = "layout"))]
type Gaps<'a> = Option<core::convert::Infallible>;

/// A [`Span`] that can also be written.
#[derive(Clone, Copy, Debug)]
pub struct SpanMut<'a>(Span<'a>);

impl<'a> Span<'a> {
    /// No bytes.
    pub const EMPTY: Self = SpanMut::EMPTY.0;

    /// The bytes of `values`.
    #[inline]
    pub fn new<T: Pod>(values: &'a [T]) -> Self {
        // SAFETY: the borrow keeps them valid and unchanged, and `Pod` has no padding.
        unsafe { Self::from_raw(values.as_ptr().cast(), size_of_val(values)) }
    }

    /// The `len` bytes at `start`, which may be null if there are none.
    ///
    /// # Safety
    /// They stay allocated for `'a`. Whenever the span is read, the bytes read are initialised,
    /// no `&mut` to them is live and no other thread or process is writing them.
    #[inline]
    pub const unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len, gaps: None, borrow: PhantomData }
    }

    /// The first byte.
    ///
    /// # Panics
    /// If the span is not [contiguous](Self::is_contiguous).
    #[inline]
    pub const fn as_ptr(self) -> *const u8 {
        assert!(self.is_contiguous(), "a span with gaps has no address");
        self.start
    }

    /// Whether its bytes lie one after the other in memory, from [`as_ptr`](Self::as_ptr) on.
    /// Only the `layout` feature makes spans that do not.
    #[inline]
    pub const fn is_contiguous(self) -> bool {
        self.gaps.is_none()
    }

    /// Its data and its position in the packed form of that, if it has gaps.
    #[cfg(feature = "layout")]
    fn scattered(self) -> Option<(&'a Scattered<'a>, usize)> {
        Some((self.gaps?, self.start.addr()))
    }

    /// Whether the `start` of each is counted in the same way.
    #[inline(always)]
    fn is_comparable_to(self, other: Span<'_>) -> bool {
        #[cfg(feature = "layout")]
        return self.gaps.map(|data| NonNull::from(data).addr())
            == other.gaps.map(|data| NonNull::from(data).addr());
        #[cfg(not(feature = "layout"))]
        return self.gaps == other.gaps;
    }

    /// Whether both begin at the same byte, as the input and output of a call in place do.
    #[inline]
    pub fn starts_at(self, other: Span<'_>) -> bool {
        self.start == other.start && self.is_comparable_to(other)
    }

    /// The number of bytes.
    #[inline]
    pub const fn len(self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The part of `range` that lies within the span, which may be empty.
    #[inline]
    pub fn clip(self, range: Range<usize>) -> Self {
        let end = range.end.min(self.len);
        let start = range.start.min(end);
        Self { start: self.start.wrapping_add(start), len: end - start, ..self }
    }

    /// Whether some byte is in both spans. Data with gaps is known to overlap only itself.
    #[inline]
    pub fn overlaps(self, other: Span<'_>) -> bool {
        let (ours, theirs) = (self.start.addr(), other.start.addr());
        ours.max(theirs) < (ours + self.len).min(theirs + other.len) && self.is_comparable_to(other)
    }

    /// Element `index` of the span seen as an array of `T`, at any alignment.
    ///
    /// # Panics
    /// If the element does not lie within the span, or the span is not contiguous.
    #[inline]
    pub fn read<T: Pod>(self, index: usize) -> T {
        // SAFETY: `element` checked the bounds, and any bytes are a valid `Pod`.
        unsafe { self.element::<T>(index).read_unaligned() }
    }

    #[inline]
    fn element<T>(self, index: usize) -> *mut T {
        assert!(index < self.len / size_of::<T>(), "element outside the span");
        self.as_ptr().cast_mut().cast::<T>().wrapping_add(index)
    }
}

impl<'a> SpanMut<'a> {
    /// No bytes.
    // SAFETY: there are no bytes to keep valid.
    pub const EMPTY: Self = unsafe { Self::from_raw(NonNull::dangling().as_ptr(), 0) };

    /// The bytes of `values`.
    #[inline]
    pub fn new<T: Pod>(values: &'a mut [T]) -> Self {
        // SAFETY: the borrow is exclusive, and any bytes are a valid `Pod`.
        unsafe { Self::from_raw(values.as_mut_ptr().cast(), size_of_val(values)) }
    }

    /// The `len` bytes at `start`, which may be null if there are none.
    ///
    /// # Safety
    /// As for [`Span::from_raw`]. Also, whenever the span is written, no reference to the bytes
    /// written is live and no other thread or process is using them.
    #[inline]
    pub const unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self(Span { start, len, gaps: None, borrow: PhantomData })
    }

    /// The `len` bytes that `data` has in its packed form.
    #[cfg(feature = "layout")]
    #[inline]
    fn packed(data: &'a Scattered<'a>, len: usize) -> Self {
        Self(Span { start: core::ptr::null_mut(), len, gaps: Some(data), borrow: PhantomData })
    }

    /// The first byte.
    ///
    /// # Panics
    /// If the span is not [contiguous](Span::is_contiguous).
    #[inline]
    pub const fn as_mut_ptr(self) -> *mut u8 {
        self.0.as_ptr().cast_mut()
    }

    /// The part of `range` that lies within the span, which may be empty.
    #[inline]
    pub fn clip(self, range: Range<usize>) -> Self {
        Self(self.0.clip(range))
    }

    /// Sets element `index` of the span seen as an array of `T`, at any alignment.
    ///
    /// # Panics
    /// If the element does not lie within the span, or the span is not contiguous.
    #[inline]
    pub fn write<T: Pod>(self, index: usize, value: T) {
        // SAFETY: `element` checked the bounds, and `Pod` leaves no byte uninitialised.
        unsafe { self.0.element::<T>(index).write_unaligned(value) }
    }

    /// Copies as many bytes as both spans have. Contiguous ones may overlap; copying a span onto itself,
    /// as in-place calls do, costs nothing.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn copy_from(self, source: Span<'_>) {
        let len = self.0.len.min(source.len);
        if len != 0 && !self.starts_at(source) {
            #[cfg(feature = "layout")]
            if !(self.is_contiguous() & source.is_contiguous()) {
                return scattered::copy(self.clip(0..len), source.clip(0..len));
            }
            if STRING_COPIES.contains(&len) && self.stalls_string_copy(source) {
                return self.clip(0..len).copy_in_pieces(source.clip(0..len));
            }
            // SAFETY: both spans are valid for `len` bytes, and `copy_from` allows overlap.
            unsafe { self.0.start.copy_from(source.start, len) }
        }
    }

    /// Whether this span begins just after `source` within a page, as the second of two allocations
    /// of whole pages does. AMD's string instruction then takes up to twenty times as long.
    #[inline]
    fn stalls_string_copy(self, source: Span<'_>) -> bool {
        let skew = self.0.start.addr().wrapping_sub(source.start.addr()) % 4096;
        cfg!(target_arch = "x86_64") && (1..64).contains(&skew)
    }

    /// Copies between contiguous spans of one length, in pieces too short for a string instruction.
    #[inline(never)]
    fn copy_in_pieces(self, source: Span<'_>) {
        let piece = if self.overlaps(source) { self.len } else { STRING_COPIES.start - 1 };
        for at in (0..self.len).step_by(piece) {
            let (to, from) = (self.clip(at..at + piece), source.clip(at..at + piece));
            // SAFETY: both pieces are valid for their length, and `copy_from` allows overlap.
            unsafe { to.start.copy_from(from.start, to.len.min(from.len)) }
        }
    }
}

impl<'a> Deref for SpanMut<'a> {
    type Target = Span<'a>;

    #[inline]
    fn deref(&self) -> &Span<'a> {
        &self.0
    }
}

static_assertions::assert_not_impl_any!(Span<'static>: Send, Sync);
static_assertions::assert_not_impl_any!(SpanMut<'static>: Send, Sync);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_never_leaves_the_span() {
        let span = Span::new(&[1u8, 2, 3, 4]);
        assert_eq!(span.clip(1..3).read::<[u8; 2]>(0), [2, 3]);
        assert_eq!(span.clip(3..usize::MAX).len(), 1);
        assert!(span.clip(9..12).is_empty());
    }

    #[test]
    fn empty_and_adjacent_spans_do_not_overlap() {
        let span = Span::new(&[0u8; 8]);
        assert!(span.clip(0..5).overlaps(span.clip(4..8)));
        assert!(!span.clip(0..4).overlaps(span.clip(4..8)));
        assert!(!span.overlaps(span.clip(4..4)));
    }

    #[test]
    fn a_copy_may_overlap_its_source() {
        let mut bytes = [1u8, 2, 3, 4, 5];
        let span = SpanMut::new(&mut bytes);
        span.clip(1..4).copy_from(*span);
        assert_eq!(bytes, [1, 1, 2, 3, 5]);
    }

    #[test]
    fn a_long_copy_is_whole_at_any_distance_from_its_source() {
        let start: [u8; 16_000] = core::array::from_fn(|at| (at % 251) as u8);
        for distance in [0, 4096, 8192].into_iter().flat_map(|pages| pages..pages + 70) {
            for len in [2048, 2049, 4096, 7001] {
                let (mut found, mut expected) = (start, start);
                expected.copy_within(0..len, distance);
                let span = SpanMut::new(&mut found);
                span.clip(distance..usize::MAX).copy_from(*span.clip(0..len));
                assert!(found == expected, "{len} bytes, {distance} further on");
            }
        }
    }
}
