//! The program's pointers. One comes only from a call's arguments, for which the standard makes
//! the program answer: unless it is null, it points to as much as the call names.
#![allow(unsafe_code)]

use scoll_runtime::Pod;
use scoll_runtime::scoll::active::Buffer;
use scoll_runtime::scoll::{Span, SpanMut};
use scoll_runtime::symmetric::raw::Space;

use super::{Result, fail};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Pointer(*mut u8);

/// The bytes in `count` elements, or more than there is anywhere.
#[inline]
pub(super) fn bytes(count: u64, size: usize) -> usize {
    (count as usize).saturating_mul(size)
}

impl Pointer {
    pub(super) const NULL: Self = Self(std::ptr::null_mut());

    /// To give to the program.
    pub(super) fn to(bytes: SpanMut<'_>) -> Self {
        Self(bytes.as_mut_ptr())
    }

    #[inline]
    pub(super) fn address(self) -> usize {
        self.0.addr()
    }

    #[inline]
    pub(super) fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The bytes of an output.
    #[inline]
    pub(super) fn room(self, what: &str, len: usize) -> Result<SpanMut<'static>> {
        if self.is_null() && len > 0 {
            return Err(fail!("{what} is a null pointer"));
        }
        if len > isize::MAX as usize {
            return Err(fail!("{what} would be longer than any array: check the count"));
        }
        // SAFETY: see the module's note. No span outlives its call.
        Ok(unsafe { SpanMut::from_raw(self.0, len) })
    }

    /// The bytes of an input.
    #[inline]
    pub(super) fn data(self, what: &str, len: usize) -> Result<Span<'static>> {
        self.room(what, len).map(|room| *room)
    }

    pub(super) fn write<T: Pod>(self, what: &str, value: T) -> Result {
        self.room(what, size_of::<T>()).map(|room| room.write(0, value))
    }

    /// All symmetric bytes from here on, which must be at least `len`. With none wanted, any
    /// pointer will do.
    #[inline]
    pub(super) fn symmetric(self, space: &Space, what: &str, len: usize) -> Result<Buffer> {
        match space.find(self.address()) {
            Some(buffer) if buffer.len >= len => Ok(buffer),
            found => self.refuse(what, len, found),
        }
    }

    #[cold]
    fn refuse(self, what: &str, len: usize, found: Option<Buffer>) -> Result<Buffer> {
        match found {
            None if len == 0 => Ok(Buffer::default()),
            None => Err(fail!(
                "{what}, at {:p}, is not symmetric: use memory from shmem_malloc, or a global or static variable of the program",
                self.0
            )),
            Some(found) => Err(fail!(
                "{what}, at {:p}, runs past the end of symmetric memory: it needs {len} bytes, and there are {}",
                self.0,
                found.len
            )),
        }
    }
}
