//! The sends and receives in flight, and what each peer is owed.

use std::collections::VecDeque;

use bytemuck::Zeroable;
use scoll::{Departure, Error, Header, Result, Signature, Span, SpanMut};
use slab::Slab;

use super::Traffic;
use super::matching::{Key, Posted, Unexpected};
use super::protocol::{Cts, Rts};
use super::unexpected::{Body, Message, Pool};
use crate::health::Note;
use crate::net::verbs::Registration;

const MAX_TRANSFERS: usize = 1 << 22;
/// Once unexpected messages take this much memory, each peer is held to its allowance.
const UNEXPECTED_BUDGET: usize = 16 << 20;
/// What one peer's messages may take whatever the others' do, until a stall raises it.
const LEAST_ALLOWANCE: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum State {
    /// A receive in the posted queue.
    Posted,
    /// The next step is this rank's, or bytes of an eager message are still coming.
    Moving,
    AwaitingCts,
    AwaitingData,
    Done,
    Withdrawn,
    Lost(Departure),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Receive,
    Send,
    SynchronousSend,
}

pub(super) struct Transfer {
    /// The channel, the peer and the tag. A receive's may have wildcards until it is matched.
    pub(super) key: Key,
    pub(super) room: SpanMut<'static>,
    /// The length of the message.
    pub(super) len: usize,
    pub(super) state: State,
    pub(super) role: Role,
    /// It has lost its buffer and its owner, but the peer may still name its ticket.
    pub(super) is_abandoned: bool,
    pub(super) moved: usize,
    pub(super) data: Span<'static>,
    /// Its sequence number does not count: that is the key's tag.
    signature: Signature,
    /// Lets a device reach the buffer, and goes before the transfer ends.
    pub(super) registration: Option<Registration>,
}

impl Transfer {
    #[inline(always)]
    pub(super) fn receive(key: Key, room: SpanMut<'static>) -> Self {
        Self {
            key,
            room,
            len: 0,
            state: State::Posted,
            role: Role::Receive,
            is_abandoned: false,
            moved: 0,
            data: Span::EMPTY,
            signature: Signature::zeroed(),
            registration: None,
        }
    }

    pub(super) fn send(to: usize, header: &Header, data: Span<'static>, role: Role) -> Self {
        let (len, signature, state) = (data.len(), header.signature, State::Moving);
        let key = Key::of_message(to, header);
        Self { data, len, signature, state, role, ..Self::receive(key, SpanMut::EMPTY) }
    }

    #[inline(always)]
    pub(super) fn is_over(&self) -> bool {
        matches!(self.state, State::Done | State::Withdrawn | State::Lost(_))
    }

    pub(super) fn header(&self) -> Header {
        let signature = self.signature.with_sequence(self.key.tag().unwrap_or(0));
        Header { channel: self.key.channel(), signature }
    }

    /// Tells a receive which message it gets.
    #[inline(always)]
    pub(super) fn meet(&mut self, flow: &mut Flow, header: &Header, len: usize) {
        flow.open += usize::from(self.key.source().is_none());
        (self.key, self.signature) = (Key::of_message(flow.peer, header), header.signature);
        (self.len, self.state) = (len, State::Moving);
    }

    /// Forgets its buffer and its owner.
    pub(super) fn abandon(&mut self) {
        (self.is_abandoned, self.data, self.room) = (true, Span::EMPTY, SpanMut::EMPTY);
    }
}

/// What takes its turn after all sends and answers.
pub(super) enum Later {
    /// The data of a send that has been cleared.
    Data(u32, Cts),
    /// A frame's kind, ticket and payload.
    Frame(u32, u32, Box<[u8]>),
}

/// This rank's dealings with one peer. The queues hold what is still to be written, the most
/// urgent first: a peer that is kept waiting for an RTS or a CTS cannot use its half of the link.
#[derive(Default)]
#[repr(C)]
pub(super) struct Flow {
    pub(super) peer: usize,
    /// Unfinished transfers.
    pub(super) open: usize,
    /// Whether anything may be left to write.
    pub(super) has_output: bool,
    /// Whether reading has stopped for lack of room for unexpected messages.
    pub(super) is_throttled: bool,
    pub(super) sends: VecDeque<u32>,
    /// The receives that have matched an RTS, each with that and with the sender's ticket.
    pub(super) answers: VecDeque<(u32, Rts, u32)>,
    pub(super) later: VecDeque<Later>,
    /// The receives that await data.
    pub(super) cleared: usize,
    /// The memory that the peer's unexpected messages take.
    kept: usize,
    /// How much that may be once the budget is spent, if it has been raised.
    allowance: usize,
}

impl Flow {
    pub(super) fn new(peer: usize) -> Self {
        Self { peer, ..Self::default() }
    }

    pub(super) fn queue_send(&mut self, ticket: u32) {
        self.sends.push_back(ticket);
        (self.open, self.has_output) = (self.open + 1, true);
    }

    pub(super) fn queue_answer(&mut self, ticket: u32, rts: Rts, theirs: u32) {
        self.answers.push_back((ticket, rts, theirs));
        self.has_output = true;
    }

    pub(super) fn queue_frame(&mut self, kind: u32, ticket: u32, payload: &[u8]) {
        self.later.push_back(Later::Frame(kind, ticket, payload.into()));
        self.has_output = true;
    }

    pub(super) fn has_queued(&self) -> bool {
        !(self.sends.is_empty() && self.answers.is_empty() && self.later.is_empty())
    }

    /// Lets in so many bytes more of unexpected messages, if reading has stopped.
    pub(super) fn raise_allowance(&mut self, bytes: usize) -> bool {
        if self.is_throttled {
            self.allowance = self.kept.saturating_add(bytes);
        }
        std::mem::take(&mut self.is_throttled)
    }
}

/// All of an engine's state that is not about one peer. It moves no frame itself, and trusts none.
#[derive(Default)]
#[repr(C)]
pub(super) struct Transfers {
    pub(super) all: Slab<Transfer>,
    pub(super) traffic: Traffic,
    pub(super) posted: Posted,
    pub(super) unexpected: Unexpected<Message>,
    /// The memory that unexpected messages take.
    pub(super) kept: usize,
    /// How many unexpected messages receives have taken.
    pub(super) taken: u64,
    pub(super) pool: Pool,
    /// The one send whose data is being lent to a socket.
    pub(super) loan: Option<u32>,
    pub(super) notes: VecDeque<Note>,
}

impl std::ops::Index<u32> for Transfers {
    type Output = Transfer;

    #[inline(always)]
    fn index(&self, ticket: u32) -> &Transfer {
        &self.all[ticket as usize]
    }
}

impl std::ops::IndexMut<u32> for Transfers {
    #[inline(always)]
    fn index_mut(&mut self, ticket: u32) -> &mut Transfer {
        &mut self.all[ticket as usize]
    }
}

impl Transfers {
    #[inline(always)]
    pub(super) fn check_room(&self) -> Result<()> {
        let full = Error::Capacity { what: "sends and receives in flight", limit: MAX_TRANSFERS };
        if self.all.len() < MAX_TRANSFERS { Ok(()) } else { Err(full) }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, transfer: Transfer) -> u32 {
        self.all.insert(transfer) as u32
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, ticket: u32) {
        self.all.remove(ticket as usize);
    }

    /// Ends a transfer with `flow`'s peer.
    #[inline]
    pub(super) fn end(&mut self, flow: &mut Flow, ticket: u32, state: State) {
        let transfer = &mut self[ticket];
        flow.open -= 1;
        flow.cleared -= usize::from(transfer.state == State::AwaitingData);
        (transfer.state, transfer.registration) = (state, None);
        if transfer.is_abandoned {
            self.remove(ticket);
        }
    }

    /// Ends every transfer with a peer that is gone. Its eager messages can still be received.
    pub(super) fn lose(&mut self, flow: &mut Flow, departure: Departure) {
        let is_open = |one: &Transfer| one.key.source() == Some(flow.peer) && !one.is_over();
        self.loan.take_if(|ticket| is_open(&self.all[*ticket as usize]));
        let open = self.all.iter().filter(|(_, one)| is_open(one)).take(flow.open);
        for (ticket, key, state) in
            Vec::from_iter(open.map(|(at, it)| (at as u32, it.key, it.state)))
        {
            if state == State::Posted {
                self.posted.remove(key, ticket);
            }
            self.end(flow, ticket, State::Lost(departure));
        }
        *flow = Flow { kept: flow.kept, ..Flow::new(flow.peer) };
    }

    /// Whether another unexpected message of this peer's may be kept.
    #[inline]
    pub(super) fn has_room_for(&self, flow: &Flow) -> bool {
        self.kept < UNEXPECTED_BUDGET || flow.kept < flow.allowance.max(LEAST_ALLOWANCE)
    }

    /// Gives a message to the oldest receive that accepts it, or keeps it.
    pub(super) fn arrive(&mut self, flow: &mut Flow, header: Header, body: Body) {
        let (key, message) =
            (Key::of_message(flow.peer, &header), Message { source: flow.peer, header, body });
        match self.posted.take(key) {
            Some(ticket) => self.pair(flow, ticket, message),
            None => {
                self.kept += message.weight();
                flow.kept += message.weight();
                self.unexpected.push(key, message);
            }
        }
    }

    /// Notes that a message has been taken out of the unexpected queue.
    pub(super) fn release(&mut self, flow: &mut Flow, message: &Message) {
        (self.kept, self.taken) = (self.kept - message.weight(), self.taken + 1);
        flow.kept -= message.weight();
        if self.kept < UNEXPECTED_BUDGET {
            flow.allowance = 0;
        }
    }

    /// Gives a message to a receive that is not in the posted queue.
    pub(super) fn pair(&mut self, flow: &mut Flow, ticket: u32, message: Message) {
        self[ticket].meet(flow, &message.header, message.delivery().len);
        match message.body {
            Body::Eager(buffer) => {
                self[ticket].room.copy_from(buffer.data());
                self.pool.give_back(buffer);
                self.end(flow, ticket, State::Done);
            }
            Body::Rendezvous(rts, theirs) => flow.queue_answer(ticket, rts, theirs),
        }
    }
}
