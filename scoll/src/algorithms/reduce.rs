//! Reduce to a root.

use scoll_topo::{Node, Shape};

use super::{STREAMED_BYTES, segment_len};
use crate::call::Blocks;
use crate::context::pieces;
use crate::fold::Fold;
use crate::{Context, Result, Span, SpanMut};

/// Receives one operand from every peer, and folds them along the tree. Within a group, `own`
/// stands in for the caller's.
pub(super) async fn fold_peers<'a>(
    cx: &Context<'a>,
    own: Span<'a>,
    out: SpanMut<'a>,
) -> Result<()> {
    let mut fold = Fold::new(cx.args.kernel, cx.scratch(), cx.size(), out);
    for peer in 0..cx.size() {
        if cx.own() == Some(peer) {
            fold.push(own);
        } else {
            let room = fold.room();
            cx.receive(peer, room)?.await?;
            fold.push(*room);
        }
    }
    Ok(())
}

/// Every rank sends to the root, which follows the tree on its own.
pub(crate) async fn linear<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
    root: usize,
) -> Result<()> {
    let window = cx.window(Fold::buffers(cx.size()))?;
    for piece in pieces(input.len(), segment_len(&cx, STREAMED_BYTES, window)) {
        if cx.rank() == root {
            fold_peers(&cx, input.clip(piece.clone()), output.clip(piece)).await?;
        } else {
            cx.send(root, input.clip(piece))?.await?;
        }
    }
    Ok(())
}

/// Each segment flows up a tree. The two in-order shapes keep rank order, so they have a top of
/// their own, which forwards the result to the root.
pub(crate) async fn tree<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
    root: usize,
    shape: Shape,
    segment: usize,
) -> Result<()> {
    let top = if shape == Shape::InOrderBinomial { 0 } else { root };
    let (rank, node) = (cx.rank(), Node::new(shape, cx.size(), cx.rank(), top)?);
    let upward = node.parent().or((rank != root).then_some(root));
    let segment = segment_len(&cx, segment, cx.window(3)?);
    let buffers = Blocks::equal(cx.scratch(), segment);
    let mut last_send = None;
    for (index, piece) in pieces(input.len(), segment).enumerate() {
        // Two sums take turns, so that one can be sent while the other is made.
        let [room, spare] = [2, index % 2].map(|buffer| buffers.block(buffer).clip(0..piece.len()));
        let result = output.clip(piece.clone());
        let sum = if upward.is_none() { result } else { spare };
        let mut partial = input.clip(piece);
        let mut children = node.children();
        // A k-nomial node lists its largest subtree first, which is the last to finish.
        while let Some(child) =
            if let Shape::Knomial { .. } = shape { children.next_back() } else { children.next() }
        {
            cx.receive(child, room)?.await?;
            let (left, right) = if child < rank { (*room, partial) } else { (partial, *room) };
            cx.args.combine(left, right, sum);
            partial = *sum;
        }
        let Some(upward) = upward else {
            result.copy_from(partial);
            continue;
        };
        if let Some(earlier) = last_send.replace(cx.send(upward, partial)?) {
            earlier.await?;
        }
        if rank == root {
            // In place, the send may still be reading what the result will overwrite.
            if let Some(send) = last_send.take() {
                send.await?;
            }
            cx.receive(node.root(), result)?.await?;
        }
    }
    let Some(send) = last_send else { return Ok(()) };
    send.await
}
