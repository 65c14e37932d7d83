//! Gather and scatter, which mirror each other.

use core::ops::Range;
use core::pin::pin;

use scoll_topo::pattern::binomial_subtree;
use scoll_topo::{Node, Shape};

use super::{Batch, Input, Output, while_copying};
use crate::context::pieces;
use crate::{Context, Result, Span, SpanMut};

/// Every peer, starting after the caller.
fn peers(cx: &Context<'_>) -> impl Iterator<Item = usize> + use<> {
    let (ring, own) = (cx.ring(), cx.own());
    let first = own.map_or(0, |_| 1);
    (first..cx.size()).map(move |distance| ring.ahead(own.unwrap_or(0), distance))
}

/// Receives `room(peer)` from every peer. With `invite`, one at a time and only when asked, so
/// that the caller is never flooded.
pub(super) async fn gather_each<'a>(
    cx: Context<'a>,
    room: impl Fn(usize) -> SpanMut<'a>,
    invite: bool,
) -> Result<()> {
    let mut batch = Batch::new();
    for peer in peers(&cx) {
        let cx = cx.pair(room(peer).len());
        batch.add(cx.receive(peer, room(peer))?).await?;
        if invite {
            cx.send(peer, Span::EMPTY)?.await?;
            batch.finish().await?;
        }
    }
    batch.finish().await
}

/// Sends `data(peer)` to every peer, `in_flight` at a time.
pub(super) async fn scatter_each<'a>(
    cx: Context<'a>,
    data: impl Fn(usize) -> Span<'a>,
    in_flight: usize,
) -> Result<()> {
    let mut batch = Batch::limited(in_flight);
    for peer in peers(&cx) {
        batch.add(cx.pair(data(peer).len()).send(peer, data(peer))?).await?;
    }
    batch.finish().await
}

/// Each rank sends its block straight to the root.
pub(crate) async fn gather_linear<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: Output<'a>,
    root: usize,
    invite: bool,
) -> Result<()> {
    if cx.own() == Some(root) {
        let others = pin!(gather_each(cx, |peer| output.block(peer), invite));
        return while_copying(others, output.block(root), input).await;
    }
    let cx = cx.pair(input.len());
    if invite {
        cx.receive(root, SpanMut::EMPTY)?.await?;
    }
    cx.send(root, input)?.await
}

/// The root sends each block straight to its rank.
pub(crate) async fn scatter_linear<'a>(
    cx: Context<'a>,
    input: Input<'a>,
    output: SpanMut<'a>,
    root: usize,
    in_flight: usize,
) -> Result<()> {
    if cx.own() == Some(root) {
        let others = pin!(scatter_each(cx, |peer| input.block(peer), in_flight));
        return while_copying(others, output, input.block(root)).await;
    }
    let cx = if cx.args.has_spare_room { cx } else { cx.pair(output.len()) };
    cx.receive(root, output)?.await
}

/// Collects blocks at rank 0 along the in-order binomial tree, whose subtrees are runs of ranks.
/// `run` says where the caller keeps the blocks of such a run.
pub(super) async fn gather_up<'a>(
    cx: &Context<'a>,
    run: impl Fn(Range<usize>) -> SpanMut<'a>,
) -> Result<()> {
    let node = Node::new(Shape::InOrderBinomial, cx.size(), cx.rank(), 0)?;
    let subtree = |rank| run(binomial_subtree(rank, cx.size()));
    let mut batch = Batch::new();
    for child in node.children() {
        batch.add(cx.receive(child, subtree(child))?).await?;
    }
    batch.finish().await?;
    let Some(parent) = node.parent() else { return Ok(()) };
    cx.send(parent, *subtree(cx.rank()))?.await
}

/// The reverse of [`gather_up`].
pub(super) async fn scatter_down<'a>(
    cx: &Context<'a>,
    run: impl Fn(Range<usize>) -> SpanMut<'a>,
) -> Result<()> {
    let node = Node::new(Shape::InOrderBinomial, cx.size(), cx.rank(), 0)?;
    let subtree = |rank| run(binomial_subtree(rank, cx.size()));
    if let Some(parent) = node.parent() {
        cx.receive(parent, subtree(cx.rank()))?.await?;
    }
    let mut batch = Batch::new();
    for child in node.children().rev() {
        batch.add(cx.send(child, *subtree(child))?).await?;
    }
    batch.finish().await
}

/// Where a run of ranks keeps one piece each in the scratch memory.
fn staged<'a>(
    cx: &Context<'a>,
    piece: &Range<usize>,
) -> impl Fn(Range<usize>) -> SpanMut<'a> + Copy + use<'a> {
    let (scratch, len) = (cx.scratch(), piece.len());
    move |ranks| scratch.clip(ranks.start * len..ranks.end * len)
}

/// Blocks travel up a binomial tree, the same piece of each at a time.
pub(crate) async fn gather_binomial<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: Output<'a>,
    root: usize,
) -> Result<()> {
    let cx = cx.rooted_at(root);
    for piece in pieces(input.len(), cx.window(cx.size())?) {
        let run = staged(&cx, &piece);
        run(cx.rank()..cx.rank() + 1).copy_from(input.clip(piece.clone()));
        gather_up(&cx, run).await?;
        for rank in (0..cx.size()).take_while(|_| cx.rank() == 0) {
            output
                .block(cx.ring().ahead(rank, root))
                .clip(piece.clone())
                .copy_from(*run(rank..rank + 1));
        }
    }
    Ok(())
}

/// Blocks travel down a binomial tree, the same piece of each at a time.
pub(crate) async fn scatter_binomial<'a>(
    cx: Context<'a>,
    input: Input<'a>,
    output: SpanMut<'a>,
    root: usize,
) -> Result<()> {
    let cx = cx.rooted_at(root);
    for piece in pieces(output.len(), cx.window(cx.size())?) {
        let run = staged(&cx, &piece);
        for rank in (0..cx.size()).take_while(|_| cx.rank() == 0) {
            run(rank..rank + 1)
                .copy_from(input.block(cx.ring().ahead(rank, root)).clip(piece.clone()));
        }
        scatter_down(&cx, run).await?;
        let own = if cx.rank() == 0 {
            input.block(root).clip(piece.clone())
        } else {
            *run(cx.rank()..cx.rank() + 1)
        };
        output.clip(piece).copy_from(own);
    }
    Ok(())
}
