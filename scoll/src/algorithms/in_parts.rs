//! Algorithms for long data, which divide it into one part for each rank. They scatter or
//! reduce-scatter the parts and then gather them, so no rank moves much more than twice the data.

use super::reduce_scatter::{self, Halving};
use super::{allgather, gather};
use crate::call::Blocks;
use crate::context::pieces;
use crate::{Context, Result, Span, SpanMut};

/// The length of the parts when `len` bytes are divided among the ranks in whole elements.
fn part_len(cx: &Context<'_>, len: usize) -> usize {
    len.div_ceil(cx.size()).next_multiple_of(cx.args.element_size())
}

/// The root scatters one part to each rank, and all gather the parts.
pub(crate) async fn bcast(
    cx: Context<'_>,
    buffer: SpanMut<'_>,
    root: usize,
    method: allgather::Method,
) -> Result<()> {
    let cx = cx.rooted_at(root);
    let len = part_len(&cx, buffer.len());
    gather::scatter_down(&cx, |ranks| buffer.clip(ranks.start * len..ranks.end * len)).await?;
    allgather::complete(cx, Blocks::equal(buffer, len), method).await
}

/// Rabenseifner's reduce: a reduce-scatter by recursive halving, then a binomial gather.
pub(crate) async fn reduce<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
    root: usize,
) -> Result<()> {
    let cx = cx.rooted_at(root);
    for piece in pieces(input.len(), cx.window(3 * cx.size())? * cx.size()) {
        let (mut cx, part) = (cx, part_len(&cx, piece.len()));
        let spare = cx.take_scratch(piece.len());
        let result = if cx.rank() == 0 { output.clip(piece.clone()) } else { spare };
        let (parts, own) =
            (Blocks::equal(input.clip(piece), part), Blocks::equal(result, part).block(cx.rank()));
        reduce_scatter::packed(
            cx,
            parts,
            own,
            reduce_scatter::Method::Halving(Halving::NearestFirst),
        )
        .await?;
        gather::gather_up(&cx, |ranks| result.clip(ranks.start * part..ranks.end * part)).await?;
    }
    Ok(())
}

/// How the vector is reduced in parts, one for each rank.
#[derive(Clone, Copy)]
pub(crate) enum Parts {
    Ring { segment: usize },
    Halving,
    Pairwise,
}

/// A reduce-scatter, then an allgather of the same pattern.
pub(crate) async fn allreduce<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: SpanMut<'a>,
    how: Parts,
) -> Result<()> {
    let part = part_len(&cx, input.len());
    let (input, output) = (Blocks::equal(input, part), Blocks::equal(output, part));
    let own = output.block(cx.rank());
    let halving = reduce_scatter::Method::Halving(Halving::NearestFirst);
    match how {
        Parts::Ring { segment } => reduce_scatter::ring(cx, input, own, segment).await?,
        Parts::Halving => reduce_scatter::packed(cx, input, own, halving).await?,
        Parts::Pairwise => reduce_scatter::pairwise(cx, input, own).await?,
    }
    let gathering = match how {
        Parts::Halving => allgather::Method::RecursiveDoubling,
        _ => allgather::Method::Ring,
    };
    allgather::complete(cx, output, gathering).await
}
