//! Allreduce.

use scoll_topo::Shape;
use scoll_topo::pattern::{Hypercube, binomial_parent, binomial_subtree, doublings};

use super::{allgather, bcast, exchange, reduce};
use crate::call::Blocks;
use crate::context::pieces;
use crate::fold::{Fold, fold};
use crate::{Context, Result, Span, SpanMut};

/// A linear reduce to rank 0, then a linear broadcast.
pub(crate) async fn linear<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
) -> Result<()> {
    reduce::linear(cx, input, output, 0).await?;
    bcast::linear(cx, output, 0).await
}

/// A reduce along the in-order binomial tree, which is the tree, then a binomial broadcast.
pub(crate) async fn nonoverlapping<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
    segment: usize,
) -> Result<()> {
    reduce::tree(cx, input, output, 0, Shape::InOrderBinomial, segment).await?;
    bcast::tree(cx, output, 0, Shape::Binomial, segment).await
}

/// Each piece goes up the in-order binomial tree and down again before the next one starts. With
/// one transfer in flight and one buffer, it takes the least memory of those that follow the tree.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would keep its arguments twice")]
pub(crate) fn tree<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
) -> impl Future<Output = Result<()>> {
    async move {
        let subtree = binomial_subtree(cx.rank(), cx.size());
        let children = doublings(subtree.len()).map(|distance| subtree.start + distance);
        for piece in pieces(input.len(), cx.window(1)?) {
            let (mut partial, sum) = (input.clip(piece.clone()), output.clip(piece));
            for child in children.clone() {
                let room = cx.scratch().clip(0..sum.len());
                cx.receive(child, room)?.await?;
                cx.args.combine(partial, *room, sum);
                partial = *sum;
            }
            if let Some(parent) = binomial_parent(cx.rank()) {
                cx.send(parent, partial)?.await?;
                cx.receive(parent, sum)?.await?;
            } else {
                sum.copy_from(partial);
            }
            for child in children.clone().rev() {
                cx.send(child, *sum)?.await?;
            }
        }
        Ok(())
    }
}

/// The corners of a hypercube swap their sums along each dimension. A rank that shares a corner
/// hands its input to the leader first, and gets the result last.
pub(crate) async fn recursive_doubling<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
) -> Result<()> {
    let (rank, cube) = (cx.rank(), Hypercube::new(cx.size()));
    let (corner, partner) = (cube.corner_of(rank), cube.partner(rank));
    for piece in pieces(input.len(), cx.window(1)?) {
        let room = cx.scratch().clip(0..piece.len());
        let (mut partial, sum) = (input.clip(piece.clone()), output.clip(piece));
        if rank != cube.leader(corner) {
            cx.send(cube.leader(corner), partial)?.await?;
            cx.receive(cube.leader(corner), sum)?.await?;
            continue;
        }
        if let Some(partner) = partner {
            cx.receive(partner, room)?.await?;
            cx.args.combine(partial, *room, sum);
            partial = *sum;
        }
        for dimension in doublings(cube.corners()) {
            let peer = cube.leader(corner ^ dimension);
            exchange(&cx, peer, partial, peer, room).await?;
            let (left, right) = if peer < rank { (*room, partial) } else { (partial, *room) };
            cx.args.combine(left, right, sum);
            partial = *sum;
        }
        sum.copy_from(partial);
        if let Some(partner) = partner {
            cx.send(partner, *sum)?.await?;
        }
    }
    Ok(())
}

/// Every rank gathers all inputs, and follows the tree on its own.
pub(crate) async fn allgather_reduce<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
) -> Result<()> {
    let size = cx.size();
    for piece in pieces(input.len(), cx.window(size + Fold::buffers(size))?) {
        let mut cx = cx;
        let all = Blocks::equal(cx.take_scratch(size * piece.len()), piece.len());
        allgather::run(cx, input.clip(piece.clone()), all, allgather::Method::RecursiveDoubling)
            .await?;
        fold(cx.args.kernel, cx.scratch(), size, output.clip(piece), |rank| *all.block(rank));
    }
    Ok(())
}
