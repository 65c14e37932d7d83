//! The record of each send and receive in flight, under its ticket.

use bytemuck::Zeroable;
use scoll::{Departure, Error, Header, Result, Signature, Span, SpanMut, Ticket};

use super::matching::Key;
use crate::net::verbs::Registration;

const TICKET_BITS: u32 = 22;
const MAX_TRANSFERS: usize = 1 << TICKET_BITS;

/// The ticket in a [name](Table::name).
#[inline(always)]
pub(super) fn ticket_of(Ticket(name): Ticket) -> u32 {
    name % MAX_TRANSFERS as u32
}

#[derive(Clone, Copy, PartialEq, Debug)]
#[repr(u8)]
pub(super) enum State {
    /// The record is not in use.
    Free,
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

/// Records are used again, and a receive of a plain message touches only the first cache line of one.
#[repr(C, align(64))]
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
    /// Whether `signature` is this message's. If not, that has only the tag.
    has_signature: bool,
    /// Counts the transfers that the record has served.
    uses: u16,
    next_free: u32,
    /// The bytes that have been written or read, if they go in parts.
    pub(super) moved: usize,
    pub(super) data: Span<'static>,
    signature: Signature,
    /// Lets a device reach the buffer, and goes before the transfer ends.
    pub(super) registration: Option<Registration>,
}

impl Transfer {
    #[inline(always)]
    pub(super) fn is_over(&self) -> bool {
        matches!(self.state, State::Done | State::Withdrawn | State::Lost(_))
    }

    pub(super) fn header(&self) -> Header {
        let plain = Signature::message(self.key.envelope().1);
        let signature = if self.has_signature { self.signature } else { plain };
        Header { channel: self.key.channel(), signature }
    }

    /// Enters the message that it moves, and the peer at the other end.
    #[inline(always)]
    pub(super) fn begin(&mut self, peer: usize, header: &Header, len: usize) {
        (self.key, self.signature) = (Key::of_message(peer, header), header.signature);
        (self.len, self.moved, self.state, self.has_signature) = (len, 0, State::Moving, true);
    }

    /// Forgets its buffer and its owner.
    pub(super) fn abandon(&mut self) {
        (self.is_abandoned, self.data, self.room) = (true, Span::EMPTY, SpanMut::EMPTY);
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Table {
    records: Vec<Transfer>,
    /// The record to use next. If there is none, this is their number.
    first_free: u32,
    in_use: u32,
}

impl std::ops::Index<u32> for Table {
    type Output = Transfer;

    #[inline(always)]
    fn index(&self, ticket: u32) -> &Transfer {
        &self.records[ticket as usize]
    }
}

impl std::ops::IndexMut<u32> for Table {
    #[inline(always)]
    fn index_mut(&mut self, ticket: u32) -> &mut Transfer {
        &mut self.records[ticket as usize]
    }
}

impl Table {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.in_use == 0
    }

    /// A ticket together with a few bits that tell its transfer from the record's next ones.
    #[inline(always)]
    pub(super) fn name(&self, ticket: u32) -> Ticket {
        Ticket(u32::from(self[ticket].uses) << TICKET_BITS | ticket)
    }

    /// The record of a ticket that may be wrong. It may be free.
    pub(super) fn get_mut(&mut self, ticket: u32) -> Option<&mut Transfer> {
        self.records.get_mut(ticket as usize)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Transfer)> {
        (0..).zip(&self.records).filter(|(_, transfer)| transfer.state != State::Free)
    }

    #[inline(always)]
    pub(super) fn has_free(&self) -> bool {
        (self.first_free as usize) < self.records.len()
    }

    /// Makes sure of a record for the next transfer.
    pub(super) fn reserve(&mut self) -> Result<()> {
        if self.has_free() {
            return Ok(());
        }
        if self.records.len() >= MAX_TRANSFERS {
            let what = "sends and receives in flight";
            return Err(Error::Capacity { what, limit: MAX_TRANSFERS });
        }
        self.records.push(Transfer {
            key: Key::default(),
            room: SpanMut::EMPTY,
            len: 0,
            state: State::Free,
            role: Role::Receive,
            is_abandoned: false,
            has_signature: false,
            uses: 0,
            next_free: self.first_free + 1,
            moved: 0,
            data: Span::EMPTY,
            signature: Signature::zeroed(),
            registration: None,
        });
        Ok(())
    }

    /// A record has been [reserved](Self::reserve).
    #[inline(always)]
    pub(super) fn add_receive(&mut self, key: Key, room: SpanMut<'static>) -> u32 {
        let ticket = self.first_free;
        let it = &mut self.records[ticket as usize];
        (it.key, it.room, it.state, it.role) = (key, room, State::Posted, Role::Receive);
        (it.is_abandoned, it.has_signature) = (false, false);
        (self.first_free, self.in_use) = (it.next_free, self.in_use + 1);
        ticket
    }

    /// A record has been [reserved](Self::reserve).
    pub(super) fn add_send(
        &mut self,
        to: usize,
        header: &Header,
        data: Span<'static>,
        role: Role,
    ) -> u32 {
        let ticket = self.add_receive(Key::default(), SpanMut::EMPTY);
        let send = &mut self[ticket];
        send.begin(to, header, data.len());
        (send.data, send.role) = (data, role);
        ticket
    }

    /// Frees a record. The spans that it still has are never used again.
    #[inline(always)]
    pub(super) fn remove(&mut self, ticket: u32) {
        let transfer = &mut self.records[ticket as usize];
        assert!(transfer.state != State::Free, "a transfer is finished only once");
        (transfer.state, transfer.next_free) = (State::Free, self.first_free);
        transfer.uses = transfer.uses.wrapping_add(1);
        (self.first_free, self.in_use) = (ticket, self.in_use - 1);
    }
}
