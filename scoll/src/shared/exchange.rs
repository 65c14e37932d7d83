//! The collectives that only move data. Each byte is copied into a post once, and out of it by
//! every rank that wants it.

use core::ops::Range;

use super::lanes::Turn;
use super::pipeline::{Stage, Stages};
use super::pull;
use crate::{Args, Result, Span, SpanMut};

/// Who writes for whom.
pub(super) trait Route: Copy {
    const FROM_ROOT: bool = false;
    const TO_ROOT: bool = false;
    /// Whether a post has a cell for each other rank, or one for all.
    const PERSONAL: bool = false;
    const IS_BCAST: bool = Self::FROM_ROOT && !Self::PERSONAL;

    #[inline(always)]
    fn data<'a>(args: &Args<'a>, to: usize) -> Span<'a> {
        if Self::PERSONAL { args.input.block(to) } else { args.input.all }
    }

    #[inline(always)]
    fn room<'a>(args: &Args<'a>, from: usize) -> SpanMut<'a> {
        if Self::FROM_ROOT { args.output.all } else { args.output.block(from) }
    }

    #[inline(always)]
    fn writes(turn: &Turn<'_>) -> bool {
        let is_root = turn.is_root();
        turn.size() > 1 && if Self::FROM_ROOT { is_root } else { !(Self::TO_ROOT && is_root) }
    }

    /// How far behind this rank, round the ring, the ranks are that write for it.
    #[inline(always)]
    fn writers(turn: &Turn<'_>) -> Range<usize> {
        match turn.ring().behind(turn.rank(), turn.args.root_rank()) {
            // In this form the compiler sees that a pair needs no loop.
            _ if Self::FROM_ROOT && turn.size() == 2 => 1..2 - usize::from(turn.is_root()),
            root if Self::FROM_ROOT => root.max(1)..root + 1,
            _ if Self::TO_ROOT && !turn.is_root() => 1..1,
            _ => 1..turn.size(),
        }
    }

    /// Whether what a rank receives takes the place of what it has yet to send.
    #[inline(always)]
    fn overwrites_input(turn: &Turn<'_>) -> bool {
        Self::PERSONAL && !Self::FROM_ROOT && turn.args.in_place
    }

    #[inline(always)]
    fn cells(turn: &Turn<'_>) -> usize {
        if Self::PERSONAL { turn.size() - 1 } else { 1 }
    }

    #[inline(always)]
    fn longest_cell(turn: &Turn<'_>) -> usize {
        if Self::PERSONAL { turn.cell_bytes() } else { turn.chunk_bytes() }
    }

    /// Publishes a post with cells of `len` bytes, each of which `fill` writes from its readers' block.
    #[inline(always)]
    fn publish_cells<'a>(
        stage: &Stage<'_, 'a>,
        stages: &impl Stages,
        len: usize,
        fill: impl Fn(SpanMut<'a>, Span<'a>),
    ) {
        let turn = stage.turn;
        stage.publish(
            stages,
            #[inline(always)]
            |post| {
                for distance in 1..Self::cells(turn) + 1 {
                    let block = Self::data(turn.args, turn.ring().ahead(turn.rank(), distance));
                    fill(post.clip(cell(distance, len)), block);
                }
            },
        );
    }

    /// Copies a part of the block that this rank has for itself, if it has one.
    #[inline(always)]
    fn keep_own(turn: &Turn<'_>, part: Range<usize>) {
        let (args, rank) = (turn.args, turn.rank());
        if !(Self::FROM_ROOT || Self::TO_ROOT) || turn.is_root() && !Self::IS_BCAST {
            turn.deliver(
                Self::room(args, rank).clip(part.clone()),
                Self::data(args, rank).clip(part),
            );
        }
    }
}

macro_rules! routes {
    ($($name:ident $($flag:ident)*;)*) => {$(
        #[derive(Clone, Copy)]
        pub(super) struct $name;

        impl Route for $name {
            $(const $flag: bool = true;)*
        }
    )*};
}

routes! {
    Bcast FROM_ROOT;
    Gather TO_ROOT;
    Scatter FROM_ROOT PERSONAL;
    Allgather;
    Alltoall PERSONAL;
}

/// The part of a post that is for the rank `distance` ahead of its writer.
#[inline(always)]
pub(super) fn cell(distance: usize, len: usize) -> Range<usize> {
    (distance - 1) * len..distance * len
}

/// The ranks at these distances behind the caller.
#[inline(always)]
pub(super) fn behind(
    turn: &Turn<'_>,
    distances: Range<usize>,
) -> impl Iterator<Item = usize> + use<> {
    let (ring, rank) = (turn.ring(), turn.rank());
    distances.map(move |distance| ring.behind(rank, distance))
}

/// Moves these bytes of every block. Their end is that of the longest block, which all must know.
pub(super) struct Exchange<R>(pub(super) R, pub(super) Range<usize>);

impl<R: Route> Stages for Exchange<R> {
    const ONE_WAY: bool = R::FROM_ROOT || R::TO_ROOT;

    #[inline(always)]
    fn bytes(&self, _: &Turn<'_>) -> Range<usize> {
        self.1.clone()
    }

    #[inline(always)]
    fn longest_piece(&self, turn: &Turn<'_>) -> usize {
        R::longest_cell(turn)
    }

    #[inline(always)]
    fn post_len(&self, stage: &Stage<'_, '_>) -> Option<usize> {
        (stage.index == 0 && R::writes(stage.turn)).then(|| R::cells(stage.turn) * stage.len)
    }

    #[inline(always)]
    fn sources(&self, stage: &Stage<'_, '_>) -> impl Iterator<Item = usize> {
        behind(stage.turn, R::writers(stage.turn))
    }

    #[inline(always)]
    fn work(&self, stage: &Stage<'_, '_>) {
        let (turn, args) = (stage.turn, stage.turn.args);
        if stage.index == 0 {
            R::publish_cells(
                stage,
                self,
                stage.len,
                #[inline(always)]
                |cell, block| turn.stage(cell, block.clip(stage.piece.clone())),
            );
            // This is done while the post is on its way, and while the input is in the cache. The
            // root of a gather would only wait at first, so it does it all then.
            if R::TO_ROOT && stage.is_first {
                R::keep_own(turn, self.1.clone());
            } else if !Self::ONE_WAY {
                R::keep_own(turn, stage.piece.clone());
            }
            return;
        }
        for distance in R::writers(turn) {
            let from = turn.ring().behind(turn.rank(), distance);
            let ours =
                stage.read_part(from, cell(if R::PERSONAL { distance } else { 1 }, stage.len));
            turn.deliver(R::room(args, from).clip(stage.piece.clone()), ours);
        }
    }

    #[inline(always)]
    fn joins(&self, turn: &Turn<'_>, len: usize) -> bool {
        !Self::ONE_WAY && turn.interleaves(len)
    }

    /// Only a pair's do.
    fn work_together<'a>(&self, writing: &Stage<'_, 'a>, reading: Option<&Stage<'_, 'a>>) {
        let (turn, rank) = (writing.turn, writing.turn.rank());
        let room = |stage: &Stage<'_, '_>, from| R::room(turn.args, from).clip(stage.piece.clone());
        let [own, sent] =
            [rank, 1 - rank].map(|to| R::data(turn.args, to).clip(writing.piece.clone()));
        let arrived = reading.map(|stage| (room(stage, 1 - rank), stage.read(1 - rank)));
        let delivered = [Some((room(writing, rank), own)), arrived];
        writing.publish(self, |post| turn.interleave((post, sent), delivered));
    }

    fn run(&self, turn: &Turn<'_>) -> impl Future<Output = Result<()>> {
        pull::or_stage(turn, self)
    }

    /// The root of a scatter serves itself last.
    #[inline(always)]
    fn finish(&self, turn: &Turn<'_>) {
        if R::FROM_ROOT {
            R::keep_own(turn, self.1.clone());
        }
        if Self::ONE_WAY && !R::PERSONAL && R::writes(turn) {
            turn.push_out();
        }
    }

    #[inline(always)]
    fn hears_from_all(&self, turn: &Turn<'_>) -> bool {
        R::writers(turn).len() == turn.size() - 1
    }
}
