//! Why a call cannot go on, and whether it ever will.

use core::sync::atomic::Ordering::Acquire;

use super::{LEFT, Lanes, flag};
use crate::shared::board::{HEADER, Slot};
use crate::shared::touch;
use crate::{Departure, Error, Result, Signature};

/// What a call is waiting for.
#[derive(Clone, Copy)]
pub(crate) enum Stall {
    /// The team's earlier calls.
    Queue,
    /// That `rank` retires the steps below `needed`.
    Room { rank: usize, needed: u64 },
    /// That `rank` publishes `step` of this same call.
    Post { rank: usize, step: u64 },
}

impl Lanes<'_> {
    /// An error if the call `ours` would wait in vain. It may expect a post in a `traded` slot.
    #[inline(never)]
    pub(super) fn diagnose(
        &self,
        stall: Stall,
        ours: Signature,
        traded: Option<&Slot>,
    ) -> Result<()> {
        let (Stall::Room { rank, .. } | Stall::Post { rank, .. }) = stall else {
            return Ok(());
        };
        let lane = self.lanes[rank];
        // This comes first, since the rank may have done its part just before it closed its lane.
        let closed = self.board(lane).closed.0.load(Acquire);
        if let Stall::Post { step, .. } = stall {
            // After different calls a post may lie where it is not expected.
            let usual = self.slot(lane, step);
            let mut places = self.hands[1].all().chain([usual]);
            if let Some(slot) = places.find(|slot| slot.flag.load(Acquire) == flag(step)) {
                touch::reads(slot.first_line(), HEADER);
                // SAFETY: the flag shows that it is written, and it stays until this rank retires it.
                let theirs = unsafe { *slot.signature.get() };
                let agrees = theirs == ours && core::ptr::eq(slot, traded.unwrap_or(usual));
                return if agrees { Ok(()) } else { Err(self.mismatch(ours, rank, theirs)) };
            }
        }
        match stall {
            Stall::Room { needed, .. } if self.retired(rank) >= needed => Ok(()),
            _ if closed == 0 => {
                self.region.awaits(self.group.address(rank));
                Ok(())
            }
            _ => {
                let departure = if closed == LEFT { Departure::Left } else { Departure::Failed };
                Err(Error::PeerLost { peer: self.group.address(rank), departure })
            }
        }
    }

    #[cold]
    pub(super) fn mismatch(&self, ours: Signature, rank: usize, theirs: Signature) -> Error {
        let [rank, peer] = [self.rank, rank].map(|rank| self.group.address(rank));
        Error::Mismatch { team: self.team, rank, ours, peer, theirs }
    }
}
