//! The [`Transport`] between the ranks of one host.
#![allow(unsafe_code)]

mod engine;
mod matching;

use std::sync::{Arc, Mutex};
use std::task::Poll;

use engine::Engine;
use scoll::{Delivery, Header, Pattern, Result, Span, SpanMut, Ticket, Transport};

use crate::process::{lock, try_lock};
use crate::shm::{Bell, Reader, Segment, Writer};

pub(crate) struct Messages(Mutex<Engine>);

// SAFETY: the engine holds posted buffers, which are its own until their tickets end, whichever
// thread advances them. The mutex admits one thread at a time.
unsafe impl Send for Messages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Messages {}

impl Messages {
    /// # Safety
    /// It is called once for each `address` of a segment.
    pub(crate) unsafe fn new(segment: &Arc<Segment>, bell: Arc<Bell>, address: usize) -> Self {
        // SAFETY: each pipe has one rank at each end, and this is that rank's only engine.
        let pipes = |peer| unsafe {
            (Writer::new(segment, address, peer), Reader::new(segment, peer, address))
        };
        Self(Mutex::new(Engine::new(
            segment.clone(),
            bell,
            address,
            (0..segment.ranks()).map(pipes),
        )))
    }

    /// Advances the posted transfers, and with `unexpected` also takes in what nobody waits for.
    pub(crate) fn progress(&self, unexpected: bool) {
        if let Some(mut engine) = try_lock(&self.0) {
            engine.progress(unexpected);
        }
    }
}

// SAFETY: the engine only copies, within the spans, under its lock, and it forgets a span when the
// ticket ends. Peers never see the buffers.
unsafe impl Transport for Messages {
    unsafe fn post_send(&self, to: usize, header: &Header, data: Span<'_>) -> Result<Ticket> {
        // SAFETY: the caller keeps it valid for as long as the engine holds it.
        lock(&self.0).send(to, *header, unsafe { Span::from_raw(data.as_ptr(), data.len()) })
    }

    unsafe fn post_receive(&self, pattern: &Pattern, room: SpanMut<'_>) -> Result<Ticket> {
        // SAFETY: as in `post_send`.
        lock(&self.0).receive(*pattern, unsafe { SpanMut::from_raw(room.as_mut_ptr(), room.len()) })
    }

    fn poll(&self, ticket: Ticket) -> Poll<Result<Delivery>> {
        lock(&self.0).poll(ticket)
    }

    fn cancel(&self, ticket: Ticket) {
        lock(&self.0).cancel(ticket);
    }
}
