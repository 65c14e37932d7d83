//! The collectives that only move data. Each byte is copied into a post once, and out of it by
//! every rank that wants it, so a line crosses to each cache at most once.
//!
//! Each function moves these `bytes` of every block. Their end is that of the longest block, which
//! all ranks must know.

use core::ops::Range;

use super::form::Form;
use super::pipeline::{Pieces, Pipeline, among_others, cell, others, readers_and_pieces};
use super::ring::{Audience, Operation};
use super::tournament::{partner, turns};

#[inline(always)]
pub(super) fn bcast<F: Form>(
    op: &mut Operation<'_, F>,
    bytes: Range<usize>,
) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        let (args, root) = (op.args, op.args.root_rank());
        let pieces = Pieces::one_way(op, bytes, op.limits().fragment);
        for round in 0..pieces.count {
            let piece = pieces.get(round);
            if op.rank() == root {
                let claim = op.claim(round, piece.len()).await;
                op.copy_in(claim.room(), args.input.all.clip(piece));
                claim.publish(Audience { readers: 0..op.size(), together: 0..0 });
            } else {
                let posts = op.wait(root..root + 1, round).await;
                op.copy_out(args.output.all.clip(piece), posts.of(root));
            }
            op.acknowledge(round + 1);
        }
    }
}

/// A gather, or with no root an allgather.
#[inline(always)]
pub(super) fn gather<F: Form>(
    op: &mut Operation<'_, F>,
    bytes: Range<usize>,
) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        let (args, rank, size) = (op.args, op.rank(), op.size());
        let (readers, pieces) = readers_and_pieces(op, bytes, op.limits().fragment);
        let mut pipeline = Pipeline::new(op, pieces.count);
        while let Some((posted, read)) = pipeline.next() {
            if let Some(round) = posted {
                let data = args.input.all.clip(pieces.get(round));
                if readers != (rank..rank + 1) {
                    let claim = op.claim(round, data.len()).await;
                    op.copy_in(claim.room(), data);
                    claim.publish(Audience { readers: readers.clone(), together: 0..size });
                }
                // The post is on its way meanwhile, and the input is in the cache.
                if readers.contains(&rank) {
                    op.copy_out(args.output.block(rank).clip(pieces.get(round)), data);
                }
            }
            let Some(round) = read else { continue };
            if readers.contains(&rank) {
                for from in others(0..size, rank) {
                    let posts = op.wait(from..from + 1, round).await;
                    op.copy_out(args.output.block(from).clip(pieces.get(round)), posts.of(from));
                }
                op.heard_from_all(pipeline.acknowledged_before(round));
            }
            op.acknowledge(round + 1);
        }
    }
}

/// How the cells of one piece, one for each of several readers, are shared out among posts. A cell
/// is never cut to fit more into a fragment, so a large team takes more posts and not shorter copies.
#[derive(Clone, Copy)]
struct Batches {
    cells: usize,
    /// The most cells in a post.
    width: usize,
    count: usize,
}

impl Batches {
    #[inline(always)]
    fn new<F: Form>(op: &Operation<'_, F>, cells: usize, len: usize) -> Self {
        if F::SHORT.is_some() || cells * len <= op.limits().fragment {
            return Self { cells, width: cells, count: 1 };
        }
        let width = op.limits().fragment / len;
        Self { cells, width, count: cells.div_ceil(width) }
    }

    /// The piece that a round moves, and the cells of it.
    #[inline(always)]
    fn of_round(&self, round: usize) -> (usize, Range<usize>) {
        if self.count == 1 {
            return (round, 0..self.cells);
        }
        let first = round % self.count * self.width;
        (round / self.count, first..self.cells.min(first + self.width))
    }
}

#[inline(always)]
pub(super) fn scatter<F: Form>(
    op: &mut Operation<'_, F>,
    bytes: Range<usize>,
) -> impl Future<Output = ()> {
    scatter_up_to(op, bytes, usize::MAX)
}

/// A scatter in which this rank takes no more than `sent` bytes, the length of its block at the root.
#[inline(always)]
pub(super) fn scatter_up_to<F: Form>(
    op: &mut Operation<'_, F>,
    bytes: Range<usize>,
    sent: usize,
) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        let (args, rank, size, root) = (op.args, op.rank(), op.size(), op.args.root_rank());
        let pieces = Pieces::one_way(op, bytes.clone(), op.limits().fragment);
        let batches = Batches::new(op, size - 1, pieces.len);
        let own_cell = among_others(rank, root);
        for round in 0..pieces.count * batches.count {
            let (piece, cells) = batches.of_round(round);
            let piece = pieces.get(piece);
            if rank == root {
                let claim = op.claim(round, cells.len() * pieces.len).await;
                for (index, other) in cells.clone().enumerate() {
                    let block = args.input.block(other + usize::from(other >= root));
                    op.copy_in(
                        claim.room().clip(cell(index, pieces.len)),
                        block.clip(piece.clone()),
                    );
                }
                let readers =
                    if round == 0 { 0..size } else { cells.start..size.min(cells.end + 1) };
                claim.publish(Audience { readers, together: 0..0 });
            } else if cells.contains(&own_cell) {
                let posts = op.wait(root..root + 1, round).await;
                let data = posts.part(root, cell(own_cell - cells.start, pieces.len));
                op.copy_out(args.output.all.clip(0..sent).clip(piece), data);
            } else if round == 0 {
                // If the root makes another call, it may never come to this rank's round.
                op.wait(root..root + 1, round).await;
            }
            op.acknowledge(round + 1);
        }
        if rank == root {
            op.copy_out(args.output.all.clip(bytes.clone()), args.input.block(root).clip(bytes));
        }
    }
}

/// Two ranks swap their blocks in the same round. So a rank that works in place has posted a piece
/// before it overwrites it.
#[inline(always)]
pub(super) fn alltoall<F: Form>(
    op: &mut Operation<'_, F>,
    bytes: Range<usize>,
) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        let (args, rank, size) = (op.args, op.rank(), op.size());
        let pieces = Pieces::new(op, bytes, op.limits().fragment);
        let batches = Batches::new(op, turns(size), pieces.len);
        let mut pipeline = Pipeline::new(op, pieces.count * batches.count);
        while let Some((posted, read)) = pipeline.next() {
            if let Some(round) = posted {
                let (piece, turns) = batches.of_round(round);
                let piece = pieces.get(piece);
                let claim = op.claim(round, turns.len() * pieces.len).await;
                for (index, turn) in turns.clone().enumerate() {
                    let to = partner(size, rank, turn);
                    if to != rank {
                        let room = claim.room().clip(cell(index, pieces.len));
                        op.copy_in(room, args.input.block(to).clip(piece.clone()));
                    }
                }
                claim.publish(Audience { readers: 0..size, together: 0..size });
                if turns.start == 0 {
                    let own = args.input.block(rank).clip(piece.clone());
                    op.copy_out(args.output.block(rank).clip(piece), own);
                }
            }
            let Some(round) = read else { continue };
            let (piece, turns) = batches.of_round(round);
            for (index, turn) in turns.clone().enumerate() {
                let from = partner(size, rank, turn);
                if from != rank {
                    let data =
                        op.wait(from..from + 1, round).await.part(from, cell(index, pieces.len));
                    op.copy_out(args.output.block(from).clip(pieces.get(piece)), data);
                }
            }
            if turns.end == batches.cells {
                op.heard_from_all(pipeline.acknowledged_before(round + 1 - batches.count));
            }
            op.acknowledge(round + 1);
        }
    }
}
