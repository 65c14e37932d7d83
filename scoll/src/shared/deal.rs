//! Long scatters and alltoalls. A post that is shared out among many readers has only a short cell
//! for each, and short copies are slow. So here each post is for one reader, and a writer *deals* one
//! whole block after the other, round the ring.

use core::ops::Range;

use super::board::CHUNKS;
use super::exchange::{Exchange, Route, behind};
use super::lanes::Turn;
use super::pipeline::{Stage, Stages};

pub(super) struct Deal<'e, R>(&'e Exchange<R>);

impl<'e, R: Route> Deal<'e, R> {
    /// The same exchange, if dealing suits it.
    #[inline(always)]
    pub(super) fn of(turn: &Turn<'_>, exchange: &'e Exchange<R>) -> Option<Self> {
        // Each block takes a step however short it is, and a large team has too many for one turn.
        let least = turn.chunk_bytes() / if turn.size() <= CHUNKS / 2 { 4 } else { 2 };
        let suits = R::PERSONAL
            && turn.size() > 2
            && !R::overwrites_input(turn)
            && exchange.bytes(turn).len() >= least;
        suits.then_some(Self(exchange))
    }
}

/// How far ahead of its writer the reader of a stage's piece is.
fn distance(stage: &Stage<'_, '_>) -> usize {
    stage.lap + 1
}

impl<R: Route> Stages for Deal<'_, R> {
    const ONE_WAY: bool = Exchange::<R>::ONE_WAY;

    fn laps(&self, turn: &Turn<'_>) -> usize {
        turn.size() - 1
    }

    fn bytes(&self, turn: &Turn<'_>) -> Range<usize> {
        self.0.bytes(turn)
    }

    fn longest_piece(&self, turn: &Turn<'_>) -> usize {
        turn.chunk_bytes()
    }

    fn post_len(&self, stage: &Stage<'_, '_>) -> Option<usize> {
        (stage.index == 0 && R::writes(stage.turn)).then_some(stage.len)
    }

    /// A reader follows a root until it is served. So it compares their signatures in the first
    /// round, and does not go to sleep while the root is busy with others.
    fn sources(&self, stage: &Stage<'_, '_>) -> impl Iterator<Item = usize> {
        let (writers, distance) = (R::writers(stage.turn), distance(stage));
        let end = if R::FROM_ROOT { writers.end } else { distance + 1 };
        behind(stage.turn, distance.max(writers.start)..end)
    }

    fn work(&self, stage: &Stage<'_, '_>) {
        let (turn, distance, piece) = (stage.turn, distance(stage), stage.piece.clone());
        if stage.index == 0 {
            let block = R::data(turn.args, turn.ring().ahead(turn.rank(), distance));
            stage.publish(self, |post| turn.stage(post, block.clip(piece)));
        } else if R::writers(turn).contains(&distance) {
            let from = turn.ring().behind(turn.rank(), distance);
            turn.deliver(R::room(turn.args, from).clip(piece), stage.read(from));
        }
    }

    fn finish(&self, turn: &Turn<'_>) {
        R::keep_own(turn, self.bytes(turn));
    }

    fn hears_from_all(&self, turn: &Turn<'_>) -> bool {
        self.0.hears_from_all(turn)
    }
}
