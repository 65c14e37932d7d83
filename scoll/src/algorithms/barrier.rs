//! The barriers that are not simply an allreduce of nothing.

use scoll_topo::pattern::doublings;

use super::{bcast, exchange, gather};
use crate::call::Blocks;
use crate::{Context, Result, Span, SpanMut};

/// Every rank reports to rank 0, which then releases them.
pub(crate) async fn linear(cx: Context<'_>) -> Result<()> {
    gather::gather_linear(cx, Span::EMPTY, Blocks::equal(SpanMut::EMPTY, 0), 0, false).await?;
    bcast::linear(cx, SpanMut::EMPTY, 0).await
}

/// Reports go up a binomial tree to rank 0, and the release comes down it.
pub(crate) async fn tree(cx: Context<'_>) -> Result<()> {
    gather::gather_up(&cx, |_| SpanMut::EMPTY).await?;
    gather::scatter_down(&cx, |_| SpanMut::EMPTY).await
}

/// A token goes round twice: once to see everyone in, and once to let them out.
pub(crate) async fn double_ring(cx: Context<'_>) -> Result<()> {
    let (next, previous) = (cx.ring().ahead(cx.rank(), 1), cx.ring().behind(cx.rank(), 1));
    for _lap in 0..2 {
        if cx.rank() == 0 {
            exchange(&cx, next, Span::EMPTY, previous, SpanMut::EMPTY).await?;
        } else {
            cx.receive(previous, SpanMut::EMPTY)?.await?;
            cx.send(next, Span::EMPTY)?.await?;
        }
    }
    Ok(())
}

/// Dissemination: the run of ranks that a rank has heard of doubles in each round.
pub(crate) async fn bruck(cx: Context<'_>) -> Result<()> {
    for distance in doublings(cx.size()) {
        let (to, from) =
            (cx.ring().ahead(cx.rank(), distance), cx.ring().behind(cx.rank(), distance));
        exchange(&cx, to, Span::EMPTY, from, SpanMut::EMPTY).await?;
    }
    Ok(())
}
