//! One engine behind its lock: the [`Transport`] of some of a rank's teams.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use scoll::{Delivery, Header, Pattern, Result, Signature, Span, SpanMut, Ticket, Transport};

use super::engine::{Ending, Engine, Mode, Surroundings};
use super::matching::Key;
use super::table::ticket_of;
use super::unexpected::Message;
use crate::sync::{BiasedGuard, BiasedLock, thread_id};

/// A message that has been taken out of matching, for one receive to come.
pub(crate) struct Claimed(Message);

#[repr(C, align(128))]
pub(crate) struct Shard {
    /// The thread that used it last for a call of its own, or 0.
    user: AtomicUsize,
    pub(super) engine: BiasedLock<Engine>,
}

// SAFETY: the engine holds posted buffers, which are its own until their tickets are spent,
// whichever thread advances them. The lock admits one thread at a time.
unsafe impl Send for Shard {}
// SAFETY: as for `Send`.
unsafe impl Sync for Shard {}

/// # Safety
/// The caller keeps the bytes valid for as long as the engine holds them.
#[inline(always)]
pub(super) unsafe fn held(data: Span<'_>) -> Span<'static> {
    // SAFETY: only the lifetime changes.
    unsafe { std::mem::transmute::<Span<'_>, Span<'static>>(data) }
}

/// # Safety
/// As for [`held`].
#[inline(always)]
pub(super) unsafe fn held_mut(room: SpanMut<'_>) -> SpanMut<'static> {
    // SAFETY: only the lifetime changes.
    unsafe { std::mem::transmute::<SpanMut<'_>, SpanMut<'static>>(room) }
}

impl Shard {
    pub(super) fn new(surroundings: Surroundings, port: usize) -> Self {
        Self { user: AtomicUsize::new(0), engine: BiasedLock::new(Engine::new(surroundings, port)) }
    }

    /// Whether the calling thread can advance it without getting in another's way.
    #[inline]
    pub(super) fn is_at_hand(&self) -> bool {
        let user = self.user.load(Relaxed);
        user == 0 || user == thread_id()
    }

    #[inline(always)]
    fn enter(&self) -> BiasedGuard<'_, Engine> {
        self.user.store(thread_id(), Relaxed);
        self.engine.lock()
    }

    /// Starts a send. One that is over already gets no ticket.
    ///
    /// # Safety
    /// As for [`post_send`](Transport::post_send).
    pub(crate) unsafe fn send(
        &self,
        to: usize,
        channel: u64,
        tag: u32,
        data: Span<'_>,
        mode: Mode,
    ) -> Result<Option<Ticket>> {
        let mut engine = self.enter();
        if mode != Mode::Synchronous && engine.send_plain(to, channel, tag, data) {
            return Ok(None);
        }
        let header = Header { channel, signature: Signature::message(tag) };
        // SAFETY: the caller's promise.
        Ok(engine.send(to, &header, unsafe { held(data) }, mode)?.map(|it| engine.name(it)))
    }

    /// The message that a receive with this pattern would get now.
    pub(crate) fn probe(&self, pattern: &Pattern) -> Result<Option<Delivery>> {
        self.enter().probe(Key::of_pattern(pattern), false)
    }

    /// Finds a message as [`probe`](Self::probe) does, and keeps it from every other receive.
    pub(crate) fn claim(&self, pattern: &Pattern) -> Result<Option<(Claimed, Delivery)>> {
        let (mut engine, key) = (self.enter(), Key::of_pattern(pattern));
        Ok(engine.probe(key, true)?.and_then(|found| Some((Claimed(engine.claim(key)?), found))))
    }

    /// # Safety
    /// As for [`post_receive`](Transport::post_receive).
    pub(crate) unsafe fn receive_claimed(
        &self,
        Claimed(message): Claimed,
        room: SpanMut<'_>,
    ) -> Result<Ticket> {
        let mut engine = self.enter();
        // SAFETY: the caller's promise.
        engine.receive_claimed(message, unsafe { held_mut(room) }).map(|it| engine.name(it))
    }

    /// Whether a transfer is over. It advances nothing.
    #[inline]
    pub(crate) fn is_done(&self, name: Ticket) -> bool {
        let ticket = ticket_of(name);
        self.enter().is_over(ticket)
    }

    /// Advances a transfer, and says whether it is over.
    #[inline]
    pub(crate) fn test(&self, name: Ticket) -> bool {
        let ticket = ticket_of(name);
        self.enter().test(ticket, false)
    }

    /// Advances a transfer. Once it is ready, the ticket is spent.
    pub(crate) fn finish(&self, name: Ticket, may_spin: bool) -> Poll<Ending> {
        let ticket = ticket_of(name);
        let mut engine = self.enter();
        let may_spin = may_spin && engine.is_owner();
        if engine.test(ticket, may_spin) {
            Poll::Ready(engine.finish(ticket))
        } else {
            Poll::Pending
        }
    }

    /// Whether a transfer is a send, its peer and its tag.
    pub(crate) fn describe(&self, name: Ticket) -> (bool, Option<usize>, Option<u32>) {
        let ticket = ticket_of(name);
        self.enter().describe(ticket)
    }

    /// Ends a receive if no message has matched it, and says whether it has ended that way.
    pub(crate) fn withdraw(&self, ticket: Ticket) -> bool {
        self.engine.lock().withdraw(ticket)
    }
}

/// Shortcuts for the most common cases, which only the lock's owner can take. Each does what a call
/// above would, or declines and leaves that call to be made.
impl Shard {
    #[inline(always)]
    fn shortcut<R>(&self, work: impl FnOnce(&mut Engine) -> Option<R>) -> Option<R> {
        self.user.store(thread_id(), Relaxed);
        self.engine.if_owner(work)
    }

    /// Sends a short message within the node.
    #[inline(always)]
    pub(crate) fn try_send(&self, to: usize, channel: u64, tag: u32, data: Span<'_>) -> bool {
        let sent = self.shortcut(
            #[inline(always)]
            |engine| engine.send_plain(to, channel, tag, data).then_some(()),
        );
        sent.is_some()
    }

    /// Posts a receive with no wildcard.
    ///
    /// # Safety
    /// As for [`post_receive`](Transport::post_receive).
    #[inline(always)]
    pub(crate) unsafe fn try_post(
        &self,
        from: usize,
        channel: u64,
        tag: u32,
        room: SpanMut<'_>,
    ) -> Option<Ticket> {
        // SAFETY: the caller's promise.
        let (key, room) = (Key::new(channel, from, tag), unsafe { held_mut(room) });
        self.shortcut(
            #[inline(always)]
            |engine| engine.post_plain(from, key, room).map(|it| engine.name(it)),
        )
    }

    /// Receives a short message from `from` with no ticket, if that can be done at once, or if it
    /// `may_spin` within microseconds. Returns its tag and its length.
    #[inline(always)]
    pub(crate) fn try_receive(
        &self,
        from: usize,
        pattern: &Pattern,
        room: SpanMut<'_>,
        may_spin: bool,
    ) -> Option<(u32, usize)> {
        self.shortcut(
            #[inline(always)]
            |engine| engine.receive_plain(from, Key::of_pattern(pattern), room, may_spin),
        )
    }

    /// Advances a transfer. If it is a receive that then has all of its message, this spends the
    /// ticket, and returns the message's source, tag and length.
    #[inline(always)]
    pub(crate) fn try_finish(&self, name: Ticket, may_spin: bool) -> Option<(usize, u32, usize)> {
        let ticket = ticket_of(name);
        self.shortcut(
            #[inline(always)]
            |engine| {
                engine.test(ticket, may_spin);
                engine.finish_receive(ticket)
            },
        )
    }

    /// Finds a message at the front of a pipe.
    #[inline(always)]
    pub(crate) fn try_probe(&self, pattern: &Pattern, may_spin: bool) -> Option<Delivery> {
        self.shortcut(|engine| engine.probe_plain(Key::of_pattern(pattern), may_spin))
    }
}

// SAFETY: the engine and the kernel copy within the spans, under the lock, and the engine forgets
// a span when its ticket is spent. A device reaches one only while it is registered, and a ticket is
// spent only after that. A peer may still read an abandoned buffer through the kernel, which cannot
// harm it, and then discards what it has read.
unsafe impl Transport for Shard {
    unsafe fn post_send(
        &self,
        to: usize,
        header: &Header,
        data: Span<'_>,
    ) -> Result<Option<Ticket>> {
        let mut engine = self.enter();
        // SAFETY: the caller's promise.
        Ok(engine
            .send(to, header, unsafe { held(data) }, Mode::Immediate)?
            .map(|it| engine.name(it)))
    }

    unsafe fn post_receive(&self, pattern: &Pattern, room: SpanMut<'_>) -> Result<Ticket> {
        let mut engine = self.enter();
        // SAFETY: the caller's promise.
        engine
            .receive(Key::of_pattern(pattern), unsafe { held_mut(room) })
            .map(|it| engine.name(it))
    }

    fn poll(&self, name: Ticket) -> Poll<Result<Delivery>> {
        let ticket = ticket_of(name);
        self.enter().poll(ticket)
    }

    fn cancel(&self, name: Ticket) {
        let ticket = ticket_of(name);
        self.enter().abandon(ticket);
    }
}
