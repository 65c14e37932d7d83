//! One member's end of its team's ring. All of the component's `unsafe` code is here.
//!
//! The members count *steps* together, and in a step each may publish one post. The protocol is:
//!
//! 1. A writer *claims* its slot, and a fragment if the data is long, once every member has
//!    acknowledged the step that last used them. The lowest such count is the writer's *credit*.
//! 2. It fills them, and *publishes* the post by a releasing store of the slot's flag.
//! 3. A reader *waits* for that flag with an acquiring load, and compares the call's signature.
//! 4. It *acknowledges* the step, and reads that post no more.
//!
//! So no byte is read and written at once. The types of [`Operation`] keep this order.
#![allow(unsafe_code)]

mod board;
mod fragments;
mod operation;
mod region;
mod stall;
#[cfg(test)]
mod tests;

use core::cell::Cell;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

pub use board::Board;
use board::{FAILED, GONE, ROWS};
pub(super) use operation::{Audience, Operation, poll_once};
pub use region::{FRAGMENTS, Region, Target};
use stall::Stall;

use super::domains::Domains;
use super::limits::Limits;
use super::touch;
use crate::queue::Queue;
use crate::sync::fence;
use crate::{Error, Group, Result, Signature, TeamFacts};

/// A member says how far it has read only at multiples of this many steps, since each time costs
/// it a cache miss if a writer is watching. It also says so before it waits.
const ACKNOWLEDGE_EVERY: u64 = if cfg!(loom) { 2 } else { 4 };

/// Flags are 32 bits of a step, so one that is never rewritten would one day look new. This
/// often, a member makes its old flags recent.
const SCRUB_EVERY: u64 = 1 << 29;

pub(crate) struct Ring<'t> {
    region: &'t dyn Region,
    sleepers: &'t AtomicU32,
    team: u64,
    group: Group<'t>,
    rank: usize,
    domains: Domains,
    pub(super) limits: Limits,
    is_oversubscribed: bool,
    /// The team's calls use the ring one at a time.
    pub(super) queue: Queue,
    // Only the running call touches the rest. What is out of line takes the board and the
    // signature from here, so that a short call's own can stay in registers.
    /// The region is asked for it at the first call.
    board: Cell<Option<Board>>,
    call: Cell<Signature>,
    /// The steps that this member has acknowledged.
    steps: Cell<u64>,
    /// Every member is known to have acknowledged this many steps.
    credit: Cell<u64>,
    /// The offset and the address of the fragments, while the call has borrowed them.
    fragments: Cell<Option<(u64, NonNull<u8>)>>,
    /// The offset and the address of the fragment that was read last.
    last_resolved: Cell<Option<(u64, NonNull<u8>)>>,
    /// For each fragment, the credit with which it can be written again.
    fragment_is_free_at: [Cell<u64>; FRAGMENTS],
    /// Whether the call has used a fragment, which another team may be waiting to borrow.
    has_used_fragment: Cell<bool>,
    /// What the call waits for now, and what it waited for before.
    stalls: [Cell<Stall>; 2],
    error: Cell<Option<Error>>,
}

impl<'t> Ring<'t> {
    /// Also enters what it knows of the region in `team`.
    ///
    /// # Safety
    /// No other ring is ever made for this rank of the region's board.
    pub(crate) unsafe fn new(
        region: &'t dyn Region,
        group: Group<'t>,
        rank: usize,
        team: &mut TeamFacts,
    ) -> Self {
        team.chunk_bytes = Some(region.fragment_bytes());
        team.is_crowded = region.is_oversubscribed();
        Self {
            region,
            sleepers: region.sleepers(),
            team: team.id,
            group,
            rank,
            domains: Domains::new(group.size(), |rank| region.place(rank)),
            limits: Limits::of(team),
            is_oversubscribed: team.is_crowded,
            queue: Queue::default(),
            board: Cell::new(None),
            call: Cell::new(Signature::FINALIZE),
            steps: Cell::new(0),
            credit: Cell::new(0),
            fragments: Cell::new(None),
            last_resolved: Cell::new(None),
            fragment_is_free_at: Default::default(),
            has_used_fragment: Cell::new(false),
            stalls: Default::default(),
            error: Cell::new(None),
        }
    }

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.domains.size
    }

    #[cold]
    fn attach(&self) -> Result<()> {
        let board = self.region.board()?;
        Error::check_length("the region's board", board.size(), self.size())?;
        self.board.set(Some(board));
        Ok(())
    }

    /// Ends a call that has acknowledged all its steps.
    #[inline(always)]
    pub(super) fn end(&self) {
        if self.has_used_fragment.get() {
            self.give_up_fragments();
        }
    }

    /// Keeps an error for the driver.
    #[inline(always)]
    fn or_stop<T>(&self, result: Result<T>) -> Option<T> {
        result.inspect_err(|&error| self.error.set(Some(error))).ok()
    }

    /// The error that has stopped the call.
    pub(super) fn error(&self) -> Option<Error> {
        self.error.get()
    }

    /// Tells members that wait for this one to give up.
    pub(crate) fn fail(&self) {
        self.close(FAILED);
    }

    /// Tells the members that this one has freed the team.
    pub(crate) fn leave(&mut self, has_failed: bool) {
        // `Board::clear` takes the count for the number of rows in use.
        let is_countable = !has_failed && self.steps.get() <= u32::MAX.into();
        if let Some(board) = self.board.get() {
            board.member(self.rank).acknowledged.store(self.steps.get() as u32, Release);
        }
        self.close(if is_countable { GONE } else { GONE | FAILED });
    }

    fn close(&self, how: u32) {
        // Without a board, the members learn it as those of a team with no shared memory do.
        if let Ok(board) = self.region.board() {
            board.member(self.rank).closed.store(how, Release);
            if self.sleepers.load(Relaxed) != 0 {
                self.region.wake(0..board.size());
            }
        }
    }

    /// The steps that `rank` has acknowledged. Members are never 2^31 steps apart.
    fn acknowledged_by(&self, board: &Board, rank: usize) -> u64 {
        let (own, theirs) = (self.steps.get(), &board.member(rank).acknowledged);
        touch::polls(theirs);
        let ahead = theirs.load(Acquire).wrapping_sub(own as u32);
        own.wrapping_add_signed((ahead as i32).into())
    }

    /// Reads how far the others are, and says whether all have acknowledged `needed` steps.
    #[inline(never)]
    fn renew_credit(&self, needed: u64) -> bool {
        let Some(board) = &self.board.get() else { return false };
        let mut credit = self.steps.get();
        assert!(credit >= needed, "an algorithm has more in flight than the ring holds");
        for rank in (0..board.size()).filter(|&rank| rank != self.rank) {
            credit = credit.min(self.acknowledged_by(board, rank));
            if credit < needed {
                self.stalls[0].set(Stall::Credit { rank, needed });
                return false;
            }
        }
        self.credit.set(credit);
        true
    }

    /// Says how far this member has read.
    #[inline(always)]
    fn announce(&self, board: &Board) {
        let acknowledged = &board.member(self.rank).acknowledged;
        touch::signals(acknowledged);
        acknowledged.store(self.steps.get() as u32, Release);
        if self.sleepers.load(Relaxed) != 0 {
            self.wake_writers();
        }
    }

    /// Wakes the [audience](Audience) of a post.
    #[cold]
    fn wake_readers(&self, step: u64, readers: Range<usize>, mut together: Range<usize>) {
        let Some(board) = self.board.get() else { return };
        // Of two ranks that publish at once, at least one must see the other's flag.
        fence(SeqCst);
        let is_there = |column| {
            readers == (column..column + 1)
                || board.slot(column, step).flag.load(Relaxed) == flag(step)
        };
        if together.all(is_there) {
            self.region.wake(readers);
        }
    }

    #[cold]
    fn wake_writers(&self) {
        let Some(board) = self.board.get() else { return };
        fence(SeqCst);
        let wants_credit = &board.common().wants_credit;
        if wants_credit.load(Relaxed) != 0 {
            wants_credit.store(0, Relaxed);
            self.region.wake(0..board.size());
        }
    }

    /// Makes the flags of this member and of its domain's total recent, but for those in use.
    #[cold]
    fn scrub(&self) {
        let Some(board) = self.board.get() else { return };
        let recent = (self.steps.get() - SCRUB_EVERY) as u32;
        let is_old = |flag: u32| u64::from(flag.wrapping_sub(recent)) > 2 * SCRUB_EVERY;
        for row in 0..ROWS as u64 {
            let own = &board.slot(self.rank, row).flag;
            if is_old(own.load(Relaxed)) {
                own.store(recent, Relaxed);
            }
            #[cfg(target_has_atomic = "32")]
            if self.domains.count > 1 {
                // Another member of the domain may be publishing there.
                let total = &board.slot(board.size() + self.domains.of(self.rank), row).flag;
                let flag = total.load(Relaxed);
                if is_old(flag) {
                    _ = total.compare_exchange(flag, recent, Relaxed, Relaxed);
                }
            }
        }
    }
}

/// The flag of a post of this step.
#[inline(always)]
fn flag(step: u64) -> u32 {
    (step as u32).wrapping_add(1)
}
