//! Collectives between two groups, where data always crosses to the other group.

use scoll_topo::Shape;

use super::{Batch, bcast, gather, reduce};
use crate::Collective::*;
use crate::context::pieces;
use crate::fold::Fold;
use crate::{Context, Error, Result, Root, Span, SpanMut};

pub(crate) async fn run(cx: Context<'_>) -> Result<()> {
    let (args, across) = (cx.args, cx.remote());
    let (input, output) = (args.input, args.output);
    match (args.collective, args.root) {
        (Barrier | Allreduce | ReduceScatter | ReduceScatterBlock, _) => reduce_both_ways(cx).await,
        (Allgather | Allgatherv, _) => all_pairs(cx, |_| input.all).await,
        (Alltoall | Alltoallv | Alltoallw, _) => all_pairs(cx, |peer| input.block(peer)).await,
        (collective, Root::Sibling) if collective.has_root() => Ok(()),
        (Bcast, Root::Here) => gather::scatter_each(across, |_| input.all, usize::MAX).await,
        (Scatter | Scatterv, Root::Here) => {
            gather::scatter_each(across, |peer| input.block(peer), usize::MAX).await
        }
        (Gather | Gatherv, Root::Here) => {
            gather::gather_each(across, |peer| output.block(peer), false).await
        }
        (Bcast | Scatter | Scatterv, Root::Rank(root)) => {
            gather::scatter_linear(across, input, output.all, root, 1).await
        }
        (Gather | Gatherv, Root::Rank(root)) => {
            gather::gather_linear(across, input.all, output, root, false).await
        }
        (Reduce, root) => {
            let len = input.all.len().max(output.all.len());
            let across = across.pair(len);
            for piece in pieces(len, window(&cx)?) {
                match root {
                    Root::Rank(root) => across.send(root, input.all.clip(piece))?.await?,
                    _ => reduce::fold_peers(&across, Span::EMPTY, output.all.clip(piece)).await?,
                }
            }
            Ok(())
        }
        (collective, _) => Err(Error::EmptySlot(collective)),
    }
}

/// Room for a fold over either group and for its result, so that both groups cut alike.
fn window(cx: &Context<'_>) -> Result<usize> {
    cx.window(Fold::buffers(cx.size().max(cx.remote().size())) + 1)
}

/// Each rank sends `data(peer)` to, and receives a block from, every rank of the other group.
async fn all_pairs<'a>(cx: Context<'a>, data: impl Fn(usize) -> Span<'a>) -> Result<()> {
    let across = cx.remote();
    // Two ranks meet in the round that their numbers add up to, which both can tell.
    let rounds = cx.size().max(across.size());
    let peers = (0..rounds).map(|round| (round + rounds - cx.rank()) % rounds);
    let mut batch = Batch::new();
    for peer in peers.filter(|&peer| peer < across.size()) {
        let room = cx.args.output.block(peer);
        batch.add(across.pair(room.len()).receive(peer, room)?).await?;
        batch.add(across.pair(data(peer).len()).send(peer, data(peer))?).await?;
    }
    batch.finish().await
}

/// Each group's rank 0 folds the other group's inputs and passes the result on to its own.
async fn reduce_both_ways(cx: Context<'_>) -> Result<()> {
    let (input, output) = (cx.args.input, cx.args.output.all);
    let window = window(&cx)?;
    let mut cx = cx.pair(input.all.len());
    let (sums, scatters) =
        (cx.take_scratch(window), !matches!(cx.args.collective, Barrier | Allreduce));
    for piece in pieces(input.all.len(), window) {
        let sum = if scatters { sums.clip(0..piece.len()) } else { output.clip(piece.clone()) };
        let send = cx.remote().send(0, input.all.clip(piece.clone()))?;
        if cx.rank() == 0 {
            reduce::fold_peers(&cx.remote(), Span::EMPTY, sum).await?;
        }
        send.await?;
        if cx.size() > 1 {
            bcast::tree(cx, sum, 0, Shape::Binomial, usize::MAX).await?;
        }
        if scatters {
            keep(output, input.offset_of(cx.rank()), *sum, piece.start);
        }
    }
    Ok(())
}

/// Copies what two parts of one vector have in common, given where each starts in it.
fn keep(to: SpanMut<'_>, to_start: usize, from: Span<'_>, from_start: usize) {
    let from = from.clip(to_start.saturating_sub(from_start)..usize::MAX);
    to.clip(from_start.saturating_sub(to_start)..usize::MAX).copy_from(from);
}
