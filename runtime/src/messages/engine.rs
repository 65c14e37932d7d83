//! Sends and receives over the pipes.
//!
//! A message that fits one frame is sent at once. A longer one is offered, and its data follows
//! when the receiver has accepted, so that no long message is ever held for a missing receive.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;

use bytemuck::Zeroable;
use scoll::{Delivery, Departure, Error, Header, Pattern, Result, Span, SpanMut, Ticket};
use slab::Slab;

use super::matching::Matcher;
use crate::shm::{self, Bell, Frame, Reader, Segment, Writer};

const MAX_TRANSFERS: usize = 1 << 20;
/// Once early messages take this much memory, a sender has to wait unless a receive is waiting for
/// a message behind them.
const MAX_EARLY_BYTES: usize = 16 << 20;
/// Frames read from one peer before the next gets its turn.
const BURST: usize = 64;

// The kinds of frame, and what their ticket and payload are.
/// No ticket; the message.
const WHOLE: u32 = 0;
/// The sender's ticket; the length.
const OFFER: u32 = 1;
/// The sender's ticket; the receiver's.
const ACCEPT: u32 = 2;
/// The receiver's ticket; the next bytes.
const DATA: u32 = 3;
/// The receiver's ticket; nothing. The sender has cancelled.
const ABORT: u32 = 4;

struct Transfer {
    data: Span<'static>,
    room: SpanMut<'static>,
    /// Unknown while a receive from any rank is unmatched.
    peer: Option<usize>,
    header: Header,
    len: usize,
    moved: usize,
    outcome: Option<Result<()>>,
    /// It has lost its buffer and its owner, but the peer may still name its ticket.
    cancelled: bool,
}

enum Early {
    Whole(Box<[u8]>),
    Offer { theirs: u32, len: usize },
}

impl Early {
    fn weight(&self) -> usize {
        size_of::<(Header, Self)>() + if let Self::Whole(bytes) = self { bytes.len() } else { 0 }
    }
}

/// What is still to be written for the transfer whose ticket comes with it.
#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Announce,
    Accept { theirs: u32 },
    Stream { theirs: u32 },
}

struct Peer {
    writer: Writer,
    duties: VecDeque<(usize, Duty)>,
    /// Unfinished transfers. Only a peer that has some is polled.
    open: usize,
    is_listed: bool,
}

struct Transfers {
    all: Slab<Transfer>,
    peers: Vec<Peer>,
    /// The peers with open transfers, and perhaps some that had.
    listed: Vec<usize>,
    matcher: Matcher<Early>,
    early_bytes: usize,
    bell: Arc<Bell>,
}

pub(super) struct Engine {
    readers: Vec<Reader>,
    transfers: Transfers,
    segment: Arc<Segment>,
    address: usize,
}

impl Engine {
    pub(super) fn new(
        segment: Arc<Segment>,
        bell: Arc<Bell>,
        address: usize,
        pipes: impl Iterator<Item = (Writer, Reader)>,
    ) -> Self {
        let peer = |writer| Peer { writer, duties: VecDeque::new(), open: 0, is_listed: false };
        let (peers, readers): (Vec<_>, _) =
            pipes.map(|(writer, reader)| (peer(writer), reader)).unzip();
        let matcher = Matcher::new(peers.len());
        let transfers = Transfers {
            all: Slab::new(),
            peers,
            listed: Vec::new(),
            matcher,
            early_bytes: 0,
            bell,
        };
        Self { readers, transfers, segment, address }
    }

    pub(super) fn send(
        &mut self,
        to: usize,
        header: Header,
        data: Span<'static>,
    ) -> Result<Ticket> {
        let ticket = self.transfers.add(Some(to), header, data, SpanMut::EMPTY)?;
        self.transfers.owe(to, ticket, Duty::Announce);
        Ok(Ticket(ticket as u32))
    }

    pub(super) fn receive(&mut self, pattern: Pattern, room: SpanMut<'static>) -> Result<Ticket> {
        let transfers = &mut self.transfers;
        let ticket = transfers.add(pattern.from, Header::zeroed(), Span::EMPTY, room)?;
        if let Some((from, header, early)) = transfers.matcher.post(pattern, ticket) {
            transfers.early_bytes -= early.weight();
            match early {
                Early::Whole(bytes) => transfers.deliver(ticket, from, header, Span::new(&bytes)),
                Early::Offer { theirs, len } => transfers.accept(ticket, from, header, theirs, len),
            }
        }
        Ok(Ticket(ticket as u32))
    }

    pub(super) fn poll(&mut self, ticket: Ticket) -> Poll<Result<Delivery>> {
        let index = ticket.0 as usize;
        if self.transfers.all[index].outcome.is_none() {
            // A peer's last frames come before its departure, so this order misses none.
            let peer = self.transfers.all[index].peer;
            let gone = peer.and_then(|peer| Some((peer, self.segment.rank(peer).departure()?)));
            self.progress(false);
            if let Some((peer, departure)) = gone {
                self.transfers.read_while(peer, &mut self.readers[peer], usize::MAX, |_| true);
                if self.transfers.all[index].outcome.is_none() {
                    self.cancel(ticket);
                    return Poll::Ready(Err(Error::PeerLost { peer, departure }));
                }
            }
        }
        let Transfer { peer: Some(peer), header, len, outcome: Some(outcome), .. } =
            self.transfers.all[index]
        else {
            return Poll::Pending;
        };
        self.transfers.all.remove(index);
        Poll::Ready(outcome.map(|()| Delivery { peer, header, len }))
    }

    pub(super) fn cancel(&mut self, ticket: Ticket) {
        let (transfers, ticket) = (&mut self.transfers, ticket.0 as usize);
        let transfer = &mut transfers.all[ticket];
        (transfer.cancelled, transfer.data, transfer.room) = (true, Span::EMPTY, SpanMut::EMPTY);
        if transfer.outcome.is_some() {
            transfers.all.remove(ticket);
        } else if transfers.matcher.withdraw(ticket) {
            transfers.finish(ticket, Ok(()));
        }
    }

    pub(super) fn progress(&mut self, unexpected: bool) {
        if unexpected || self.transfers.matcher.has_wildcard() {
            let Self { readers, transfers, segment, address } = self;
            for peer in segment.rank(*address).senders(readers.len()) {
                let wanted = |t: &Transfers| {
                    t.matcher.has_wildcard() || unexpected && t.early_bytes < MAX_EARLY_BYTES
                };
                transfers.read_while(peer, &mut readers[peer], BURST, wanted);
            }
        }
        let mut at = 0;
        while let Some(&peer) = self.transfers.listed.get(at) {
            self.transfers.flush(peer);
            self.transfers
                .read_while(peer, &mut self.readers[peer], BURST, |t| t.peers[peer].open > 0);
            if self.transfers.peers[peer].open == 0 {
                self.transfers.peers[peer].is_listed = false;
                self.transfers.listed.swap_remove(at);
            } else {
                at += 1;
            }
        }
    }
}

impl Transfers {
    /// Takes up to `most` frames from a peer, for as long as they are `wanted`.
    fn read_while(
        &mut self,
        peer: usize,
        reader: &mut Reader,
        most: usize,
        wanted: impl Fn(&Self) -> bool,
    ) {
        for _ in 0..most {
            if !(wanted(self) && reader.read(|frame, payload| self.take(peer, frame, payload))) {
                return;
            }
            // It may be waiting for room.
            self.bell.wake(peer);
        }
    }

    fn add(
        &mut self,
        peer: Option<usize>,
        header: Header,
        data: Span<'static>,
        room: SpanMut<'static>,
    ) -> Result<usize> {
        if self.all.len() >= MAX_TRANSFERS {
            return Err(Error::Capacity {
                what: "sends and receives in flight",
                limit: MAX_TRANSFERS,
            });
        }
        let len = data.len();
        let ticket = self.all.insert(Transfer {
            data,
            room,
            peer: None,
            header,
            len,
            moved: 0,
            outcome: None,
            cancelled: false,
        });
        peer.into_iter().for_each(|peer| self.bind(ticket, peer));
        Ok(ticket)
    }

    fn bind(&mut self, ticket: usize, peer: usize) {
        if self.all[ticket].peer.replace(peer).is_none() {
            self.peers[peer].open += 1;
            if !std::mem::replace(&mut self.peers[peer].is_listed, true) {
                self.listed.push(peer);
            }
        }
    }

    fn finish(&mut self, ticket: usize, outcome: Result<()>) {
        let transfer = &mut self.all[ticket];
        transfer.outcome = Some(outcome);
        if let Some(peer) = transfer.peer {
            self.peers[peer].open -= 1;
        }
        if transfer.cancelled {
            self.all.remove(ticket);
        }
    }

    fn deliver(&mut self, ticket: usize, from: usize, header: Header, message: Span<'_>) {
        self.bind(ticket, from);
        let transfer = &mut self.all[ticket];
        (transfer.header, transfer.len) = (header, message.len());
        shm::deliver(transfer.room, message, false);
        self.finish(ticket, Ok(()));
    }

    fn accept(&mut self, ticket: usize, from: usize, header: Header, theirs: u32, len: usize) {
        self.bind(ticket, from);
        (self.all[ticket].header, self.all[ticket].len) = (header, len);
        self.owe(from, ticket, Duty::Accept { theirs });
    }

    fn take(&mut self, from: usize, Frame { kind, ticket, header }: Frame, payload: Span<'_>) {
        let ours = ticket as usize;
        match kind {
            WHOLE | OFFER => {
                let offered = || payload.read::<u64>(0) as usize;
                match self.matcher.claim(from, &header) {
                    Some(ours) if kind == WHOLE => self.deliver(ours, from, header, payload),
                    Some(ours) => self.accept(ours, from, header, ticket, offered()),
                    None if kind == WHOLE => {
                        let mut bytes = vec![0; payload.len()].into_boxed_slice();
                        SpanMut::new(&mut bytes).copy_from(payload);
                        self.keep(from, header, Early::Whole(bytes));
                    }
                    None => {
                        self.keep(from, header, Early::Offer { theirs: ticket, len: offered() })
                    }
                }
            }
            ACCEPT => self.owe(from, ours, Duty::Stream { theirs: payload.read(0) }),
            DATA => {
                let transfer = &mut self.all[ours];
                shm::deliver(
                    transfer.room.clip(transfer.moved..usize::MAX),
                    payload,
                    transfer.len >= shm::UNCACHEABLE,
                );
                transfer.moved += payload.len();
                if transfer.moved >= transfer.len {
                    self.finish(ours, Ok(()));
                }
            }
            _ => {
                self.finish(ours, Err(Error::PeerLost { peer: from, departure: Departure::Failed }))
            }
        }
    }

    fn keep(&mut self, from: usize, header: Header, early: Early) {
        self.early_bytes += early.weight();
        self.matcher.keep(from, header, early);
    }

    fn owe(&mut self, peer: usize, ticket: usize, duty: Duty) {
        self.peers[peer].duties.push_back((ticket, duty));
        self.flush(peer);
    }

    /// Writes frames until there are no more or the pipe is full.
    fn flush(&mut self, peer: usize) {
        while let Some(&(ticket, duty)) = self.peers[peer].duties.front() {
            let (transfer, writer) = (&mut self.all[ticket], &mut self.peers[peer].writer);
            let (header, most) = (transfer.header, writer.max_payload());
            let mut write = |kind, ticket, payload: Span<'_>| {
                writer.write(Frame { kind, ticket, header }, payload)
            };
            let (written, finished) = match duty {
                Duty::Announce if transfer.cancelled => (true, true),
                Duty::Announce if transfer.len <= most => (write(WHOLE, 0, transfer.data), true),
                Duty::Announce => {
                    (write(OFFER, ticket as u32, Span::new(&[transfer.len as u64])), false)
                }
                Duty::Accept { theirs } => {
                    (write(ACCEPT, theirs, Span::new(&[ticket as u32])), false)
                }
                Duty::Stream { theirs } if transfer.cancelled => {
                    (write(ABORT, theirs, Span::EMPTY), true)
                }
                Duty::Stream { theirs } => {
                    let next = transfer.data.clip(transfer.moved..transfer.moved + most);
                    let written = write(DATA, theirs, next);
                    transfer.moved += if written { next.len() } else { 0 };
                    (written, transfer.moved == transfer.len)
                }
            };
            if !written {
                return;
            }
            self.bell.wake(peer);
            if finished || !matches!(duty, Duty::Stream { .. }) {
                self.peers[peer].duties.pop_front();
            }
            if finished {
                self.finish(ticket, Ok(()));
            }
        }
    }
}
