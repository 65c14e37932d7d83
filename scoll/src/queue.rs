//! Lets the calls of a team use something one at a time, in the order in which they were started.

use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};

#[derive(Default)]
pub(crate) struct Queue {
    /// Only the thread that starts calls touches it.
    joined: Cell<u32>,
    serving: AtomicU32,
}

impl Queue {
    /// The ticket of a new call.
    #[inline(always)]
    pub(crate) fn join(&self) -> u32 {
        self.joined.replace(self.joined.get().wrapping_add(1))
    }

    #[inline(always)]
    pub(crate) fn is_serving(&self, ticket: u32) -> bool {
        self.serving.load(Acquire) == ticket
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.is_serving(self.joined.get())
    }

    /// Lets the call after `ticket` begin.
    #[inline(always)]
    pub(crate) fn leave(&self, ticket: u32) {
        self.serving.store(ticket.wrapping_add(1), Release);
    }
}
