//! Why a call cannot go on, and whether it ever will.

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::board::{Board, FAILED, HEADER};
use super::{Ring, flag};
use crate::shared::touch;
use crate::sync::fence;
use crate::{Departure, Error, Result, Signature};

/// What a call is waiting for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stall {
    #[default]
    Nothing,
    /// That `rank` acknowledges `needed` steps.
    Credit { rank: usize, needed: u64 },
    /// The post in `column` for `step`, of this same call.
    Post { column: usize, step: u64 },
}

impl Ring<'_> {
    /// Whether the call `ours`, which has just had to stop, still has to wait; or an error if it would
    /// wait in vain.
    #[inline(never)]
    pub(in crate::shared) fn must_wait(&self, ours: &Signature) -> Result<bool> {
        self.error.get().map_or(Ok(()), Err)?;
        let Some(board) = &self.board.get() else { return Ok(true) };
        if board.member(self.rank).acknowledged.load(Relaxed) != self.steps.get() as u32 {
            self.announce(board);
        }
        let stall = self.stalls[0].get();
        let has_advanced = self.stalls[1].replace(stall) != stall;
        // A member may do its part and then close, so its closing is read before its part.
        let awaits = |rank, is_done: &dyn Fn() -> Result<bool>| {
            let (closed, peer) =
                (board.member(rank).closed.load(Acquire), self.group.address(rank));
            let departure = match (is_done()?, closed) {
                (true, _) => return Ok(false),
                (false, 0) => {
                    self.region.awaits(peer, has_advanced);
                    return Ok(true);
                }
                _ if closed & FAILED != 0 => Departure::Failed,
                _ => Departure::Left,
            };
            Err(Error::PeerLost { peer, departure })
        };
        match stall {
            Stall::Nothing => Ok(true),
            Stall::Credit { rank, needed } => {
                if self.sleepers.load(Relaxed) != 0 {
                    board.common().wants_credit.store(1, Relaxed);
                    // The rank sees this, or this member sees the rank's acknowledgement.
                    fence(SeqCst);
                }
                awaits(rank, &|| Ok(self.acknowledged_by(board, rank) >= needed))
            }
            Stall::Post { column, step } if column < board.size() => {
                awaits(column, &|| self.has_posted(board, column, step, ours))
            }
            // A domain's total needs the post of each member, and then any of them may make it.
            Stall::Post { column, step } => {
                let members = self.domains.members(column - board.size());
                for rank in members.clone() {
                    if awaits(rank, &|| self.has_posted(board, rank, step, ours))? {
                        return Ok(true);
                    }
                }
                let has_total = || board.slot(column, step).flag.load(Acquire) == flag(step);
                for rank in members.filter(|&rank| rank != self.rank) {
                    awaits(rank, &|| Ok(self.acknowledged_by(board, rank) > step || has_total()))?;
                }
                Ok(!has_total())
            }
        }
    }

    /// Whether `rank` has posted in `step`, or an error if it has done so in another call.
    fn has_posted(&self, board: &Board, rank: usize, step: u64, ours: &Signature) -> Result<bool> {
        let slot = board.slot(rank, step);
        if slot.flag.load(Acquire) != flag(step) {
            return Ok(false);
        }
        touch::reads(core::ptr::from_ref(slot).cast(), HEADER);
        // SAFETY: the flag shows that it is written, and it stays until this member acknowledges it.
        let theirs = unsafe { *slot.signature.get() };
        if theirs == *ours { Ok(true) } else { Err(self.mismatch(*ours, rank, theirs)) }
    }

    #[cold]
    pub(super) fn mismatch(&self, ours: Signature, rank: usize, theirs: Signature) -> Error {
        let [rank, peer] = [self.rank, rank].map(|rank| self.group.address(rank));
        Error::Mismatch { team: self.team, rank, ours, peer, theirs }
    }
}
