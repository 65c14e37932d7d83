//! Room for futures, which have no name and so cannot be returned through a trait object.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::pin::Pin;
use core::task::{Context, Poll};

use crate::{Error, Result};

/// Memory, lent by the caller, in which a [`Module`](crate::Module) builds the future of a call.
pub struct Arena<'a>(&'a mut [MaybeUninit<u8>]);

/// A future that lives in an [`Arena`].
#[must_use = "a task does nothing unless it is polled"]
pub struct Task<'a>(&'a mut (dyn Future<Output = Result<()>> + 'a));

impl<'a> Arena<'a> {
    /// The largest future that an arena takes. A larger one fails to compile.
    pub const MAX_FUTURE_BYTES: usize = 6 << 10;

    /// # Safety
    /// Every task built in `memory` is dropped before `'a` ends, as pinning demands.
    #[inline]
    pub(crate) unsafe fn new(memory: &'a mut [MaybeUninit<u8>]) -> Self {
        Self(memory)
    }

    /// This arena for a shorter time, after which it can be used again.
    pub(crate) fn reborrow(&mut self) -> Arena<'_> {
        Arena(self.0)
    }

    /// Room for two tasks at once.
    pub(crate) fn halves(self) -> [Self; 2] {
        <[_; 2]>::from(self.0.split_at_mut(self.0.len() / 2)).map(Self)
    }

    /// Stores `future`.
    #[inline(always)]
    pub fn place(self, future: impl Future<Output = Result<()>> + 'a) -> Result<Task<'a>> {
        self.nest(|_| future)
    }

    /// Stores the future that `build` makes, and lends it the rest of the arena.
    #[inline(always)]
    pub fn nest<F>(self, build: impl FnOnce(Arena<'a>) -> F) -> Result<Task<'a>>
    where
        F: Future<Output = Result<()>> + 'a,
    {
        const { assert!(size_of::<F>() <= Arena::MAX_FUTURE_BYTES, "this future is too large") };
        let padding = self.0.as_ptr().addr().wrapping_neg() % align_of::<F>();
        let full = Error::Capacity { what: "bytes of futures in the arena", limit: self.0.len() };
        let (front, rest) = self.0.split_at_mut_checked(padding + size_of::<F>()).ok_or(full)?;
        // SAFETY: `front` is borrowed for `'a`, and has room for an aligned `F` after the padding.
        let place = unsafe { &mut *front.as_mut_ptr().add(padding).cast::<MaybeUninit<F>>() };
        Ok(Task(place.write(build(Arena(rest)))))
    }
}

impl Future for Task<'_> {
    type Output = Result<()>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        // SAFETY: the future never moves, and `Arena::new` was promised that it is dropped.
        unsafe { Pin::new_unchecked(&mut *self.get_mut().0) }.poll(cx)
    }
}

impl Drop for Task<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the task owns the future, and nothing uses it afterwards.
        unsafe { core::ptr::drop_in_place(self.0) }
    }
}
