//! How a call's bytes get into its posts and into its output.

use core::mem::MaybeUninit;

use scoll_op_kernels::Kernel;

use super::{TRADED_FROM, Turn};
use crate::fold::{FEW, fold, listed};
use crate::shared::board::{INLINE, LINE, Region, ShortCopy, Source};
use crate::shared::prefetch;
use crate::{Span, SpanMut};

/// The bytes of each operand that are on their way from a far peer while others are reduced.
const FETCHED_AHEAD: usize = 2 << 10;
/// Up to this length a scan is quicker if it takes no notice of far peers, a kernel runs in one pass,
/// and copies are not interleaved.
const SHORT_POST: usize = 8 << 10;
/// A writer has asked for the lines of a shorter post in time anyway.
const HANDED_BACK_FROM: usize = 3 << 10;
/// It is odd, so as not to fall in step with a program.
const POSTS_PER_MEASURE: u64 = 13;

impl<'a> Turn<'a> {
    /// Copies into the claimed room.
    #[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
    pub(crate) fn stage(&self, room: SpanMut<'_>, data: Span<'_>) {
        if self.is_in_slots() || data.len() <= INLINE {
            return copy_short(room, data);
        }
        let is_traded = self.is_traded(*room);
        match self.short_copy(data) {
            Some(copy) if is_traded || data.len() < TRADED_FROM => copy(room, data),
            _ => self.lanes.region.stage(room, data, is_traded),
        }
    }

    /// Copies out of a post, or the call's input, into its output.
    #[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
    pub(crate) fn deliver(&self, output: SpanMut<'_>, data: Span<'_>) {
        if output.as_ptr() == data.as_ptr() {
            return;
        }
        if self.is_in_slots() || data.len() <= INLINE {
            return copy_short(output, data);
        }
        if let Some(copy) = self.short_copy(data) {
            return copy(output, data);
        }
        let source = match self.is_traded(data) {
            true => Source::Traded,
            false if data.overlaps(self.args.input.all) => Source::Own,
            false => Source::Post,
        };
        self.lanes.region.deliver(output, data, source, self.bypasses_caches());
    }

    #[inline(always)]
    fn short_copy(&self, data: Span<'_>) -> Option<ShortCopy> {
        self.lanes.short_copy.filter(|_| data.len() <= SHORT_POST && !self.bypasses_caches())
    }

    /// Whether pieces of `len` bytes gain by being [interleaved](Self::interleave).
    #[inline(always)]
    pub(crate) fn interleaves(&self, len: usize) -> bool {
        let pays = self.args.output.all.len() >= self.lanes.interleaved_from[0];
        pays && len > SHORT_POST && !self.limits.may_trade
    }

    /// The same for a post and a sum. If the peer is far, both would go past the caches, and be slower.
    #[inline(always)]
    pub(crate) fn interleaves_sums(&self, len: usize) -> bool {
        let pays = self.args.output.all.len() >= self.lanes.interleaved_from[1];
        pays && self.interleaves(len) && self.folds_aside() && !self.lanes.is_far.get()
    }

    /// [Stages](Self::stage) one piece and [delivers](Self::deliver) up to two, all at once.
    /// While one copy waits for its lines, the others cost little.
    pub(crate) fn interleave(
        &self,
        staged: (SpanMut<'a>, Span<'a>),
        delivered: [Option<(SpanMut<'a>, Span<'a>)>; 2],
    ) {
        let moves = |(to, from): &(SpanMut<'_>, Span<'_>)| to.as_ptr() != from.as_ptr();
        let copies = [staged].into_iter().chain(delivered.into_iter().flatten().filter(moves));
        let copies = heapless::Vec::<_, 3>::from_iter(copies);
        self.lanes.region.interleave(&copies, self.bypasses_caches());
    }

    /// Whether the reader of a pair's one-way call should [hand back](Self::hand_back) a post of
    /// `len` bytes. The root of a gather or a reduce has no time for it.
    #[inline(always)]
    pub(crate) fn hands_back(&self, len: usize) -> bool {
        let collects = self.args.collective.has_root() && self.is_root();
        let pays = self.lanes.hands_back && len >= HANDED_BACK_FROM && !self.lanes.is_far.get();
        pays && self.limits.may_trade && !collects
    }

    /// Helps a near writer that has run out of traded chunks to take back the lines of its post of
    /// `step`, which this rank has read and not yet retired.
    #[inline(always)]
    pub(crate) fn hand_back(&self, rank: usize, step: usize) {
        let post = self.post(rank, step, 0..usize::MAX);
        if post.len() >= TRADED_FROM && !self.is_traded(post) {
            // SAFETY: a post of this length lies in a chunk, and nobody writes it until it is retired.
            unsafe { self.lanes.region.hand_back(post) }
        }
    }

    #[inline(always)]
    fn is_traded(&self, data: Span<'_>) -> bool {
        self.lanes.chunks.is_traded(data.as_ptr())
    }

    #[inline(always)]
    fn bypasses_caches(&self) -> bool {
        !self.is_brief() && self.args.output.all.len() >= self.lanes.uncacheable_bytes
    }

    /// Reduces `count` operands into the call's output. With none, it is left as it is.
    #[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
    pub(crate) fn deliver_fold(
        &self,
        output: SpanMut<'a>,
        count: usize,
        operand: impl Fn(usize) -> Span<'a> + Copy,
    ) {
        if self.folds_aside() && self.lanes.streams_sums && (2..=FEW).contains(&count) {
            let operands = &listed(count, operand)[..count];
            // All parts are made in one place, where a scan may have left an operand.
            if !operands.iter().any(|operand| operand.overlaps(*self.scratch)) {
                let (region, kernel) = (self.lanes.region, self.args.kernel);
                return fold_streaming(region, kernel, self.scratch, output, operands);
            }
        }
        if let Some(sum) = self.fold_towards(output, count, operand) {
            self.deliver(output, sum);
        }
    }

    /// A kernel's stores would first read a long output from memory. In place it has to be read.
    #[inline(always)]
    fn folds_aside(&self) -> bool {
        self.bypasses_caches() && !self.args.in_place
    }

    /// The same but for a last copy. Returns what is still to be delivered, if anything is.
    #[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
    pub(crate) fn fold_towards(
        &self,
        output: SpanMut<'a>,
        count: usize,
        operand: impl Fn(usize) -> Span<'a>,
    ) -> Option<Span<'a>> {
        if count <= 1 {
            return if count == 1 { Some(operand(0)) } else { None };
        }
        let detour = self.folds_aside();
        let (sum, scratch) = match detour {
            true => {
                (self.scratch.clip(0..output.len()), self.scratch.clip(output.len()..usize::MAX))
            }
            false => (output, self.scratch),
        };
        self.fold(scratch, count, sum, operand);
        detour.then_some(*sum)
    }

    /// `sum = left op right`, of which either may be a post.
    pub(crate) fn combine(&self, left: Span<'a>, right: Span<'a>, sum: SpanMut<'a>) {
        self.fold(SpanMut::EMPTY, 2, sum, |index| [left, right][index]);
    }

    #[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
    fn fold(
        &self,
        scratch: SpanMut<'a>,
        count: usize,
        sum: SpanMut<'a>,
        operand: impl Fn(usize) -> Span<'a>,
    ) {
        if sum.len() > FETCHED_AHEAD && count <= self.lanes.most_fetched.get() {
            // Only copies leave this function, so that a short call stays in registers.
            let operands = &listed(count, operand)[..count];
            fold_from_afar(self.args.kernel, scratch, sum, operands, self.args.input.all);
        } else {
            fold(self.kernel_for(sum.len()), scratch, count, sum, operand);
        }
    }

    /// The call's kernel, for operands of `len` bytes among which are posts.
    #[inline(always)]
    pub(crate) fn kernel_for(&self, len: usize) -> Option<Kernel<'a>> {
        let in_halves = !self.is_in_slots() && len > SHORT_POST && self.lanes.folds_halves;
        self.args.kernel.map(|kernel| kernel.in_halves(in_halves))
    }

    /// Whether a kernel would be slow to write `post`, since it would have to take many lines back
    /// from far readers. A copy need not.
    pub(crate) fn is_slow_to_write(&self, post: Span<'_>) -> bool {
        post.len() > SHORT_POST && self.lanes.most_fetched.get() > 0
    }

    /// Learns now and then whether peers are far, from a `post` that no rank on this core has read
    /// yet, if the ranks take turns on cores. They cannot tell in the usual way.
    pub(crate) fn measure_distance(&self, post: Span<'_>) {
        let lanes = self.lanes;
        if lanes.crowded && lanes.step.get().is_multiple_of(POSTS_PER_MEASURE) {
            let load = || _ = core::hint::black_box(post.read::<u8>(post.len() / 2));
            let pays = post.len() > SHORT_POST && lanes.region.peers_are_far(&load);
            // Of more operands many are on this core already.
            lanes.most_fetched.set(if pays { 2 } else { 0 });
        }
    }
}

/// A kernel alone keeps too few lines on their way, so this asks for each part of the operands while
/// the one before is reduced. Those in `input` are here already.
#[inline(never)]
fn fold_from_afar<'a>(
    kernel: Option<Kernel<'a>>,
    scratch: SpanMut<'a>,
    sum: SpanMut<'a>,
    operands: &[Span<'a>],
    input: Span<'_>,
) {
    let part = FETCHED_AHEAD.next_multiple_of(kernel.map_or(1, |kernel| kernel.element_size()));
    let fetch = |start: usize| {
        for data in operands.iter().map(|operand| operand.clip(start..start + part)) {
            if !(data.overlaps(input) || data.overlaps(*sum)) {
                ask_for(data);
            }
        }
    };
    fetch(0);
    for start in (0..sum.len()).step_by(part) {
        fetch(start + part);
        let operand = |index: usize| operands[index].clip(start..start + part);
        fold(kernel, scratch, operands.len(), sum.clip(start..start + part), operand);
    }
}

/// Reduces into an output that is written past the caches, in the parts that `region` asks for. So
/// the stores of one part drain while the operands of the next ones come.
#[inline(never)]
fn fold_streaming<'a>(
    region: &dyn Region,
    kernel: Option<Kernel<'a>>,
    scratch: SpanMut<'a>,
    output: SpanMut<'a>,
    operands: &[Span<'a>],
) {
    region.stream(output, kernel.map_or(1, |kernel| kernel.element_size()), &|part| {
        let ahead = part.start + FETCHED_AHEAD..part.end + FETCHED_AHEAD;
        operands.iter().for_each(|operand| ask_for(operand.clip(ahead.clone())));
        let (sum, scratch) = (scratch.clip(0..part.len()), scratch.clip(part.len()..usize::MAX));
        fold(kernel, scratch, operands.len(), sum, |index| operands[index].clip(part.clone()));
        *sum
    });
}

#[inline(always)]
fn ask_for(data: Span<'_>) {
    (0..data.len()).step_by(LINE).for_each(|at| prefetch::to_read(data.as_ptr().wrapping_add(at)));
}

/// Copies a value or two without the call of `memcpy`, which would take longer than the copy.
#[inline(always)]
fn copy_short(to: SpanMut<'_>, from: Span<'_>) {
    let len = to.len().min(from.len());
    if to.as_ptr() == from.as_ptr()
        || !(4..=16).contains(&len)
        || !(to.is_contiguous() & from.is_contiguous())
    {
        return to.copy_from(from);
    }
    macro_rules! both_ends {
        ($word:ty) => {{
            let (to, from, last) = (to.as_mut_ptr(), from.as_ptr(), len - size_of::<$word>());
            let ends =
                [0, last].map(|at| from.add(at).cast::<MaybeUninit<$word>>().read_unaligned());
            to.cast::<MaybeUninit<$word>>().write_unaligned(ends[0]);
            to.add(last).cast::<MaybeUninit<$word>>().write_unaligned(ends[1]);
        }};
    }
    // SAFETY: both spans are contiguous and hold `len` bytes, which are a word or more.
    unsafe { if len >= 8 { both_ends!(u64) } else { both_ends!(u32) } }
}
