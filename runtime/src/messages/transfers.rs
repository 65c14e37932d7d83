//! The sends and receives in flight, and what the frames that arrive do to them. It moves no frame
//! itself, and trusts none.
//!
//! A short message is sent at once. A longer one is offered, and its data follows when the
//! receiver has accepted, so that no long message is ever held for a missing receive.

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};
use scoll::{Delivery, Departure, Error, Header, Pattern, Result, Span, SpanMut};
use slab::Slab;

use super::frames::*;
use super::matching::Matcher;
use crate::health::{MOST_NOTE, Note};
use crate::net::Broken;
use crate::net::verbs::Registration;
use scoll_shm::Frame;

const MAX_TRANSFERS: usize = 1 << 20;
/// Once early messages take this much memory, a sender has to wait unless a receive is waiting for
/// a message behind them.
const MAX_EARLY_BYTES: usize = 16 << 20;
/// Any more notes than this that nobody has read are dropped.
const MAX_NOTES: usize = 1 << 16;

/// Which frames the peer may send for a transfer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaiting {
    Nothing,
    Acceptance,
    Data,
}

pub(super) struct Transfer {
    pub(super) data: Span<'static>,
    pub(super) room: SpanMut<'static>,
    /// Lets a device reach the buffer, and goes before the transfer ends.
    pub(super) registration: Option<Registration>,
    /// Unknown while a receive from any rank is unmatched.
    pub(super) peer: Option<usize>,
    pub(super) header: Header,
    pub(super) len: usize,
    pub(super) moved: usize,
    pub(super) awaiting: Awaiting,
    /// It fails only by losing its peer.
    pub(super) outcome: Option<Result<(), Departure>>,
    /// It has lost its buffer and its owner, but the peer may still name its ticket.
    pub(super) cancelled: bool,
    /// What it accepts, if it is a receive.
    pub(super) pattern: Option<Pattern>,
    pub(super) is_withdrawn: bool,
}

impl Transfer {
    #[inline(always)]
    pub(super) fn bind(&mut self, account: &mut Account) {
        account.open += usize::from(self.peer.replace(account.peer).is_none());
    }

    /// Tells a receive which message it gets.
    #[inline(always)]
    fn meet(&mut self, account: &mut Account, header: Header, len: usize) {
        self.bind(account);
        (self.header, self.len) = (header, len);
    }

    /// Forgets its buffer, and counts as cancelled.
    pub(super) fn let_go(&mut self) {
        (self.cancelled, self.data, self.room) = (true, Span::EMPTY, SpanMut::EMPTY);
    }
}

pub(super) enum Early {
    Whole(Box<[u8]>),
    Offer { theirs: u32, len: usize },
}

/// A message that has been taken out of matching, for one receive to come.
pub(crate) struct Claimed(pub(super) usize, pub(super) Header, pub(super) Early);

impl Early {
    fn weight(&self) -> usize {
        size_of::<(Header, Self)>() + if let Self::Whole(bytes) = self { bytes.len() } else { 0 }
    }

    pub(super) fn delivery(&self, peer: usize, header: Header) -> Delivery {
        let len = match self {
            Self::Whole(bytes) => bytes.len(),
            Self::Offer { len, .. } => *len,
        };
        Delivery { peer, header, len }
    }
}

/// What takes its turn after all sends and acceptances.
pub(super) enum Later {
    Stream(usize, Acceptance),
    Frame(u32, u32, Box<[u8]>),
}

/// This rank's dealings with one peer. The queues hold what is still to be written, the most
/// urgent first: a peer that is kept waiting for an offer or an acceptance cannot use its half of
/// the link.
#[derive(Default)]
pub(super) struct Account {
    pub(super) peer: usize,
    /// Each with whether it must wait for its receive.
    pub(super) sends: VecDeque<(usize, bool)>,
    /// Each with the sender's ticket.
    pub(super) acceptances: VecDeque<(usize, u32)>,
    pub(super) later: VecDeque<Later>,
    /// Unfinished transfers.
    pub(super) open: usize,
    /// Those of them that are waiting for the data of a long message.
    pub(super) long: usize,
}

/// A payload on its way in.
pub(super) struct Inflow {
    sink: Sink,
    pub(super) len: usize,
    pub(super) left: usize,
}

enum Sink {
    Receive(usize),
    Early(Header, Box<[u8]>),
}

pub(super) struct Transfers {
    pub(super) all: Slab<Transfer>,
    pub(super) matcher: Matcher<Early>,
    early_bytes: usize,
    /// The one send whose data is being lent to a socket.
    pub(super) loan: Option<usize>,
    pub(super) notes: VecDeque<Note>,
}

fn violation(what: &str) -> Broken {
    Broken::unreachable(format_args!("it sent {what}, which breaks the protocol"))
}

fn parse<T: Pod>(payload: Span<'_>) -> Result<T, Broken> {
    let is_whole = payload.len() == size_of::<T>();
    is_whole.then(|| payload.read(0)).ok_or_else(|| violation("a frame of the wrong length"))
}

impl Transfers {
    pub(super) fn new() -> Self {
        let (all, early_bytes, loan, notes) = Default::default();
        Self { all, matcher: Matcher::new(), early_bytes, loan, notes }
    }

    pub(super) fn early_bytes(&self) -> usize {
        self.early_bytes
    }

    /// One peer's flood does not keep another from being heard.
    pub(super) fn has_room_for_early(&self, from: usize) -> bool {
        self.early_bytes < MAX_EARLY_BYTES || !self.matcher.has_messages_from(from)
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.all.len() >= MAX_TRANSFERS
    }

    #[inline(always)]
    pub(super) fn add(
        &mut self,
        header: Header,
        data: Span<'static>,
        room: SpanMut<'static>,
    ) -> Result<usize> {
        if self.is_full() {
            return Err(Error::Capacity {
                what: "sends and receives in flight",
                limit: MAX_TRANSFERS,
            });
        }
        Ok(self.all.insert(Transfer {
            data,
            room,
            registration: None,
            peer: None,
            header,
            len: data.len(),
            moved: 0,
            awaiting: Awaiting::Nothing,
            outcome: None,
            cancelled: false,
            pattern: None,
            is_withdrawn: false,
        }))
    }

    pub(super) fn add_receive(&mut self, room: SpanMut<'static>) -> Result<usize> {
        let ticket = self.add(Header::zeroed(), Span::EMPTY, room)?;
        self.all[ticket].pattern = Some(Pattern { from: None, channel: 0, tag: None });
        Ok(ticket)
    }

    #[inline]
    pub(super) fn finish(
        &mut self,
        account: &mut Account,
        ticket: usize,
        outcome: Result<(), Departure>,
    ) {
        let transfer = &mut self.all[ticket];
        account.open -= 1;
        account.long -= usize::from(transfer.awaiting == Awaiting::Data);
        (transfer.outcome, transfer.awaiting, transfer.registration) =
            (Some(outcome), Awaiting::Nothing, None);
        if transfer.cancelled {
            self.all.remove(ticket);
        }
    }

    /// Ends every transfer with a peer that is gone.
    pub(super) fn abandon(&mut self, account: &mut Account, departure: Departure) {
        let peer = account.peer;
        self.loan.take_if(|ticket| self.all[*ticket].peer == Some(peer));
        self.matcher.withdraw_all(peer);
        let open =
            self.all.iter().filter(|(_, one)| one.peer == Some(peer) && one.outcome.is_none());
        for ticket in Vec::from_iter(open.map(|(ticket, _)| ticket).take(account.open)) {
            self.finish(account, ticket, Err(departure));
        }
        *account = Account { peer, ..Account::default() };
    }

    /// The earliest message that `pattern` accepts.
    #[inline(always)]
    pub(super) fn claim(&mut self, pattern: &Pattern) -> Option<Claimed> {
        let (from, header, early) = self.matcher.take(pattern)?;
        self.early_bytes -= early.weight();
        Some(Claimed(from, header, early))
    }

    /// Gives a message to the receive `ticket`.
    pub(super) fn pair(
        &mut self,
        account: &mut Account,
        ticket: usize,
        header: Header,
        early: Early,
    ) {
        match early {
            Early::Whole(bytes) => self.complete(account, ticket, header, Span::new(&bytes)),
            Early::Offer { theirs, len } => {
                self.all[ticket].meet(account, header, len);
                account.acceptances.push_back((ticket, theirs));
            }
        }
    }

    /// Ends the receive `ticket` with all of its message.
    #[inline(always)]
    fn complete(&mut self, account: &mut Account, ticket: usize, header: Header, data: Span<'_>) {
        let receive = &mut self.all[ticket];
        receive.meet(account, header, data.len());
        scoll_shm::copy::from_shared(receive.room, data, 0);
        self.finish(account, ticket, Ok(()));
    }

    fn arrive(&mut self, account: &mut Account, header: Header, early: Early) {
        match self.matcher.claim(account.peer, &header) {
            Some(ticket) => self.pair(account, ticket, header, early),
            None => {
                self.early_bytes += early.weight();
                self.matcher.keep(account.peer, header, early);
            }
        }
    }

    /// The transfer that a frame names, if it is this peer's and awaits such a frame.
    fn named(
        &mut self,
        account: &Account,
        ticket: u32,
        due: Awaiting,
    ) -> Result<&mut Transfer, Broken> {
        let transfer = self.all.get_mut(ticket as usize);
        let transfer = transfer.filter(|one| one.peer == Some(account.peer) && one.awaiting == due);
        transfer.ok_or_else(|| violation("a frame for no such transfer"))
    }

    /// Acts on a frame whose payload is all there. Most are the message of the oldest receive.
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        account: &mut Account,
        frame: Frame,
        payload: Span<'_>,
    ) -> Result<(), Broken> {
        if frame.kind == WHOLE
            && let Some(ticket) = self.matcher.claim_oldest(account.peer, &frame.header)
        {
            self.complete(account, ticket, frame.header, payload);
            return Ok(());
        }
        self.take_any(account, frame, payload)
    }

    #[inline(never)]
    fn take_any(
        &mut self,
        account: &mut Account,
        frame: Frame,
        payload: Span<'_>,
    ) -> Result<(), Broken> {
        let Frame { kind, ticket, header } = frame;
        match kind {
            OFFER => {
                let len = parse::<u64>(payload)? as usize;
                self.arrive(account, header, Early::Offer { theirs: ticket, len });
            }
            ACCEPT => {
                let acceptance = parse(payload)?;
                let send = self.named(account, ticket, Awaiting::Acceptance)?;
                send.awaiting = Awaiting::Nothing;
                // What is left after a recall need not wait for other long messages.
                let turn = if send.moved > 0 { 0 } else { account.later.len() };
                account.later.insert(turn, Later::Stream(ticket as usize, acceptance));
            }
            RECALL => {
                let theirs = parse::<u64>(payload)? as u32;
                self.named(account, ticket, Awaiting::Data)?.awaiting = Awaiting::Nothing;
                account.long -= 1;
                account.acceptances.push_back((ticket as usize, theirs));
            }
            WRITTEN | ABORT => {
                self.named(account, ticket, Awaiting::Data)?;
                let outcome = if kind == ABORT { Err(Departure::Failed) } else { Ok(()) };
                self.finish(account, ticket as usize, outcome);
            }
            NOTE if payload.len() <= MOST_NOTE => {
                let mut bytes = vec![0; payload.len()].into_boxed_slice();
                SpanMut::new(&mut bytes).copy_from(payload);
                let note = Note { from: account.peer, kind: ticket, bytes };
                self.notes.extend((self.notes.len() < MAX_NOTES).then_some(note));
            }
            GOODBYE => return Err(Departure::Left.into()),
            _ => {
                let mut inflow = self.begin(account, frame, payload.len())?;
                self.fill(&mut inflow, |room, is_uncacheable| {
                    scoll_shm::copy::from_shared(
                        room,
                        payload,
                        if is_uncacheable { usize::MAX } else { 0 },
                    );
                    Ok(payload.len())
                })?;
                self.end(account, inflow);
            }
        }
        Ok(())
    }

    /// Finds the place for a payload of `len` bytes.
    pub(super) fn begin(
        &mut self,
        account: &mut Account,
        frame: Frame,
        len: usize,
    ) -> Result<Inflow, Broken> {
        let sink = match frame.kind {
            WHOLE if len <= MOST_WHOLE => match self.matcher.claim(account.peer, &frame.header) {
                Some(ticket) => {
                    self.all[ticket].meet(account, frame.header, len);
                    Sink::Receive(ticket)
                }
                None => Sink::Early(frame.header, vec![0; len].into()),
            },
            DATA => match self.named(account, frame.ticket, Awaiting::Data)? {
                transfer if len <= transfer.len - transfer.moved => {
                    Sink::Receive(frame.ticket as usize)
                }
                _ => return Err(violation("more than it had offered")),
            },
            _ => return Err(violation("an unknown or overlong frame")),
        };
        Ok(Inflow { sink, len, left: len })
    }

    /// Lets `pour` put bytes into the room that is left, which may be too little or none. It is told
    /// whether the message is too long for the caches, and returns the bytes that it has used up.
    pub(super) fn fill(
        &mut self,
        Inflow { sink, left, .. }: &mut Inflow,
        pour: impl FnOnce(SpanMut<'_>, bool) -> Result<usize, Broken>,
    ) -> Result<usize, Broken> {
        let poured = match sink {
            Sink::Receive(ticket) => {
                let transfer = &mut self.all[*ticket];
                let room = transfer.room.clip(transfer.moved..transfer.moved + *left);
                let poured = pour(room, transfer.len >= 8 << 20)?;
                transfer.moved += poured;
                poured
            }
            Sink::Early(_, bytes) => {
                let start = bytes.len() - *left;
                pour(SpanMut::new(&mut bytes[start..]), false)?
            }
        };
        *left -= poured;
        Ok(poured)
    }

    /// Acts on a payload that has all come in.
    pub(super) fn end(&mut self, account: &mut Account, inflow: Inflow) {
        match inflow.sink {
            Sink::Receive(ticket) if self.all[ticket].moved < self.all[ticket].len => {}
            Sink::Receive(ticket) => self.finish(account, ticket, Ok(())),
            Sink::Early(header, bytes) => self.arrive(account, header, Early::Whole(bytes)),
        }
    }
}
