//! Reduce-scatter, with equal blocks or not. Long blocks go the same piece of each at a time.

use core::ops::Range;

use scoll_topo::Shape;
use scoll_topo::pattern::{Hypercube, doublings};

use super::{Batch, Input, allreduce, exchange, reduce, segment_len};
use crate::call::Blocks;
use crate::context::pieces;
use crate::fold::Fold;
use crate::{Context, Result, SpanMut};

/// Every two ranks swap blocks, each in the order of its peers' ranks, so that each follows the
/// tree on its own.
pub(crate) async fn pairwise<'a>(
    cx: Context<'a>,
    input: Input<'a>,
    output: SpanMut<'a>,
) -> Result<()> {
    for piece in pieces(input.longest(), cx.window(Fold::buffers(cx.size()))?) {
        let mut fold =
            Fold::new(cx.args.kernel, cx.scratch(), cx.size(), output.clip(piece.clone()));
        for peer in 0..cx.size() {
            let (data, room) = (input.block(peer).clip(piece.clone()), fold.room());
            if peer == cx.rank() {
                fold.push(data);
            } else {
                exchange(&cx, peer, data, peer, room).await?;
                fold.push(*room);
            }
        }
    }
    Ok(())
}

/// Each block's sum goes round the ring and ends at its rank.
pub(crate) async fn ring<'a>(
    cx: Context<'a>,
    input: Input<'a>,
    output: SpanMut<'a>,
    segment: usize,
) -> Result<()> {
    let (rank, ring) = (cx.rank(), cx.ring());
    let (next, previous) = (ring.ahead(rank, 1), ring.behind(rank, 1));
    let segment = segment_len(&cx, segment, cx.window(2)?);
    let buffers = Blocks::equal(cx.scratch(), segment);
    for piece in pieces(input.longest(), segment) {
        let mut partial = input.block(previous).clip(piece.clone());
        for (step, block) in ring.others(previous).rev().enumerate() {
            let own = input.block(block).clip(piece.clone());
            let room = buffers.block(step % 2).clip(0..own.len());
            exchange(&cx, next, partial, previous, room).await?;
            let sum = if block == rank { output.clip(piece.clone()) } else { room };
            cx.args.combine(*room, own, sum);
            partial = *sum;
        }
        output.clip(piece).copy_from(partial);
    }
    Ok(())
}

/// Which dimension of the hypercube goes first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Halving {
    /// The butterfly, which keeps rank order.
    NearestFirst,
    FarthestFirst,
}

/// The algorithms that first pack the blocks side by side, in an order that suits them.
#[derive(Clone, Copy)]
pub(crate) enum Method {
    /// A linear reduce to rank 0, then a scatter.
    Linear,
    /// A reduce along the tree to rank 0, then a scatter.
    NonOverlapping,
    /// An allreduce, of which each rank keeps its block.
    RecursiveDoubling,
    /// Pairs swap the half that the other keeps.
    Halving(Halving),
    /// Halving round a circle, which takes `ceil(log2 size)` rounds for any size.
    Circulant,
}

/// One piece of every block, packed in scratch memory in numbered places.
struct Packed<'a, F> {
    input: Input<'a>,
    piece: Range<usize>,
    all: SpanMut<'a>,
    /// The ranks whose blocks a place holds.
    ranks_at: F,
}

impl<'a, F: Fn(usize) -> Range<usize>> Packed<'a, F> {
    fn new(
        cx: &mut Context<'a>,
        input: Input<'a>,
        piece: Range<usize>,
        places: usize,
        ranks_at: F,
    ) -> Self {
        let mut len = 0;
        for rank in (0..places).flat_map(&ranks_at) {
            let data = input.block(rank).clip(piece.clone());
            cx.scratch().clip(len..usize::MAX).copy_from(data);
            len += data.len();
        }
        // Every rank must be left with as much scratch memory.
        let all = cx.take_scratch(cx.size() * piece.len()).clip(0..len);
        Self { input, piece, all, ranks_at }
    }

    fn len(&self, ranks: impl Iterator<Item = usize>) -> usize {
        ranks.map(|rank| self.input.block(rank).clip(self.piece.clone()).len()).sum()
    }

    /// `span` divided after the `places` at its front.
    fn split(&self, span: SpanMut<'a>, places: Range<usize>) -> (SpanMut<'a>, SpanMut<'a>) {
        let len = self.len(places.flat_map(&self.ranks_at));
        (span.clip(0..len), span.clip(len..usize::MAX))
    }
}

pub(crate) async fn packed<'a>(
    cx: Context<'a>,
    input: Input<'a>,
    output: SpanMut<'a>,
    method: Method,
) -> Result<()> {
    // The reduces that some methods call need room for a fold or for three segments.
    let buffers = (2 * cx.size()).max(cx.size() + 3);
    for piece in pieces(input.longest(), cx.window(buffers)?) {
        let output = output.clip(piece.clone());
        match method {
            Method::Halving(order) => halving(cx, input, piece, output, order).await?,
            Method::Circulant => circulant(cx, input, piece, output).await?,
            _ => whole_vector(cx, input, piece, output, method).await?,
        }
    }
    Ok(())
}

async fn whole_vector<'a>(
    mut cx: Context<'a>,
    input: Input<'a>,
    piece: Range<usize>,
    output: SpanMut<'a>,
    method: Method,
) -> Result<()> {
    let (rank, size) = (cx.rank(), cx.size());
    let packed = Packed::new(&mut cx, input, piece, size, |place| place..place + 1);
    let all = packed.all;
    match method {
        Method::Linear => reduce::linear(cx, *all, all, 0).await?,
        Method::NonOverlapping => {
            reduce::tree(cx, *all, all, 0, Shape::InOrderBinomial, usize::MAX).await?
        }
        _ => {
            allreduce::recursive_doubling(cx, *all, all).await?;
            output.copy_from(*packed.split(all, 0..rank).1);
            return Ok(());
        }
    }
    if rank != 0 {
        return cx.receive(0, output)?.await;
    }
    output.copy_from(*all);
    let (mut sends, mut rest) = (Batch::new(), packed.split(all, 0..1).1);
    for peer in 1..size {
        let block;
        (block, rest) = packed.split(rest, peer..peer + 1);
        sends.add(cx.send(peer, *block)?).await?;
    }
    sends.finish().await
}

async fn halving<'a>(
    mut cx: Context<'a>,
    input: Input<'a>,
    piece: Range<usize>,
    output: SpanMut<'a>,
    order: Halving,
) -> Result<()> {
    let (rank, cube) = (cx.rank(), Hypercube::new(cx.size()));
    let corner = cube.corner_of(rank);
    // Halving always splits the places by their top bit. Reversing the bits between places and
    // corners makes that the corners' lowest bit.
    let mirror = |index: usize| match order {
        Halving::NearestFirst => {
            index.reverse_bits().unbounded_shr(usize::BITS - cube.corners().ilog2())
        }
        Halving::FarthestFirst => index,
    };
    let ranks_at = |place| cube.leader(mirror(place))..cube.leader(mirror(place) + 1);
    let packed = Packed::new(&mut cx, input, piece, cube.corners(), ranks_at);
    let (mut kept, room) = (packed.all, |len| cx.scratch().clip(0..len));
    if rank != cube.leader(corner) {
        cx.send(cube.leader(corner), *kept)?.await?;
        return cx.receive(cube.leader(corner), output)?.await;
    }
    if let Some(partner) = cube.partner(rank) {
        cx.receive(partner, room(kept.len()))?.await?;
        cx.args.combine(*kept, *room(kept.len()), kept);
    }
    let place = mirror(corner);
    for half in doublings(cube.corners()).rev() {
        let (first, peer) = (place & !(2 * half - 1), cube.leader(mirror(place ^ half)));
        let (lower, upper) = packed.split(kept, first..first + half);
        let given;
        (kept, given) = if place & half == 0 { (lower, upper) } else { (upper, lower) };
        let room = room(kept.len());
        exchange(&cx, peer, *given, peer, room).await?;
        let (left, right) = if peer < rank { (room, kept) } else { (kept, room) };
        cx.args.combine(*left, *right, kept);
    }
    output.copy_from(*kept);
    let Some(partner) = cube.partner(rank) else { return Ok(()) };
    cx.send(partner, *kept.clip(output.len()..usize::MAX))?.await
}

async fn circulant<'a>(
    mut cx: Context<'a>,
    input: Input<'a>,
    piece: Range<usize>,
    output: SpanMut<'a>,
) -> Result<()> {
    let (rank, ring, mut places) = (cx.rank(), cx.ring(), cx.size());
    let ranks_at = |place| ring.ahead(rank, place)..ring.ahead(rank, place) + 1;
    let packed = Packed::new(&mut cx, input, piece, places, ranks_at);
    let mut kept = packed.all;
    while places > 1 {
        let skip = places.div_ceil(2);
        let given;
        (kept, given) = packed.split(kept, 0..skip);
        let sum = packed.split(kept, 0..places - skip).0;
        let room = cx.scratch().clip(0..sum.len());
        exchange(&cx, ring.ahead(rank, skip), *given, ring.behind(rank, skip), room).await?;
        cx.args.combine(*room, *sum, sum);
        places = skip;
    }
    output.copy_from(*kept);
    Ok(())
}
