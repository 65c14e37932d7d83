//! The kernel's reports on which links have news.
//!
//! Noting one delays each packet, even if nobody asks. So a socket that a rank keeps reading on its
//! own accord is *muted*, until the rank next asks for reports.

use std::mem::{MaybeUninit, take};

use rustix::event::{Timespec, epoll};

use super::Engine;
use crate::p2p::link::Link;

/// So many receives from one socket make up for the two system calls that muting takes.
const MUTED_AFTER: u32 = 64;

#[derive(Default)]
pub(super) struct Reports {
    /// How often they have been asked for.
    harvests: u64,
    muted: Vec<usize>,
}

impl Engine {
    /// Lists the peers that the kernel has something to report on.
    pub(super) fn harvest(&mut self) {
        const BATCH: usize = 64;
        self.reports.harvests += 1;
        take(&mut self.reports.muted).into_iter().for_each(|address| self.unmute(address));
        let mut room = [const { MaybeUninit::<epoll::Event>::uninit() }; BATCH];
        while let Some(network) = &self.network
            && let Ok((events, _)) =
                epoll::wait(&network.epoll, &mut room, Some(&Timespec::default()))
        {
            for event in &*events {
                let peer = self.list({ event.data }.u64() as usize).0;
                peer.is_stirred = true;
                if let Link::Verbs(link) = &mut peer.link {
                    link.stir();
                }
            }
            if events.len() < BATCH {
                return;
            }
        }
    }

    /// Notes that a transfer with a peer has ended.
    #[inline(always)]
    pub(super) fn extend_streak(&mut self, address: usize) {
        let Some(peer) = &mut self.peers[address] else { return };
        if peer.unreported.extend(self.reports.harvests) == MUTED_AFTER {
            self.mute(address);
        }
    }

    #[cold]
    fn mute(&mut self, address: usize) {
        if let (Some(network), Some(peer)) = (&self.network, &self.peers[address])
            && let Link::Socket(socket) = &peer.link
            && epoll::delete(&network.epoll, socket).is_ok()
        {
            self.reports.muted.push(address);
            // Another thread may be asleep until there is a report. It asks for them when it wakes.
            self.node.doorbell.wake(self.node.index);
        }
    }

    /// Whatever has come meanwhile is reported at once.
    fn unmute(&mut self, address: usize) {
        if let (Some(network), Some(peer)) = (&self.network, &self.peers[address])
            && let Link::Socket(socket) = &peer.link
            && let Err(error) = network.watch(socket, address)
        {
            self.break_off(address, error.into());
        }
    }
}
