//! Scan and exscan.

use scoll_topo::pattern::doublings;

use super::{Batch, STREAMED_BYTES, exchange, segment_len};
use crate::context::pieces;
use crate::fold::subtrees_below;
use crate::{Context, Result, Span, SpanMut};

/// Whom a rank tells what, if messages go only upwards.
#[derive(Clone, Copy)]
pub(crate) enum Upwards {
    /// The next rank, the sum of itself and all below.
    Linear,
    /// All ranks of the next subtree, the total of the largest one that ends with it.
    Fenwick,
}

/// No rank waits for a higher one, so pieces and calls overlap.
pub(crate) async fn upwards<'a>(
    mut cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
    inclusive: bool,
    how: Upwards,
) -> Result<()> {
    let (rank, window) = (cx.rank(), segment_len(&cx, STREAMED_BYTES, cx.window(2)?));
    let buffers = [(); 2].map(|()| cx.take_scratch(window));
    // How many ranks it hears from, how many of those are in what it tells, and how many it tells.
    let (heard, merged, told) = match how {
        Upwards::Linear => (1, rank.min(1), 1),
        Upwards::Fenwick => (usize::MAX, rank.trailing_ones() as usize, 1 << rank.trailing_ones()),
    };
    let above = rank + 1..cx.size().min(rank + 1 + told);
    for piece in pieces(input.len(), window) {
        let [room, total] = buffers.map(|buffer| buffer.clip(0..piece.len()));
        let (mut partial, prefix) = (input.clip(piece.clone()), output.clip(piece));
        let mut below = subtrees_below(rank).take(heard);
        for index in 0.. {
            if index == merged {
                let mut sends = Batch::<4>::full();
                for peer in above.clone() {
                    sends.add(cx.send(peer, partial)?).await?;
                }
                sends.finish().await?;
            }
            let Some(peer) = below.next() else { break };
            cx.receive(peer, room)?.await?;
            if inclusive || index < merged && !above.is_empty() {
                let sum = if inclusive { prefix } else { total };
                cx.args.combine(*room, partial, sum);
                partial = *sum;
            }
            match index {
                _ if inclusive => {}
                0 => prefix.copy_from(*room),
                _ => cx.args.combine(*room, *prefix, prefix),
            }
        }
    }
    // Nobody waits for this. Between sends it would also let acknowledgements free a loopback socket's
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
