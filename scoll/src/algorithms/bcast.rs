//! Broadcast.

use scoll_topo::{Node, Shape};

use super::{Downward, exchange, gather};
use crate::call::Blocks;
use crate::context::pieces;
use crate::{Context, Result, SpanMut};

/// The root sends to each rank.
pub(crate) async fn linear(cx: Context<'_>, buffer: SpanMut<'_>, root: usize) -> Result<()> {
    if cx.rank() == root {
        gather::scatter_each(cx, |_| *buffer, usize::MAX).await
    } else {
        cx.receive(root, buffer)?.await
    }
}

/// Each segment flows down a tree, and the next one follows at once.
pub(crate) async fn tree(
    cx: Context<'_>,
    buffer: SpanMut<'_>,
    root: usize,
    shape: Shape,
    segment: usize,
) -> Result<()> {
    let node = Node::new(shape, cx.size(), cx.rank(), root)?;
    down(&cx, &node, buffer.len(), segment, |_| buffer).await
}

/// `part(rank)` is what `rank` gets from its parent, and is at most `longest`.
async fn down<'a>(
    cx: &Context<'a>,
    node: &Node,
    longest: usize,
    segment: usize,
    part: impl Fn(usize) -> SpanMut<'a>,
) -> Result<()> {
    let mut sends = Downward::full();
    for piece in pieces(longest, segment) {
        if let Some(parent) = node.parent() {
            cx.receive(parent, part(cx.rank()).clip(piece.clone()))?.await?;
        }
        for child in node.children() {
            sends.add(cx.send(child, *part(child).clip(piece.clone()))?).await?;
        }
    }
    sends.finish().await
}

/// Each half flows down one side of a binary tree. Then neighbours, who are on different sides,
/// swap halves; the root serves a rank that has no neighbour.
pub(crate) async fn split_binary_tree(
    cx: Context<'_>,
    buffer: SpanMut<'_>,
    root: usize,
    segment: usize,
) -> Result<()> {
    let cx = cx.rooted_at(root);
    let (rank, last) = (cx.rank(), cx.size() - 1);
    let halves = Blocks::equal(buffer, buffer.len().div_ceil(2));
    let half = |rank: usize| halves.block(rank % 2);
    let node = Node::new(Shape::Kary { fanout: 2 }, cx.size(), rank, 0)?;
    down(&cx, &node, halves.longest(), segment, half).await?;
    if rank == 0 {
        if last % 2 == 1 {
            cx.send(last, *half(0))?.await?;
        }
        Ok(())
    } else if rank == last && last % 2 == 1 {
        cx.receive(0, half(0))?.await
    } else {
        let neighbour = ((rank - 1) ^ 1) + 1;
        exchange(&cx, neighbour, *half(rank), neighbour, half(neighbour)).await
    }
}
