//! Scan and exscan.

use scoll_topo::pattern::doublings;

use super::{STREAMED_BYTES, exchange, segment_len};
use crate::context::pieces;
use crate::{Context, Result, Span, SpanMut};

/// Each rank adds itself to the sum of those below, and passes that on.
pub(crate) async fn linear<'a>(
    mut cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
    inclusive: bool,
) -> Result<()> {
    let (rank, window) = (cx.rank(), segment_len(&cx, STREAMED_BYTES, cx.window(2)?));
    let buffers = [(); 2].map(|()| cx.take_scratch(window));
    for piece in pieces(input.len(), window) {
        let [below, sum] = buffers.map(|buffer| buffer.clip(0..piece.len()));
        let (mut partial, result) = (input.clip(piece.clone()), output.clip(piece));
        if rank > 0 {
            cx.receive(rank - 1, below)?.await?;
            let sum = if inclusive { result } else { sum };
            cx.args.combine(*below, partial, sum);
            partial = *sum;
        }
        if rank + 1 < cx.size() {
            cx.send(rank + 1, partial)?.await?;
        }
        if rank > 0 && !inclusive {
            result.copy_from(*below);
        }
    }
    // Nobody waits for this. And between sends it lets acknowledgements free a loopback socket's
    // pages on the reader's core, so that the next sends get cold ones.
    if rank == 0 && inclusive {
        output.copy_from(input);
    }
    Ok(())
}

/// Neighbouring subtrees swap their totals, and the upper one puts the lower total in front of
/// its prefixes. So each rank's result follows the tree of the ranks that it covers.
pub(crate) async fn recursive_doubling<'a>(
    mut cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
    inclusive: bool,
) -> Result<()> {
    let (rank, size, window) = (cx.rank(), cx.size(), cx.window(2)?);
    let buffers = [(); 2].map(|()| cx.take_scratch(window));
    for piece in pieces(input.len(), window) {
        let [total, room] = buffers.map(|buffer| buffer.clip(0..piece.len()));
        let prefix = output.clip(piece.clone());
        total.copy_from(input.clip(piece));
        if inclusive {
            prefix.copy_from(*total);
        }
        let mut has_prefix = inclusive;
        // A total that lacks an upper neighbour is never needed: no rank lies above it.
        for peer in doublings(size).map(|bit| rank ^ bit).filter(|&peer| peer < size) {
            exchange(&cx, peer, *total, peer, room).await?;
            if peer > rank {
                cx.args.combine(*total, *room, total);
                continue;
            }
            cx.args.combine(*room, *total, total);
            if has_prefix {
                cx.args.combine(*room, *prefix, prefix);
            } else {
                prefix.copy_from(*room);
            }
            has_prefix = true;
        }
    }
    Ok(())
}
