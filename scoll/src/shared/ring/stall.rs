//! Why a call cannot go on, and whether it ever will.

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::board::{Board, FAILED, HEADER, INLINE, Slot};
use super::{Ring, flag};
use crate::shared::limits::LINE;
use crate::shared::{prefetch, touch};
use crate::sync::fence;
use crate::{Departure, Error, Result, Signature};

/// Looks at a flag before a call stops. Most waits end within them, and sooner than by a new try.
const LOOKS: usize = if cfg!(loom) { 0 } else { 64 };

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
    /// Looks at a flag a few times more, and fetches the lines after it that `len` bytes would lie in.
    #[inline(never)]
    pub(super) fn linger(&self, slot: &Slot, flag: u32, len: usize) -> bool {
        let start = core::ptr::from_ref(slot).cast::<u8>();
        let lines = if len <= INLINE { (HEADER + len).div_ceil(LINE) } else { 0 };
        (0..if self.is_oversubscribed { 0 } else { LOOKS }).any(|_| {
            core::hint::spin_loop();
            (1..lines).for_each(|line| prefetch::to_read(start.wrapping_add(line * LINE)));
            slot.flag.load(Acquire) == flag
        })
    }

    /// Says whether the call, which has just had to stop, is to try again now. A blocking call
    /// does its caller's `idle` first. An error is kept for the driver.
    #[cold]
    pub(super) fn may_retry(&self, idle: Option<&dyn Fn() -> Result<()>>) -> bool {
        let may_retry = self.must_wait(&self.call.get()).and_then(|must_wait| match idle {
            Some(idle) if must_wait => idle().map(|()| true),
            _ => Ok(!must_wait),
        });
        self.or_stop(may_retry).unwrap_or(false)
    }

    /// Whether the call `ours`, which has just had to stop, still has to wait; or an error if it would
    /// wait in vain.
    fn must_wait(&self, ours: &Signature) -> Result<bool> {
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

    /// Stops the call, since the post in `column` is from the call `theirs`.
    #[cold]
    pub(super) fn disagree(&self, column: usize, theirs: &Signature) {
        // Every member of a domain has made the call that its total is from.
        let first_member = |domain| self.domains.members(domain).start;
        let rank = column.checked_sub(self.size()).map_or(column, first_member);
        self.error.set(Some(self.mismatch(self.call.get(), rank, *theirs)));
    }

    #[cold]
    fn mismatch(&self, ours: Signature, rank: usize, theirs: Signature) -> Error {
        let [rank, peer] = [self.rank, rank].map(|rank| self.group.address(rank));
        Error::Mismatch { team: self.team, rank, ours, peer, theirs }
    }
}
