//! Decides which peers to visit and how much to read, opens links on first use, and closes them.

use scoll::Departure;
use scoll_shm::pipe::Reader;

use super::Engine;
use crate::net::Broken;
use crate::p2p::MORSEL;
use crate::p2p::link::Link;
use crate::p2p::matching::Key;
use crate::p2p::peer::Moved;

/// Frames read from one peer before the next gets its turn.
const BURST: usize = 64;

/// Which frames are worth reading now. An unexpected message is copied twice, so it is best left on
/// its link for as long as nothing is held up behind it.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::p2p) enum Appetite {
    /// As for `Posted`, but an unexpected message at the front of a pipe stays there.
    Matched,
    /// All from the peers that a transfer is open with.
    Posted,
    /// Also those of other peers, until so many bytes have come from each.
    Unexpected(usize),
    /// A morsel from each peer, up to a message in a pipe that this key accepts.
    Probe(Key),
    /// A morsel from each peer, for a probe that will take its message out of the unexpected queue.
    Claim,
    /// All, even if there is no room for more unexpected messages.
    All,
}

impl Appetite {
    /// The bytes that it reads from a peer with which no transfer is open.
    #[inline(always)]
    fn uninvited(self) -> usize {
        match self {
            Self::Matched | Self::Posted => 0,
            Self::Unexpected(bytes) => bytes,
            Self::Probe(_) | Self::Claim => MORSEL,
            Self::All => usize::MAX,
        }
    }
}

impl Engine {
    /// Advances the posted transfers in the course of a wait, unless its polls do so anyway.
    pub(in crate::p2p) fn advance(&mut self) {
        if !std::mem::take(&mut self.was_polled) {
            self.progress(Appetite::Posted, None);
        }
    }

    /// Advances the posted transfers in the course of a call that needs none of them.
    pub(in crate::p2p) fn advance_in_passing(&mut self) {
        if !self.transfers.all.is_empty() && !self.is_in_burst() {
            self.progress(Appetite::Matched, None);
        }
    }

    /// Advances all transfers. A socket to `focus` is read without asking the kernel about it.
    #[inline(always)]
    pub(in crate::p2p) fn progress(&mut self, appetite: Appetite, focus: Option<usize>) {
        self.end_burst();
        self.take_probed();
        self.adopt_pipes();
        let is_open_to_all = appetite.uninvited() > 0 || self.transfers.posted.has_any_source();
        let has_connections = self.network.as_ref().is_some_and(|network| network.has_arrivals());
        match self.listed[..] {
            // After a system call each return is mispredicted, so this case gets no frame of its own.
            [only] if focus == Some(only) && !is_open_to_all && !has_connections => {
                _ = self.tend(only, appetite, true)
            }
            _ => self.progress_all(appetite, focus, is_open_to_all),
        }
    }

    #[inline(never)]
    fn progress_all(&mut self, appetite: Appetite, mut focus: Option<usize>, is_open_to_all: bool) {
        if self.network.is_some() {
            self.adopt_connections();
            let is_busy_socket = |&address: &usize| {
                let peer = self.peers[address].as_ref().filter(|_| Some(address) != focus);
                peer.is_some_and(|peer| matches!(peer.link, Link::Socket(_)) && peer.flow.open > 0)
            };
            let mut busy = self.listed.iter().copied().filter(is_busy_socket);
            match (is_open_to_all, busy.next(), busy.next()) {
                (false, None, _) => {}
                // Reading it costs no more than asking, and leaves it muted.
                (false, only, None) if focus.is_none() => focus = only,
                _ => {
                    self.harvest();
                    focus = None;
                }
            }
        }
        if is_open_to_all {
            for at in 0..self.writers.len() {
                let address = self.writers[at];
                if matches!(&self.peer(address).0.link, Link::Pipe(pipes) if pipes.is_ready()) {
                    self.list(address);
                }
            }
            // No peer's messages are passed over for ever.
            if let len @ 2.. = self.listed.len() {
                self.searches = self.searches.wrapping_add(1);
                self.listed.swap(0, self.searches % len);
            }
        }
        let mut at = 0;
        while let (Some(&address), None) = (self.listed.get(at), self.probed) {
            if self.tend(address, appetite, focus == Some(address)) {
                at += 1;
            } else {
                self.peer(address).0.is_listed = false;
                self.listed.swap_remove(at);
            }
        }
    }

    /// Visits a listed peer, and says whether there is more to do for it.
    #[inline(always)]
    fn tend(&mut self, address: usize, appetite: Appetite, is_focus: bool) -> bool {
        let Some(peer) = &mut self.peers[address] else { return false };
        peer.is_stirred |= is_focus && matches!(peer.link, Link::Socket(_));
        self.visit_inline(address, Some(appetite));
        let peer = self.peers[address].as_ref();
        peer.is_some_and(|peer| {
            peer.flow.open > 0 || peer.flow.has_output || peer.is_stirred || peer.is_in_frame()
        })
    }

    /// Takes over the pipes that have been opened to this engine.
    #[inline(always)]
    fn adopt_pipes(&mut self) {
        if Reader::has_callers(&self.node.segment, self.node.index, self.port) {
            self.adopt_new_pipes();
        }
    }

    #[cold]
    fn adopt_new_pipes(&mut self) {
        let node = self.node.clone();
        match Reader::accept(&node.segment, node.index, self.port) {
            Ok(readers) => {
                for (index, reader) in readers {
                    let address = node.members[index] as usize;
                    if let Link::Pipe(pipes) = &mut self.peer(address).0.link {
                        pipes.reader = Some(reader);
                        self.writers.push(address);
                    }
                }
            }
            // There is no telling whose messages are lost.
            Err(error) => {
                for &member in &node.members {
                    self.close(member as usize, Broken::unreachable(error));
                }
            }
        }
    }

    /// Takes over the connections that have been opened.
    pub(super) fn adopt_connections(&mut self) {
        let Some(network) = self.network.as_ref().filter(|network| network.has_arrivals()).cloned()
        else {
            return;
        };
        for (address, stream) in network.take_arrivals() {
            let peer = self.list(address).0;
            if !matches!(peer.link, Link::Absent | Link::Dialling) {
                continue;
            }
            match stream.and_then(|stream| Link::over(stream, &network, address)) {
                Ok(link) => {
                    (peer.link, peer.is_stirred) = (link, true);
                    self.connected.push(address);
                    self.transfers.traffic.connections += 1;
                }
                Err(broken) => {
                    self.failures.doubt(address);
                    self.close(address, broken);
                }
            }
        }
    }

    /// Reads from a peer and writes to it. With no `appetite` it only writes the queued sends.
    pub(super) fn visit(&mut self, address: usize, appetite: Option<Appetite>) {
        self.visit_inline(address, appetite);
    }

    #[inline(always)]
    fn visit_inline(&mut self, address: usize, appetite: Option<Appetite>) {
        let Self { transfers, peers, node, network, probed, .. } = self;
        let Some(peer) = &mut peers[address] else { return };
        let (mut moved, mut broken) = (Moved::default(), None);
        match &peer.link {
            &Link::Closed(departure) => return peer.close(transfers, departure),
            Link::Absent | Link::Dialling => {
                peer.is_stirred = false;
                if let (Link::Absent, Some(network), true) =
                    (&peer.link, network, peer.flow.has_output)
                {
                    network.want(address);
                    peer.link = Link::Dialling;
                }
                return;
            }
            // A peer's last frames come before its departure, so this order misses none.
            Link::Pipe(pipes) => broken = pipes.departure().map(Broken::from),
            _ => {}
        }
        let is_polled = peer.is_stirred || !matches!(peer.link, Link::Socket(_));
        if let (Some(appetite), true, None) = (appetite, is_polled, &broken) {
            for _ in 0..BURST {
                if peer.deliver(transfers) {
                    moved.add_work();
                }
                let is_invited =
                    peer.flow.open > 0 || peer.is_in_frame() || transfers.posted.has_any_source();
                if !is_invited && moved.bytes >= appetite.uninvited() {
                    break;
                }
                // Only the rank's own tests, probes and waits read with these appetites.
                let is_looking =
                    matches!(appetite, Appetite::Posted | Appetite::Probe(_) | Appetite::Claim)
                        || appetite == Appetite::Unexpected(MORSEL) && is_invited;
                let has_room = appetite == Appetite::All || transfers.has_room_for(&peer.flow);
                match &peer.link {
                    Link::Pipe(pipes) if !pipes.is_ready() => break,
                    Link::Pipe(_) => {
                        let looks_first =
                            !has_room || matches!(appetite, Appetite::Matched | Appetite::Probe(_));
                        let front = looks_first.then(|| peer.peek_unexpected(transfers)).flatten();
                        match (front, appetite) {
                            (None, _) => {}
                            (Some(message), Appetite::Probe(key))
                                if key.accepts(Key::of_message(address, &message.header)) =>
                            {
                                *probed = Some(address);
                                break;
                            }
                            (_, Appetite::Probe(_)) if has_room => {}
                            _ => {
                                if !has_room {
                                    peer.flow.throttle(is_looking);
                                }
                                break;
                            }
                        }
                    }
                    _ if has_room || peer.is_in_frame() => {}
                    _ => {
                        peer.flow.throttle(is_looking);
                        break;
                    }
                }
                match peer.read(transfers, &mut moved) {
                    Ok(true) => {}
                    Ok(false) => {
                        peer.is_stirred = false;
                        break;
                    }
                    Err(error) => {
                        moved.tell(node, &peer.link);
                        return self.close(address, error);
                    }
                }
            }
        }
        if broken.is_none() && peer.flow.has_output {
            broken = peer.write(transfers, &mut moved, appetite.is_none()).err();
        }
        moved.tell(node, &peer.link);
        if let Some(broken) = broken {
            self.break_off(address, broken);
        }
    }

    /// Closes a link. Whatever the peer sent before it went is still good, and may say why it went.
    #[cold]
    pub(super) fn break_off(&mut self, address: usize, mut broken: Broken) {
        self.take_probed();
        self.adopt_pipes();
        let (Some(peer), mut moved) = (&mut self.peers[address], Moved::default()) else { return };
        while peer.read(&mut self.transfers, &mut moved).unwrap_or_else(|error| {
            broken = error;
            false
        }) {}
        moved.tell(&self.node, &peer.link);
        self.close(address, broken);
    }

    #[cold]
    pub(super) fn close(&mut self, address: usize, mut broken: Broken) {
        let is_leaving = self.is_leaving;
        let (peer, transfers) = self.peer(address);
        // No goodbye is due from a peer that has had this rank's, or that left in mid-greeting.
        let is_doubtful = broken.departure == Departure::Died && (is_leaving || !peer.has_spoken);
        broken.departure = if is_doubtful { Departure::Left } else { broken.departure };
        peer.close(transfers, broken.departure);
        // A rank that gave up because another died has said so, and must not be blamed instead.
        self.transfers.notes.retain(|note| !self.failures.take_note(note));
        if is_doubtful {
            self.failures.doubt(address);
        }
        self.failures.record(address, broken);
        self.node.doorbell.wake(self.node.index);
    }
}
