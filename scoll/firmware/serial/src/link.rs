//! One rank's end of the line.

use core::cell::RefCell;
use core::task::Poll;

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use heapless::Vec;
use scoll_core_types::{Delivery, Departure, Error, Header, Pattern, Result, Span, SpanMut};
use scoll_core_types::{Ticket, Transport};

use crate::frame::{Frame, PAYLOAD, kind};

const ADDRESSES: usize = 1 << u8::BITS;

/// A stream of bytes each way. Neither method waits, and each returns the bytes that it moved.
pub trait Line {
    /// Takes bytes that have come.
    fn read(&mut self, room: &mut [u8]) -> Result<usize>;

    /// Sends as many bytes as there is room for.
    fn write(&mut self, bytes: &[u8]) -> Result<usize>;
}

/// The transport. It holds `N` posted transfers, and `N` offers that have no receive yet.
pub struct Link<L, const N: usize>(RefCell<State<L, N>>);

struct State<L, const N: usize> {
    line: L,
    address: u8,
    /// Both are oldest first, which keeps messages in order.
    transfers: Vec<Transfer, N>,
    offers: Vec<Message, N>,
    last_ticket: u32,
    incoming: Frame,
    received: usize,
    outgoing: Frame,
    sent: usize,
    gone: [bool; ADDRESSES],
    failure: Option<Error>,
}

#[derive(Clone, Copy)]
struct Message {
    peer: u8,
    /// The ticket of its sender.
    id: u32,
    header: Header,
    len: u32,
}

struct Transfer {
    ticket: u32,
    message: Message,
    /// The part that has yet to move.
    buffer: Buffer,
    step: Step,
}

#[derive(Clone, Copy)]
enum Buffer {
    Send(Span<'static>),
    Receive(SpanMut<'static>),
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// A receive that has no message yet.
    Unmatched(Pattern),
    /// It owes the peer an offer, or an acceptance.
    Opening,
    Offered,
    Moving,
    Done,
    Lost(Departure),
    /// It only owes the peer word of that.
    Cancelled,
}

impl<L: Line, const N: usize> Link<L, N> {
    /// The end of `line` that the switch knows as `address`.
    pub fn new(line: L, address: u8) -> Self {
        Self(RefCell::new(State {
            line,
            address,
            transfers: Vec::new(),
            offers: Vec::new(),
            last_ticket: 0,
            incoming: Frame::zeroed(),
            received: 0,
            outgoing: Frame::zeroed(),
            sent: Frame::BYTES,
            gone: [false; ADDRESSES],
            failure: None,
        }))
    }
}

fn short_address(address: usize) -> Result<u8> {
    address.try_into().map_err(|_| Error::RankOutOfRange { rank: address, size: ADDRESSES })
}

// SAFETY: a buffer is reached only through its span, in the steps before a transfer ends.
unsafe impl<L: Line, const N: usize> Transport for Link<L, N> {
    unsafe fn post_send(
        &self,
        to: usize,
        header: &Header,
        data: Span<'_>,
    ) -> Result<Option<Ticket>> {
        let long = Error::Capacity { what: "bytes in a message", limit: u32::MAX as usize };
        let len = data.len().try_into().map_err(|_| long)?;
        let message = Message { peer: short_address(to)?, id: 0, header: *header, len };
        // SAFETY: the caller keeps it valid until the ticket ends.
        let data = unsafe { Span::from_raw(data.as_ptr(), data.len()) };
        self.0.borrow_mut().post(message, Buffer::Send(data), Step::Opening).map(Some)
    }

    unsafe fn post_receive(&self, pattern: &Pattern, room: SpanMut<'_>) -> Result<Ticket> {
        let peer = short_address(pattern.from.unwrap_or(0))?;
        let message = Message { peer, id: 0, header: Header::zeroed(), len: 0 };
        // SAFETY: the caller keeps it valid until the ticket ends.
        let room = unsafe { SpanMut::from_raw(room.as_mut_ptr(), room.len()) };
        let state = &mut *self.0.borrow_mut();
        let ticket = state.post(message, Buffer::Receive(room), Step::Unmatched(*pattern))?;
        let accepted = |offer: &Message| pattern.accepts(offer.peer.into(), &offer.header);
        if let Some(at) = state.offers.iter().position(accepted) {
            let offer = state.offers.remove(at);
            state.take_offer(offer)?;
        }
        Ok(ticket)
    }

    fn poll(&self, ticket: Ticket) -> Poll<Result<Delivery>> {
        let state = &mut *self.0.borrow_mut();
        state.advance();
        let Some(at) = state.find(ticket) else {
            return Poll::Ready(Err(Error::Invalid("this ticket is spent")));
        };
        let Transfer { message: Message { peer, header, len, .. }, step, .. } = state.transfers[at];
        let (peer, len) = (usize::from(peer), len as usize);
        let result = match (state.failure, step) {
            // The caller may never poll again, so what the peer needs must have left.
            (_, Step::Done) if state.sent == Frame::BYTES => Ok(Delivery { peer, header, len }),
            (Some(error), _) => Err(error),
            (_, Step::Lost(departure)) => Err(Error::PeerLost { peer, departure }),
            (_, Step::Done | Step::Unmatched(Pattern { from: None, .. })) => return Poll::Pending,
            _ if state.gone[peer] => Err(Error::PeerLost { peer, departure: Departure::Died }),
            _ => return Poll::Pending,
        };
        state.transfers.remove(at);
        Poll::Ready(result)
    }

    fn cancel(&self, ticket: Ticket) {
        let state = &mut *self.0.borrow_mut();
        let Some(at) = state.find(ticket) else { return };
        match state.transfers[at].step {
            Step::Unmatched(_) | Step::Done | Step::Lost(_) => _ = state.transfers.remove(at),
            _ => state.transfers[at].step = Step::Cancelled,
        }
        state.advance();
    }
}

impl<L: Line, const N: usize> State<L, N> {
    fn post(&mut self, message: Message, buffer: Buffer, step: Step) -> Result<Ticket> {
        self.last_ticket = self.last_ticket.wrapping_add(1);
        let ticket = self.last_ticket;
        let transfer =
            Transfer { ticket, message: Message { id: ticket, ..message }, buffer, step };
        let full = Error::Capacity { what: "transfers posted on a serial link", limit: N };
        self.transfers.push(transfer).map(|()| Ticket(ticket)).map_err(|_| full)
    }

    fn find(&self, Ticket(ticket): Ticket) -> Option<usize> {
        self.transfers.iter().position(|one| one.ticket == ticket && one.step != Step::Cancelled)
    }

    fn advance(&mut self) {
        if self.failure.is_none() {
            self.failure = self.read_frames().and_then(|()| self.write_frames()).err();
        }
    }

    fn read_frames(&mut self) -> Result<()> {
        loop {
            self.received +=
                self.line.read(&mut bytes_of_mut(&mut self.incoming)[self.received..])?;
            if self.received < Frame::BYTES {
                return Ok(());
            }
            self.received = 0;
            self.take(self.incoming)?;
        }
    }

    fn write_frames(&mut self) -> Result<()> {
        loop {
            if self.sent == Frame::BYTES {
                let owed =
                    |(at, one): (usize, &mut Transfer)| Some((at, one.next_frame(self.address)?));
                let Some((at, frame)) = self.transfers.iter_mut().enumerate().find_map(owed) else {
                    return Ok(());
                };
                if self.transfers[at].step == Step::Cancelled {
                    self.transfers.remove(at);
                }
                (self.outgoing, self.sent) = (frame.sealed(), 0);
            }
            self.sent += self.line.write(&bytes_of(&self.outgoing)[self.sent..])?;
            if self.sent < Frame::BYTES {
                return Ok(());
            }
        }
    }

    fn take(&mut self, frame: Frame) -> Result<()> {
        if !frame.is_intact() || frame.to != self.address {
            return Err(Error::Invalid("a frame was damaged: check the line and its flow control"));
        }
        let (peer, id) = (frame.from, frame.message);
        let meant = |message: &Message| (message.peer, message.id) == (peer, id);
        match frame.kind {
            kind::OFFER => {
                let header = Span::new(&frame.payload).read(0);
                return self.take_offer(Message { peer, id, header, len: frame.len });
            }
            kind::WITHDRAW => self.offers.retain(|offer| !meant(offer)),
            kind::GONE => self.gone[usize::from(peer)] = true,
            _ => {}
        }
        self.transfers
            .iter_mut()
            .filter(|one| meant(&one.message))
            .for_each(|one| one.take(&frame));
        Ok(())
    }

    fn take_offer(&mut self, offer: Message) -> Result<()> {
        for transfer in &mut self.transfers {
            if let (Step::Unmatched(pattern), Buffer::Receive(room)) =
                (transfer.step, transfer.buffer)
                && pattern.accepts(offer.peer.into(), &offer.header)
            {
                transfer.buffer = Buffer::Receive(room.clip(0..offer.len as usize));
                (transfer.message, transfer.step) = (offer, Step::Opening);
                return Ok(());
            }
        }
        let full =
            Error::Capacity { what: "messages that await a receive on a serial link", limit: N };
        self.offers.push(offer).map_err(|_| full)
    }
}

impl Transfer {
    /// Goes on with `buffer`, if any of it is left.
    fn continue_with(&mut self, buffer: Buffer) {
        let rest = match buffer {
            Buffer::Send(data) => data,
            Buffer::Receive(room) => *room,
        };
        (self.buffer, self.step) =
            (buffer, if rest.is_empty() { Step::Done } else { Step::Moving });
    }

    /// The frame that it owes its peer, if any.
    fn next_frame(&mut self, from: u8) -> Option<Frame> {
        let mut frame = Frame::new(0, from, self.message.peer, self.message.id);
        match (self.buffer, self.step) {
            (Buffer::Send(_), Step::Opening) => {
                (frame.kind, frame.len) = (kind::OFFER, self.message.len);
                SpanMut::new(&mut frame.payload).write(0, self.message.header);
                self.step = Step::Offered;
            }
            (Buffer::Receive(room), Step::Opening) => {
                (frame.kind, frame.len) = (kind::ACCEPT, room.len() as u32);
                self.continue_with(self.buffer);
            }
            (Buffer::Send(data), Step::Moving) => {
                frame.kind = kind::DATA;
                SpanMut::new(&mut frame.payload).copy_from(data);
                self.continue_with(Buffer::Send(data.clip(PAYLOAD..usize::MAX)));
            }
            (Buffer::Send(_), Step::Cancelled) => frame.kind = kind::WITHDRAW,
            (Buffer::Receive(_), Step::Cancelled) => frame.kind = kind::REFUSE,
            _ => return None,
        }
        Some(frame)
    }

    /// Acts on a frame about its message.
    fn take(&mut self, frame: &Frame) {
        match (frame.kind, self.buffer, self.step) {
            (kind::ACCEPT, Buffer::Send(data), Step::Offered) => {
                self.continue_with(Buffer::Send(data.clip(0..frame.len as usize)));
            }
            (kind::DATA, Buffer::Receive(room), Step::Moving) => {
                room.copy_from(Span::new(&frame.payload));
                self.continue_with(Buffer::Receive(room.clip(PAYLOAD..usize::MAX)));
            }
            (kind::WITHDRAW, Buffer::Receive(_), Step::Opening | Step::Moving)
            | (kind::REFUSE, Buffer::Send(_), Step::Offered | Step::Moving) => {
                self.step = Step::Lost(Departure::Failed);
            }
            _ => {}
        }
    }
}
