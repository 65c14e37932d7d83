//! Short messages straight onto a link and out of a pipe, when nothing is queued ahead of them. They
//! need no ticket, which makes them several times cheaper.

use scoll::{Delivery, Header, Pattern, Result, Span, SpanMut, Ticket};

use super::Engine;
use crate::messages::Messages;
use crate::messages::frames::WHOLE;
use crate::messages::link::Link;
use crate::messages::peer::Moved;
use crate::sync::lock;
use scoll_shm::Frame;

/// How often a receive looks at its pipe before it declines: for a few microseconds.
const LOOKS: usize = 4096;

impl Engine {
    /// Says whether the whole message has been sent. If not, a socket may have taken a part.
    #[inline(always)]
    fn send_whole(&mut self, to: usize, header: &Header, data: Span<'_>) -> bool {
        let Self { peers, traffic, node, .. } = self;
        let Some(peer) = peers[to].as_mut().filter(|peer| !peer.has_output()) else { return false };
        let is_gone = |index| node.segment.rank(index).departure().is_some();
        if peer.link.limits(data).is_none_or(|(most, _)| data.len() > most)
            || matches!(peer.link, Link::Pipe(_, _, index) if is_gone(index))
        {
            return false;
        }
        match peer.link.write(Frame { kind: WHOLE, ticket: 0, header: *header }, data) {
            Ok(true) => {
                peer.link.count(traffic, data.len());
                let mut moved = Moved::default();
                moved.add(WHOLE);
                moved.tell(node, &peer.link);
                return true;
            }
            Ok(false) => {}
            Err(broken) => self.break_off(to, broken),
        }
        false
    }

    /// A send that is queued makes the same frame again, and so goes on after any such part.
    #[inline(always)]
    pub(in crate::messages) fn send_or_queue(
        &mut self,
        to: usize,
        header: &Header,
        data: Span<'static>,
    ) -> Result<Option<Ticket>> {
        let is_socket =
            self.peers[to].as_ref().is_some_and(|peer| matches!(peer.link, Link::Socket(_)));
        if is_socket {
            self.enter_burst(to);
        }
        let is_sent = !self.transfers.is_full() && self.send_whole(to, header, data);
        if is_socket {
            self.prolong_burst();
        }
        if is_sent {
            return Ok(None);
        }
        self.queue(to, *header, data, false).map(Some)
    }
}

impl Messages {
    /// Says whether the whole message has gone into a pipe.
    #[inline]
    pub(crate) fn send_now(&self, to: usize, header: &Header, data: Span<'_>) -> bool {
        let engine = &mut *lock(&self.0);
        engine.peers[to].as_ref().is_some_and(|peer| matches!(peer.link, Link::Pipe(..)))
            && engine.send_whole(to, header, data)
    }

    /// Receives the sender's next message, if it comes at once, is the one wanted and fits.
    #[inline]
    pub(crate) fn receive_now(
        &self,
        pattern: &Pattern,
        room: SpanMut<'_>,
        may_spin: bool,
    ) -> Option<Delivery> {
        let Engine { peers, transfers, node, .. } = &mut *lock(&self.0);
        let from =
            pattern.from.filter(|_| transfers.all.is_empty() && transfers.matcher.is_idle())?;
        let Link::Pipe(_, reader, index) = &mut peers[from].as_mut()?.link else { return None };
        let (Frame { kind, header, .. }, len) =
            (0..if may_spin { LOOKS } else { 1 }).find_map(|_| reader.peek())?;
        if kind != WHOLE || len > room.len() || !pattern.accepts(from, &header) {
            return None;
        }
        reader.read(|_, payload| scoll_shm::copy::from_shared(room, payload, 0));
        node.bell.count();
        node.bell.wake(*index);
        Some(Delivery { peer: from, header, len })
    }
}
