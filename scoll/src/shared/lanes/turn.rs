//! What one call does on the lanes: claiming room, publishing, reading and retiring.

use core::mem::take;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::fence;
use core::task::Poll;

use scoll_core_types::unlikely;
use scoll_topo::pattern::Ring;

use super::hints::{PREFETCH_STEPS, demote};
use super::{Extent, FAILED, Lanes, Limits, Piece, Stall, TRADED_FROM, Trade, flag};
use crate::shared::board::{CHUNKS, HEADER, INLINE, LINE, Lane, SLOTS, Slot};
use crate::shared::grouping::Grouping;
use crate::shared::pull::Pulls;
use crate::shared::{prefetch, touch};
use crate::{Args, Collective, Error, Result, Signature, Span, SpanMut};

/// A rank says how far it has read only at multiples of this many steps, since each time costs
/// it a cache miss if a writer is watching.
pub(crate) const RETIRE_EVERY: u64 = if cfg!(loom) { 2 } else { 4 };

/// One call's use of the lanes. Its steps count from 0.
///
/// The pipeline keeps these rules, on which the safety of the spans rests: `queued` and `begin`
/// come first, `claim` before `publish`, and `arrivals` before `post`; no span outlives `retire`; and a
/// step that may `trade_slots` ends in `retire_first`. A rank of a pair never reads its own chunk.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    pub(super) lanes: &'a Lanes<'a>,
    pub(super) limits: &'a Limits,
    pub(crate) args: &'a Args<'a>,
    pub(crate) scratch: SpanMut<'a>,
    rank: usize,
    /// The lane of each rank.
    pub(super) members: &'a [Lane],
    /// No post is longer. The compiler knows it in a brief call.
    longest_post: usize,
    ticket: u32,
    pub(super) first: u64,
    /// That of the first step, until it is retired.
    pub(super) trade: Trade<'a>,
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub(crate) fn new(lanes: &'a Lanes<'a>, args: &'a Args<'a>, scratch: SpanMut<'a>) -> Self {
        let (limits, rank) = (lanes.limits_for(args.collective, args.bytes), lanes.rank);
        let (members, longest_post, trade) = (lanes.lanes, usize::MAX, Trade::default());
        Self {
            lanes,
            limits,
            args,
            scratch,
            rank,
            members,
            longest_post,
            ticket: 0,
            first: 0,
            trade,
        }
    }

    #[allow(dead_code)]
    #[inline(always)]
    pub(crate) fn brief(
        lanes: &'a Lanes<'a>,
        args: &'a Args<'a>,
        rank: usize,
        longest_post: usize,
    ) -> Self {
        let (members, any) = (&lanes.lanes[..2], Self::new(lanes, args, SpanMut::EMPTY));
        let limits = if longest_post <= INLINE { &Limits::SLOTS } else { any.limits };
        Self { limits, rank, members, longest_post, ..any }
    }

    /// The same turn if it is a pair's, in a form that tells the compiler so.
    #[inline(always)]
    pub(crate) fn as_pair(&self) -> Option<Self> {
        let members = <&[Lane; 2]>::try_from(self.members).ok()?;
        Some(Self { members, rank: self.rank & 1, ..*self })
    }

    #[inline(always)]
    pub(super) fn is_brief(&self) -> bool {
        self.longest_post < usize::MAX
    }

    /// Whether every post is known to lie in its slot.
    #[inline(always)]
    pub(super) fn is_in_slots(&self) -> bool {
        self.longest_post <= INLINE
    }

    /// The same for the rest of a call, once all ranks know that it has blocks of this length.
    pub(crate) fn with_blocks_of(self, bytes: usize) -> Self {
        Self { limits: self.lanes.limits_for(self.args.collective, bytes), ..self }
    }

    /// A copy that the compiler knows to be neither brief nor trading slots, as a call's rounds are.
    #[inline(always)]
    pub(crate) fn without_trade(&self) -> Self {
        Self { trade: Trade::default(), longest_post: usize::MAX, ..*self }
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
        self.members.len()
    }

    /// The longest post.
    #[inline(always)]
    pub(crate) fn chunk_bytes(&self) -> usize {
        self.limits.bytes
    }

    /// The bytes that a post can hold for each other rank.
    #[inline(always)]
    pub(crate) fn cell_bytes(&self) -> usize {
        self.limits.cell_bytes
    }

    /// The longest operand that a fold has scratch memory for.
    #[inline(always)]
    pub(crate) fn fold_bytes(&self) -> usize {
        if self.is_in_slots() { INLINE } else { self.lanes.fold_bytes }
    }

    #[inline(always)]
    pub(crate) fn longest_butterfly(&self, to: u8) -> usize {
        self.lanes.longest_butterfly[usize::from(to)]
    }

    #[inline(always)]
    pub(in crate::shared) fn grouping(&self) -> &'a Grouping {
        &self.lanes.grouping
    }

    pub(in crate::shared) fn pulls(&self) -> Option<&'a Pulls<'a>> {
        self.lanes.pulls.as_ref()
    }

    /// Whether `rank` had failed by the end of all that this rank has read.
    pub(crate) fn has_failed(&self, rank: usize) -> bool {
        fence(Acquire);
        self.lanes.board(self.members[rank]).closed.0.load(Acquire) == FAILED
    }

    /// The steps of this call that have been retired.
    pub(crate) fn steps_taken(&self) -> usize {
        (self.lanes.step.get() - self.first) as usize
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
        // A brief call has found the queue empty.
        if !self.is_brief() && !self.lanes.queue.is_serving(self.ticket) {
            return false;
        }
        self.first = self.lanes.step.get();
        true
    }

    /// Lets the first step use traded slots, if there are any. The peer must do the same, and a rank
    /// must then not read its own post.
    #[inline(always)]
    pub(crate) fn trade_slots(&mut self, posts: bool, reads: bool) {
        let [ours, theirs] = &self.lanes.hands;
        self.trade = Trade {
            given: ours.latest().filter(|_| posts),
            received: theirs.latest().filter(|_| reads),
        };
    }

    /// Gives up the first step's posts, and takes over the traded slot that it has read.
    #[inline(always)]
    pub(crate) fn retire_first(&mut self) {
        let ([ours, theirs], Trade { given, received }) =
            (&self.lanes.hands, take(&mut self.trade));
        ours.settle(given, received);
        theirs.settle(received, given);
        self.retire(1);
    }

    /// The slot of a post that is to be read.
    #[inline(always)]
    pub(super) fn slot(&self, rank: usize, step: u64) -> &'a Slot {
        self.trade.received.unwrap_or_else(|| self.lanes.slot(self.members[rank], step))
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

    /// The memory of a post of the lane's owner, cut to what it can hold.
    #[inline(always)]
    pub(super) fn memory(
        &self,
        slot: &Slot,
        lane: Lane,
        step: u64,
        extent: Extent,
    ) -> (*mut u8, usize) {
        if self.is_in_slots() || extent.is_inline() {
            return (slot.data.get().cast(), extent.len().min(INLINE));
        }
        let (start, most) = match extent.traded() {
            Some(chunk) => self.lanes.chunks.traded(chunk),
            None => self.lanes.chunks.usual(lane, step, extent.len()),
        };
        (start, extent.len().min(most))
    }

    /// Lets `fill` write the claimed room, and makes that visible to all. In a *one-way* call the
    /// writer has nothing to read next.
    #[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
    pub(crate) fn publish(
        &self,
        step: usize,
        len: usize,
        is_one_way: bool,
        fill: impl FnOnce(SpanMut<'a>),
    ) {
        let (lanes, step) = (self.lanes, self.first + step as u64);
        // Where copies take so little, even the shortest gain, except in a one-way copy or scan.
        let trades_all = lanes.short_copy.is_some()
            && (!is_one_way || self.args.collective == Collective::Reduce);
        let trades = self.limits.may_trade && (len >= TRADED_FROM || trades_all && len > INLINE);
        let piece = match step == self.first {
            true if len >= self.args.bytes => Piece::Only,
            true => Piece::First,
            false => Piece::Later,
        };
        let traded = if trades { lanes.chunks.take(len, piece, lanes.step.get()) } else { None };
        let slot = self.trade.given.unwrap_or_else(|| lanes.slot(lanes.own, step));
        let extent = Extent::new(len, traded);
        let (start, len) = self.memory(slot, lanes.own, step, extent);
        touch::writes(start, len);
        // SAFETY: its last readers are known to have retired, and the next ones wait for the flag.
        fill(unsafe { SpanMut::from_raw(start, len) });
        touch::writes(slot.first_line(), HEADER);
        // SAFETY: the same holds for the slot.
        unsafe {
            slot.extent.get().write(extent);
            slot.signature.get().write(self.args.signature);
        }
        slot.flag.store(flag(step), Release);
        let runs_ahead = self.runs_ahead(step);
        if lanes.longest_demoted[0] > 0 {
            let demotes = HEADER + len > LINE
                && len <= lanes.longest_demoted[usize::from(is_one_way)]
                && !runs_ahead;
            if demotes {
                demote(start, len);
            }
            // A line that is demoted twice reaches its reader much later.
            if self.trade.given.is_some() && !(demotes && len <= INLINE) {
                prefetch::demote(slot.first_line());
            }
        }
        if lanes.sleepers.load(Relaxed) != 0 {
            unlikely();
            lanes.region.wake();
        }
        lanes.last_len.set(len);
        // Nobody is polling the later posts of a rank that runs ahead, nor ever a chunk.
        if runs_ahead {
            lanes.claim_lines(lanes.slot(lanes.own, step + PREFETCH_STEPS));
        }
        if len > INLINE && traded.is_none() {
            lanes.region.expect(lanes.chunks.usual(lanes.own, step + PREFETCH_STEPS, len).0, len);
        }
    }

    /// The first of `ranks` that has not published `step`, or has done so in another call.
    /// Their posts are likely to have `len` bytes.
    #[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
    pub(crate) fn arrivals(
        &self,
        ranks: impl Iterator<Item = usize>,
        step: usize,
        len: usize,
    ) -> Option<Stall> {
        let (lanes, step) = (self.lanes, self.first + step as u64);
        for rank in ranks {
            let (slot, stall) = (self.slot(rank, step), Stall::Post { rank, step });
            touch::polls(&slot.flag);
            self.hold_off(len);
            if slot.flag.load(Acquire) == flag(step) {
                // The writer may be running ahead. If it is far, it needs the line more.
                if !lanes.is_far.get() && self.trade.received.is_none() {
                    self.read_ahead(rank, step, len);
                }
            } else if !lanes.linger(slot, flag(step), len) {
                return Some(stall);
            }
            if self.is_in_slots() {
                slot.later_lines(len).for_each(prefetch::to_read);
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
            .diagnose(stall, self.args.signature, self.trade.received)
            .map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending)
    }

    /// A part of the data of a post that has arrived, or that this rank has published. If it is
    /// known to lie in its slot, it may go on past the post's end, within that.
    #[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
    pub(crate) fn post(&self, rank: usize, step: usize, part: Range<usize>) -> Span<'a> {
        let (lane, step) = (self.members[rank], self.first + step as u64);
        let slot = self.slot(rank, step);
        // SAFETY: as in `arrivals`.
        let extent = unsafe { slot.extent.get().read() };
        // The arguments give the length too. If a call goes by them, the CPU can run on into the
        // next call while the post is still on its way.
        let extent = if self.is_in_slots() { Extent::new(INLINE, None) } else { extent };
        if let Some(chunk) = extent.traded() {
            assert!(rank != self.rank, "a traded chunk is its reader's at once");
            self.lanes.chunks.receive(chunk, step);
        }
        let (start, len) = self.memory(slot, lane, step, extent);
        // SAFETY: the same holds for the data; and `memory` keeps any extent within a lane.
        let data = unsafe { Span::from_raw(start, len) }.clip(part);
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

    pub(crate) fn mismatch(&self, ours: Signature, rank: usize, theirs: Signature) -> Error {
        self.lanes.mismatch(ours, rank, theirs)
    }
}
