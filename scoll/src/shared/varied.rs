//! The exchanges in which the length of a block is known only to its writer and its reader.
//!
//! Each begins with an *opening*: one step that checks those lengths, carries the first bytes of
//! every block, and tells all ranks the longest. What is left then goes as in a call of equal blocks.

use core::future::pending;
use core::ops::Range;
use core::task::Poll;

use super::exchange;
use super::form::Form;
use super::limits::LINE;
use super::pipeline::{among_others, cell, others};
use super::ring::{Audience, Operation, poll_once};
use crate::Collective::{Gatherv, Scatterv};
use crate::{Span, SpanMut};

/// What leads each cell of an opening post: the length of the block that the cell is from, and of
/// the longest block that the writer knows of.
type Lengths = [u64; 2];
const LENGTHS: usize = size_of::<Lengths>();
/// The most data in a cell of an opening post.
const OPENING_BYTES: usize = 16 << 10;

static_assertions::const_assert!(LENGTHS < LINE);

/// A gatherv, a scatterv, an alltoallv or an alltoallw.
#[inline(always)]
pub(super) fn exchange<F: Form>(
    op: &mut Operation<'_, F>,
    _: Range<usize>,
) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        let (args, rank, size, root) = (op.args, op.rank(), op.size(), op.args.root_rank());
        let (gathers, scatters) = (op.collective() == Gatherv, op.collective() == Scatterv);
        // The root of a gather alone knows the longest block. So it posts that, and the others read it.
        let writers = if scatters || gathers && rank != root { root..root + 1 } else { 0..size };
        let (cells, longest_cell) = match gathers {
            true => (1, op.limits().fragment),
            false => (size - 1, op.limits().cell),
        };
        let carried = OPENING_BYTES.min(longest_cell - LENGTHS);
        let mut longest = args.input.longest().max(args.output.longest());

        if !scatters || rank == root {
            let len = LENGTHS + if gathers && rank == root { 0 } else { carried.min(longest) };
            let claim = op.claim(0, cells * len).await;
            let readers = if gathers && rank != root { root..root + 1 } else { 0..size };
            for (index, to) in others(readers.clone(), rank).take(cells).enumerate() {
                let (cell, block) = (claim.room().clip(cell(index, len)), data(op, to));
                cell.write::<Lengths>(0, [block.len() as u64, longest as u64]);
                op.copy_in(cell.clip(LENGTHS..len), block.clip(0..carried));
            }
            let together = if op.collective().has_root() && rank == root { 0..0 } else { 0..size };
            claim.publish(Audience { readers, together });
            if !gathers || rank == root {
                op.copy_out(room(op, rank), data(op, rank).clip(0..carried));
            }
        }
        let mut sent = 0;
        for from in others(writers.clone(), rank) {
            let post = op.wait(from..from + 1, 0).await.of(from);
            let ours = match cells {
                1 => post,
                _ => post.clip(cell(among_others(rank, from), post.len() / cells)),
            };
            let ([block, theirs], room) = (ours.read::<Lengths>(0), room(op, from));
            (sent, longest) =
                (block as usize, if scatters { 0 } else { longest }.max(theirs as usize));
            if sent > room.len() || sent < room.len() && !args.has_spare_room {
                return op.refuse_length(from, [room.len(), sent]).await;
            }
            op.copy_out(room, ours.clip(LENGTHS..LENGTHS + sent));
        }
        if writers.len() == size {
            op.heard_from_all(0);
        }
        op.acknowledge(1);

        if longest <= carried {
            return;
        }
        if F::SHORT.is_none() {
            move_rest(op.rest(), carried..longest, sent).await;
        } else if move_rest_now(op.rest(), carried..longest, sent).is_pending() {
            pending().await
        }
    }
}

/// The block that this rank sends to another.
#[inline(always)]
fn data<'a, F: Form>(op: &Operation<'a, F>, to: usize) -> Span<'a> {
    match op.collective() {
        Gatherv if to == op.args.root_rank() => op.args.input.all,
        Gatherv => Span::EMPTY,
        _ => op.args.input.block(to),
    }
}

/// Where this rank receives the block of another.
#[inline(always)]
fn room<'a, F: Form>(op: &Operation<'a, F>, from: usize) -> SpanMut<'a> {
    if op.collective() == Scatterv { op.args.output.all } else { op.args.output.block(from) }
}

/// Moves the `bytes` of every block that the opening has not carried.
async fn move_rest(mut op: Operation<'_>, bytes: Range<usize>, sent: usize) {
    match op.collective() {
        Gatherv => exchange::gather(&mut op, bytes).await,
        Scatterv => exchange::scatter_up_to(&mut op, bytes, sent).await,
        _ => exchange::alltoall(&mut op, bytes).await,
    }
}

/// Keeps the rest of a blocking call out of the code of its opening.
#[inline(never)]
fn move_rest_now(op: Operation<'_>, bytes: Range<usize>, sent: usize) -> Poll<()> {
    poll_once(move_rest(op, bytes, sent))
}
