//! Runs an algorithm on the lanes. All waiting is done here, so an algorithm only says what it
//! reads and writes.
//!
//! A call is cut into *rounds*, each of which moves one piece over a few *hops*. Stage 0 of a
//! round posts the first hop, each later stage reads one hop and may post the next, and the last
//! only reads. Later stages lag some rounds behind, so that what they read is already there.

use core::ops::Range;

use super::board::{CHUNKS, LINE};
use super::lanes::{RETIRE_EVERY, Turn};
use crate::{Arena, Result, Span, SpanMut, Task};

pub(super) const MAX_HOPS: usize = 3;

/// The most steps between a rank's oldest unfinished one and its newest post. Any more, and all
/// ranks could be waiting for room.
const WINDOW: usize = CHUNKS - RETIRE_EVERY as usize;

static_assertions::const_assert!((MAX_HOPS + 1) * MAX_HOPS <= WINDOW);

/// Below this a piece is not worth its flag.
const SHORTEST_PIECE: usize = 16 << 10;
/// Enough rounds for the writer's and the reader's work to overlap.
const FEWEST_ROUNDS: usize = 4;

/// An algorithm. All ranks must give the same hops, bytes and longest piece.
pub(super) trait Stages {
    /// At most [`MAX_HOPS`].
    #[inline(always)]
    fn hops(&self, _turn: &Turn<'_>) -> usize {
        1
    }

    /// The bytes of each block that are to be cut into pieces.
    fn bytes(&self, turn: &Turn<'_>) -> Range<usize>;

    fn longest_piece(&self, turn: &Turn<'_>) -> usize;

    /// The length of the stage's post, if it makes one.
    fn post_len(&self, stage: &Stage<'_, '_>) -> Option<usize>;

    /// The ranks whose posts a stage after the first reads.
    fn sources(&self, stage: &Stage<'_, '_>) -> impl Iterator<Item = usize>;

    /// Does the stage's work, which includes [publishing](Stage::publish) its post.
    fn work(&self, stage: &Stage<'_, '_>) -> Result<()>;

    /// Whether this rank reads a post of every other, directly or not.
    fn hears_from_all(&self, turn: &Turn<'_>) -> bool;
}

/// One stage of one round.
pub(super) struct Stage<'t, 'a> {
    pub(super) turn: &'t Turn<'a>,
    /// From 0 to `hops`.
    pub(super) index: usize,
    pub(super) hops: usize,
    /// The round's bytes of each block. It may reach past their ends.
    pub(super) piece: Range<usize>,
    /// The most bytes that the piece has in any block.
    pub(super) len: usize,
    /// The step in which it posts. It reads the one before.
    step: usize,
}

impl<'a> Stage<'_, 'a> {
    /// What a source, or this rank itself, posted in the stage before.
    #[inline(always)]
    pub(super) fn read(&self, rank: usize) -> Span<'a> {
        self.turn.post(rank, self.step - 1)
    }

    /// Lets `fill` write the post, if `stages` says that there is one, and publishes it.
    #[inline(always)]
    pub(super) fn publish(&self, stages: &impl Stages, fill: impl FnOnce(SpanMut<'a>)) {
        if let Some(len) = stages.post_len(self) {
            fill(self.turn.room(self.step, len));
            self.turn.publish(self.step, len);
        }
    }
}

/// Builds the future of a call.
#[inline(always)]
pub(super) fn start<'a>(
    mut turn: Turn<'a>,
    stages: impl Stages + 'a,
    arena: Arena<'a>,
) -> Result<Task<'a>> {
    if stages.hops(&turn) == 1
        && stages.bytes(&turn).len() <= stages.longest_piece(&turn).min(SHORTEST_PIECE)
    {
        arena.place(async move {
            turn.begin().await;
            one_round!(&turn, &stages);
            turn.end(stages.hears_from_all(&turn));
            Ok(())
        })
    } else {
        arena.place(async move {
            turn.begin().await;
            rounds(&turn, &stages, 0).await?;
            turn.end(stages.hears_from_all(&turn));
            Ok(())
        })
    }
}

/// The whole of a short call, as its first step. Nothing but the turn outlives a wait, so the
/// compiler folds the rest away; it is a macro because a nested future would undo that.
macro_rules! one_round {
    ($turn:expr, $stages:expr) => {
        if let Some(len) = $stages.post_len(&$crate::shared::pipeline::only($turn, $stages, 0)) {
            $turn.claim(0, len).await?;
        }
        $stages.work(&$crate::shared::pipeline::only($turn, $stages, 0))?;
        core::future::poll_fn(|_| {
            $turn.arrivals($stages.sources(&$crate::shared::pipeline::only($turn, $stages, 1)), 0)
        })
        .await?;
        $stages.work(&$crate::shared::pipeline::only($turn, $stages, 1))?;
        $turn.retire(1);
    };
}

pub(super) use one_round;

/// A stage of a call that has one round and one hop.
#[inline(always)]
pub(super) fn only<'t, 'a>(
    turn: &'t Turn<'a>,
    stages: &impl Stages,
    index: usize,
) -> Stage<'t, 'a> {
    Stage { turn, index, hops: 1, piece: 0..usize::MAX, len: stages.bytes(turn).len(), step: index }
}

/// Any number of rounds, from the call's step `first` on.
pub(super) async fn rounds(turn: &Turn<'_>, stages: &impl Stages, first: usize) -> Result<()> {
    let (hops, bytes, element) = (stages.hops(turn), stages.bytes(turn), turn.args.element_size());
    let len = (bytes.len() / FEWEST_ROUNDS).max(SHORTEST_PIECE).next_multiple_of(LINE).max(element);
    let len = len.min(stages.longest_piece(turn)) / element * element;
    // Even nothing takes a round, so that the signature travels.
    let rounds = bytes.len().div_ceil(len).max(1);
    let lag = if turn.is_crowded() { (WINDOW / hops - 1) / hops } else { 1 };
    for tick in 0..rounds + hops * lag {
        for index in 0..hops + 1 {
            let Some(round) = tick.checked_sub(index * lag).filter(|&round| round < rounds) else {
                continue;
            };
            let (start, step) = (bytes.start + round * len, first + round * hops + index);
            let len = len.min(bytes.end - start);
            let stage = Stage { turn, index, hops, piece: start..start + len, len, step };
            if index > 0 {
                core::future::poll_fn(|_| turn.arrivals(stages.sources(&stage), step - 1)).await?;
            }
            if let Some(len) = stages.post_len(&stage) {
                turn.claim(step, len).await?;
            }
            stages.work(&stage)?;
            if index == hops {
                turn.retire(step);
            }
        }
    }
    Ok(())
}
