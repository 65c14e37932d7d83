//! Why a call cannot go on, and whether it ever will.

use core::sync::atomic::Ordering::Acquire;

use super::{LEFT, Lanes, flag};
use crate::shared::board::HEADER;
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
    /// An error if the call `ours` would wait in vain.
    #[inline(never)]
    pub(super) fn diagnose(&self, stall: Stall, ours: Signature) -> Result<()> {
        let (Stall::Room { rank, .. } | Stall::Post { rank, .. }) = stall else {
            return Ok(());
        };
        let lane = self.lanes[rank];
        // This comes first, since the rank may have done its part just before it closed its lane.
        let closed = self.board(lane).closed.0.load(Acquire);
        match stall {
            Stall::Room { needed, .. } if self.retired(rank) >= needed => Ok(()),
            Stall::Post { step, .. } if self.slot(lane, step).flag.load(Acquire) == flag(step) => {
                touch::reads(self.slot(lane, step).first_line(), HEADER);
                // SAFETY: the flag shows that it is written, and it stays until this rank retires it.
                match unsafe { *self.slot(lane, step).signature.get() } {
                    same if same == ours => Ok(()),
                    theirs => Err(self.mismatch(ours, rank, theirs)),
                }
            }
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
