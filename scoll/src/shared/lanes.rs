//! The protocol on the lanes: taking turns, claiming room, publishing, reading and retiring.
//!
//! A post of step `s` is written only once every rank has retired the step that last used its
//! memory, and read only between the acquiring load that finds its flag and the reader's retiring
//! of `s`. So no byte is read and written at once.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::task::Poll;

use scoll_topo::pattern::Ring;

use super::board::{Board, CHUNKS, INLINE, Lane, Region, SLOTS, Slot};
use super::prefetch;
use crate::fold::fold;
use crate::{Args, Departure, Error, Group, Result, Span, SpanMut, TeamFacts};

/// Flags are 32 bits of a step, so one that is never rewritten would one day look new. This
/// often, a rank makes all its old flags recent.
const SCRUB_EVERY: u64 = 1 << 29;

/// A rank says how far it has read only at multiples of this many steps, since each time costs
/// it a cache miss if a writer is watching.
pub(super) const RETIRE_EVERY: u64 = 4;

/// Looks at a flag within one poll. Most waits end within them, and sooner than by a new poll.
const LOOKS: usize = 16;

/// How many steps ahead lines are fetched.
const PREFETCH_STEPS: u64 = 2;

const LEFT: u32 = 1;
const FAILED: u32 = 2;

/// One member's view of its team's lanes.
pub(crate) struct Lanes<'t> {
    region: &'t dyn Region,
    lanes: &'t [Lane],
    own: Lane,
    sleepers: &'t AtomicU32,
    group: Group<'t>,
    rank: usize,
    chunk_bytes: usize,
    cell_bytes: usize,
    fold_bytes: usize,
    uncacheable_bytes: usize,
    crowded: bool,
    /// Calls use the lanes one at a time, in the order in which they were started.
    queued: Cell<u32>,
    serving: AtomicU32,
    // Only the call that is being served touches the rest.
    /// The first step that this rank has not retired. Steps count from 0.
    step: Cell<u64>,
    /// Every rank is known to have retired all steps below this one.
    floor: Cell<u64>,
    scrubbed: Cell<u64>,
}

impl<'t> Lanes<'t> {
    /// Also enters the chunk size in `team`.
    pub(crate) fn new(
        region: &'t dyn Region,
        group: Group<'t>,
        rank: usize,
        team: &mut TeamFacts,
    ) -> Result<Self> {
        Error::check_length("the region's list of lanes", region.lanes().len(), group.size())?;
        team.chunk_bytes = Some(region.chunk_bytes());
        Ok(Self {
            region,
            lanes: region.lanes(),
            own: region.lanes()[rank],
            sleepers: region.sleepers(),
            group,
            rank,
            chunk_bytes: region.chunk_bytes(),
            cell_bytes: super::cell_bytes(team),
            fold_bytes: super::fold_bytes(team),
            uncacheable_bytes: region.uncacheable_bytes(),
            crowded: region.is_crowded(),
            queued: Cell::new(0),
            serving: AtomicU32::new(0),
            step: Cell::new(0),
            floor: Cell::new(0),
            scrubbed: Cell::new(0),
        })
    }

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.lanes.len()
    }

    #[inline(always)]
    pub(super) fn longest_element(&self) -> usize {
        self.cell_bytes.min(self.fold_bytes)
    }

    /// Starts to take back the line of this rank's next flag, so that it is on its way while the
    /// call that will write it is still being set up.
    #[inline(always)]
    pub(crate) fn expect_post(&self) {
        if self.serving.load(Acquire) == self.queued.get() {
            self.claim_flag(self.step.get());
        }
    }

    #[inline(always)]
    fn claim_flag(&self, step: u64) {
        prefetch::to_write(self.slot(self.own, step).flag.as_ptr().cast());
    }

    /// Joins the queue for the lanes.
    #[inline(always)]
    pub(super) fn queue(&'t self, args: &'t Args<'t>, scratch: SpanMut<'t>) -> Turn<'t> {
        let ticket = self.queued.get();
        self.queued.set(ticket.wrapping_add(1));
        Turn { lanes: self, args, scratch, ticket, first: 0 }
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

    /// The memory of a post of `len` bytes, cut to what a chunk holds.
    #[inline(always)]
    fn data(&self, lane: Lane, step: u64, len: usize) -> (*mut u8, usize) {
        if len <= INLINE {
            (self.slot(lane, step).data.get().cast(), len)
        } else {
            let chunk = step as usize % CHUNKS * self.chunk_bytes;
            (lane.chunks.as_ptr().wrapping_add(chunk), len.min(self.chunk_bytes))
        }
    }

    /// Looks at a flag a few times more, and meanwhile fetches `len` bytes of data that follow it.
    #[inline(never)]
    fn linger(&self, slot: &Slot, flag: u32, len: usize) -> bool {
        (0..if self.crowded { 0 } else { LOOKS }).any(|_| {
            core::hint::spin_loop();
            slot.later_lines(len).for_each(prefetch::to_read);
            slot.flag.load(Acquire) == flag
        })
    }

    /// The steps that `rank` has retired. Ranks are never 2^31 steps apart.
    fn retired(&self, rank: usize) -> u64 {
        let own = self.step.get();
        let ahead = self.board(self.lanes[rank]).retired.0.load(Acquire).wrapping_sub(own as u32);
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

    #[cold]
    fn scrub(&self) {
        let step = self.step.get();
        self.scrubbed.set(step);
        for slot in &self.board(self.own).slots {
            if u64::from((step as u32).wrapping_sub(slot.flag.load(Relaxed))) > SCRUB_EVERY {
                slot.flag.store((step - SCRUB_EVERY) as u32, Relaxed);
            }
        }
    }
}

#[inline(always)]
fn flag(step: u64) -> u32 {
    (step as u32).wrapping_add(1)
}

/// What a call is waiting for.
#[derive(Clone, Copy)]
pub(super) enum Stall {
    /// The team's earlier calls.
    Queue,
    /// That `rank` retires the steps below `needed`.
    Room { rank: usize, needed: u64 },
    /// That `rank` publishes `step` of this same call.
    Post { rank: usize, step: u64 },
}

/// One call's use of the lanes. Its steps count from 0.
///
/// The pipeline keeps these rules, on which the safety of the spans rests: `begin` comes first,
/// `claim` before `room`, and `arrivals` before `post`; and a span is not used after `retire`.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    lanes: &'a Lanes<'a>,
    pub(super) args: &'a Args<'a>,
    pub(super) scratch: SpanMut<'a>,
    ticket: u32,
    first: u64,
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub(super) fn rank(&self) -> usize {
        self.lanes.rank
    }

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.lanes.size()
    }

    /// The longest post.
    #[inline(always)]
    pub(super) fn chunk_bytes(&self) -> usize {
        self.lanes.chunk_bytes
    }

    /// The bytes that a post can hold for each other rank.
    #[inline(always)]
    pub(super) fn cell_bytes(&self) -> usize {
        self.lanes.cell_bytes
    }

    /// The longest operand that a fold has scratch memory for.
    #[inline(always)]
    pub(super) fn fold_bytes(&self) -> usize {
        self.lanes.fold_bytes
    }

    #[inline(always)]
    pub(super) fn is_crowded(&self) -> bool {
        self.lanes.crowded
    }

    #[inline(always)]
    pub(super) fn is_root(&self) -> bool {
        self.rank() == self.args.root_rank()
    }

    #[inline(always)]
    pub(super) fn ring(&self) -> Ring {
        Ring::new(self.size())
    }

    /// The length of each block, if they are equal.
    #[inline(always)]
    pub(super) fn block_bytes(&self) -> usize {
        self.args.signature.bytes() as usize
    }

    /// Whether the team's earlier calls have ended.
    #[inline(always)]
    pub(super) fn begin(&mut self) -> bool {
        if self.lanes.serving.load(Acquire) != self.ticket {
            return false;
        }
        self.first = self.lanes.step.get();
        if self.first - self.lanes.scrubbed.get() >= SCRUB_EVERY {
            self.lanes.scrub();
        }
        true
    }

    /// Lets the next call begin. `heard_from_all` says that this rank has read, directly or not,
    /// a post of every other, which shows for free that all have retired the earlier calls.
    #[inline(always)]
    pub(super) fn end(&self, heard_from_all: bool) {
        if heard_from_all {
            self.lanes.floor.set(self.lanes.floor.get().max(self.first));
        }
        self.lanes.serving.store(self.ticket.wrapping_add(1), Release);
    }

    /// What keeps a post of `len` bytes from being written, if anything.
    #[inline(always)]
    pub(super) fn claim(&self, step: usize, len: usize) -> Option<Stall> {
        let depth = if len <= INLINE { SLOTS } else { CHUNKS } as u64;
        let step = self.first + step as u64;
        if step < self.lanes.floor.get() + depth {
            return None;
        }
        let needed = step + 1 - depth;
        self.lanes.raise_floor(needed).map(|rank| Stall::Room { rank, needed })
    }

    /// The room that was claimed.
    #[inline(always)]
    pub(super) fn room(&self, step: usize, len: usize) -> SpanMut<'a> {
        let (start, len) = self.lanes.data(self.lanes.own, self.first + step as u64, len);
        // SAFETY: it is within the own lane; `claim` saw its last readers retire, and the next
        // ones wait for `publish`.
        unsafe { SpanMut::from_raw(start, len) }
    }

    /// Makes the claimed room visible to all.
    #[inline(always)]
    pub(super) fn publish(&self, step: usize, len: usize) {
        let (lanes, step) = (self.lanes, self.first + step as u64);
        let slot = lanes.slot(lanes.own, step);
        // SAFETY: as in `room`.
        unsafe {
            slot.len.get().write(len as u32);
            slot.signature.get().write(self.args.signature);
        }
        slot.flag.store(flag(step), Release);
        if lanes.sleepers.load(Relaxed) != 0 {
            lanes.region.wake();
        }
        // The next posts are likely to be like this one, so their lines are taken back from the
        // readers now. A flag's line is better left with a reader that is about to poll it, and
        // so is taken this early only by a rank that is running ahead.
        let later = lanes.slot(lanes.own, step + PREFETCH_STEPS);
        if len <= INLINE {
            later.later_lines(len).for_each(prefetch::to_write);
        } else {
            lanes.region.expect(lanes.data(lanes.own, step + PREFETCH_STEPS, len).0, len);
        }
        if step > lanes.floor.get() + PREFETCH_STEPS {
            lanes.claim_flag(step + PREFETCH_STEPS);
        }
    }

    /// The first of `ranks` that has not published `step`, or has done so in another call.
    /// Their posts are likely to have `len` bytes.
    #[inline(always)]
    pub(super) fn arrivals(
        &self,
        ranks: impl Iterator<Item = usize>,
        step: usize,
        len: usize,
    ) -> Option<Stall> {
        let (lanes, step) = (self.lanes, self.first + step as u64);
        for rank in ranks {
            let (slot, stall) = (lanes.slot(lanes.lanes[rank], step), Stall::Post { rank, step });
            if slot.flag.load(Acquire) == flag(step) {
                // The writer may be running ahead.
                prefetch::to_read(
                    lanes.slot(lanes.lanes[rank], step + PREFETCH_STEPS).flag.as_ptr().cast(),
                );
            } else if !lanes.linger(slot, flag(step), len) {
                return Some(stall);
            }
            // SAFETY: the flag shows that it is written, and it stays until this rank retires it.
            if unsafe { *slot.signature.get() } != self.args.signature {
                return Some(stall);
            }
        }
        None
    }

    /// Whether to wait for a stall to pass, or what error it is.
    #[inline(never)]
    pub(super) fn diagnose(self, stall: Stall) -> Poll<Result<()>> {
        let (Stall::Room { rank, .. } | Stall::Post { rank, .. }) = stall else {
            return Poll::Pending;
        };
        let lane = self.lanes.lanes[rank];
        // This comes first, since the rank may have done its part just before it closed its lane.
        let closed = self.lanes.board(lane).closed.0.load(Acquire);
        match stall {
            Stall::Room { needed, .. } if self.lanes.retired(rank) >= needed => Poll::Pending,
            Stall::Post { step, .. }
                if self.lanes.slot(lane, step).flag.load(Acquire) == flag(step) =>
            {
                // SAFETY: as in `arrivals`.
                match unsafe { *self.lanes.slot(lane, step).signature.get() } {
                    same if same == self.args.signature => Poll::Pending,
                    theirs => Poll::Ready(Err(self.mismatch(self.args.signature, rank, theirs))),
                }
            }
            _ if closed == 0 => Poll::Pending,
            _ => {
                let departure = if closed == LEFT { Departure::Left } else { Departure::Failed };
                Poll::Ready(Err(Error::PeerLost {
                    peer: self.lanes.group.address(rank),
                    departure,
                }))
            }
        }
    }

    /// The data of a post that has arrived, or that this rank has published.
    #[inline(always)]
    pub(super) fn post(&self, rank: usize, step: usize) -> Span<'a> {
        let (lane, step) = (self.lanes.lanes[rank], self.first + step as u64);
        // SAFETY: as in `arrivals`; and `data` keeps any length within the lane.
        unsafe {
            let (start, len) =
                self.lanes.data(lane, step, self.lanes.slot(lane, step).len.get().read() as usize);
            Span::from_raw(start, len)
        }
    }

    /// Gives up the posts of the call's first `steps` steps.
    #[inline(always)]
    pub(super) fn retire(&self, steps: usize) {
        let step = self.first + steps as u64;
        if step / RETIRE_EVERY != self.lanes.step.replace(step) / RETIRE_EVERY {
            self.lanes.board(self.lanes.own).retired.0.store(step as u32, Release);
            self.lanes.region.wake();
        }
    }

    /// Copies into the claimed room.
    #[inline(always)]
    pub(super) fn stage(&self, room: SpanMut<'_>, data: Span<'_>) {
        if data.len() <= INLINE {
            room.copy_from(data)
        } else {
            self.lanes.region.stage(room, data)
        }
    }

    #[inline(always)]
    fn bypasses_caches(&self) -> bool {
        self.args.output.all.len() >= self.lanes.uncacheable_bytes
    }

    /// Reduces `count` operands into the call's output. With none, it is left as it is.
    #[inline(always)]
    pub(super) fn deliver_fold(
        &self,
        output: SpanMut<'a>,
        count: usize,
        operand: impl Fn(usize) -> Span<'a>,
    ) {
        if count <= 1 {
            return (0..count).for_each(|only| self.deliver(output, operand(only)));
        }
        // A kernel's stores would first read a long output from memory. In place it has to be read.
        let detour = self.bypasses_caches() && !self.args.in_place;
        let (sum, scratch) = match detour {
            true => {
                (self.scratch.clip(0..output.len()), self.scratch.clip(output.len()..usize::MAX))
            }
            false => (output, self.scratch),
        };
        fold(self.args, scratch, count, sum, operand);
        if detour {
            self.deliver(output, *sum);
        }
    }

    /// Copies into the call's output.
    #[inline(always)]
    pub(super) fn deliver(&self, output: SpanMut<'_>, data: Span<'_>) {
        if data.len() <= INLINE {
            output.copy_from(data);
        } else if output.as_ptr() != data.as_ptr() {
            self.lanes.region.deliver(output, data, self.bypasses_caches());
        }
    }

    #[cold]
    pub(super) fn mismatch(
        self,
        ours: crate::Signature,
        rank: usize,
        theirs: crate::Signature,
    ) -> Error {
        let address = |rank| self.lanes.group.address(rank);
        Error::Mismatch { rank: address(self.rank()), ours, peer: address(rank), theirs }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use core::ptr::NonNull;
    use std::boxed::Box;

    use super::*;
    use crate::{Call, Framework};

    struct Boards([Lane; 2]);

    // SAFETY: the boards are zeroed and leaked, and the test's posts need no chunk.
    unsafe impl Region for Boards {
        fn lanes(&self) -> &[Lane] {
            &self.0
        }

        fn chunk_bytes(&self) -> usize {
            0
        }
    }

    #[test]
    fn a_flag_from_four_billion_steps_ago_does_not_look_new() {
        // SAFETY: a new board is all zero bytes.
        let board = || NonNull::from(Box::leak(Box::new(unsafe { core::mem::zeroed::<Board>() })));
        let region = Boards([(); 2].map(|()| Lane { board: board(), chunks: NonNull::dangling() }));
        let (mut team, group) = (TeamFacts::new(0, 2, 0), Group::all(2).unwrap());
        let [reader, writer] =
            [0, 1].map(|rank| Lanes::new(&region, group, rank, &mut team).unwrap());
        let args =
            Call::barrier().check(&team, 0, Framework::builtin().unwrap().kernels()).unwrap();
        let call_at = |lanes: &Lanes<'_>, step, body: &dyn Fn(&Turn<'_>)| {
            lanes.step.set(step);
            let mut turn = lanes.queue(&args, SpanMut::EMPTY);
            assert!(turn.begin());
            body(&turn);
            turn.end(false);
        };
        let has_arrived = |expected| {
            move |turn: &Turn<'_>| assert_eq!(turn.arrivals(1..2, 0, 0).is_none(), expected)
        };

        call_at(&writer, 0, &|turn| turn.publish(0, 0));
        call_at(&reader, 0, &has_arrived(true));
        (1..8).for_each(|eighth| call_at(&writer, eighth << 29, &|_| ()));
        call_at(&reader, 1 << 32, &has_arrived(false));
        call_at(&writer, 1 << 32, &|turn| turn.publish(0, 0));
        call_at(&reader, 1 << 32, &has_arrived(true));
    }
}
