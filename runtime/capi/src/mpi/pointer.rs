//! Pointers and counts from C. A null pointer or a negative count is an error, never a crash.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};

use scoll_mpi::buffer::Buffer;

use super::constants::*;
use super::failure::Result;

/// A `void *`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Address(*mut c_void);

/// A pointer to one value or several, to be read during the call that it was passed to.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct In<T>(*mut T);

/// A pointer to one value or several, to be read and written during the call that it was passed to.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Out<T>(In<T>);

// SAFETY: it is only an address. The standard says which threads may use what lies there.
unsafe impl Send for Address {}
// SAFETY: as for `Send`.
unsafe impl Sync for Address {}

impl Address {
    pub(crate) const NULL: Self = Self(std::ptr::null_mut());

    /// An address to hand to C.
    pub(crate) fn new<T>(pointer: *const T) -> Self {
        Self(pointer.cast_mut().cast())
    }

    #[inline(always)]
    pub(crate) fn get(self) -> *mut u8 {
        self.0.cast()
    }

    #[inline(always)]
    pub(crate) fn is(self, constant: usize) -> bool {
        self.0.addr() == constant
    }

    /// The program's buffer at this address.
    #[inline(always)]
    pub(crate) fn buffer<'a>(self) -> Buffer<'a> {
        // SAFETY: by the standard's rules the bytes that a call names are the library's until the
        // operation is complete, and only a buffer that was passed for output is written.
        if self.is(IN_PLACE) { Buffer::IN_PLACE } else { unsafe { Buffer::from_raw(self.get()) } }
    }

    /// For the parameters that the standard declares `void *` and defines as `void **`.
    pub(crate) fn store(self, value: Address) -> Result {
        Out(In(self.0.cast())).set(value)
    }
}

impl<T: Copy> In<T> {
    /// Whether it is this constant of the ABI, which points at nothing.
    pub(crate) fn is(&self, constant: usize) -> bool {
        self.0.addr() == constant
    }

    #[inline(always)]
    fn checked(&self) -> Result<*mut T> {
        ensure!(self.0.addr() > WEIGHTS_EMPTY, ERR_ARG, "a pointer that it needs is null");
        Ok(self.0)
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Result<T> {
        // SAFETY: the C caller passed a valid pointer, if any.
        Ok(unsafe { self.checked()?.read() })
    }

    /// An element of the array, which the standard says has that many.
    #[inline(always)]
    pub(crate) fn element(&self, index: usize) -> Result<&T> {
        // SAFETY: as in `get`.
        Ok(unsafe { &*self.checked()?.add(index) })
    }

    /// The array, whose length the standard gives as `len`.
    #[inline]
    pub(crate) fn slice(&self, len: impl Integer) -> Result<&[T]> {
        Ok(match len.count()? {
            0 => &[],
            // SAFETY: as in `get`.
            len => unsafe { std::slice::from_raw_parts(self.checked()?, len) },
        })
    }
}

impl In<u8> {
    pub(crate) fn text(&self) -> Result<&[u8]> {
        // SAFETY: the C caller passed a string.
        Ok(unsafe { CStr::from_ptr(self.checked()?.cast()) }.to_bytes())
    }
}

impl<T: Copy> Out<T> {
    pub(crate) const NULL: Self = Self(In(std::ptr::null_mut()));

    /// A pointer to an array of the library's own.
    pub(crate) fn array(values: &mut [T]) -> Self {
        Self(In(values.as_mut_ptr()))
    }

    /// A pointer to hand to a callback.
    pub(crate) fn new(place: &mut T) -> Self {
        Self(In(place))
    }

    /// Itself, once it is known that [`set`](Self::set) will not fail.
    #[inline(always)]
    pub(crate) fn required(self) -> Result<Self> {
        self.checked().map(|_| self)
    }

    /// Itself, unless it is null.
    #[inline(always)]
    pub(crate) fn optional(self) -> Option<Self> {
        (!self.is(0)).then_some(self)
    }

    /// Element `index` of the array. Null stays null.
    #[inline(always)]
    pub(crate) fn at(self, index: usize) -> Self {
        self.optional().map_or(self, |Self(In(first))| Self(In(first.wrapping_add(index))))
    }

    #[inline(always)]
    pub(crate) fn set(self, value: T) -> Result {
        // SAFETY: the C caller passed a valid pointer, if any.
        unsafe { self.checked()?.write(value) };
        Ok(())
    }

    /// Stores as many of `values` as the array has `room` for.
    pub(crate) fn fill(self, room: impl Integer, values: impl IntoIterator<Item = T>) -> Result {
        (0..room.count()?).zip(values).try_for_each(|(index, value)| self.at(index).set(value))
    }
}

impl<T: Integer> Out<T> {
    /// Stores a number, which must fit.
    #[inline(always)]
    pub(crate) fn put(self, value: impl Integer) -> Result {
        let value = value.wide();
        let large = || fail!(ERR_VALUE_TOO_LARGE, "{value} does not fit an int: use the _c form");
        self.set(T::narrow(value).ok_or_else(large)?)
    }

    /// Stores a number, or `MPI_UNDEFINED` if there is none or it does not fit.
    pub(crate) fn put_or_undefined(self, value: Option<usize>) -> Result {
        value
            .and_then(|value| T::narrow(value.wide()))
            .map_or_else(|| self.put(UNDEFINED), |value| self.set(value))
    }
}

impl Out<c_int> {
    #[inline(always)]
    pub(crate) fn flag(self, value: bool) -> Result {
        self.set(value.into())
    }
}

impl Out<u8> {
    /// Stores as much of `text` as fits `room` bytes with a terminator, and returns that length.
    pub(crate) fn put_text(self, room: impl Integer, text: &[u8]) -> Result<usize> {
        let len = text.len().min(room.count()?.saturating_sub(1));
        self.fill(room, text[..len].iter().copied().chain([0])).map(|()| len)
    }
}

impl<T> std::ops::Deref for Out<T> {
    type Target = In<T>;

    #[inline(always)]
    fn deref(&self) -> &In<T> {
        &self.0
    }
}

/// An `int`, an `MPI_Aint` or an `MPI_Count`, so that one function serves the large-count form too.
pub(crate) trait Integer: Copy {
    /// Which of the three it is, in that order.
    const KIND: usize;

    fn wide(self) -> i64;

    fn narrow(value: i64) -> Option<Self>;

    #[inline(always)]
    fn count(self) -> Result<usize> {
        let count = self.wide();
        ensure!(count >= 0, ERR_COUNT, "the count {count} is negative");
        Ok(count as usize)
    }
}

macro_rules! integers {
    ($($type:ty = $kind:literal),*) => {$(
        impl Integer for $type {
            const KIND: usize = $kind;

            #[inline(always)]
            fn wide(self) -> i64 {
                self as i64
            }

            #[inline(always)]
            fn narrow(value: i64) -> Option<Self> {
                value.try_into().ok()
            }
        }
    )*};
}

integers!(c_int = 0, isize = 1, i64 = 2, usize = 2);

static_assertions::assert_eq_size!(isize, i64);
