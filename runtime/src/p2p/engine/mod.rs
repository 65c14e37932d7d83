//! Starts, advances and ends the transfers of the teams that share it.

mod bursts;
mod progress;
mod receive;
mod reports;
mod send;

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bursts::Bursts;
pub(super) use progress::Appetite;
use reports::Reports;
use scoll::{Delivery, Departure, Error, Header, Result, Ticket};
use scoll_shm::{Host, Node};
pub(crate) use send::Mode;

use super::Traffic;
use super::link::Link;
use super::peer::Peer;
use super::pipes::{Pipes, SingleCopies};
use super::protocol::{GOODBYE, NOTE};
use super::table::{Role, State, Transfer, ticket_of};
use super::transfers::Transfers;
use crate::health::{Failures, Note, awaits};
use crate::net::{Broken, Network};

/// How long an abandoned transfer waits for RDMA to end by itself, before its link is cut.
const RDMA_GRACE: Duration = Duration::from_secs(1);

/// How a transfer ended.
pub(crate) enum Ending {
    Sent,
    /// If the message is longer than the room, the rest was dropped.
    Received {
        peer: usize,
        tag: u32,
        len: usize,
        room: usize,
    },
    Withdrawn,
    Lost {
        peer: usize,
        departure: Departure,
    },
}

/// What an engine is connected to.
#[derive(Clone)]
pub(crate) struct Surroundings {
    /// The number of ranks in the job.
    pub(crate) size: usize,
    pub(crate) node: Arc<Node>,
    pub(crate) network: Option<Arc<Network>>,
    pub(crate) failures: Arc<Failures>,
    pub(crate) single_copies: SingleCopies,
}

/// The fields that every message needs come first, to share cache lines.
#[repr(C)]
pub(super) struct Engine {
    /// By address. One is made when it is first needed.
    peers: Box<[Option<Box<Peer>>]>,
    host: Host,
    node: Arc<Node>,
    /// The peers for which there is something to do, and perhaps some for which there was.
    listed: Vec<usize>,
    /// The peer at the front of whose pipe the latest probe has found its message, and left it.
    probed: Option<usize>,
    transfers: Transfers,
    network: Option<Arc<Network>>,
    bursts: Bursts,
    /// Which of the pipes between two ranks are this engine's.
    port: usize,
    /// The peers that have opened a pipe to this rank.
    writers: Vec<usize>,
    /// Counts the searches among all peers, each of which starts with another.
    searches: usize,
    /// Whether a poll has been in vain since the last [`advance`](Self::advance).
    was_polled: bool,
    /// The peers that have had a connection.
    connected: Vec<usize>,
    is_leaving: bool,
    reports: Reports,
    single_copies: SingleCopies,
    failures: Arc<Failures>,
}

impl Engine {
    pub(super) fn new(surroundings: Surroundings, port: usize) -> Self {
        let Surroundings { size, node, network, failures, single_copies } = surroundings;
        Self {
            peers: (0..size).map(|_| None).collect(),
            host: Host::of(&node.segment),
            node,
            listed: Vec::new(),
            probed: None,
            transfers: Transfers::default(),
            network,
            bursts: Bursts::default(),
            port,
            writers: Vec::new(),
            searches: 0,
            was_polled: false,
            connected: Vec::new(),
            is_leaving: false,
            reports: Reports::default(),
            single_copies,
            failures,
        }
    }

    #[inline(always)]
    fn peer(&mut self, address: usize) -> (&mut Peer, &mut Transfers) {
        if self.peers[address].is_none() {
            self.meet(address);
        }
        (self.peers[address].as_mut().expect("it has been met"), &mut self.transfers)
    }

    #[cold]
    fn meet(&mut self, address: usize) {
        let pipes = |index| Pipes::new(self.node.clone(), index, self.port, self.single_copies);
        let link = self.node.index_of(address).map(pipes).map_or(Link::Absent, Link::Pipe);
        self.peers[address] = Some(Box::new(Peer::new(address, link)));
    }

    /// The peer at `address`, which the next progress will visit.
    #[inline(always)]
    fn list(&mut self, address: usize) -> (&mut Peer, &mut Transfers) {
        if !std::mem::replace(&mut self.peer(address).0.is_listed, true) {
            self.listed.push(address);
        }
        self.peer(address)
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.transfers.traffic
    }

    #[inline(always)]
    pub(super) fn is_over(&self, ticket: u32) -> bool {
        let transfer = &self.transfers[ticket];
        if !transfer.is_over() {
            awaits(transfer.key.source());
        }
        transfer.is_over()
    }

    /// Whether a transfer is a send, its peer and its tag.
    pub(super) fn describe(&self, ticket: u32) -> (bool, Option<usize>, Option<u32>) {
        let transfer = &self.transfers[ticket];
        (transfer.role != Role::Receive, transfer.key.source(), transfer.key.tag())
    }

    /// Advances a transfer, and says whether it is over. If it `may_spin`, it watches the peer's pipe
    /// for a moment.
    #[inline(always)]
    pub(super) fn test(&mut self, ticket: u32, may_spin: bool) -> bool {
        self.transfers[ticket].is_over() || self.work_for(ticket, may_spin)
    }

    #[inline(never)]
    fn work_for(&mut self, ticket: u32, may_spin: bool) -> bool {
        let focus = self.transfers[ticket].key.source();
        if let Some(address) = focus
            && let Some(peer) = &mut self.peers[address]
            && let Link::Pipe(pipes) = &peer.link
        {
            if may_spin && !peer.flow.has_output {
                pipes.watch(if self.listed.len() == 1 { 512 } else { 32 });
            }
            if peer.deliver(&mut self.transfers) {
                self.node.doorbell.count();
                if self.transfers[ticket].is_over() {
                    return true;
                }
            }
        }
        self.progress(Appetite::Posted, focus);
        let is_over = self.is_over(ticket);
        self.was_polled = !is_over;
        if let (true, Some(address), Some(_)) = (is_over, focus, &self.network) {
            self.extend_streak(address);
        }
        is_over
    }

    /// Spends the ticket of a receive that is over and had room for its message. Returns the source,
    /// the tag and the length of that.
    #[inline(always)]
    pub(super) fn finish_receive(&mut self, ticket: u32) -> Option<(usize, u32, usize)> {
        let Transfer { key, state: State::Done, role: Role::Receive, len, room, .. } =
            self.transfers[ticket]
        else {
            return None;
        };
        (len <= room.len()).then(|| {
            self.transfers.all.remove(ticket);
            (key.envelope().0, key.envelope().1, len)
        })
    }

    /// Spends the ticket of a transfer that is over.
    pub(super) fn finish(&mut self, ticket: u32) -> Ending {
        let transfer = &self.transfers[ticket];
        let (peer, tag) = transfer.key.envelope();
        let ending = match (transfer.state, transfer.role) {
            (State::Done, Role::Receive) => {
                Ending::Received { peer, tag, len: transfer.len, room: transfer.room.len() }
            }
            (State::Lost(departure), _) => Ending::Lost { peer, departure },
            (State::Withdrawn, _) => Ending::Withdrawn,
            _ => Ending::Sent,
        };
        self.transfers.all.remove(ticket);
        ending
    }

    /// [`Transport::poll`](scoll::Transport::poll).
    #[inline]
    pub(super) fn poll(&mut self, ticket: u32) -> Poll<Result<Delivery>> {
        if !self.test(ticket, false) {
            return Poll::Pending;
        }
        let transfer = &self.transfers[ticket];
        let peer = transfer.key.envelope().0;
        let result = match transfer.state {
            State::Lost(departure) => Err(Error::PeerLost { peer, departure }),
            _ => Ok(Delivery { peer, header: transfer.header(), len: transfer.len }),
        };
        self.transfers.all.remove(ticket);
        Poll::Ready(result)
    }

    /// The name of a transfer outside the engine.
    #[inline(always)]
    pub(super) fn name(&self, ticket: u32) -> Ticket {
        self.transfers.all.name(ticket)
    }

    /// Whether a send is still waiting for its turn on a link, or for room there.
    pub(super) fn has_unsent(&self) -> bool {
        let mut peers = self.listed.iter().filter_map(|&address| self.peers[address].as_ref());
        peers.any(|peer| !peer.flow.sends.is_empty() || peer.outgoing.is_some())
    }

    /// Ends a receive if no message has matched it, and says whether it has ended that way.
    pub(super) fn withdraw(&mut self, name: Ticket) -> bool {
        // Another thread may have finished it meanwhile, and its record may serve another by now.
        let ticket = ticket_of(name);
        if self.transfers.all.get_mut(ticket).is_none() || self.name(ticket) != name {
            return false;
        }
        let transfer = &mut self.transfers[ticket];
        if transfer.state != State::Posted {
            return transfer.state == State::Withdrawn;
        }
        let key = transfer.key;
        transfer.state = State::Withdrawn;
        self.transfers.posted.remove(key, ticket);
        if let Some(from) = key.source() {
            self.peer(from).0.flow.open -= 1;
        }
        true
    }

    /// Spends a ticket, and returns once nothing can reach its buffer.
    pub(super) fn abandon(&mut self, ticket: u32) {
        self.withdraw(self.name(ticket));
        let (address, start) = (self.transfers[ticket].key.envelope().0, Instant::now());
        while self.transfers[ticket].registration.is_some() {
            if start.elapsed() > RDMA_GRACE {
                self.close(address, Broken::unreachable("a transfer by RDMA had to be cancelled"));
            }
            self.progress(Appetite::Posted, Some(address));
            std::thread::yield_now();
        }
        if self.transfers[ticket].is_over() {
            return self.transfers.all.remove(ticket);
        }
        let (peer, transfers) = self.list(address);
        peer.detach(ticket, transfers[ticket].state);
        transfers[ticket].abandon();
    }

    /// The source and the header of each message that no receive has taken.
    pub(super) fn unclaimed(&self) -> impl Iterator<Item = (usize, Header)> {
        self.transfers.unexpected.iter().map(|message| (message.source, message.header))
    }

    /// How a peer left, once all that it sent has been read.
    pub(super) fn departure(&mut self, address: usize) -> Option<Departure> {
        if self.peers[address].is_some() || self.node.index_of(address).is_some() {
            if matches!(&self.peer(address).0.link, Link::Pipe(it) if it.departure().is_some()) {
                self.visit(address, None);
            }
            if let Link::Closed(departure) = self.peer(address).0.link {
                return Some(departure);
            }
        }
        None
    }

    /// Sends a note after all that is already due. Unless it `is_urgent`, it is dropped rather than
    /// kept waiting.
    pub(super) fn tell(&mut self, to: usize, kind: u32, bytes: &[u8], is_urgent: bool) {
        let flow = &mut self.list(to).0.flow;
        if is_urgent || !flow.has_output {
            flow.queue_frame(NOTE, kind, bytes);
            self.visit(to, Some(Appetite::Matched));
        }
    }

    /// Sends a note to every peer that has a connection.
    pub(super) fn tell_connected(&mut self, kind: u32, bytes: &[u8]) {
        self.adopt_connections();
        self.connected.clone().into_iter().for_each(|peer| self.tell(peer, kind, bytes, true));
    }

    pub(super) fn next_note(&mut self) -> Option<Note> {
        self.transfers.notes.pop_front()
    }

    pub(super) fn say_goodbye(&mut self) {
        self.is_leaving = true;
        for address in self.connected.clone() {
            self.list(address).0.flow.queue_frame(GOODBYE, 0, &[]);
        }
    }

    /// Whether every connection's peer has all that was written for it.
    pub(super) fn is_drained(&self) -> bool {
        let mut peers = self.connected.iter().filter_map(|&address| self.peers[address].as_ref());
        peers.all(|peer| !peer.flow.has_output && peer.link.is_drained())
    }

    pub(super) fn hang_up(&mut self) {
        for address in std::mem::take(&mut self.connected) {
            let (peer, transfers) = self.peer(address);
            peer.close(transfers, Departure::Left);
        }
    }
}
