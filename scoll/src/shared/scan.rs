//! Long scans, in which each rank does only a few of the reductions below it.

use core::ops::Range;

use super::driver::Driver;
use super::lanes::Turn;
use super::pipeline::{Stage, Stages};
use super::reduce::{self, ABOVE, Butterfly};
use crate::fold::subtrees_below;
use crate::{Collective, Span};

/// Hands the algorithm for a scan or an exscan to `driver`.
#[inline(always)]
pub(super) fn dispatch<'a, D: Driver<'a>>(turn: Turn<'a>, driver: D) -> D::Output {
    if reduce::is_long(&turn, ABOVE) {
        driver.drive(turn, Fenwick)
    } else {
        driver.drive(turn, Butterfly::<ABOVE>)
    }
}

/// Each rank posts the total of the largest subtree that ends with it, as in a Fenwick tree. What
/// lies below a rank is then one post for each bit that is set in its number.
struct Fenwick;

/// How many of the subtrees below this rank lie within the one that it posts. The last posts none.
fn merged(turn: &Turn<'_>) -> usize {
    if is_last(turn) { 0 } else { turn.rank().trailing_ones() as usize }
}

fn is_last(turn: &Turn<'_>) -> bool {
    turn.rank() + 1 == turn.size()
}

/// A rank is the first to read the post of the one before it, which tells how far that is.
fn measured<'a>(turn: &Turn<'_>, from: usize, post: Span<'a>) -> Span<'a> {
    if from + 1 == turn.rank() {
        turn.measure_distance(post);
    }
    post
}

impl Stages for Fenwick {
    const ONE_WAY: bool = true;
    const RELAYS: bool = true;

    fn bytes(&self, turn: &Turn<'_>) -> Range<usize> {
        0..turn.args.input.all.len()
    }

    fn longest_piece(&self, turn: &Turn<'_>) -> usize {
        turn.chunk_bytes().min(turn.fold_bytes())
    }

    fn post_len(&self, stage: &Stage<'_, '_>) -> Option<usize> {
        (stage.index == 0 && !is_last(stage.turn)).then_some(stage.len)
    }

    fn sources(&self, stage: &Stage<'_, '_>) -> impl Iterator<Item = usize> {
        subtrees_below(stage.turn.rank()).take(if stage.index == 0 {
            merged(stage.turn)
        } else {
            usize::MAX
        })
    }

    fn work(&self, stage: &Stage<'_, '_>) {
        let (turn, args) = (stage.turn, stage.turn.args);
        let input = args.input.all.clip(stage.piece.clone());
        if stage.index == 0 {
            return stage.publish(self, |post| {
                let room = if turn.is_slow_to_write(*post) {
                    turn.scratch.clip(0..post.len())
                } else {
                    post
                };
                let total = self.sources(stage).fold(input, |sum, from| {
                    turn.combine(measured(turn, from, stage.relayed(from)), sum, room);
                    *room
                });
                if total.as_ptr() != post.as_ptr() {
                    turn.stage(post, total);
                }
            });
        }
        let (own, covered) = match merged(turn) {
            _ if args.collective == Collective::Exscan => (None, 0),
            0 => (Some(input), 0),
            merged => (Some(stage.read(turn.rank())), merged),
        };
        let lower =
            self.sources(stage).skip(covered).map(|from| measured(turn, from, stage.read(from)));
        let (mut operands, room) = (own.into_iter().chain(lower), turn.scratch.clip(0..stage.len));
        let Some(mut sum) = operands.next() else { return };
        let output = args.output.all.clip(stage.piece.clone());
        let Some(mut left) = operands.next() else { return turn.deliver(output, sum) };
        for lower in operands {
            turn.combine(left, sum, room);
            (left, sum) = (lower, *room);
        }
        turn.deliver_fold(output, 2, |index| [left, sum][index]);
    }

    fn hears_from_all(&self, turn: &Turn<'_>) -> bool {
        is_last(turn)
    }
}
