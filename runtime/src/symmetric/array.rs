//! Typed arrays in the symmetric heap.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use scoll::active::{Atomic, Buffer, OneSided, SetError, Word, Writers};
use scoll::{Span, SpanMut};

use super::copy::copy;
use super::raw::Space;
use crate::{Error, Pod, Result};

/// An array that every PE has, or a part of one.
///
/// A peer may write it at any time, so safe code copies in and out or uses atomics. A copy that
/// races with a write gets some old bytes and some new. Dropping it frees nothing: its memory
/// stays in use until [`free`](Self::free), or until the heap goes.
pub struct Symmetric<'h, T> {
    space: &'h Space,
    at: usize,
    len: usize,
    is_whole: bool,
    element: PhantomData<T>,
}

mod sealed {
    pub trait Bits: crate::Pod {
        fn to_bits(self) -> u64;
        fn from_bits(bits: u64) -> Self;
    }
}

/// The integers that have atomic operations: those of 32 and 64 bits.
pub trait Integer: sealed::Bits {}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl sealed::Bits for $type {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }

        impl Integer for $type {}
    )*};
}

integers!(i32, u32, i64, u64, isize, usize);

impl<'h, T: Pod> Symmetric<'h, T> {
    pub(super) fn new(space: &'h Space, at: usize, len: usize) -> Self {
        Self { space, at, len, is_whole: true, element: PhantomData }
    }

    /// Its bytes, if it belongs to that heap.
    pub(super) fn buffer_in(&self, space: &Space) -> Result<Buffer> {
        if !std::ptr::eq(space, self.space) {
            return Err(SetError::NotSymmetric { what: "an array of another heap" }.into());
        }
        self.part(0, self.len)
    }

    fn part(&self, index: usize, len: usize) -> Result<Buffer> {
        match index.checked_add(len) {
            Some(end) if end <= self.len => {
                Ok(Buffer { at: self.at + index * size_of::<T>(), len: len * size_of::<T>() })
            }
            _ => Err(Error::Symmetric(format!(
                "{len} elements from index {index} do not lie within a symmetric array of {}",
                self.len
            ))),
        }
    }

    fn local(&self) -> SpanMut<'h> {
        self.space.local(Buffer { at: self.at, len: self.len * size_of::<T>() })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of it.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Symmetric<'_, T>> {
        let edge = |bound, open, after| match bound {
            Bound::Unbounded => open,
            Bound::Included(&index) | Bound::Excluded(&index) => {
                usize::saturating_add(index, usize::from(after))
            }
        };
        let (start, end) = (range.start_bound(), range.end_bound());
        let start = edge(start, 0, matches!(start, Bound::Excluded(_)));
        let len = edge(end, self.len, matches!(end, Bound::Included(_))).saturating_sub(start);
        Ok(Symmetric { at: self.part(start, len)?.at, len, is_whole: false, ..*self })
    }

    /// Writes `values` from `index` on at `pe`, which may be the caller. They are free on return,
    /// and have arrived by the next [`quiet`](super::Heap::quiet) or barrier.
    pub fn put(&self, pe: usize, index: usize, values: &[T]) -> Result<()> {
        let to = self.part(index, values.len())?.at;
        self.space.memory.put(pe, to, Span::new(values)).map_err(|error| self.space.trace(error))
    }

    /// Fills `values` from `index` on at `pe`.
    pub fn get(&self, pe: usize, index: usize, values: &mut [T]) -> Result<()> {
        let from = self.part(index, values.len())?.at;
        self.space
            .memory
            .get(pe, from, SpanMut::new(values))
            .map_err(|error| self.space.trace(error))
    }

    /// A copy of the caller's elements.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = vec![T::zeroed(); self.len];
        copy(SpanMut::new(&mut values), *self.local());
        values
    }

    /// The caller's elements in place.
    ///
    /// # Safety
    /// While the slice lives, no PE writes them, by any means.
    #[allow(unsafe_code)]
    pub unsafe fn as_slice(&self) -> &[T] {
        // SAFETY: they are mapped and aligned, any bytes are valid, and the caller has promised.
        unsafe { std::slice::from_raw_parts(self.local().as_ptr().cast(), self.len) }
    }

    /// The caller's elements in place, to be written.
    ///
    /// # Safety
    /// While the slice lives, no PE reads or writes them by any other means.
    #[allow(unsafe_code)]
    pub unsafe fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: as for `as_slice`.
        unsafe { std::slice::from_raw_parts_mut(self.local().as_mut_ptr().cast(), self.len) }
    }

    /// Gives an array back to the heap. All PEs call it, and it starts with a barrier.
    pub fn free(self) -> Result<()> {
        if !self.is_whole {
            return Err(scoll::Error::Invalid("a slice cannot be freed: free its array").into());
        }
        self.space.free(self.at)
    }
}

macro_rules! atomics {
    ($($(#[$doc:meta])* $name:ident($($value:ident),*) = $operation:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, pe: usize, index: usize, $($value: T),*) -> Result<T> {
            self.atomic(pe, index, atomics!(@ $operation $($value)*))
        }
    )*};
    (@ $operation:ident) => { Atomic::$operation };
    (@ $operation:ident $($value:ident)+) => { Atomic::$operation($($value.to_bits()),+) };
}

/// Atomic operations on the element `index` at `pe`. Each returns what it held.
impl<T: Integer> Symmetric<'_, T> {
    fn word(&self, index: usize) -> Result<Word> {
        self.part(index, 1)
            .map(|Buffer { at, len }| if len == 4 { Word::Narrow(at) } else { Word::Wide(at) })
    }

    fn atomic(&self, pe: usize, index: usize, operation: Atomic) -> Result<T> {
        let old = self.space.memory.atomic(pe, self.word(index)?, operation);
        old.map(T::from_bits).map_err(|error| self.space.trace(error))
    }

    atomics! {
        /// Reads it.
        fetch() = Fetch;
        /// Replaces it.
        swap(value) = Swap;
        /// Replaces it if it is `expected`.
        compare_swap(expected, value) = CompareSwap;
        /// Adds to it, and wraps.
        fetch_add(value) = Add;
        /// Bitwise AND.
        fetch_and(value) = And;
        /// Bitwise OR.
        fetch_or(value) = Or;
        /// Bitwise XOR.
        fetch_xor(value) = Xor;
    }

    /// Waits until the caller's own element `index` passes a test, and returns it. What its writer
    /// put before a [`fence`](super::Heap::fence) has then arrived too.
    pub fn wait_until(&self, index: usize, mut passes: impl FnMut(T) -> bool) -> Result<T> {
        let (memory, word) = (&self.space.memory, self.word(index)?);
        let mut value = Ok(T::zeroed());
        let waited = memory.wait(Writers::Anyone, &mut || {
            value = memory.load(word).map(T::from_bits);
            value.map_or(true, &mut passes)
        });
        waited.and(value).map_err(|error| self.space.trace(error))
    }
}

impl<T> std::fmt::Debug for Symmetric<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Symmetric").field("offset", &self.at).field("len", &self.len).finish()
    }
}
