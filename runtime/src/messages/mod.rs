//! The [`Transport`] between ranks: one matching of sends and receives, over pipes in shared memory,
//! TCP and verbs alike.
#![allow(unsafe_code)]

mod engine;
mod frames;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod link;
mod matching;
mod outgoing;
mod peer;
mod transfers;

use std::sync::{Arc, Mutex};
use std::task::Poll;

pub(crate) use engine::MORSEL;
use engine::{Appetite, Engine};
use scoll::{Delivery, Departure, Header, Pattern, Result, Span, SpanMut, Ticket, Transport};
pub(crate) use transfers::Claimed;

use crate::health::{Failures, Note};
use crate::net::Network;
use crate::sync::{lock, try_lock};
use scoll_shm::Node;

/// The bytes of messages that a rank has sent, by the way that they took. Collectives in shared
/// memory need no messages, and are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Through shared memory.
    pub shm_bytes: u64,
    /// Over TCP.
    pub tcp_bytes: u64,
    /// Copied into verbs sends.
    pub verbs_bytes: u64,
    /// By RDMA, from the sender's buffer straight into the receiver's.
    pub rdma_bytes: u64,
    /// The peers to which a connection for messages has been opened.
    pub connections: u64,
}

/// How a transfer ended.
pub(crate) enum Ending {
    Sent,
    Received { peer: usize, tag: u32, len: usize, room: usize },
    Withdrawn,
    Lost { peer: usize, departure: Departure },
}

pub(crate) struct Messages(Mutex<Engine>);

// SAFETY: the engine holds posted buffers, which are its own until their tickets end, whichever
// thread advances them. The mutex admits one thread at a time.
unsafe impl Send for Messages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Messages {}

/// # Safety
/// The caller keeps the bytes valid for as long as the engine holds them.
unsafe fn held(data: Span<'_>) -> Span<'static> {
    // SAFETY: only the lifetime changes.
    unsafe { std::mem::transmute::<Span<'_>, Span<'static>>(data) }
}

/// # Safety
/// As for [`held`].
unsafe fn held_mut(room: SpanMut<'_>) -> SpanMut<'static> {
    // SAFETY: only the lifetime changes.
    unsafe { std::mem::transmute::<SpanMut<'_>, SpanMut<'static>>(room) }
}

impl Messages {
    /// # Safety
    /// It is called once for each rank of a node.
    pub(crate) unsafe fn new(
        size: usize,
        node: Arc<Node>,
        network: Option<Arc<Network>>,
        failures: Arc<Failures>,
    ) -> Self {
        // SAFETY: the caller's promise.
        Self(Mutex::new(unsafe { Engine::new(size, node, network, failures) }))
    }

    /// Advances the posted transfers, unless another thread is doing so.
    pub(crate) fn advance(&self) {
        if let Some(mut engine) = try_lock(&self.0) {
            engine.advance();
        }
    }

    /// Also takes in what nobody waits for, until `most` bytes have come from a peer. Returns the
    /// first note.
    pub(crate) fn take_in(&self, most: usize) -> Option<Note> {
        let mut engine = try_lock(&self.0)?;
        engine.progress(Appetite::Unexpected(most), None);
        engine.next_note()
    }

    pub(crate) fn next_note(&self) -> Option<Note> {
        lock(&self.0).next_note()
    }

    /// Sends a note, which arrives after every message that is on its way.
    pub(crate) fn tell(&self, to: usize, kind: u32, bytes: &[u8]) {
        lock(&self.0).tell(to, kind, bytes, true);
    }

    /// The same, unless the peer is behind with its reading.
    pub(crate) fn mention(&self, to: usize, kind: u32, bytes: &[u8]) {
        lock(&self.0).tell(to, kind, bytes, false);
    }

    /// Sends a note to every peer that has a connection.
    pub(crate) fn tell_connected(&self, kind: u32, bytes: &[u8]) {
        lock(&self.0).tell_connected(kind, bytes);
    }

    /// How a peer left, once all that it sent has been read.
    pub(crate) fn departure(&self, address: usize) -> Option<Departure> {
        lock(&self.0).departure(address)
    }

    /// The sender and the header of each message that no receive has taken.
    pub(crate) fn unclaimed(&self) -> Vec<(usize, Header)> {
        lock(&self.0).unclaimed()
    }

    pub(crate) fn traffic(&self) -> Traffic {
        lock(&self.0).traffic
    }

    /// Tells the connected peers that nothing more will come.
    pub(crate) fn say_goodbye(&self) {
        lock(&self.0).say_goodbye();
    }

    /// Reads all that has come, and says whether hanging up would then lose nothing.
    pub(crate) fn drain(&self) -> bool {
        let mut engine = lock(&self.0);
        let was_drained = engine.is_drained();
        engine.progress(Appetite::All(usize::MAX), None);
        was_drained
    }

    pub(crate) fn hang_up(&self) {
        lock(&self.0).hang_up();
    }
}

/// What MPI's point-to-point calls need beyond a [`Transport`].
impl Messages {
    /// A send that finishes only once a receive has matched it.
    ///
    /// # Safety
    /// As for [`post_send`](Transport::post_send).
    pub(crate) unsafe fn post_synchronous_send(
        &self,
        to: usize,
        header: &Header,
        data: Span<'_>,
    ) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        lock(&self.0).queue(to, *header, unsafe { held(data) }, true)
    }

    /// The message that a receive with this pattern would get now.
    pub(crate) fn probe(&self, pattern: &Pattern) -> Result<Option<Delivery>> {
        lock(&self.0).probe(pattern)
    }

    /// The same, kept from every other receive.
    pub(crate) fn claim(&self, pattern: &Pattern) -> Result<Option<(Claimed, Delivery)>> {
        let mut engine = lock(&self.0);
        Ok(engine.probe(pattern)?.and_then(|delivery| Some((engine.claim(pattern)?, delivery))))
    }

    /// # Safety
    /// As for [`post_receive`](Transport::post_receive).
    pub(crate) unsafe fn receive_claimed(
        &self,
        claimed: Claimed,
        room: SpanMut<'_>,
    ) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        lock(&self.0).receive_claimed(claimed, unsafe { held_mut(room) })
    }

    pub(crate) fn is_done(&self, ticket: Ticket) -> bool {
        lock(&self.0).is_done(ticket)
    }

    pub(crate) fn test(&self, ticket: Ticket) -> bool {
        lock(&self.0).test(ticket)
    }

    /// Whether it is a send, its peer and its tag.
    pub(crate) fn describe(&self, ticket: Ticket) -> (bool, Option<usize>, Option<u32>) {
        lock(&self.0).describe(ticket)
    }

    pub(crate) fn finish(&self, ticket: Ticket) -> Poll<Ending> {
        lock(&self.0).finish(ticket)
    }

    /// Cancels a receive if no message has matched it, and says whether it did.
    pub(crate) fn withdraw(&self, ticket: Ticket) -> bool {
        lock(&self.0).withdraw(ticket)
    }
}

// SAFETY: the engine and the kernel copy within the spans, under the lock, and the engine forgets
// a span when its ticket ends. A device reaches one only while it is registered, and a ticket ends
// only after that.
unsafe impl Transport for Messages {
    unsafe fn post_send(
        &self,
        to: usize,
        header: &Header,
        data: Span<'_>,
    ) -> Result<Option<Ticket>> {
        // SAFETY: the caller's promise.
        lock(&self.0).send_or_queue(to, header, unsafe { held(data) })
    }

    unsafe fn post_receive(&self, pattern: &Pattern, room: SpanMut<'_>) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        lock(&self.0).receive(*pattern, unsafe { held_mut(room) })
    }

    fn poll(&self, ticket: Ticket) -> Poll<Result<Delivery>> {
        lock(&self.0).poll(ticket)
    }

    fn cancel(&self, ticket: Ticket) {
        lock(&self.0).cancel(ticket);
    }
}
