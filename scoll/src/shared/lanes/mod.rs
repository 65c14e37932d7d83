//! One member's view of its team's lanes, at which the team's calls take turns.
//!
//! A post of step `s` is written only once every rank has retired the step that last used its
//! memory, and read only between the acquiring load that finds its flag and the reader's retiring
//! of `s`. So no byte is read and written at once.
#![allow(unsafe_code)]

mod chunks;
mod copies;
mod hints;
mod slots;
mod stall;
mod turn;

use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(super) use chunks::Extent;
use chunks::{Chunks, Limits, Piece, TRADED, TRADED_FROM};
use slots::{Hand, Patience, Trade};
pub(super) use stall::Stall;
pub(super) use turn::{RETIRE_EVERY, Turn};

use super::board::{Board, HEADER, INLINE, LINE, Lane, Pace, Region, SLOTS, ShortCopy, Slot};
use super::grouping::Grouping;
use super::pull::Pulls;
use super::{prefetch, reduce, touch};
use crate::fold::FEW;
use crate::queue::Queue;
use crate::{Collective, Departure, Error, Group, Result, TeamFacts};

/// Flags are 32 bits of a step, so one that is never rewritten would one day look new. This
/// often, a rank makes all its old flags recent.
const SCRUB_EVERY: u64 = 1 << 29;

/// The distance to the peers is measured once in this many steps.
const MEASURE_EVERY: u64 = 256;

/// Looks at a flag within one poll. Most waits end within them, and sooner than by a new poll.
const LOOKS: usize = if cfg!(loom) { 0 } else { 64 };

const LEFT: u32 = 1;
const FAILED: u32 = 2;

pub(crate) struct Lanes<'t> {
    region: &'t dyn Region,
    lanes: &'t [Lane],
    own: Lane,
    sleepers: &'t AtomicU32,
    team: u64,
    group: Group<'t>,
    rank: usize,
    chunks: Chunks,
    /// These two are for calls in which all ranks post and read, and for the others.
    longest_traded: [usize; 2],
    longest_demoted: [usize; 2],
    fold_bytes: usize,
    pub(super) longest_element: usize,
    uncacheable_bytes: usize,
    folds_halves: bool,
    streams_sums: bool,
    interleaved_from: [usize; 2],
    hands_back: bool,
    short_copy: Option<ShortCopy>,
    crowded: bool,
    grouping: Grouping,
    /// By who gets the result.
    longest_butterfly: [usize; 3],
    queue: Queue,
    /// Whether the newest call has made its post in an attempt. Only the thread that starts calls
    /// touches it.
    has_posted: Cell<bool>,
    // Only the call that is being served touches the rest.
    /// The first step that this rank has not retired. Steps count from 0.
    step: Cell<u64>,
    /// Every rank is known to have retired all steps below this one.
    floor: Cell<u64>,
    scrubbed: Cell<u64>,
    /// This rank's and its peer's, before `step`.
    hands: [Hand<'t>; 2],
    last_len: Cell<usize>,
    patience: Cell<Patience>,
    paces: [Pace; 2],
    /// Whether a cache line takes so long between ranks that it pays to ask for some on a guess.
    is_far: Cell<bool>,
    /// The most long operands of a fold for which that pays.
    most_fetched: Cell<usize>,
    pulls: Option<Pulls<'t>>,
}

impl<'t> Lanes<'t> {
    /// Also enters what it knows of the region in `team`.
    pub(crate) fn new(
        region: &'t dyn Region,
        group: Group<'t>,
        rank: usize,
        team: &mut TeamFacts,
    ) -> Result<Self> {
        Error::check_length("the region's list of lanes", region.lanes().len(), group.size())?;
        let [traded, demoted] = match region.is_crowded() {
            // Ranks that take turns on a core gain nothing by either.
            true => [0, 0],
            false => [region.longest_traded(), region.longest_demoted()],
        };
        let chunks = Chunks::new(region, rank, traded > 0);
        // A lone writer would soon run out of traded chunks.
        let longest_traded = [traded / 2, traded.min(chunks.trading.bytes * TRADED / 2)];
        (team.chunk_bytes, team.is_crowded) = (Some(chunks.trading.bytes), region.is_crowded());
        let is_roomy_pair = group.size() == 2 && !team.is_crowded;
        let trades_slots = is_roomy_pair && region.trades_slots();
        let hand = |rank: usize| {
            // SAFETY: as in `board`.
            Hand::with(trades_slots.then(|| unsafe { &region.lanes()[rank].board.as_ref().traded }))
        };
        Ok(Self {
            region,
            lanes: region.lanes(),
            own: region.lanes()[rank],
            sleepers: region.sleepers(),
            team: team.id,
            group,
            rank,
            chunks,
            longest_traded,
            // A rank that has a post to read has no time to demote a chunk.
            longest_demoted: [demoted.min(INLINE), demoted],
            fold_bytes: super::fold_bytes(team),
            longest_element: super::longest_element(team),
            uncacheable_bytes: region.uncacheable_bytes(),
            folds_halves: region.folds_halves(),
            streams_sums: region.streams_sums(),
            interleaved_from: if is_roomy_pair {
                region.interleaved_from()
            } else {
                [usize::MAX; 2]
            },
            hands_back: region.hands_back(),
            short_copy: region.short_copy(),
            crowded: team.is_crowded,
            grouping: Grouping::new(group.size(), rank, &|rank| region.place(rank)),
            longest_butterfly: core::array::from_fn(|to| reduce::longest_butterfly(team, to as u8)),
            queue: Queue::default(),
            step: Cell::new(0),
            floor: Cell::new(0),
            scrubbed: Cell::new(0),
            hands: [rank, rank ^ 1].map(hand),
            last_len: Cell::new(0),
            patience: Cell::default(),
            paces: if trades_slots { region.paces() } else { Default::default() },
            is_far: Cell::new(false),
            most_fetched: Cell::new(0),
            has_posted: Cell::new(false),
            pulls: region.puller().filter(|_| super::may_pull()).map(Pulls::new),
        })
    }

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.lanes.len()
    }

    #[inline(always)]
    fn limits_for(&self, collective: Collective, bytes: usize) -> &Limits {
        let is_one_way =
            collective.has_root() || matches!(collective, Collective::Scan | Collective::Exscan);
        let may_trade = bytes <= self.longest_traded[usize::from(is_one_way)];
        if may_trade { &self.chunks.trading } else { &self.chunks.usual }
    }

    /// Whether no call is using them or waiting to.
    #[inline(always)]
    pub(crate) fn are_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Tells ranks that wait for this one to give up.
    pub(crate) fn close(&self, departure: Departure) {
        let board = self.board(self.own);
        if departure == Departure::Left {
            // No call is running, since the team is being dropped.
            board.retired.0.store(self.step.get() as u32, Release);
        }
        board.closed.0.store(if departure == Departure::Left { LEFT } else { FAILED }, Release);
        self.region.wake();
    }

    #[inline(always)]
    fn board(&self, lane: Lane) -> &'t Board {
        // SAFETY: `Region` keeps the boards valid, and all their fields allow shared mutation.
        unsafe { lane.board.as_ref() }
    }

    #[inline(always)]
    fn slot(&self, lane: Lane, step: u64) -> &'t Slot {
        &self.board(lane).slots[step as usize % SLOTS]
    }

    /// Looks at a flag a few times more. If the writer is far, or the looks are close together, they
    /// also fetch the `len` bytes of data that follow it.
    #[inline(never)]
    fn linger(&self, slot: &Slot, flag: u32, len: usize) -> bool {
        let look = |len| {
            slot.later_lines(len).for_each(prefetch::to_read);
            slot.flag.load(Acquire) == flag
        };
        let is_one_line = (1..=LINE - HEADER).contains(&len);
        let fences = self.pace().fences_between[usize::from(!is_one_line)];
        let look_soon = |_| {
            prefetch::fences(fences.into());
            look(len)
        };
        if fences > 0 && (0..LOOKS / 2).any(look_soon) {
            return true;
        }
        // A look takes the line from a writer that has claimed it, which then has to claim it again.
        let (len, pauses) = match self.is_far.get() {
            true if HEADER + len <= LINE => (0, 4),
            true => (len, 2),
            false => (0, 1),
        };
        (0..if self.crowded { 0 } else { LOOKS }).any(|_| {
            (0..pauses).for_each(|_| core::hint::spin_loop());
            look(len)
        })
    }

    /// The steps that `rank` has retired. Ranks are never 2^31 steps apart.
    fn retired(&self, rank: usize) -> u64 {
        let (own, retired) = (self.step.get(), &self.board(self.lanes[rank]).retired.0);
        touch::polls(retired);
        let ahead = retired.load(Acquire).wrapping_sub(own as u32);
        own.wrapping_add_signed((ahead as i32).into())
    }

    /// Reads how far the others are, and returns one that has not retired the steps below `needed`.
    #[inline(never)]
    fn raise_floor(&self, needed: u64) -> Option<usize> {
        let mut floor = self.step.get();
        for rank in (0..self.size()).filter(|&rank| rank != self.rank) {
            floor = floor.min(self.retired(rank));
            if floor < needed {
                return Some(rank);
            }
        }
        self.floor.set(floor);
        None
    }

    /// Says how far this rank has read.
    #[inline(never)]
    fn announce(&self, before: u64, step: u64) {
        let retired = &self.board(self.own).retired.0;
        touch::signals(retired);
        retired.store(step as u32, Release);
        self.region.wake();
        if before / MEASURE_EVERY == step / MEASURE_EVERY {
            return;
        }
        if step - self.scrubbed.get() >= SCRUB_EVERY {
            self.scrub();
        }
        if !self.crowded {
            // Every rank keeps writing this word, and it is seldom read.
            let opposite = (self.rank + self.size() / 2) % self.size();
            self.is_far.set(self.region.peers_are_far(&|| _ = self.retired(opposite)));
            self.most_fetched.set(if self.is_far.get() { FEW } else { 0 });
        }
    }

    #[cold]
    fn scrub(&self) {
        let step = self.step.get();
        self.scrubbed.set(step);
        // A long call has posted beyond the steps that it has retired.
        let newest = flag(step + SLOTS as u64);
        for slot in self.board(self.own).slots.iter().chain(self.hands[0].all()) {
            if u64::from(newest.wrapping_sub(slot.flag.load(Relaxed))) > SCRUB_EVERY {
                slot.flag.store((step - SCRUB_EVERY) as u32, Relaxed);
            }
        }
    }
}

#[inline(always)]
fn flag(step: u64) -> u32 {
    (step as u32).wrapping_add(1)
}

#[cfg(test)]
mod tests {
    extern crate std;

    use core::ptr::NonNull;
    use std::boxed::Box;

    use super::*;
    use crate::{Call, SpanMut};

    struct Boards([Lane; 2]);

    // SAFETY: the boards are zeroed and leaked, and the test's posts need no chunk.
    unsafe impl Region for Boards {
        fn lanes(&self) -> &[Lane] {
            &self.0
        }

        fn chunk_bytes(&self) -> usize {
            0
        }

        fn trades_slots(&self) -> bool {
            true
        }
    }

    #[test]
    fn a_flag_from_four_billion_steps_ago_does_not_look_new_and_a_new_one_stays() {
        [false, true].into_iter().for_each(go_round_the_flags);
    }

    fn go_round_the_flags(trades: bool) {
        // SAFETY: a new board is all zero bytes.
        let board = || NonNull::from(Box::leak(Box::new(unsafe { core::mem::zeroed::<Board>() })));
        let region = Boards([(); 2].map(|()| Lane { board: board(), chunks: NonNull::dangling() }));
        let (mut team, group) = (TeamFacts::new(0, 2, 0), Group::all(2).unwrap());
        let [reader, writer] =
            [0, 1].map(|rank| Lanes::new(&region, group, rank, &mut team).unwrap());
        let args = Call::barrier().check(&team, 0, None).unwrap();
        let call_at = |lanes: &Lanes<'_>, step, body: &dyn Fn(&Turn<'_>)| {
            lanes.step.set(step);
            let mut turn = Turn::new(lanes, &args, SpanMut::EMPTY).queued();
            assert!(turn.begin());
            turn.trade_slots(trades, trades);
            body(&turn);
            turn.retire(1);
            turn.end(false);
        };
        let has_arrived = |expected| {
            move |turn: &Turn<'_>| assert_eq!(turn.arrivals(1..2, 0, 0).is_none(), expected)
        };

        call_at(&writer, 0, &|turn| turn.publish(0, 0, false, |_| ()));
        call_at(&reader, 0, &has_arrived(true));
        (1..7).for_each(|eighth| call_at(&writer, (eighth << 29) - 1, &|_| ()));
        call_at(&writer, (7 << 29) - 1, &|turn| {
            turn.without_trade().publish(3, 0, false, |_| ());
        });
        call_at(&reader, (7 << 29) + 2, &|turn| has_arrived(true)(&turn.without_trade()));
        call_at(&reader, 1 << 32, &has_arrived(false));
        call_at(&writer, 1 << 32, &|turn| turn.publish(0, 0, false, |_| ()));
        call_at(&reader, 1 << 32, &has_arrived(true));
    }
}
