//! What one call does on the lanes: claiming room, publishing, reading and retiring.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::task::Poll;

use scoll_topo::pattern::Ring;

use super::{Lanes, SCRUB_EVERY, Stall, flag};
use crate::fold::fold;
use crate::shared::board::{CHUNKS, HEADER, INLINE, LINE, SLOTS};
use crate::shared::grouping::Grouping;
use crate::shared::{prefetch, touch};
use crate::{Args, Error, Result, Signature, Span, SpanMut};

/// A rank says how far it has read only at multiples of this many steps, since each time costs
/// it a cache miss if a writer is watching.
pub(crate) const RETIRE_EVERY: u64 = if cfg!(loom) { 2 } else { 4 };

/// How many steps ahead lines are fetched.
const PREFETCH_STEPS: u64 = 2;

/// The bytes of each operand that are on their way from a far peer while others are reduced.
const FETCHED_AHEAD: usize = 2 << 10;
/// Above this, `memcpy` is the quickest within a core's own memory.
const LONG_COPY: usize = 8 << 10;

/// One call's use of the lanes. Its steps count from 0.
///
/// The pipeline keeps these rules, on which the safety of the spans rests: `queued` and `begin`
/// come first, `claim` before `room`, and `arrivals` before `post`; and no span outlives `retire`.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    lanes: &'a Lanes<'a>,
    pub(crate) args: &'a Args<'a>,
    pub(crate) scratch: SpanMut<'a>,
    rank: usize,
    size: usize,
    ticket: u32,
    first: u64,
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub(crate) fn new(lanes: &'a Lanes<'a>, args: &'a Args<'a>, scratch: SpanMut<'a>) -> Self {
        Self { lanes, args, scratch, rank: lanes.rank, size: lanes.size(), ticket: 0, first: 0 }
    }

    /// The same, if the team has two ranks, in a form that tells the compiler so.
    #[inline(always)]
    pub(crate) fn of_pair(self) -> Option<Self> {
        if self.size == 2 { Some(Self { rank: self.rank & 1, size: 2, ..self }) } else { None }
    }

    /// Joins the queue for the lanes.
    #[inline(always)]
    pub(crate) fn queued(self) -> Self {
        Self { ticket: self.lanes.queue.join(), ..self }
    }

    #[inline(always)]
    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.size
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
    pub(crate) fn longest_butterfly(&self) -> usize {
        self.lanes.longest_butterfly
    }

    #[inline(always)]
    pub(in crate::shared) fn grouping(&self) -> &'a Grouping {
        &self.lanes.grouping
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

    /// Leaves word for the call's next turn, which will go on from here.
    #[inline(always)]
    pub(crate) fn hand_over(&self, has_posted: bool) {
        self.lanes.has_posted.set(has_posted);
    }

    /// Whether an earlier turn of this call has made its post.
    #[inline(always)]
    pub(crate) fn take_over(&self) -> bool {
        self.lanes.has_posted.take()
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
        touch::writes(start, len);
        // SAFETY: it is within the own lane; `claim` saw its last readers retire, and the next
        // ones wait for `publish`.
        unsafe { SpanMut::from_raw(start, len) }
    }

    /// Makes the claimed room visible to all.
    #[inline(always)]
    pub(crate) fn publish(&self, step: usize, len: usize) {
        let (lanes, step) = (self.lanes, self.first + step as u64);
        let slot = lanes.slot(lanes.own, step);
        touch::writes(slot.first_line(), HEADER);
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
            touch::polls(&slot.flag);
            if slot.flag.load(Acquire) == flag(step) {
                // The writer may be running ahead.
                prefetch::to_read(
                    lanes.slot(lanes.lanes[rank], step + PREFETCH_STEPS).first_line(),
                );
            } else if !lanes.linger(slot, flag(step), len) {
                return Some(stall);
            }
            touch::reads(slot.first_line(), HEADER);
            // SAFETY: the flag shows that it is written, and it stays until this rank retires it.
            if unsafe { *slot.signature.get() } != self.args.signature {
                return Some(stall);
            }
        }
        None
    }

    /// Whether to wait for a stall to pass, or what error it is.
    #[inline(always)]
    pub(crate) fn diagnose(&self, stall: Stall) -> Poll<Result<()>> {
        self.lanes
            .diagnose(stall, self.args.signature)
            .map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending)
    }

    /// A part of the data of a post that has arrived, or that this rank has published.
    #[inline(always)]
    pub(crate) fn post(&self, rank: usize, step: usize, part: Range<usize>) -> Span<'a> {
        let (lane, step) = (self.lanes.lanes[rank], self.first + step as u64);
        // SAFETY: as in `arrivals`; and `data` keeps any length within the lane.
        let data = unsafe {
            let (start, len) =
                self.lanes.data(lane, step, self.lanes.slot(lane, step).len.get().read() as usize);
            Span::from_raw(start, len).clip(part)
        };
        touch::reads(data.as_ptr(), data.len());
        data
    }

    /// Gives up the posts of the call's first `steps` steps.
    #[inline(always)]
    pub(crate) fn retire(&self, steps: usize) {
        let step = self.first + steps as u64;
        let before = self.lanes.step.replace(step);
        if step / RETIRE_EVERY != before / RETIRE_EVERY {
            self.lanes.announce(before, step);
        }
    }

    /// Starts to take back the lines of the post after `step`, as soon as that step has arrived. In
    /// a run of short calls they are then here in time. From a near peer they would come too early,
    /// and be taken away again.
    #[inline(always)]
    pub(crate) fn look_beyond(&self, step: usize) {
        if self.lanes.is_far.get() {
            self.lanes.claim_lines(self.first + step as u64 + 1);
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
            if count == 1 {
                self.deliver(output, operand(0));
            }
            return;
        }
        // A kernel's stores would first read a long output from memory. In place it has to be read.
        let detour = self.bypasses_caches() && !self.args.in_place;
        let (sum, scratch) = match detour {
            true => {
                (self.scratch.clip(0..output.len()), self.scratch.clip(output.len()..usize::MAX))
            }
            false => (output, self.scratch),
        };
        if sum.len() > FETCHED_AHEAD && self.lanes.is_far.get() {
            self.fold_from_afar(scratch, count, sum, &operand);
        } else {
            fold(self.args, scratch, count, sum, operand);
        }
        if detour {
            self.deliver(output, *sum);
        }
    }

    /// A kernel alone keeps too few lines on their way, so this asks for each part of the operands
    /// while the one before is reduced.
    #[inline(never)]
    fn fold_from_afar(
        &self,
        scratch: SpanMut<'a>,
        count: usize,
        sum: SpanMut<'a>,
        operand: &dyn Fn(usize) -> Span<'a>,
    ) {
        let part = FETCHED_AHEAD.next_multiple_of(self.args.element_size());
        let fetch = |start: usize| {
            for data in (0..count).map(|index| operand(index).clip(start..start + part)) {
                let is_own = data.overlaps(self.args.input.all) || data.overlaps(*sum);
                for at in (0..if is_own { 0 } else { data.len() }).step_by(LINE) {
                    prefetch::to_read(data.as_ptr().wrapping_add(at));
                }
            }
        };
        fetch(0);
        for start in (0..sum.len()).step_by(part) {
            fetch(start + part);
            let operand = |index| operand(index).clip(start..start + part);
            fold(self.args, scratch, count, sum.clip(start..start + part), operand);
        }
    }

    /// Copies from the call's input into its output.
    #[inline(always)]
    pub(crate) fn keep(&self, output: SpanMut<'_>, input: Span<'_>) {
        if input.len() > LONG_COPY && !self.bypasses_caches() {
            output.copy_from(input);
        } else {
            self.deliver(output, input);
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

    pub(crate) fn mismatch(&self, ours: Signature, rank: usize, theirs: Signature) -> Error {
        self.lanes.mismatch(ours, rank, theirs)
    }
}
