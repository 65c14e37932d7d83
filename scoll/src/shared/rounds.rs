//! Cuts a call into pieces, and takes the rounds of its [pipeline](super::pipeline).

use core::future::poll_fn;
use core::task::Poll;

use super::board::{CHUNKS, LINE};
use super::lanes::{RETIRE_EVERY, Stall, Turn};
use super::pipeline::{MAX_HOPS, SHORTEST_PIECE, Stage, Stages};
use crate::Result;

/// The most steps between a rank's oldest unfinished one and its newest post. Any more, and all
/// ranks could be waiting for room.
const WINDOW: usize = CHUNKS - RETIRE_EVERY as usize;

static_assertions::const_assert!((MAX_HOPS + 1) * MAX_HOPS <= WINDOW);

/// Enough rounds for the writer's and the reader's work to overlap.
const FEWEST_ROUNDS: usize = 4;
/// A call of many pieces takes them in at least so many [runs](piece_of).
const FEWEST_RUNS: usize = 8;
/// Ranks that all write and read need not keep in step within this many rounds, if each has a core and
/// if they take turns.
const SLACK: [usize; 2] = [4, 6];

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

/// How far a call's rounds are. In an `async fn` a round would take half as many instructions again.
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
