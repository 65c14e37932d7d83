//! Starting a send. With nothing queued ahead of it, an eager one goes straight onto its link.

use std::sync::atomic::Ordering::Relaxed;

use scoll::{Header, Result, Span};

use super::Engine;
use crate::net::Frame;
use crate::p2p::link::Link;
use crate::p2p::outbound::Outgoing;
use crate::p2p::peer::Moved;
use crate::p2p::protocol::EAGER;
use crate::p2p::table::Role;

/// What the caller of a send does next, and needs to know at its end.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// It waits for the send, or polls it.
    Immediate,
    /// It may start more sends before it waits.
    Nonblocking,
    /// The send is over only once a receive has matched it.
    Synchronous,
}

impl Engine {
    /// Writes a short message into a pipe, if that can be done at once.
    #[inline(always)]
    pub(in crate::p2p) fn send_plain(
        &mut self,
        to: usize,
        channel: u64,
        tag: u32,
        data: Span<'_>,
    ) -> bool {
        let Some(Some(peer)) = self.peers.get_mut(to) else { return false };
        let Link::Pipe(pipes) = &mut peer.link else { return false };
        // A rank that leaves raises an alarm.
        let is_gone = self.host.alarms.load(Relaxed) != 0 && pipes.departure().is_some();
        if peer.flow.has_output || is_gone || !pipes.write_plain(channel, tag, data) {
            return false;
        }
        self.transfers.traffic.shm_bytes += data.len() as u64;
        self.node.doorbell.count();
        self.node.doorbell.wake(pipes.index);
        true
    }

    /// Gives no ticket if the send is over already.
    #[inline(never)]
    pub(in crate::p2p) fn send(
        &mut self,
        to: usize,
        header: &Header,
        data: Span<'static>,
        mode: Mode,
    ) -> Result<Option<u32>> {
        self.transfers.all.reserve()?;
        let is_socket = matches!(self.peer(to).0.link, Link::Socket(_));
        let is_held_back = is_socket && self.enter_burst(to, mode);
        let role = if mode == Mode::Synchronous { Role::SynchronousSend } else { Role::Send };
        let written = (role == Role::Send && !is_held_back)
            .then(|| self.write_eager(to, header, data))
            .flatten();
        let ticket = (written != Some(true)).then(|| {
            let (peer, transfers) = self.list(to);
            let ticket = transfers.all.add_send(to, header, data, role);
            if written.is_some() {
                peer.outgoing = Some(Outgoing::eager(ticket, *header, data));
                (peer.flow.open, peer.flow.has_output) = (peer.flow.open + 1, true);
            } else {
                peer.flow.queue_send(ticket);
                if !is_held_back {
                    self.visit(to, None);
                }
            }
            ticket
        });
        if is_socket {
            self.prolong_burst();
        }
        Ok(ticket)
    }

    /// If an eager message is next in turn, writes it, and says whether the link took it all.
    #[inline(always)]
    fn write_eager(&mut self, to: usize, header: &Header, data: Span<'_>) -> Option<bool> {
        let peer = self.peers[to].as_mut()?;
        if peer.flow.has_output
            || !peer.link.is_open()
            || data.len() > peer.link.eager_limit(data)
            || matches!(&peer.link, Link::Pipe(pipes) if pipes.departure().is_some())
        {
            return None;
        }
        match peer.link.write(Frame { kind: EAGER, ticket: 0, header: *header }, data) {
            Ok(is_whole) => {
                peer.link.count(&mut self.transfers.traffic, if is_whole { data.len() } else { 0 });
                let mut moved = Moved::default();
                moved.add(EAGER);
                moved.tell(&self.node, &peer.link);
                Some(is_whole)
            }
            Err(broken) => {
                self.break_off(to, broken);
                None
            }
        }
    }
}
