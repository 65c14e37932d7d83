//! Starting a receive, and probing.

use scoll::{Delivery, Error, Pattern, Result, SpanMut};
use scoll_shm::copy;

use super::{Appetite, Engine};
use crate::health::awaits;
use crate::p2p::link::Link;
use crate::p2p::matching::Key;
use crate::p2p::peer::Moved;
use crate::p2p::unexpected::Message;

/// How often a blocking receive looks at its pipe before it is posted: for a few microseconds.
const LOOKS: u32 = 4096;
/// The most rounds of taking in other messages that one probe makes.
const PROBE_ROUNDS: usize = 64;

impl Engine {
    /// Receives a peer's next message with no ticket, if nothing else is going on, and the message
    /// is plain, comes at once, is the one wanted and fits. Returns its tag and its length.
    #[inline(always)]
    pub(in crate::p2p) fn receive_plain(
        &mut self,
        from: usize,
        key: Key,
        room: SpanMut<'_>,
        may_spin: bool,
    ) -> Option<(u32, usize)> {
        let peer = self.peers.get_mut(from)?.as_mut().filter(|peer| !peer.is_in_frame())?;
        let Link::Pipe(pipes) = &mut peer.link else { return None };
        if !(self.transfers.all.is_empty() && self.transfers.unexpected.is_empty()) {
            return None;
        }
        if may_spin {
            pipes.watch(LOOKS);
        }
        let mut received = None;
        pipes.read_plain(
            1,
            #[inline(always)]
            |channel, tag, data| {
                if data.len() > room.len() || !key.accepts(Key::new(channel, from, tag)) {
                    return None;
                }
                if !copy::tiny(room, data) {
                    copy::from_shared(room, data, data.len());
                }
                received = Some((tag, data.len()));
                Some(0)
            },
        );
        received.inspect(|_| {
            self.probed.take_if(|probed| *probed == from);
            self.node.doorbell.count();
        })
    }

    /// Posts a receive from a peer that has other transfers open or has had of late, if no message can
    /// be waiting for it. This is the way of most receives.
    #[inline(always)]
    pub(in crate::p2p) fn post_plain(
        &mut self,
        from: usize,
        key: Key,
        room: SpanMut<'static>,
    ) -> Option<u32> {
        let Self { peers, transfers, probed, .. } = self;
        let peer = peers.get_mut(from)?.as_mut()?;
        let has_room = transfers.all.has_free() && transfers.posted.has_room();
        if !(has_room && peer.is_listed && transfers.unexpected.is_empty() && probed.is_none()) {
            return None;
        }
        peer.flow.open += 1;
        let ticket = transfers.all.add_receive(key, room);
        transfers.posted.push(key, ticket);
        Some(ticket)
    }

    /// An RTS is answered at the next progress, so that a send that follows goes first.
    #[inline(never)]
    pub(in crate::p2p) fn receive(&mut self, key: Key, room: SpanMut<'static>) -> Result<u32> {
        self.transfers.all.reserve()?;
        if !self.transfers.unexpected.is_empty()
            && let Some(message) = self.claim(key)
        {
            return self.receive_claimed(message, room);
        }
        let ticket = self.transfers.all.add_receive(key, room);
        self.transfers.posted.push(key, ticket);
        if let Some(from) = key.source() {
            self.list(from).0.flow.open += 1;
        }
        self.take_probed();
        Ok(ticket)
    }

    /// Takes the oldest message that a receive accepts out of the unexpected queue.
    #[inline(never)]
    pub(in crate::p2p) fn claim(&mut self, key: Key) -> Option<Message> {
        let message = self.transfers.unexpected.take(key)?;
        let (peer, transfers) = self.peer(message.source);
        transfers.release(&mut peer.flow, &message);
        self.node.doorbell.count();
        Some(message)
    }

    #[inline(never)]
    pub(in crate::p2p) fn receive_claimed(
        &mut self,
        message: Message,
        room: SpanMut<'static>,
    ) -> Result<u32> {
        let any = Key::of_pattern(&Pattern { from: None, channel: 0, tag: None });
        self.transfers.all.reserve()?;
        let ticket = self.transfers.all.add_receive(any, room);
        let (peer, transfers) = self.list(message.source);
        transfers.pair(&mut peer.flow, ticket, message);
        Ok(ticket)
    }

    /// Finds a message at the front of a pipe, and leaves it there, if nothing else is going
    /// on, and it comes at once.
    #[inline(always)]
    pub(in crate::p2p) fn probe_plain(&mut self, key: Key, may_spin: bool) -> Option<Delivery> {
        let Self { peers, transfers, probed, writers, searches, .. } = self;
        if !(transfers.all.is_empty() && transfers.unexpected.is_empty() && probed.is_none()) {
            return None;
        }
        let source = key.source().map(|source| [source]);
        let sources = source.as_ref().map_or(&writers[..], |source| source);
        *searches = searches.wrapping_add(1);
        let (later, first) = sources.split_at(*searches % sources.len().max(1));
        for _ in 0..if may_spin { LOOKS / 8 / sources.len().max(1) as u32 + 1 } else { 1 } {
            for &address in first.iter().chain(later) {
                if let Some(message) = peers[address].as_mut()?.peek_unexpected(transfers) {
                    let is_wanted = key.accepts(Key::of_message(address, &message.header));
                    *probed = is_wanted.then_some(address);
                    return is_wanted.then_some(message);
                }
            }
        }
        None
    }

    /// The oldest message that a receive accepts, if one has come. Unless it is `to_be_claimed`, one
    /// at the front of a pipe is left there, so that it is copied only once.
    pub(in crate::p2p) fn probe(
        &mut self,
        key: Key,
        to_be_claimed: bool,
    ) -> Result<Option<Delivery>> {
        // Whatever the peer sent before it left is then among the unexpected messages.
        let departure = key.source().and_then(|from| Some((from, self.departure(from)?)));
        let appetite = if to_be_claimed { Appetite::Claim } else { Appetite::Probe(key) };
        for round in 0..=PROBE_ROUNDS {
            if let Some(message) = self.transfers.unexpected.peek(key) {
                return Ok(Some(message.delivery()));
            }
            if let Some(address) = self.probed.filter(|_| !to_be_claimed)
                && let (peer, transfers) = self.peer(address)
                && let Some(message) = peer.peek_unexpected(transfers)
                && key.accepts(Key::of_message(address, &message.header))
            {
                return Ok(Some(message));
            }
            let activity = self.node.doorbell.activity();
            if round < PROBE_ROUNDS {
                self.progress(appetite, None);
            }
            if self.node.doorbell.activity() == activity && self.probed.is_none() {
                break;
            }
        }
        awaits(key.source());
        departure.map_or(Ok(None), |(peer, departure)| Err(Error::PeerLost { peer, departure }))
    }

    /// Reads the message that a probe has left in its pipe. It has to be the first to arrive, since
    /// a receive from any rank must get it too.
    #[inline(always)]
    pub(super) fn take_probed(&mut self) {
        if self.probed.is_some() {
            self.read_probed();
        }
    }

    #[inline(never)]
    fn read_probed(&mut self) {
        let (Some(address), mut moved) = (self.probed.take(), Moved::default()) else { return };
        let (peer, transfers) = self.list(address);
        let mut read = peer.read(transfers, &mut moved);
        while matches!(read, Ok(true)) && peer.is_in_frame() {
            read = peer.read(transfers, &mut moved);
        }
        self.node.doorbell.count();
        read.map(drop).unwrap_or_else(|broken| self.close(address, broken));
    }

    /// Lets in more of the unexpected messages of one peer, behind which a receive's must lie.
    pub(in crate::p2p) fn admit_from(&mut self, address: usize) {
        if let Some(peer) = &mut self.peers[address] {
            peer.flow.raise_allowance();
        }
    }

    /// Lets in more of the unexpected messages of all peers, since the rank gets nowhere without.
    pub(in crate::p2p) fn admit_more(&mut self) {
        for &address in self.writers.iter().chain(&self.connected) {
            self.peers[address].iter_mut().for_each(|peer| peer.flow.raise_allowance());
        }
    }
}
