//! Decides which peers to visit, opens their links on first use, and closes them.

use scoll::Departure;

use super::{Appetite, BURST, Engine, MORSEL};
use crate::messages::link::Link;
use crate::messages::peer::Moved;
use crate::net::Broken;

impl Engine {
    /// Advances all transfers. The link to `focus` is read unless the kernel says that it has nothing.
    #[inline(always)]
    pub(in crate::messages) fn progress(&mut self, appetite: Appetite, focus: Option<usize>) {
        self.end_burst();
        let is_quiet = appetite == Appetite::Posted
            && !self.transfers.matcher.has_wildcard()
            && !self.network.as_ref().is_some_and(|network| network.has_arrivals());
        match self.listed[..] {
            // After a system call each return is mispredicted, so this case gets no frame of its own.
            [only] if is_quiet && focus == Some(only) => _ = self.tend(only, appetite, true),
            _ => self.progress_all(appetite, focus),
        }
    }

    #[inline(never)]
    fn progress_all(&mut self, appetite: Appetite, mut focus: Option<usize>) {
        let appetite = match appetite {
            Appetite::Posted if self.transfers.matcher.has_wildcard() => {
                Appetite::Unexpected(MORSEL)
            }
            _ => appetite,
        };
        if self.network.is_some() {
            self.adopt();
            let is_busy_socket = |&address: &usize| {
                let peer = self.peers[address].as_ref().filter(|_| Some(address) != focus);
                peer.is_some_and(|peer| {
                    matches!(peer.link, Link::Socket(_)) && peer.account.open > 0
                })
            };
            let mut busy = self.listed.iter().copied().filter(is_busy_socket);
            match (appetite, busy.next(), busy.next()) {
                (Appetite::Posted, None, _) => {}
                // Reading it costs no more than asking, and leaves it muted.
                (Appetite::Posted, only, None) if focus.is_none() => focus = only,
                _ => {
                    self.harvest();
                    focus = None;
                }
            }
        }
        if appetite != Appetite::Posted {
            let node = self.node.clone();
            node.senders().for_each(|address| _ = self.list(address));
        }
        let mut at = 0;
        while let Some(&address) = self.listed.get(at) {
            if self.tend(address, appetite, focus == Some(address)) {
                at += 1;
            } else {
                self.list(address).0.is_listed = false;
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
        peer.is_some_and(|peer| peer.account.open > 0 || peer.is_stirred || peer.has_output())
    }

    /// Takes over the connections that have been opened.
    pub(super) fn adopt(&mut self) {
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
                    self.traffic.connections += 1;
                }
                Err(broken) => {
                    self.failures.doubt(address);
                    self.close(address, broken);
                }
            }
        }
    }

    /// Reads from a listed peer if there is an `appetite`, and writes to it.
    pub(super) fn visit(&mut self, address: usize, appetite: Option<Appetite>) {
        self.visit_inline(address, appetite);
    }

    #[inline(always)]
    fn visit_inline(&mut self, address: usize, appetite: Option<Appetite>) {
        let Self { transfers, peers, traffic, node, network, .. } = self;
        let Some(peer) = &mut peers[address] else { return };
        let (mut moved, mut broken) = (Moved::default(), None);
        match peer.link {
            Link::Closed(departure) => return peer.close(transfers, departure),
            Link::Absent | Link::Dialling => {
                peer.is_stirred = false;
                if let (Link::Absent, Some(network), true) =
                    (&peer.link, network, peer.has_output())
                {
                    network.want(address);
                    peer.link = Link::Dialling;
                }
                return;
            }
            // A peer's last frames come before its departure, so this order misses none.
            Link::Pipe(_, _, index) => {
                broken = node.segment.rank(index).departure().map(Broken::from)
            }
            _ => {}
        }
        let is_polled = peer.is_stirred || !matches!(peer.link, Link::Socket(_));
        if let (Some(appetite), true, None) = (appetite, is_polled, &broken) {
            for _ in 0..BURST {
                let is_wanted = peer.account.open > 0
                    || match appetite {
                        Appetite::Posted => false,
                        _ if transfers.matcher.has_wildcard() => true,
                        Appetite::Unexpected(most) => {
                            moved.bytes < most && transfers.has_room_for_early(address)
                        }
                        Appetite::All(most) => moved.bytes < most,
                    };
                match is_wanted.then(|| peer.read(transfers, &mut moved)) {
                    Some(Ok(true)) => continue,
                    Some(Ok(false)) => peer.is_stirred = false,
                    Some(Err(error)) => return self.close(address, error),
                    None => {}
                }
                break;
            }
        }
        if broken.is_none() && peer.has_output() {
            broken = peer.write(transfers, traffic, &mut moved).err();
        }
        moved.tell(node, &peer.link);
        if let Some(broken) = broken {
            self.break_off(address, broken);
        }
    }

    /// Closes a link. Whatever the peer sent before it went is still good, and may say why it went.
    #[cold]
    pub(super) fn break_off(&mut self, address: usize, mut broken: Broken) {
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
        let (peer, transfers) = self.list(address);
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
        self.node.bell.wake(self.node.index);
    }
}
