//! The one interface between algorithms and whatever moves their bytes.
#![allow(unsafe_code)]

use core::task::Poll;

use bytemuck::{Pod, Zeroable};

use crate::{Result, Signature, Span, SpanMut};

/// What travels with every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// Keeps teams apart, and a team's collectives apart from its point-to-point messages.
    pub channel: u64,
    /// The sender's call. Its sequence number is the message's tag.
    pub signature: Signature,
}

impl Header {
    /// The low bits of a channel tell a team's channels apart, and the others are the team's id.
    pub const CHANNEL_BITS: u32 = 2;
}

static_assertions::assert_eq_size!(Header, [u8; 32]);

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// The sender's address, or any.
    pub from: Option<usize>,
    /// The channel, which is never a wildcard.
    pub channel: u64,
    /// The tag, or any.
    pub tag: Option<u32>,
}

impl Pattern {
    /// Whether a message from the address `from` is accepted.
    #[inline]
    pub fn accepts(&self, from: usize, header: &Header) -> bool {
        self.channel == header.channel
            && self.from.is_none_or(|wanted| wanted == from)
            && self.tag.is_none_or(|wanted| wanted == header.signature.sequence())
    }
}

/// A transport's name for one posted send or receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u32);

/// A finished transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The address at the other end.
    pub peer: usize,
    /// The header that was sent.
    pub header: Header,
    /// The bytes that were sent. If the receive had less room, the rest was dropped.
    pub len: usize,
}

/// Reliable, non-blocking, tagged messages between the processes of a job, oneself included.
///
/// A message goes to the earliest posted receive that accepts it, and a receive takes the
/// earliest message that it accepts; messages from one sender arrive in order. A finished send
/// means that its buffer is free, not that it was received. A send may wait for its receive.
///
/// # Safety
/// A transport touches a posted buffer only within its bounds, and not at all once
/// [`poll`](Self::poll) was ready or [`cancel`](Self::cancel) returned for its ticket.
pub unsafe trait Transport {
    /// Starts to send `data` to the address `to`. A send that has finished already needs no ticket.
    ///
    /// # Safety
    /// `data` stays valid and unchanged until the ticket is finished or cancelled.
    unsafe fn post_send(
        &self,
        to: usize,
        header: &Header,
        data: Span<'_>,
    ) -> Result<Option<Ticket>>;

    /// Starts to receive one message into `room`.
    ///
    /// # Safety
    /// Until the ticket is finished or cancelled, `room` stays valid and only the transport
    /// uses it.
    unsafe fn post_receive(&self, pattern: &Pattern, room: SpanMut<'_>) -> Result<Ticket>;

    /// Advances all posted transfers, and reports on one. Once ready, the ticket is spent.
    fn poll(&self, ticket: Ticket) -> Poll<Result<Delivery>>;

    /// Spends an unfinished ticket. Returns only when no device or peer can reach its buffer.
    fn cancel(&self, ticket: Ticket);
}
