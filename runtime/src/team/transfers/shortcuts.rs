//! A team's way to the engine's shortcuts. Each is a function whose arguments all fit in registers and
//! that has no error to return, so that it stays short whoever calls it.

use std::sync::atomic::Ordering::Relaxed;

use scoll::{Delivery, Pattern, Span, SpanMut, Ticket};

use super::{CALLS_PER_ADVANCE, Channel, Team};

impl Team {
    /// Counts a call, unless it has more to do than its own work.
    #[inline(always)]
    fn is_undisturbed(&self) -> bool {
        let calls = self.mailbox.calls.load(Relaxed).wrapping_add(1);
        let is_undisturbed = !calls.is_multiple_of(CALLS_PER_ADVANCE)
            && self.alarms.are_quiet()
            && !self.mailbox.process.requests.is_busy();
        if is_undisturbed {
            self.mailbox.calls.store(calls, Relaxed);
        }
        is_undisturbed
    }

    /// The address of the peer `rank`, if a shortcut may be taken.
    #[inline(always)]
    fn shortcut_to(&self, rank: usize) -> Option<usize> {
        let address = *self.mailbox.addresses.get(rank)?;
        self.is_undisturbed().then_some(address as usize)
    }

    /// # Safety
    /// As for [`Span::from_raw`].
    #[inline(never)]
    pub(super) unsafe fn try_send(
        &self,
        start: *const u8,
        len: usize,
        to: usize,
        tag: u32,
        on: Channel,
    ) -> bool {
        let Some(to) = self.shortcut_to(to) else { return false };
        // SAFETY: the caller's promise.
        self.messages().try_send(to, self.channel(on), tag, unsafe { Span::from_raw(start, len) })
    }

    /// # Safety
    /// As for [`SpanMut::from_raw`], until the transfer is finished or abandoned.
    #[inline(never)]
    pub(super) unsafe fn try_post(
        &self,
        start: *mut u8,
        len: usize,
        from: usize,
        tag: u32,
        on: Channel,
    ) -> Option<Ticket> {
        let from = self.shortcut_to(from)?;
        // SAFETY: the caller's promise.
        unsafe {
            self.messages().try_post(from, self.channel(on), tag, SpanMut::from_raw(start, len))
        }
    }

    /// # Safety
    /// As for [`SpanMut::from_raw`].
    #[inline(never)]
    pub(super) unsafe fn try_receive(
        &self,
        start: *mut u8,
        len: usize,
        from: usize,
        tag: Option<u32>,
        on: Channel,
    ) -> Option<(u32, usize)> {
        let from = self.shortcut_to(from)?;
        let pattern = Pattern { from: Some(from), channel: self.channel(on), tag };
        // SAFETY: the caller's promise.
        let room = unsafe { SpanMut::from_raw(start, len) };
        self.messages().try_receive(from, &pattern, room, self.mailbox.may_spin)
    }

    #[inline]
    pub(in crate::team) fn try_probe(&self, pattern: &Pattern, waits: bool) -> Option<Delivery> {
        self.is_undisturbed().then_some(())?;
        self.messages().try_probe(pattern, waits && self.mailbox.may_spin)
    }
}
