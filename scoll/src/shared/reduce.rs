//! Reductions and the barrier. Kernels read their operands straight out of the peers' posts, and
//! always along the one tree.

use scoll_topo::pattern::Ring;

use super::exchange::cell;
use super::lanes::Turn;
use super::schedule::Pieces;
use crate::call::Blocks;
use crate::fold::fold;
use crate::{Collective, Result, Span, SpanMut};

/// A rank waits for fewer peers than this at each level of the butterfly. Runs of a power of two
/// are subtrees of the tree, so the levels keep its order.
pub(super) const RADIX: usize = 8;

/// About the bytes that a rank could read in the time of one more hop.
const HOP_BYTES: usize = 8 << 10;

/// Whether [`split`] beats [`butterfly`]. In the one a rank reads about twice the length, and in
/// the other the length from each peer.
#[inline(always)]
pub(super) fn is_long(size: usize, len: usize) -> bool {
    size.saturating_sub(2).saturating_mul(len) > HOP_BYTES
}

/// Who gets the result.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Receivers {
    All,
    Root,
    /// Each rank gets the reduction of those below it, as in a scan.
    Above,
    /// Each rank gets the reduction of its own block.
    Owner,
}

/// A rank's place at one level of the butterfly: among up to [`RADIX`] runs of ranks, each of
/// which knows its own total.
#[derive(Clone, Copy)]
struct Level {
    first: usize,
    /// A run has `1 << shift` ranks, unless it is the team's last.
    shift: u32,
    runs: usize,
    own: usize,
    offset: usize,
    last_rank: usize,
}

impl Level {
    #[inline(always)]
    fn new(size: usize, rank: usize, level: usize) -> Self {
        let shift = level as u32 * RADIX.ilog2();
        let first = rank & !((RADIX << shift) - 1);
        let runs = (((size - 1 - first) >> shift) + 1).min(RADIX);
        Self {
            first,
            shift,
            runs,
            own: (rank - first) >> shift,
            offset: rank & ((1 << shift) - 1),
            last_rank: size - 1,
        }
    }

    /// The rank whose post gives the total of `run`.
    #[inline(always)]
    fn speaker(self, run: usize) -> usize {
        (self.first + (run << self.shift) + self.offset).min(self.last_rank)
    }
}

/// At each level every rank posts the total of its run, and reduces those of the neighbouring
/// runs. Up to [`RADIX`] ranks take a single hop. With no data it is the barrier.
pub(super) async fn butterfly<'a>(
    mut turn: Turn<'a>,
    scratch: SpanMut<'a>,
    receivers: Receivers,
) -> Result<()> {
    turn.begin().await;
    let (args, rank, size) = (turn.args, turn.rank(), turn.size());
    let pieces = Pieces::new(
        args.input.all.len(),
        turn.chunk_bytes().min(turn.fold_bytes()),
        args.element_size(),
    );
    let hops = ((size - 1) | 1).ilog2() as usize / RADIX.ilog2() as usize + 1;
    let top = Level::new(size, rank, hops - 1);
    // At the top level, the runs that this rank reads, and whether anyone reads its own post.
    let (wanted, heard) = match receivers {
        Receivers::Root if rank == args.root_rank() => (top.runs, false),
        Receivers::Root => (0, true),
        Receivers::Above => (top.own, top.own + 1 < top.runs),
        _ => (top.runs, size > 1),
    };
    let schedule = turn.schedule(pieces.count, hops);
    for tick in schedule.ticks() {
        if let Some(round) = schedule.round(tick, 0).filter(|_| heard || hops > 1) {
            let input = args.input.all.clip(pieces.range(round));
            turn.claim(round * hops, input.len()).await?;
            turn.stage(turn.room(round * hops, input.len()), input);
            turn.publish(round * hops, input.len());
        }
        for hop in 0..hops {
            let Some(round) = schedule.round(tick, hop + 1) else { continue };
            let (level, step, is_top) =
                (Level::new(size, rank, hop), round * hops + hop, hop + 1 == hops);
            for run in 0..if is_top { wanted } else { level.runs } {
                if run != level.own {
                    turn.arrival(level.speaker(run), step).await?;
                }
            }
            let piece = pieces.range(round);
            let (input, output) = (args.input.all.clip(piece.clone()), args.output.all.clip(piece));
            if !is_top {
                turn.claim(step + 1, input.len()).await?;
            }
            let total = |run| {
                if hop == 0 && run == level.own {
                    input
                } else {
                    turn.post(level.speaker(run), step)
                }
            };
            if !is_top {
                fold(args, scratch, level.runs, turn.room(step + 1, input.len()), total);
                turn.publish(step + 1, input.len());
            }
            if receivers == Receivers::Above {
                // The prefix within the own run, if there is one yet, follows the lower runs.
                let inner = match (hop, args.collective == Collective::Scan) {
                    (0, inclusive) => inclusive.then_some(input),
                    (_, inclusive) => (inclusive || level.offset > 0).then_some(*output),
                };
                let count = level.own + usize::from(inner.is_some());
                fold(args, scratch, count, output, |run| {
                    inner.filter(|_| run == level.own).unwrap_or_else(|| total(run))
                });
            } else if is_top {
                fold(args, scratch, wanted, output, total);
            }
            if is_top {
                turn.retire(step + 1);
            }
        }
    }
    turn.end(wanted == top.runs);
    Ok(())
}

/// Every rank posts the other ranks' shares, and reduces its own out of their posts. Unless it is
/// the only receiver of that share, it then posts the result.
pub(super) async fn split<'a>(
    mut turn: Turn<'a>,
    scratch: SpanMut<'a>,
    receivers: Receivers,
) -> Result<()> {
    turn.begin().await;
    let (args, rank, size, ring) = (turn.args, turn.rank(), turn.size(), Ring::new(turn.size()));
    let (hops, input) = match receivers {
        Receivers::Owner => (1, args.input),
        _ => (
            2,
            Blocks::equal(
                args.input.all,
                args.input.all.len().div_ceil(size).next_multiple_of(args.element_size()),
            ),
        ),
    };
    let pieces =
        Pieces::new(input.longest(), turn.cell_bytes().min(turn.fold_bytes()), args.element_size());
    let share = |owner, round| -> Span<'a> { input.block(owner).clip(pieces.range(round)) };
    let result = |owner, round| -> SpanMut<'a> {
        let owner = if receivers == Receivers::Owner { 0 } else { owner };
        Blocks::equal(args.output.all, input.longest()).block(owner).clip(pieces.range(round))
    };
    let receives = receivers != Receivers::Root || rank == args.root_rank();
    let schedule = turn.schedule(pieces.count, hops);
    for tick in schedule.ticks() {
        if let Some(round) = schedule.round(tick, 0) {
            let len = (size - 1) * pieces.len;
            turn.claim(round * hops, len).await?;
            for distance in 1..size {
                let room = turn.room(round * hops, len).clip(cell(distance, pieces.len));
                turn.stage(room, share(ring.ahead(rank, distance), round));
            }
            turn.publish(round * hops, len);
        }
        if let Some(round) = schedule.round(tick, 1) {
            let (step, len) = (round * hops, share(rank, round).len());
            for distance in 1..size {
                turn.arrival(ring.behind(rank, distance), step).await?;
            }
            let passes_on = receivers == Receivers::All || !receives;
            if passes_on {
                turn.claim(step + 1, len).await?;
            }
            let sum = if receives { result(rank, round) } else { turn.room(step + 1, len) };
            fold(args, scratch, size, sum, |from| match ring.behind(rank, from) {
                0 => share(rank, round),
                distance => turn.post(from, step).clip(cell(distance, pieces.len)),
            });
            if passes_on {
                if receives {
                    turn.stage(turn.room(step + 1, len), *sum);
                }
                turn.publish(step + 1, len);
            }
        }
        if let Some(round) = schedule.round(tick, hops) {
            for distance in if hops == 2 && receives { 1..size } else { 0..0 } {
                let from = ring.behind(rank, distance);
                turn.arrival(from, round * hops + 1).await?;
                turn.deliver(result(from, round), turn.post(from, round * hops + 1));
            }
            turn.retire((round + 1) * hops);
        }
    }
    turn.end(true);
    Ok(())
}
