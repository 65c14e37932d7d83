//! What an algorithm on the lanes is, and how a call of one step runs. All waiting is done here and
//! in [`rounds`], so an algorithm only says what it reads and writes.
//!
//! A call is cut into *rounds*, each of which moves one piece over a few *hops*. Stage 0 of a
//! round posts the first hop, each later stage reads one hop and may post the next, and the last
//! only reads. Later stages lag some rounds behind, so that what they read is already there.

use core::ops::Range;

use super::board::INLINE;
use super::lanes::{Stall, Turn};
use super::rounds::rounds;
use crate::{Result, Span, SpanMut};

pub(super) const MAX_HOPS: usize = if cfg!(loom) { 1 } else { 3 };

/// Below this a piece is not worth its flag.
pub(super) const SHORTEST_PIECE: usize = 16 << 10;

/// An algorithm. All ranks must give the same hops, laps, bytes and longest piece.
pub(super) trait Stages: Sized {
    /// Whether some ranks only write or only read, so that a call needs several pieces to keep
    /// both busy. Otherwise the longest pieces are quickest.
    const ONE_WAY: bool;

    /// Whether stage 0 has sources too: lower ranks, whose posts of the same step it builds on.
    const RELAYS: bool = false;

    /// At most [`MAX_HOPS`].
    #[inline(always)]
    fn hops(&self, _turn: &Turn<'_>) -> usize {
        1
    }

    /// How many times the rounds go through all pieces.
    #[inline(always)]
    fn laps(&self, _turn: &Turn<'_>) -> usize {
        1
    }

    /// The bytes of each block that are to be cut into pieces.
    fn bytes(&self, turn: &Turn<'_>) -> Range<usize>;

    fn longest_piece(&self, turn: &Turn<'_>) -> usize;

    /// The length of the stage's post, if it makes one.
    fn post_len(&self, stage: &Stage<'_, '_>) -> Option<usize>;

    /// A guess at the length of the posts that a call of one step reads.
    #[inline(always)]
    fn likely_len(&self, turn: &Turn<'_>) -> usize {
        self.bytes(turn).len()
    }

    /// Whether a call of one step is likely to gain by traded slots. All ranks must say the same.
    #[inline(always)]
    fn trades_slots(&self, turn: &Turn<'_>) -> bool {
        self.bytes(turn).len() <= INLINE
    }

    /// The ranks whose posts a stage reads.
    fn sources(&self, stage: &Stage<'_, '_>) -> impl Iterator<Item = usize>;

    /// Does the stage's work, which includes [publishing](Stage::publish) its post.
    fn work(&self, stage: &Stage<'_, '_>);

    /// Whether the two stages of a call of one hop, whose pieces have `len` bytes,
    /// [work together](Self::work_together).
    #[inline(always)]
    fn joins(&self, _turn: &Turn<'_>, _len: usize) -> bool {
        false
    }

    /// Does the work of stage 0 of one round, and of stage 1 of an earlier one if that is due.
    fn work_together<'a>(&self, writing: &Stage<'_, 'a>, reading: Option<&Stage<'_, 'a>>) {
        [writing].into_iter().chain(reading).for_each(|stage| self.work(stage));
    }

    /// Takes all rounds.
    fn run(&self, turn: &Turn<'_>) -> impl Future<Output = Result<()>> {
        rounds(turn, self)
    }

    /// Does what no other rank waits for, after the last round.
    #[inline(always)]
    fn finish(&self, _turn: &Turn<'_>) {}

    /// Whether this rank reads a post of every other, directly or not.
    fn hears_from_all(&self, turn: &Turn<'_>) -> bool;
}

/// One stage of one round.
pub(super) struct Stage<'t, 'a> {
    pub(super) turn: &'t Turn<'a>,
    /// From 0 to `hops`.
    pub(super) index: usize,
    pub(super) hops: usize,
    pub(super) lap: usize,
    /// The round's bytes of each block. It may reach past their ends.
    pub(super) piece: Range<usize>,
    /// The most bytes that the piece has in any block.
    pub(super) len: usize,
    /// Whether it is of the first round.
    pub(super) is_first: bool,
    /// The step in which it posts. It reads the one before.
    pub(super) step: usize,
}

impl<'t, 'a> Stage<'t, 'a> {
    /// One of the two stages of a [`first_step`].
    #[inline(always)]
    fn first(turn: &'t Turn<'a>, stages: &impl Stages, index: usize) -> Self {
        let len = stages.bytes(turn).len();
        let piece = 0..usize::MAX;
        Self { turn, index, hops: 1, lap: 0, piece, len, is_first: true, step: index }
    }

    /// What a source, or this rank itself, posted in the stage before.
    #[inline(always)]
    pub(super) fn read(&self, rank: usize) -> Span<'a> {
        self.read_part(rank, 0..usize::MAX)
    }

    #[inline(always)]
    pub(super) fn read_part(&self, rank: usize, part: Range<usize>) -> Span<'a> {
        self.turn.post(rank, self.step - 1, part)
    }

    /// What a source of stage 0 has posted, in an algorithm that [relays](Stages::RELAYS).
    pub(super) fn relayed(&self, rank: usize) -> Span<'a> {
        self.turn.post(rank, self.step, 0..usize::MAX)
    }

    /// Lets `fill` write the post, if `stages` says that there is one, and publishes it.
    #[inline(always)]
    pub(super) fn publish<S: Stages>(&self, stages: &S, fill: impl FnOnce(SpanMut<'a>)) {
        if let Some(len) = stages.post_len(self) {
            self.turn.publish(self.step, len, S::ONE_WAY, fill);
        }
    }

    /// Ends a last stage, before its step is retired.
    #[inline(always)]
    pub(super) fn hand_back<S: Stages>(&self, stages: &S) {
        if S::ONE_WAY && self.turn.hands_back(self.len) {
            // Only pairs do. A closure here would keep the whole turn out of the registers.
            if let Some(rank) = stages.sources(self).next() {
                self.turn.hand_back(rank, self.step - 1);
            }
        }
    }
}

#[inline(always)]
pub(super) fn is_one_step<S: Stages>(turn: &Turn<'_>, stages: &S) -> bool {
    !S::RELAYS
        && stages.hops(turn) == 1
        && stages.bytes(turn).len() <= stages.longest_piece(turn).min(SHORTEST_PIECE)
}

/// Begins a call and takes its first step, as far as that is possible now. It is all of a short
/// call. It is no `async fn`, so that the compiler can keep it in registers and fold it flat.
#[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
pub(super) fn one_round<S: Stages>(
    turn: &mut Turn<'_>,
    stages: &S,
    posted: &mut bool,
    meanwhile: impl FnOnce(),
) -> Option<Stall> {
    let stall = first_step(turn, stages, posted, meanwhile);
    if stall.is_none() {
        Stage::first(turn, stages, 1).hand_back(stages);
        turn.retire_first();
        stages.finish(turn);
    }
    stall
}

/// The same without retiring the step, so that a later turn of the call may read it again.
#[cfg_attr(not(any(debug_assertions, target_os = "none")), inline(always))]
pub(super) fn first_step<S: Stages>(
    turn: &mut Turn<'_>,
    stages: &S,
    posted: &mut bool,
    meanwhile: impl FnOnce(),
) -> Option<Stall> {
    if !turn.begin() {
        return Some(Stall::Queue);
    }
    if stages.trades_slots(turn) {
        let posts = stages.post_len(&Stage::first(turn, stages, 0)).is_some();
        let reads = stages.sources(&Stage::first(turn, stages, 1)).next().is_some();
        turn.trade_slots(posts, reads);
    }
    let turn = &{ *turn };
    let stage = |index| Stage::first(turn, stages, index);
    if !*posted {
        if let Some(stall) = stages.post_len(&stage(0)).and_then(|len| turn.claim(0, len)) {
            return Some(stall);
        }
        stages.work(&stage(0));
        *posted = true;
        if !S::ONE_WAY {
            turn.look_early(stages.sources(&stage(1)), stages.likely_len(turn));
        }
    }
    meanwhile();
    if let Some(stall) = turn.arrivals(stages.sources(&stage(1)), 0, stages.likely_len(turn)) {
        return Some(stall);
    }
    turn.look_beyond(0);
    stages.work(&stage(1));
    None
}
