//! The exchanges in which the length of a block is known only to its writer and its reader.
//!
//! Each begins with an *opening*: one step that checks those lengths, carries the first bytes of
//! every block, and tells all ranks the longest. What is left then goes as in a call of equal blocks.

use core::ops::Range;

use super::exchange;
use super::pipeline::{among_others, cell, others};
use super::ring::{Audience, LINE, Operation};
use crate::Collective::{Gatherv, Scatterv};
use crate::Span;

/// What leads each cell of an opening post: the length of the block that the cell is from, and of
/// the longest block that the writer knows of.
type Lengths = [u64; 2];
const LENGTHS: usize = size_of::<Lengths>();
/// The most data in a cell of an opening post.
const OPENING_BYTES: usize = 16 << 10;

static_assertions::const_assert!(LENGTHS < LINE);

/// A gatherv, a scatterv, an alltoallv or an alltoallw.
pub(super) async fn exchange(op: &mut Operation<'_>, _: Range<usize>) {
    let (args, rank, size, root) = (op.args, op.rank(), op.size(), op.args.root_rank());
    let (gathers, scatters) = (args.collective == Gatherv, args.collective == Scatterv);
    // The root of a gather alone knows the longest block. So it posts that, and the others read it.
    let writers = if scatters || gathers && rank != root { root..root + 1 } else { 0..size };
    let (cells, longest_cell) = match gathers {
        true => (1, op.limits().fragment),
        false => (size - 1, op.limits().cell),
    };
    let carried = OPENING_BYTES.min(longest_cell - LENGTHS);
    let mut longest = args.input.longest().max(args.output.longest());
    let data = |to| match gathers {
        true if to == root => args.input.all,
        true => Span::EMPTY,
        false => args.input.block(to),
    };
    let room = |from| if scatters { args.output.all } else { args.output.block(from) };

    if !scatters || rank == root {
        let len = LENGTHS + if gathers && rank == root { 0 } else { carried.min(longest) };
        let claim = op.claim(0, cells * len).await;
        let readers = if gathers && rank != root { root..root + 1 } else { 0..size };
        for (index, to) in others(readers.clone(), rank).take(cells).enumerate() {
            let (cell, block) = (claim.room().clip(cell(index, len)), data(to));
            cell.write::<Lengths>(0, [block.len() as u64, longest as u64]);
            op.copy_in(cell.clip(LENGTHS..len), block.clip(0..carried));
        }
        let together = if args.collective.has_root() && rank == root { 0..0 } else { 0..size };
        claim.publish(Audience { readers, together });
        if !gathers || rank == root {
            op.copy_out(room(rank), data(rank).clip(0..carried));
        }
    }
    let mut sent = 0;
    for from in others(writers.clone(), rank) {
        let post = op.wait(from..from + 1, 0).await.of(from);
        let ours = match cells {
            1 => post,
            _ => post.clip(cell(among_others(rank, from), post.len() / cells)),
        };
        let ([block, theirs], room) = (ours.read::<Lengths>(0), room(from));
        (sent, longest) = (block as usize, if scatters { 0 } else { longest }.max(theirs as usize));
        if sent > room.len() || sent < room.len() && !args.has_spare_room {
            return op.refuse_length(from, [room.len(), sent]).await;
        }
        op.copy_out(room, ours.clip(LENGTHS..LENGTHS + sent));
    }
    if writers.len() == size {
        op.heard_from_all(0);
    }
    op.acknowledge(1);

    if longest > carried {
        op.restart();
        match args.collective {
            Gatherv => exchange::gather(op, carried..longest).await,
            Scatterv => exchange::scatter_up_to(op, carried..longest, sent).await,
            _ => exchange::alltoall(op, carried..longest).await,
        }
    }
}
