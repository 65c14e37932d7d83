//! Short messages straight into and out of a pipe, when nothing is queued ahead of them. They need
//! no ticket, which makes them several times cheaper. Where these decline, nothing has happened.

use scoll::{Delivery, Header, Pattern, Span, SpanMut};

use super::Engine;
use crate::messages::Messages;
use crate::messages::frames::WHOLE;
use crate::messages::link::Link;
use crate::process::lock;
use crate::shm::{self, Frame};

/// How often a receive looks at its pipe before it declines: for a few microseconds.
const LOOKS: usize = 4096;

impl Messages {
    /// Says whether the whole message has been sent.
    #[inline]
    pub(crate) fn send_now(&self, to: usize, header: &Header, data: Span<'_>) -> bool {
        let Engine { peers, traffic, node, .. } = &mut *lock(&self.0);
        let Some(peer) = peers[to].as_mut().filter(|peer| !peer.has_output()) else { return false };
        let Link::Pipe(writer, _, index) = &mut peer.link else { return false };
        let is_sent = data.len() <= writer.max_payload()
            && node.segment.rank(*index).departure().is_none()
            && writer.write(Frame { kind: WHOLE, ticket: 0, header: *header }, data);
        if is_sent {
            traffic.shm_bytes += data.len() as u64;
            node.bell.count();
            node.bell.wake(*index);
        }
        is_sent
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
        reader.read(|_, payload| shm::deliver(room, payload, false));
        node.bell.count();
        node.bell.wake(*index);
        Some(Delivery { peer: from, header, len })
    }
}
