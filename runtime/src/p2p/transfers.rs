//! The sends and receives in flight, and what each peer is owed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use scoll::{Departure, Header};

use super::Traffic;
use super::matching::{Key, Posted, Unexpected};
use super::protocol::{Cts, Rts};
use super::table::{State, Table, Transfer};
use super::unexpected::{Body, Message, Pool};
use crate::health::Note;

/// Once unexpected messages take this much memory, each peer is held to its allowance.
const UNEXPECTED_BUDGET: usize = 16 << 20;
/// What one peer's messages may take whatever the others' do, until a stall raises it.
const LEAST_ALLOWANCE: usize = 128 << 10;
/// What the first raise adds to an allowance, and the most that one does. Each adds four times as
/// much as the last, until a receive takes one of the peer's messages.
const RAISES: [usize; 2] = [16 << 10, 2 << 20];
/// How long a rank looks in vain for what may lie behind a peer's messages, and takes none of them,
/// before the first raise and before each later one. It may only be computing in between.
const RAISE_AFTER: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(15)];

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
    /// What the last raise added, unless a message has been taken since.
    last_raise: usize,
    /// Since when reading has stopped for lack of room, with no message taken.
    throttled: Option<Instant>,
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

    /// Notes that reading has stopped for lack of room. If the rank `is_looking` for a message that
    /// may be this peer's, it goes on after a while.
    #[cold]
    pub(super) fn throttle(&mut self, is_looking: bool) {
        let since = *self.throttled.get_or_insert_with(Instant::now);
        if is_looking && since.elapsed() >= RAISE_AFTER[usize::from(self.last_raise > 0)] {
            self.raise_allowance();
        }
    }

    /// Lets in more unexpected messages, if reading has stopped.
    pub(super) fn raise_allowance(&mut self) {
        if self.throttled.take().is_some() {
            self.last_raise = (4 * self.last_raise).clamp(RAISES[0], RAISES[1]);
            self.allowance = self.kept + self.last_raise;
        }
    }
}

/// All of an engine's state that is not about one peer. It moves no frame itself, and trusts none.
#[derive(Default)]
#[repr(C)]
pub(super) struct Transfers {
    pub(super) all: Table,
    pub(super) traffic: Traffic,
    pub(super) posted: Posted,
    pub(super) unexpected: Unexpected<Message>,
    /// The memory that unexpected messages take.
    pub(super) kept: usize,
    pub(super) pool: Pool,
    /// The one send whose data is being lent to a socket.
    pub(super) loan: Option<u32>,
    pub(super) notes: VecDeque<Note>,
}

impl std::ops::Index<u32> for Transfers {
    type Output = Transfer;

    #[inline(always)]
    fn index(&self, ticket: u32) -> &Transfer {
        &self.all[ticket]
    }
}

impl std::ops::IndexMut<u32> for Transfers {
    #[inline(always)]
    fn index_mut(&mut self, ticket: u32) -> &mut Transfer {
        &mut self.all[ticket]
    }
}

impl Transfers {
    /// Tells a receive which message it gets.
    #[inline(always)]
    pub(super) fn meet(&mut self, flow: &mut Flow, ticket: u32, header: &Header, len: usize) {
        flow.open += usize::from(self[ticket].key.source().is_none());
        self[ticket].begin(flow.peer, header, len);
    }

    /// Ends a transfer with `flow`'s peer.
    #[inline]
    pub(super) fn end(&mut self, flow: &mut Flow, ticket: u32, state: State) {
        let transfer = &mut self[ticket];
        flow.open -= 1;
        flow.cleared -= usize::from(transfer.state == State::AwaitingData);
        (transfer.state, transfer.registration) = (state, None);
        if transfer.is_abandoned {
            self.all.remove(ticket);
        }
    }

    /// Ends every transfer with a peer that is gone. Its eager messages can still be received.
    pub(super) fn lose(&mut self, flow: &mut Flow, departure: Departure) {
        let is_open = |one: &Transfer| one.key.source() == Some(flow.peer) && !one.is_over();
        self.loan.take_if(|ticket| is_open(&self.all[*ticket]));
        let open = self.all.iter().filter(|(_, one)| is_open(one)).take(flow.open);
        for (ticket, key, state) in Vec::from_iter(open.map(|(at, it)| (at, it.key, it.state))) {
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
        self.kept -= message.weight();
        (flow.last_raise, flow.throttled) = (0, None);
        flow.kept -= message.weight();
        if self.kept < UNEXPECTED_BUDGET {
            flow.allowance = 0;
        }
    }

    /// Gives a message to a receive that is not in the posted queue.
    pub(super) fn pair(&mut self, flow: &mut Flow, ticket: u32, message: Message) {
        self.meet(flow, ticket, &message.header, message.delivery().len);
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
