//! Starts, polls and cancels the transfers of one rank.
#![allow(unsafe_code)]

mod bursts;
mod direct;
mod progress;
mod reports;

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bursts::Bursts;
use reports::Reports;
use scoll::{Delivery, Departure, Error, Header, Pattern, Result, Span, SpanMut, Ticket};

use super::frames::{GOODBYE, NOTE};
use super::link::Link;
use super::peer::Peer;
use super::transfers::{Claimed, Later, Transfers};
use super::{Ending, Traffic};
use crate::health::{self, Failures, Note};
use crate::net::{Broken, Network};
use scoll_shm::{Node, Reader, Writer};

/// How long a cancelled transfer waits for RDMA to end by itself, before its link is cut.
const RDMA_GRACE: Duration = Duration::from_secs(1);

/// After so many bytes from a peer, a busy rank reads only what it has receives for. Short messages
/// are cheaper in batches, but a long one that is read early is copied twice, through new memory.
pub(crate) const MORSEL: usize = 4 << 10;
/// Frames read from one peer before the next gets its turn.
const BURST: usize = 64;

/// Which frames are worth reading now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Appetite {
    /// Those from peers that a transfer is open with.
    Posted,
    /// Also those that nobody waits for, until so many bytes have come from a peer and while there
    /// is room to keep them.
    Unexpected(usize),
    /// The same with or without room.
    All(usize),
}

pub(super) struct Engine {
    transfers: Transfers,
    /// By address. One is made when it is first needed.
    peers: Vec<Option<Box<Peer>>>,
    /// The peers for which there is something to do, and perhaps some for which there was.
    listed: Vec<usize>,
    /// The peers that have had a connection.
    connected: Vec<usize>,
    is_leaving: bool,
    /// Whether a poll has been in vain since the last [`advance`](Self::advance).
    was_polled: bool,
    reports: Reports,
    bursts: Bursts,
    pub(super) traffic: Traffic,
    node: Arc<Node>,
    network: Option<Arc<Network>>,
    failures: Arc<Failures>,
}

/// # Safety
/// It is called once for each rank and peer, since a pipe has room for one at each end.
#[cold]
unsafe fn meet(node: &Node, address: usize) -> Box<Peer> {
    let (segment, own) = (&node.segment, node.index);
    // SAFETY: the caller's promise.
    let pipe = |index| unsafe {
        Link::Pipe(Writer::new(segment, own, index), Reader::new(segment, index, own), index)
    };
    Box::new(Peer::new(address, node.index_of(address).map_or(Link::Absent, pipe)))
}

impl Engine {
    /// # Safety
    /// No other engine is ever made for this rank of this node.
    pub(super) unsafe fn new(
        size: usize,
        node: Arc<Node>,
        network: Option<Arc<Network>>,
        failures: Arc<Failures>,
    ) -> Self {
        let (peers, (listed, connected, is_leaving, reports, bursts, traffic)) =
            ((0..size).map(|_| None).collect(), Default::default());
        Self {
            transfers: Transfers::new(),
            peers,
            listed,
            connected,
            is_leaving,
            was_polled: false,
            reports,
            bursts,
            traffic,
            node,
            network,
            failures,
        }
    }

    /// The peer at `address`, which the next progress will visit.
    #[inline(always)]
    fn list(&mut self, address: usize) -> (&mut Peer, &mut Transfers) {
        // SAFETY: this is the rank's only engine, and it makes each peer once.
        let meet = || unsafe { meet(&self.node, address) };
        let peer = self.peers[address].get_or_insert_with(meet);
        if !std::mem::replace(&mut peer.is_listed, true) {
            self.listed.push(address);
        }
        (peer, &mut self.transfers)
    }

    /// Starts a send that takes its turn among the peer's frames.
    pub(super) fn queue(
        &mut self,
        to: usize,
        header: Header,
        data: Span<'static>,
        is_synchronous: bool,
    ) -> Result<Ticket> {
        self.end_burst();
        let (peer, transfers) = self.list(to);
        let ticket = transfers.add(header, data, SpanMut::EMPTY)?;
        transfers.all[ticket].bind(&mut peer.account);
        peer.account.sends.push_back((ticket, is_synchronous));
        self.visit(to, None);
        Ok(Ticket(ticket as u32))
    }

    /// An offer is accepted at the next progress, so that a send that follows goes first.
    #[inline]
    pub(super) fn receive(&mut self, pattern: Pattern, room: SpanMut<'static>) -> Result<Ticket> {
        let ticket = self.transfers.add_receive(room)?;
        self.transfers.all[ticket].pattern = Some(pattern);
        if let Some(claimed) = self.transfers.claim(&pattern) {
            return Ok(self.pair(ticket, claimed));
        }
        self.transfers.matcher.post(pattern, ticket);
        if let Some(from) = pattern.from {
            let (peer, transfers) = self.list(from);
            transfers.all[ticket].bind(&mut peer.account);
        }
        Ok(Ticket(ticket as u32))
    }

    pub(super) fn receive_claimed(
        &mut self,
        claimed: Claimed,
        room: SpanMut<'static>,
    ) -> Result<Ticket> {
        self.transfers.add_receive(room).map(|ticket| self.pair(ticket, claimed))
    }

    fn pair(&mut self, ticket: usize, Claimed(from, header, early): Claimed) -> Ticket {
        let (peer, transfers) = self.list(from);
        transfers.pair(&mut peer.account, ticket, header, early);
        Ticket(ticket as u32)
    }

    /// The earliest message that `pattern` accepts, if one has come.
    pub(super) fn probe(&mut self, pattern: &Pattern) -> Result<Option<Delivery>> {
        let peek = |engine: &Self| {
            let (from, header, early) = engine.transfers.matcher.peek(pattern)?;
            Some(early.delivery(from, header))
        };
        let appetite = if pattern.from.is_some() { Appetite::Unexpected } else { Appetite::All };
        let (mut found, mut passes) = (peek(self), 0..BURST);
        while found.is_none() && passes.next().is_some() {
            let kept = self.transfers.early_bytes();
            self.progress(appetite(MORSEL), None);
            found = peek(self);
            if let (None, Some(from)) = (found, pattern.from) {
                self.list(from);
                self.visit(from, Some(Appetite::All(MORSEL)));
                found = peek(self);
            }
            if self.transfers.early_bytes() == kept {
                break;
            }
        }
        match pattern.from.zip(pattern.from.and_then(|from| self.departure(from))) {
            _ if found.is_some() => {}
            Some((peer, departure)) => return Err(Error::PeerLost { peer, departure }),
            None => health::awaits(pattern.from),
        }
        Ok(found)
    }

    pub(super) fn claim(&mut self, pattern: &Pattern) -> Option<Claimed> {
        self.transfers.claim(pattern)
    }

    pub(super) fn unclaimed(&self) -> Vec<(usize, Header)> {
        self.transfers.matcher.waiting().collect()
    }

    /// How a peer left, once all that it sent has been read.
    pub(super) fn departure(&self, address: usize) -> Option<Departure> {
        if let Link::Closed(departure) = self.peers[address].as_ref()?.link {
            Some(departure)
        } else {
            None
        }
    }

    #[inline]
    pub(super) fn poll(&mut self, ticket: Ticket) -> Poll<Result<Delivery>> {
        let index = ticket.0 as usize;
        if self.transfers.all[index].outcome.is_none() {
            self.progress(Appetite::Posted, self.transfers.all[index].peer);
        }
        let transfer = &self.transfers.all[index];
        let (Some(peer), Some(outcome)) = (transfer.peer, transfer.outcome) else {
            health::awaits(transfer.peer);
            self.was_polled = true;
            return Poll::Pending;
        };
        let delivery = Delivery { peer, header: transfer.header, len: transfer.len };
        self.transfers.all.remove(index);
        self.extend_streak(peer);
        Poll::Ready(
            outcome.map(|()| delivery).map_err(|departure| Error::PeerLost { peer, departure }),
        )
    }

    /// Advances the posted transfers in the course of a wait, unless its polls do so anyway.
    pub(super) fn advance(&mut self) {
        if !std::mem::take(&mut self.was_polled) {
            self.progress(Appetite::Posted, None);
        }
    }

    pub(super) fn is_done(&self, ticket: Ticket) -> bool {
        let transfer = &self.transfers.all[ticket.0 as usize];
        let is_done = transfer.outcome.is_some() || transfer.is_withdrawn;
        if !is_done {
            health::awaits(transfer.peer);
        }
        is_done
    }

    pub(super) fn test(&mut self, ticket: Ticket) -> bool {
        self.progress(Appetite::Posted, self.transfers.all[ticket.0 as usize].peer);
        self.is_done(ticket)
    }

    pub(super) fn describe(&self, ticket: Ticket) -> (bool, Option<usize>, Option<u32>) {
        let transfer = &self.transfers.all[ticket.0 as usize];
        let tag = transfer.pattern.map_or(Some(transfer.header.signature.sequence()), |it| it.tag);
        (transfer.pattern.is_none(), transfer.peer, tag)
    }

    pub(super) fn finish(&mut self, ticket: Ticket) -> Poll<Ending> {
        let transfer = &self.transfers.all[ticket.0 as usize];
        let room = transfer.pattern.map(|_| transfer.room.len());
        if transfer.is_withdrawn {
            self.transfers.all.remove(ticket.0 as usize);
            return Poll::Ready(Ending::Withdrawn);
        }
        self.poll(ticket).map(|result| match (result, room) {
            (Ok(Delivery { peer, header, len }), Some(room)) => {
                Ending::Received { peer, tag: header.signature.sequence(), len, room }
            }
            (Err(Error::PeerLost { peer, departure }), _) => Ending::Lost { peer, departure },
            _ => Ending::Sent,
        })
    }

    /// Ends a receive that no message has matched.
    pub(super) fn withdraw(&mut self, ticket: Ticket) -> bool {
        let ticket = ticket.0 as usize;
        if self.transfers.matcher.withdraw(ticket) {
            self.transfers.all[ticket].is_withdrawn = true;
            if let Some(from) = self.transfers.all[ticket].peer.take() {
                self.list(from).0.account.open -= 1;
            }
        }
        self.transfers.all.get(ticket).is_some_and(|transfer| transfer.is_withdrawn)
    }

    pub(super) fn cancel(&mut self, ticket: Ticket) {
        let (index, start) = (ticket.0 as usize, Instant::now());
        self.withdraw(ticket);
        let Some(address) = self.transfers.all[index].peer else {
            self.transfers.all.remove(index);
            return;
        };
        while self.transfers.all[index].registration.is_some() {
            if start.elapsed() > RDMA_GRACE {
                self.close(address, Broken::unreachable("a transfer by RDMA had to be cancelled"));
            }
            self.progress(Appetite::Posted, Some(address));
            std::thread::yield_now();
        }
        self.list(address).0.detach(index);
        let transfer = &mut self.transfers.all[index];
        transfer.let_go();
        if transfer.outcome.is_some() {
            self.transfers.all.remove(index);
        }
    }

    /// Sends a note after all that is already due. If `is_urgent` is not set, it is dropped rather
    /// than kept waiting.
    pub(super) fn tell(&mut self, to: usize, kind: u32, bytes: &[u8], is_urgent: bool) {
        let peer = self.list(to).0;
        if is_urgent || !peer.has_output() {
            peer.account.later.push_back(Later::Frame(NOTE, kind, bytes.into()));
            self.visit(to, None);
        }
    }

    /// The same to every peer that has a connection.
    pub(super) fn tell_connected(&mut self, kind: u32, bytes: &[u8]) {
        self.adopt();
        self.connected.clone().into_iter().for_each(|peer| self.tell(peer, kind, bytes, true));
    }

    pub(super) fn next_note(&mut self) -> Option<Note> {
        self.transfers.notes.pop_front()
    }

    pub(super) fn say_goodbye(&mut self) {
        self.is_leaving = true;
        for address in self.connected.clone() {
            self.list(address).0.account.later.push_back(Later::Frame(GOODBYE, 0, Box::default()));
        }
    }

    /// Whether every connection's peer has all that was written for it.
    pub(super) fn is_drained(&self) -> bool {
        let mut peers = self.connected.iter().filter_map(|&address| self.peers[address].as_ref());
        peers.all(|peer| !peer.has_output() && peer.link.is_drained())
    }

    pub(super) fn hang_up(&mut self) {
        for address in std::mem::take(&mut self.connected) {
            let (peer, transfers) = self.list(address);
            peer.close(transfers, Departure::Left);
        }
    }
}
