//! Sends and receives of untyped bytes, on which the typed calls and the bindings are built.
#![allow(unsafe_code)]

mod shortcuts;

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use rustc_hash::FxHashMap;
use scoll::{Error, Group, Pattern, Span, SpanMut, Ticket, Transport};

use super::Team;
use crate::Result;
use crate::health::Subject;
use crate::p2p::{Ending, Mode, Shard};
use crate::process::Process;
use crate::wait::{Polling, Waiter};

/// Posted receives and queued sends are advanced by one in so many of the calls that need no wait.
const CALLS_PER_ADVANCE: u8 = 64;

/// A team has two channels for messages, and those on one never meet receives on the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Channel {
    /// The channel of [`Team::send`].
    Main,
    /// For a library's own messages, which a program's wildcards must not take.
    Aside,
}

/// A send or a receive in flight. It has a meaning only to the team that posted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer(pub(super) Ticket);

/// What a receive got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// The sender's rank.
    pub from: usize,
    /// The message's tag.
    pub tag: u32,
    /// The bytes at the front of the buffer that were filled.
    pub bytes: usize,
}

/// What became of a send or a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was a send, or it failed before it had a message.
    Nothing,
    /// It got this message, cut to its room.
    Received(Received),
    /// It was withdrawn before any message matched it.
    Withdrawn,
}

/// What a team keeps for its messages. It repeats a few facts that every message needs, which would
/// otherwise be several loads away.
#[repr(C)]
pub(super) struct Mailbox {
    shard: Arc<Shard>,
    process: Arc<Process>,
    /// The address of each rank that a send or a receive can name.
    addresses: Arc<[u32]>,
    channel: u64,
    /// Whether a wait may keep the CPU.
    may_spin: bool,
    /// Counts the calls that needed no wait. Threads may lose each other's counts.
    calls: AtomicU8,
    polling: Polling,
    /// The rank of each peer's address, once a receive has needed it.
    ranks: OnceLock<FxHashMap<u32, u32>>,
}

impl Mailbox {
    pub(super) fn new(
        process: Arc<Process>,
        shard: Arc<Shard>,
        addresses: Arc<[u32]>,
        channel: u64,
    ) -> Self {
        let (calls, polling, ranks) = (AtomicU8::new(0), Polling::new(), OnceLock::new());
        let may_spin = !process.is_oversubscribed;
        Self { shard, process, addresses, channel, may_spin, calls, polling, ranks }
    }
}

impl Team {
    #[inline(always)]
    pub(super) fn messages(&self) -> &Shard {
        &self.mailbox.shard
    }

    /// The ranks that its sends and receives name.
    #[inline(always)]
    pub(super) fn peers(&self) -> &Group<'_> {
        let spec = self.inner().spec();
        spec.remote.as_ref().unwrap_or(&spec.group)
    }

    /// The address of the peer `rank`.
    #[inline(always)]
    pub(super) fn address(&self, rank: usize) -> Result<usize> {
        match self.mailbox.addresses.get(rank) {
            Some(&address) => Ok(address as usize),
            None => Err(Error::RankOutOfRange { rank, size: self.mailbox.addresses.len() }.into()),
        }
    }

    /// The rank of the peer at `address`.
    #[inline(always)]
    pub(super) fn rank_at(&self, address: usize) -> usize {
        match self.mailbox.addresses.get(address) {
            Some(&same) if same as usize == address => address,
            _ => self.look_up(address),
        }
    }

    #[inline(never)]
    fn look_up(&self, address: usize) -> usize {
        let ranks = || self.mailbox.addresses.iter().copied().zip(0..).collect();
        self.mailbox.ranks.get_or_init(ranks)[&(address as u32)] as usize
    }

    #[inline(always)]
    fn channel(&self, channel: Channel) -> u64 {
        self.mailbox.channel | u64::from(channel == Channel::Aside) << 63
    }

    /// What a receive accepts.
    #[inline(always)]
    pub(super) fn pattern(
        &self,
        channel: Channel,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Pattern> {
        let from = from.map(|from| self.address(from)).transpose()?;
        Ok(Pattern { from, channel: self.channel(channel), tag })
    }

    /// What a receive from this address, or from any, waits for.
    pub(super) fn receiving(&self, from: Option<usize>, tag: Option<u32>) -> Subject<'_> {
        let any = Subject::ReceiveAny { senders: *self.peers(), tag };
        from.map_or(any, |from| Subject::Receive { from, tag })
    }

    /// Begins a send or a receive: fails if the job has lost a rank, and advances what is in flight.
    #[inline(always)]
    fn enter(&self) -> Result<()> {
        if !self.alarms.are_quiet() {
            self.process().endpoint.health().check_losses()?;
        }
        self.advance_in_flight();
        Ok(())
    }

    /// Called by each call that may succeed at once, since a program may make no others while a
    /// peer waits for what it has in flight.
    #[inline(always)]
    pub(super) fn advance_in_flight(&self) {
        let calls = self.mailbox.calls.load(Relaxed).wrapping_add(1);
        self.mailbox.calls.store(calls, Relaxed);
        self.mailbox.process.requests.progress();
        if calls.is_multiple_of(CALLS_PER_ADVANCE) {
            self.mailbox.process.messages().advance_in_passing();
        }
    }

    /// Called after a test or a probe that found nothing.
    pub(super) fn poll_in_vain(&self, subject: Subject<'_>) -> scoll::Result<()> {
        self.mailbox.polling.idle(self.process(), self.journal(), subject)
    }

    /// Gives no transfer if the send is over already.
    ///
    /// # Safety
    /// `data` stays valid and unchanged until the transfer is finished or abandoned.
    #[inline(always)]
    pub(super) unsafe fn post_send_on(
        &self,
        channel: Channel,
        data: Span<'_>,
        to: usize,
        tag: u32,
        mode: Mode,
    ) -> Result<Option<Transfer>> {
        if mode != Mode::Synchronous
            && data.is_contiguous()
            // SAFETY: they are the bytes of `data`.
            && unsafe { self.try_send(data.as_ptr(), data.len(), to, tag, channel) }
        {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        unsafe { self.post_any_send(channel, data, to, tag, mode) }
    }

    /// # Safety
    /// As for [`post_send_on`](Self::post_send_on).
    #[inline(never)]
    unsafe fn post_any_send(
        &self,
        channel: Channel,
        data: Span<'_>,
        to: usize,
        tag: u32,
        mode: Mode,
    ) -> Result<Option<Transfer>> {
        let to = self.address(to)?;
        self.enter()?;
        // SAFETY: the caller's promise.
        let ticket = unsafe { self.messages().send(to, self.channel(channel), tag, data, mode) }?;
        Ok(ticket.map(Transfer))
    }

    /// # Safety
    /// `room` stays valid and untouched until the transfer is finished or abandoned.
    #[inline(always)]
    pub(super) unsafe fn post_receive_on(
        &self,
        channel: Channel,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Transfer> {
        if let (Some(from), Some(tag), true) = (from, tag, room.is_contiguous())
            && let Some(ticket) =
                // SAFETY: they are the bytes of `room`, which the caller keeps.
                unsafe { self.try_post(room.as_mut_ptr(), room.len(), from, tag, channel) }
        {
            return Ok(Transfer(ticket));
        }
        // SAFETY: the caller's promise.
        unsafe { self.post_any_receive(channel, room, from, tag) }
    }

    /// # Safety
    /// As for [`post_receive_on`](Self::post_receive_on).
    #[inline(never)]
    unsafe fn post_any_receive(
        &self,
        channel: Channel,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Transfer> {
        let pattern = self.pattern(channel, from, tag)?;
        self.enter()?;
        // SAFETY: the caller's promise.
        Ok(Transfer(unsafe { self.messages().post_receive(&pattern, room) }?))
    }

    /// What a transfer waits for.
    pub(super) fn subject(&self, Transfer(ticket): Transfer) -> Subject<'_> {
        match self.messages().describe(ticket) {
            (true, Some(to), Some(tag)) => Subject::Send { to, tag },
            (_, from, tag) => self.receiving(from, tag),
        }
    }

    /// Advances a transfer. Once it is ready, the transfer is spent.
    #[inline(always)]
    pub(super) fn poll_transfer(&self, Transfer(ticket): Transfer) -> Poll<(Outcome, Result<()>)> {
        self.messages().finish(ticket, false).map(|ending| self.report(ending))
    }

    #[inline(always)]
    fn report(&self, ending: Ending) -> (Outcome, Result<()>) {
        match ending {
            Ending::Sent => (Outcome::Nothing, Ok(())),
            Ending::Received { peer, tag, len: sent, room } => {
                let received = Received { from: self.rank_at(peer), tag, bytes: sent.min(room) };
                let truncated = Error::Truncated { peer, sent, room };
                let result = if sent > room { Err(truncated.into()) } else { Ok(()) };
                (Outcome::Received(received), result)
            }
            Ending::Withdrawn => (Outcome::Withdrawn, Ok(())),
            Ending::Lost { peer, departure } => {
                let error = Error::PeerLost { peer, departure };
                (Outcome::Nothing, Err(self.process().endpoint.health().trace(error)))
            }
        }
    }

    /// Waits for a transfer, and spends it.
    #[inline(always)]
    pub(super) fn finish_transfer(&self, transfer: Transfer) -> (Outcome, Result<()>) {
        match self.messages().try_finish(transfer.0, self.mailbox.may_spin) {
            Some((peer, tag, bytes)) => {
                (Outcome::Received(Received { from: self.rank_at(peer), tag, bytes }), Ok(()))
            }
            None => self.wait_for_transfer(transfer),
        }
    }

    #[inline(never)]
    fn wait_for_transfer(&self, transfer: Transfer) -> (Outcome, Result<()>) {
        /// An operator of another request may panic in the course of the wait.
        struct Abandons<'t>(&'t Team, Transfer);
        impl Drop for Abandons<'_> {
            fn drop(&mut self) {
                self.0.messages().cancel(self.1.0);
            }
        }
        if let Poll::Ready(ending) = self.messages().finish(transfer.0, self.mailbox.may_spin) {
            return self.report(ending);
        }
        let unfinished = Abandons(self, transfer);
        let mut waiter = Waiter::new(self.process(), self.journal(), self.subject(transfer));
        let error = loop {
            if let Err(error) = waiter.idle() {
                break error;
            }
            if let Poll::Ready(ending) = self.messages().finish(transfer.0, self.mailbox.may_spin) {
                std::mem::forget(unfinished);
                drop(waiter);
                return self.report(ending);
            }
        };
        drop((unfinished, waiter));
        (Outcome::Nothing, Err(self.process().endpoint.health().trace(error)))
    }

    /// Returns once `data` may be changed.
    #[inline(always)]
    pub(super) fn send_on(
        &self,
        channel: Channel,
        data: Span<'_>,
        to: usize,
        tag: u32,
    ) -> Result<()> {
        // SAFETY: the transfer is spent before this returns.
        match unsafe { self.post_send_on(channel, data, to, tag, Mode::Immediate) }? {
            Some(transfer) => self.finish_transfer(transfer).1,
            None => Ok(()),
        }
    }

    /// Returns once `room` has a message.
    #[inline(always)]
    pub(super) fn receive_on(
        &self,
        channel: Channel,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> (Outcome, Result<()>) {
        if let (Some(from), true) = (from, room.is_contiguous())
            && let Some((tag, bytes)) =
                // SAFETY: they are the bytes of `room`.
                unsafe {
                    self.try_receive(room.as_mut_ptr(), room.len(), from, tag, channel)
                }
        {
            return (Outcome::Received(Received { from, tag, bytes }), Ok(()));
        }
        self.receive_any(channel, room, from, tag)
    }

    #[inline(never)]
    fn receive_any(
        &self,
        channel: Channel,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> (Outcome, Result<()>) {
        // SAFETY: the transfer is spent before this returns.
        match unsafe { self.post_receive_on(channel, room, from, tag) } {
            Ok(transfer) => self.finish_transfer(transfer),
            Err(error) => (Outcome::Nothing, Err(error)),
        }
    }
}
