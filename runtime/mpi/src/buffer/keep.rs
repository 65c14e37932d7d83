//! Keeps alive what an operation borrows besides the program's buffers.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;

/// Owns what an operation borrows besides the program's buffers, such as the layout of data with
/// gaps. For most operations it stays empty, and then costs nothing.
#[derive(Default)]
pub struct Keep(Cell<Option<Link>>);

/// A leaked box. The values are a list, the newest first, and are dropped in that order.
type Link = NonNull<dyn Linked>;

struct Node<T> {
    next: Option<Link>,
    value: T,
}

trait Linked {
    fn next(&self) -> Option<Link>;
}

impl<T> Linked for Node<T> {
    fn next(&self) -> Option<Link> {
        self.next
    }
}

impl Keep {
    /// One that holds nothing yet.
    #[inline(always)]
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// Moves `value` to the heap, for as long as this lasts or the request that takes it over.
    #[allow(clippy::mut_from_ref, reason = "each call returns a new allocation")]
    pub fn hold<T: 'static>(&self, value: T) -> &mut T {
        let node = NonNull::from(Box::leak(Box::new(Node { next: self.0.get(), value })));
        self.0.set(Some(node));
        // SAFETY: nothing else reaches the node until the list is dropped, which is after this
        // borrow ends or as the caller of `take` has promised.
        unsafe { &mut (*node.as_ptr()).value }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    /// # Safety
    /// What was borrowed from this is not used after the result is dropped.
    #[inline(always)]
    pub(crate) unsafe fn take(&self) -> Self {
        Self(Cell::new(self.0.take()))
    }
}

impl Drop for Keep {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(mut next: Option<Link>) {
            while let Some(node) = next {
                // SAFETY: `hold` leaked it, and it is in this list only.
                next = unsafe { Box::from_raw(node.as_ptr()) }.next();
            }
        }
        if !self.is_empty() {
            free(self.0.get());
        }
    }
}
