//! Runs an algorithm on the lanes. All waiting is done here, so an algorithm only says what it
//! reads and writes.
//!
//! A call is cut into *rounds*, each of which moves one piece over a few *hops*. Stage 0 of a
//! round posts the first hop, each later stage reads one hop and may post the next, and the last
//! only reads. Later stages lag some rounds behind, so that what they read is already there.

use core::future::poll_fn;
use core::ops::Range;
use core::task::Poll;

use super::board::{CHUNKS, INLINE, LINE};
use super::lanes::{RETIRE_EVERY, Stall, Turn};
use crate::{Result, Span, SpanMut};

pub(super) const MAX_HOPS: usize = if cfg!(loom) { 1 } else { 3 };

/// The most steps between a rank's oldest unfinished one and its newest post. Any more, and all
/// ranks could be waiting for room.
const WINDOW: usize = CHUNKS - RETIRE_EVERY as usize;

static_assertions::const_assert!((MAX_HOPS + 1) * MAX_HOPS <= WINDOW);

/// Below this a piece is not worth its flag.
pub(super) const SHORTEST_PIECE: usize = 16 << 10;
/// Enough rounds for the writer's and the reader's work to overlap.
const FEWEST_ROUNDS: usize = 4;
/// A call of many pieces takes them in at least so many [runs](piece_of).
const FEWEST_RUNS: usize = 8;
/// Ranks that all write and read need not keep in step within this many rounds, if each has a core and
/// if they take turns.
const SLACK: [usize; 2] = [4, 6];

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
    step: usize,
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
    fn hand_back<S: Stages>(&self, stages: &S) {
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

/// The rounds by which each stage follows the one before.
fn lag<S: Stages>(turn: &Turn<'_>, hops: usize) -> usize {
    let most = (WINDOW / hops - 1) / hops;
    match turn.is_crowded() {
        // Its sources are ahead anyway.
        _ if S::RELAYS => 0,
        false if S::ONE_WAY || hops > 1 => 1,
        is_crowded => most.min(SLACK[usize::from(is_crowded)]),
    }
}

/// The length of a piece, and their number.
#[inline(always)]
fn pieces<S: Stages>(turn: &Turn<'_>, stages: &S) -> (usize, usize) {
    let (bytes, element) = (stages.bytes(turn).len(), turn.args.element_size());
    // Ranks that take turns on a core get further in one turn with fewer pieces.
    let overlaps = (S::ONE_WAY || stages.hops(turn) > 1) && !turn.is_crowded();
    let fewest = if overlaps { FEWEST_ROUNDS.div_ceil(stages.laps(turn)) } else { 1 };
    let len = (bytes / fewest).max(SHORTEST_PIECE).max(element).next_multiple_of(LINE);
    let len = len.min(stages.longest_piece(turn)) / element * element;
    // Even nothing takes a round, so that the signature travels.
    let pieces = bytes.div_ceil(len).max(1);
    // A short last piece would cost a whole step.
    let even = bytes.div_ceil(pieces).next_multiple_of(LINE).next_multiple_of(element);
    (len.min(even), pieces)
}

/// Which of so many pieces a lap takes in one of its rounds. A program writes its input from the
/// front, so the back is what the caches still hold. But memory is quicker to go through forwards, so
/// a long call does that within each run of pieces.
#[inline(always)]
fn piece_of(round: usize, pieces: usize) -> usize {
    let run = 1 << (pieces / FEWEST_RUNS).max(1).ilog2();
    let within = round & (run - 1);
    (pieces - (round - within)).saturating_sub(run) + within
}

/// Gives up the steps of all [`rounds`], in which no rank may wait for a post of this one.
pub(super) fn skip(turn: &Turn<'_>, stages: &impl Stages) {
    let (_, pieces) = pieces(turn, stages);
    turn.retire(turn.steps_taken() + stages.laps(turn) * pieces * stages.hops(turn));
}

/// Any number of rounds, after the call's earlier steps.
pub(super) fn rounds<S: Stages>(turn: &Turn<'_>, stages: &S) -> impl Future<Output = Result<()>> {
    let mut rounds = Rounds::new(turn, stages);
    poll_fn(move |_| match rounds.advance(turn, stages) {
        Some(stall) => turn.diagnose(stall),
        None => Poll::Ready(Ok(())),
    })
}

/// How far a call's rounds are. In an `async fn` a round would take twice the instructions.
#[derive(Clone, Copy)]
struct Rounds {
    first: usize,
    len: usize,
    pieces: usize,
    lag: usize,
    joins: bool,
    /// Each tick has a stage of every index, if that has a round left.
    tick: usize,
    index: usize,
}

impl Rounds {
    #[inline(always)]
    fn new<S: Stages>(turn: &Turn<'_>, stages: &S) -> Self {
        let ((len, pieces), lag) = (pieces(turn, stages), lag::<S>(turn, stages.hops(turn)));
        let joins = stages.laps(turn) * pieces > 1 && stages.joins(turn, len);
        Self { first: turn.steps_taken(), len, pieces, lag, joins, tick: 0, index: 0 }
    }

    /// Goes on until something is in the way.
    #[inline(always)]
    fn advance(&mut self, turn: &Turn<'_>, stages: &impl Stages) -> Option<Stall> {
        let (turn, mut here) = (&turn.without_trade(), *self);
        let hops = stages.hops(turn);
        let stall = 'ticks: loop {
            if here.tick == stages.laps(turn) * here.pieces + hops * here.lag {
                stages.finish(turn);
                return None;
            }
            // The first stage is compiled apart from the others, with which it has little in common.
            if here.index == 0
                && let Some(stall) = here.take(turn, stages, 0)
            {
                break stall;
            }
            for index in here.index.clamp(1, hops)..hops + 1 {
                if let Some(stall) = here.take(turn, stages, index) {
                    here.index = index;
                    break 'ticks stall;
                }
            }
            (here.tick, here.index) = (here.tick + 1, 0);
        };
        *self = here;
        Some(stall)
    }

    #[inline(always)]
    fn stage<'t, 'a>(
        &self,
        turn: &'t Turn<'a>,
        stages: &impl Stages,
        index: usize,
    ) -> Option<Stage<'t, 'a>> {
        let (hops, laps, bytes) = (stages.hops(turn), stages.laps(turn), stages.bytes(turn));
        let round = self.tick.wrapping_sub(index * self.lag);
        if round >= laps * self.pieces {
            return None;
        }
        let lap = if laps > 1 { round / self.pieces } else { 0 };
        let start = bytes.start + piece_of(round - lap * self.pieces, self.pieces) * self.len;
        let (step, len) = (self.first + round * hops + index, self.len.min(bytes.end - start));
        let (piece, is_first) = (start..start + len, round == 0);
        Some(Stage { turn, index, hops, lap, piece, len, is_first, step })
    }

    /// Does this tick's stage of that index, unless it would have to wait.
    #[inline(always)]
    fn take<S: Stages>(&self, turn: &Turn<'_>, stages: &S, index: usize) -> Option<Stall> {
        let stage = &self.stage(turn, stages, index)?;
        if index > 0 || S::RELAYS {
            let read = stage.step - usize::from(index > 0);
            if let Some(stall) = turn.arrivals(stages.sources(stage), read, 0) {
                return Some(stall);
            }
        }
        if let Some(len) = stages.post_len(stage)
            && let Some(stall) = turn.claim(stage.step, len)
        {
            return Some(stall);
        }
        if self.joins {
            self.work_together(*turn, stages, index);
        } else {
            stages.work(stage);
        }
        if index == stage.hops {
            stage.hand_back(stages);
            turn.retire(stage.step);
        }
        None
    }

    /// Stages that work together do so when neither has anything left to wait for.
    #[inline(never)]
    fn work_together(self, turn: Turn<'_>, stages: &impl Stages, index: usize) {
        match [0, 1].map(|index| self.stage(&turn, stages, index)) {
            [Some(_), Some(_)] if index == 0 => {}
            [Some(writing), reading] => stages.work_together(&writing, reading.as_ref()),
            [None, reading] => reading.iter().for_each(|stage| stages.work(stage)),
        }
    }
}

#[test]
fn a_lap_takes_each_piece_once_and_runs_forwards_only_if_there_are_many() {
    let order =
        |pieces| heapless::Vec::<_, 300>::from_iter((0..pieces).map(|at| piece_of(at, pieces)));
    assert_eq!(order(4), [3, 2, 1, 0]);
    assert_eq!(order(17), [15, 16, 13, 14, 11, 12, 9, 10, 7, 8, 5, 6, 3, 4, 1, 2, 0]);
    for pieces in 0..300 {
        let mut order = order(pieces);
        order.sort_unstable();
        assert!(order.into_iter().eq(0..pieces), "{pieces}");
    }
}
