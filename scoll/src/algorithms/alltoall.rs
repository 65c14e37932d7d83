//! The all-to-all calls.

use core::pin::pin;

use scoll_topo::pattern::doublings;

use super::{Batch, Input, Output, exchange, while_copying};
use crate::call::Blocks;
use crate::context::pieces;
use crate::{Context, Result};

/// Each block goes straight to its rank, with `peers` sends and as many receives in flight.
pub(crate) async fn direct<'a>(
    cx: Context<'a>,
    input: Input<'a>,
    output: Output<'a>,
    peers: usize,
) -> Result<()> {
    let (rank, ring) = (cx.rank(), cx.ring());
    let others = pin!(async {
        let mut batch = Batch::limited(peers.max(1).saturating_mul(2));
        for (to, from) in ring.others(rank).zip(ring.others(rank).rev()) {
            let (data, room) = (input.block(to), output.block(from));
            batch.add(cx.pair(room.len()).receive(from, room)?).await?;
            batch.add(cx.pair(data.len()).send(to, data)?).await?;
            if peers <= 1 {
                batch.finish().await?;
            }
        }
        batch.finish().await
    });
    while_copying(others, output.block(rank), input.block(rank)).await
}

/// In place: in round `k`, the ranks whose numbers add up to `k` swap through the scratch memory.
pub(crate) async fn swap<'a>(cx: Context<'a>, input: Input<'a>, output: Output<'a>) -> Result<()> {
    let peers = (0..cx.size()).map(|round| cx.ring().behind(round, cx.rank()));
    for peer in peers.filter(|&peer| peer != cx.rank()) {
        let block = output.block(peer);
        for piece in pieces(block.len(), cx.window(1)?) {
            let (room, data) = (block.clip(piece.clone()), cx.scratch().clip(0..piece.len()));
            data.copy_from(input.block(peer).clip(piece));
            exchange(&cx.pair(block.len()), peer, *data, peer, room).await?;
        }
    }
    Ok(())
}

/// Each block makes one hop for each set bit of the distance to its rank.
pub(crate) async fn bruck<'a>(cx: Context<'a>, input: Input<'a>, output: Output<'a>) -> Result<()> {
    let (rank, size, ring) = (cx.rank(), cx.size(), cx.ring());
    for piece in pieces(input.longest(), cx.window(2 * size)?) {
        let (mut cx, len) = (cx, piece.len());
        let [held, sent, received] = [size, size / 2, size / 2]
            .map(|count| Blocks::equal(cx.take_scratch(count * len), len));
        for distance in 0..size {
            held.block(distance)
                .copy_from(input.block(ring.ahead(rank, distance)).clip(piece.clone()));
        }
        for hop in doublings(size) {
            let moving = (0..size).filter(|distance| distance & hop != 0).enumerate();
            moving
                .clone()
                .for_each(|(at, distance)| sent.block(at).copy_from(*held.block(distance)));
            let used = 0..moving.clone().count() * len;
            let (data, room) = (*sent.all.clip(used.clone()), received.all.clip(used));
            exchange(&cx, ring.ahead(rank, hop), data, ring.behind(rank, hop), room).await?;
            moving.for_each(|(at, distance)| held.block(distance).copy_from(*received.block(at)));
        }
        for distance in 0..size {
            output
                .block(ring.behind(rank, distance))
                .clip(piece.clone())
                .copy_from(*held.block(distance));
        }
    }
    Ok(())
}
