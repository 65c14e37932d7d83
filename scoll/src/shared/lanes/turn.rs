//! What one call does on the lanes: claiming room, publishing, reading and retiring.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::task::Poll;

use scoll_topo::pattern::Ring;

use super::{LEFT, Lanes, SCRUB_EVERY, flag};
use crate::fold::fold;
use crate::shared::board::{CHUNKS, INLINE, SLOTS};
use crate::shared::prefetch;
use crate::{Args, Departure, Error, Result, Signature, Span, SpanMut, sync};

/// A rank says how far it has read only at multiples of this many steps, since each time costs
/// it a cache miss if a writer is watching.
pub(crate) const RETIRE_EVERY: u64 = if cfg!(loom) { 2 } else { 4 };

/// How many steps ahead lines are fetched.
const PREFETCH_STEPS: u64 = 2;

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

/// One call's use of the lanes. Its steps count from 0.
///
/// The pipeline keeps these rules, on which the safety of the spans rests: `begin` comes first,
/// `claim` before `room`, and `arrivals` before `post`; and a span is not used after `retire`.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    lanes: &'a Lanes<'a>,
    pub(crate) args: &'a Args<'a>,
    pub(crate) scratch: SpanMut<'a>,
    ticket: u32,
    first: u64,
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub(super) fn new(
        lanes: &'a Lanes<'a>,
        args: &'a Args<'a>,
        scratch: SpanMut<'a>,
        ticket: u32,
    ) -> Self {
        Self { lanes, args, scratch, ticket, first: 0 }
    }

    #[inline(always)]
    pub(crate) fn rank(&self) -> usize {
        self.lanes.rank
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.lanes.size()
    }

    /// The longest post.
    #[inline(always)]
    pub(crate) fn chunk_bytes(&self) -> usize {
        self.lanes.chunk_bytes
    }

    /// The bytes that a post can hold for each other rank.
    #[inline(always)]
    pub(crate) fn cell_bytes(&self) -> usize {
        self.lanes.cell_bytes
    }

    /// The longest operand that a fold has scratch memory for.
    #[inline(always)]
    pub(crate) fn fold_bytes(&self) -> usize {
        self.lanes.fold_bytes
    }

    #[inline(always)]
    pub(crate) fn is_crowded(&self) -> bool {
        self.lanes.crowded
    }

    #[inline(always)]
    pub(crate) fn is_root(&self) -> bool {
        self.rank() == self.args.root_rank()
    }

    #[inline(always)]
    pub(crate) fn ring(&self) -> Ring {
        Ring::new(self.size())
    }

    /// The length of each block, if they are equal.
    #[inline(always)]
    pub(crate) fn block_bytes(&self) -> usize {
        self.args.bytes
    }

    /// Whether the team's earlier calls have ended.
    #[inline(always)]
    pub(crate) fn begin(&mut self) -> bool {
        if !self.lanes.queue.is_serving(self.ticket) {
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
    pub(crate) fn end(&self, heard_from_all: bool) {
        if heard_from_all {
            self.lanes.floor.set(self.lanes.floor.get().max(self.first));
        }
        self.lanes.queue.leave(self.ticket);
    }

    /// What keeps a post of `len` bytes from being written, if anything.
    #[inline(always)]
    pub(crate) fn claim(&self, step: usize, len: usize) -> Option<Stall> {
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
    pub(crate) fn room(&self, step: usize, len: usize) -> SpanMut<'a> {
        let (start, len) = self.lanes.data(self.lanes.own, self.first + step as u64, len);
        sync::writes(start, len);
        // SAFETY: it is within the own lane; `claim` saw its last readers retire, and the next
        // ones wait for `publish`.
        unsafe { SpanMut::from_raw(start, len) }
    }

    /// Makes the claimed room visible to all.
    #[inline(always)]
    pub(crate) fn publish(&self, step: usize, len: usize) {
        let (lanes, step) = (self.lanes, self.first + step as u64);
        let slot = lanes.slot(lanes.own, step);
        sync::writes(slot.first_line(), 1);
        // SAFETY: as in `room`.
        unsafe {
            slot.len.get().write(len as u32);
            slot.signature.get().write(self.args.signature);
        }
        slot.flag.store(flag(step), Release);
        if lanes.sleepers.load(Relaxed) != 0 {
            lanes.region.wake();
        }
        lanes.last_len.set(len);
        // Nobody is polling the later posts of a rank that runs ahead, nor ever a chunk.
        if step > lanes.floor.get() + PREFETCH_STEPS {
            lanes.claim_lines(step + PREFETCH_STEPS);
        }
        if len > INLINE {
            lanes.region.expect(lanes.data(lanes.own, step + PREFETCH_STEPS, len).0, len);
        }
    }

    /// The first of `ranks` that has not published `step`, or has done so in another call.
    /// Their posts are likely to have `len` bytes.
    #[inline(always)]
    pub(crate) fn arrivals(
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
                    lanes.slot(lanes.lanes[rank], step + PREFETCH_STEPS).first_line(),
                );
            } else if !lanes.linger(slot, flag(step), len) {
                return Some(stall);
            }
            sync::reads(slot.first_line(), 1);
            // SAFETY: the flag shows that it is written, and it stays until this rank retires it.
            if unsafe { *slot.signature.get() } != self.args.signature {
                return Some(stall);
            }
        }
        None
    }

    /// Whether to wait for a stall to pass, or what error it is.
    #[inline(never)]
    pub(crate) fn diagnose(self, stall: Stall) -> Poll<Result<()>> {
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
                sync::reads(self.lanes.slot(lane, step).first_line(), 1);
                // SAFETY: as in `arrivals`.
                match unsafe { *self.lanes.slot(lane, step).signature.get() } {
                    same if same == self.args.signature => Poll::Pending,
                    theirs => Poll::Ready(Err(self.mismatch(self.args.signature, rank, theirs))),
                }
            }
            _ if closed == 0 => {
                self.lanes.region.awaits(self.lanes.group.address(rank));
                Poll::Pending
            }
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
    pub(crate) fn post(&self, rank: usize, step: usize) -> Span<'a> {
        let (lane, step) = (self.lanes.lanes[rank], self.first + step as u64);
        // SAFETY: as in `arrivals`; and `data` keeps any length within the lane.
        unsafe {
            let (start, len) =
                self.lanes.data(lane, step, self.lanes.slot(lane, step).len.get().read() as usize);
            sync::reads(start, len);
            Span::from_raw(start, len)
        }
    }

    /// Gives up the posts of the call's first `steps` steps.
    #[inline(always)]
    pub(crate) fn retire(&self, steps: usize) {
        let step = self.first + steps as u64;
        if step / RETIRE_EVERY != self.lanes.step.replace(step) / RETIRE_EVERY {
            self.lanes.board(self.lanes.own).retired.0.store(step as u32, Release);
            self.lanes.region.wake();
        }
    }

    /// Copies into the claimed room.
    #[inline(always)]
    pub(crate) fn stage(&self, room: SpanMut<'_>, data: Span<'_>) {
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
    pub(crate) fn deliver_fold(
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
    pub(crate) fn deliver(&self, output: SpanMut<'_>, data: Span<'_>) {
        if data.len() <= INLINE {
            output.copy_from(data);
        } else if output.as_ptr() != data.as_ptr() {
            self.lanes.region.deliver(output, data, self.bypasses_caches());
        }
    }

    #[cold]
    pub(crate) fn mismatch(self, ours: Signature, rank: usize, theirs: Signature) -> Error {
        let address = |rank| self.lanes.group.address(rank);
        Error::Mismatch {
            team: self.lanes.team,
            rank: address(self.rank()),
            ours,
            peer: address(rank),
            theirs,
        }
    }
}
