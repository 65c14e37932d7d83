//! The algorithms that send and receive, each a straight-line `async fn` over a
//! [`Context`](crate::Context). `docs/algorithms.md` states their steps, bytes and order.
//!
//! Two rules keep them right. Every pair of ranks posts its sends and receives in the same order,
//! since the messages of a call differ in nothing else. And a send may wait for its receive, so
//! no two ranks await sends to each other.

pub(crate) mod allgather;
pub(crate) mod allreduce;
pub(crate) mod alltoall;
pub(crate) mod barrier;
mod batch;
pub(crate) mod bcast;
pub(crate) mod between;
pub(crate) mod gather;
pub(crate) mod in_parts;
pub(crate) mod reduce;
pub(crate) mod reduce_scatter;
pub(crate) mod scan;

use batch::{Batch, Downward, exchange, while_copying};

use crate::call::Blocks;
use crate::{Context, Span, SpanMut};

type Input<'a> = Blocks<'a, Span<'a>>;
type Output<'a> = Blocks<'a, SpanMut<'a>>;

/// Data that flows one way and is reduced on arrival goes in pieces of this length. They are still
/// in the cache then, and links send them without asking first. With its headers each
/// fits two of TCP's longest packets.
const STREAMED_BYTES: usize = 127 << 10;

/// `segment` in whole elements, but at most `window`.
fn segment_len(cx: &Context<'_>, segment: usize, window: usize) -> usize {
    segment.clamp(1, window).next_multiple_of(cx.args.element_size())
}
