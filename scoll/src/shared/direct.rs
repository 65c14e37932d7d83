//! The barrier, and reductions in which a rank reads whole operands. Kernels read them straight
//! out of the posts, and always along the one tree.
//!
//! Every rank posts its operand. In a team of one domain, each rank that wants the result reduces
//! all posts. In a larger team, the last rank of each domain to arrive first reduces its domain's
//! posts, and the others read only those totals. So nobody waits for a leader to be scheduled, and
//! a rank reads about `p / 8` posts. It is a combining tree of two levels (Yew, Tzeng and Lawrie,
//! 1987).

use core::ops::Range;

use super::form::Form;
use super::pipeline::{Pieces, Pipeline, among_others, cell, others, readers_and_pieces};
use super::ring::{Audience, Operation};
use super::vector;
use crate::Collective::Scan;
use crate::fold::fold;

/// The columns that a reader of all operands waits for.
#[inline(always)]
fn operands<F: Form>(op: &Operation<'_, F>) -> Range<usize> {
    if op.has_totals() { op.totals() } else { 0..op.size() }
}

/// Who waits for a rank's own post. With several domains nobody does: the last to arrive finds it.
#[inline(always)]
fn audience<F: Form>(op: &Operation<'_, F>, readers: Range<usize>) -> Audience {
    match op.has_totals() {
        true => Audience { readers: 0..0, together: 0..0 },
        false => Audience { readers, together: 0..op.size() },
    }
}

/// Publishes the total of this rank's domain for `step`, if the rank is the last of it to arrive.
async fn combine_domain<F: Form>(
    op: &Operation<'_, F>,
    step: usize,
    len: usize,
    readers: Range<usize>,
) {
    let Some(claim) = op.claim_total(step, len).await else { return };
    let members = op.domains().members(op.domains().of(op.rank()));
    let posts = op.wait(others(members.clone(), op.rank()), step).await;
    if len > 0 {
        let operand = |index| posts.of(members.start + index);
        fold(op.args.kernel, op.scratch, members.len(), claim.room(), operand);
    }
    claim.publish(Audience { readers, together: op.totals() });
}

#[inline(always)]
pub(super) fn barrier<F: Form>(
    op: &mut Operation<'_, F>,
    _: Range<usize>,
) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        let size = op.size();
        op.claim(0, 0).await.publish(audience(op, 0..size));
        if op.has_totals() {
            combine_domain(op, 0, 0, 0..size).await;
        }
        op.wait(others(operands(op), op.rank()), 0).await;
        op.heard_from_all(0);
        op.acknowledge(1);
    }
}

/// An allreduce, a reduce, or in a team of several domains a reduce-scatter.
#[inline(always)]
pub(super) fn reduce<F: Form>(
    op: &mut Operation<'_, F>,
    bytes: Range<usize>,
) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        let (args, rank, has_totals) = (op.args, op.rank(), op.has_totals());
        let (readers, pieces) = readers_and_pieces(op, bytes, op.limits().operand);
        let writes = has_totals || readers != (rank..rank + 1);
        let mut pipeline = Pipeline::new(op, pieces.count);
        while let Some((posted, read)) = pipeline.next() {
            if let Some(round) = posted.filter(|_| writes) {
                let piece = pieces.get(round);
                let claim = op.claim(round, piece.len()).await;
                vector::copy_in(op, claim.room(), piece.clone());
                claim.publish(audience(op, readers.clone()));
                if has_totals {
                    combine_domain(op, round, piece.len(), readers.clone()).await;
                }
            }
            let Some(round) = read else { continue };
            if readers.contains(&rank) {
                let columns = operands(op);
                let posts = op.wait(others(columns.clone(), rank), round).await;
                let piece = pieces.get(round);
                let (part, of_output) = vector::overlap(&piece, &vector::wanted(op));
                fold(
                    args.kernel,
                    op.scratch,
                    columns.len(),
                    args.output.all.clip(of_output),
                    #[inline(always)]
                    |index| match columns.start + index {
                        own if own == rank => args.input.all.clip(piece.clone()),
                        column => posts.part(column, part.clone()),
                    },
                );
                op.heard_from_all(pipeline.acknowledged_before(round));
            }
            op.acknowledge(round + 1);
        }
    }
}

/// A scan or an exscan in a team of one domain: each rank reduces the posts of those below it.
#[inline(always)]
pub(super) fn scan<F: Form>(
    op: &mut Operation<'_, F>,
    bytes: Range<usize>,
) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        let (args, rank, size) = (op.args, op.rank(), op.size());
        let pieces = Pieces::one_way(op, bytes, op.limits().operand);
        // No rank waits for a higher one, so the lower ones get ahead by themselves.
        for round in 0..pieces.count {
            let input = args.input.all.clip(pieces.get(round));
            if rank + 1 < size {
                let claim = op.claim(round, input.len()).await;
                op.copy_in(claim.room(), input);
                claim.publish(Audience { readers: rank + 1..size, together: 0..0 });
            }
            let posts = op.wait(0..rank, round).await;
            let output = args.output.all.clip(pieces.get(round));
            match rank + usize::from(op.collective() == Scan) {
                1 => op.copy_out(output, if rank == 0 { input } else { posts.of(0) }),
                count => fold(
                    args.kernel,
                    op.scratch,
                    count,
                    output,
                    #[inline(always)]
                    |from| if from == rank { input } else { posts.of(from) },
                ),
            }
            if rank + 1 == size {
                op.heard_from_all(round);
            }
            op.acknowledge(round + 1);
        }
    }
}

/// A reduce-scatter in a team of one domain. A post has a cell for each other rank, with a piece of
/// that rank's block.
#[inline(always)]
pub(super) fn reduce_scatter<F: Form>(
    op: &mut Operation<'_, F>,
    bytes: Range<usize>,
) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        let (args, rank, size) = (op.args, op.rank(), op.size());
        let pieces = Pieces::new(op, bytes, op.limits().cell.min(op.limits().operand));
        let mut pipeline = Pipeline::new(op, pieces.count);
        while let Some((posted, read)) = pipeline.next() {
            if let Some(round) = posted {
                let claim = op.claim(round, (size - 1) * pieces.len).await;
                for to in others(0..size, rank) {
                    let room = claim.room().clip(cell(among_others(to, rank), pieces.len));
                    op.copy_in(room, args.input.block(to).clip(pieces.get(round)));
                }
                claim.publish(Audience { readers: 0..size, together: 0..size });
            }
            let Some(round) = read else { continue };
            let posts = op.wait(others(0..size, rank), round).await;
            let piece = pieces.get(round);
            fold(
                args.kernel,
                op.scratch,
                size,
                args.output.all.clip(piece.clone()),
                #[inline(always)]
                |from| match from == rank {
                    true => args.input.block(rank).clip(piece.clone()),
                    false => posts.part(from, cell(among_others(rank, from), pieces.len)),
                },
            );
            op.heard_from_all(pipeline.acknowledged_before(round));
            op.acknowledge(round + 1);
        }
    }
}
