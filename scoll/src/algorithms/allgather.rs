//! Allgather and allgatherv. Long blocks move straight between the ranks' outputs.

use core::iter::once;
use core::ops::Range;

use scoll_topo::Shape;
use scoll_topo::pattern::{Ring, doublings, powers};

use super::{Batch, Output, bcast, exchange, gather};
use crate::call::Blocks;
use crate::{Context, Result, Span};

#[derive(Clone, Copy)]
pub(crate) enum Method {
    /// A gather at rank 0, then a broadcast.
    Linear,
    /// What a rank holds grows by this factor in each round. From the team's size up, every
    /// rank sends its block directly to every other.
    Bruck { radix: usize },
    /// Pairs swap all that they hold. It needs a power of two, and else is Bruck's.
    RecursiveDoubling,
    /// Each block goes round the ring.
    Ring,
    /// Pairs of blocks go round in both directions. It needs an even size.
    Neighbor,
    /// Like Bruck's with the distances halving, so that most data travels least far.
    Sparbit,
}

pub(crate) async fn run<'a>(
    cx: Context<'a>,
    input: Span<'a>,
    output: Output<'a>,
    method: Method,
) -> Result<()> {
    output.block(cx.rank()).copy_from(input);
    complete(cx, output, method).await
}

/// Fills in the other blocks, given the caller's own.
pub(super) async fn complete<'a>(
    cx: Context<'a>,
    blocks: Output<'a>,
    method: Method,
) -> Result<()> {
    let (rank, size) = (cx.rank(), cx.size());
    if let Method::Linear = method {
        gather::gather_linear(cx, *blocks.block(rank), blocks, 0, false).await?;
        for span in blocks.run(0..size) {
            bcast::tree(cx, span, 0, Shape::Binomial, usize::MAX).await?;
        }
        return Ok(());
    }
    let mut peers = Peers { cx, blocks, rank, size, ring: cx.ring(), batch: Batch::new() };
    match method {
        Method::Bruck { radix } => peers.bruck(radix.max(2)).await,
        Method::RecursiveDoubling if size.is_power_of_two() => peers.recursive_doubling().await,
        Method::RecursiveDoubling => peers.bruck(2).await,
        Method::Neighbor => peers.neighbor().await,
        Method::Sparbit => peers.sparbit().await,
        _ => peers.ring().await,
    }
}

struct Peers<'a> {
    cx: Context<'a>,
    blocks: Output<'a>,
    rank: usize,
    size: usize,
    ring: Ring,
    batch: Batch<'a>,
}

impl Peers<'_> {
    /// Posts the sends and receives of some runs of blocks. Many short blocks go as one message,
    /// through the scratch memory; both ends can tell, since all ranks know all lengths.
    async fn post<R>(&mut self, to: usize, sent: R, from: usize, received: R) -> Result<()>
    where
        R: IntoIterator<Item = Range<usize>> + Clone,
    {
        let (blocks, halves) =
            (self.blocks, Blocks::equal(self.cx.scratch(), self.cx.scratch().len() / 2));
        let spans = move |runs: &R| runs.clone().into_iter().flat_map(move |run| blocks.run(run));
        let packed = |runs, half| {
            let (count, len) =
                spans(runs).fold((0, 0), |(count, len), span| (count + 1, len + span.len()));
            (count > 2 && len <= halves.longest()).then(|| halves.block(half).clip(0..len))
        };
        let (parcel, delivery) = (packed(&sent, 0), packed(&received, 1));
        if let Some(mut rest) = parcel {
            for span in spans(&sent) {
                rest.copy_from(*span);
                rest = rest.clip(span.len()..usize::MAX);
            }
        }
        let messages = |runs, packed: Option<_>| {
            packed.into_iter().chain(spans(runs).take_while(move |_| packed.is_none()))
        };
        let (mut sends, mut receives) = (messages(&sent, parcel), messages(&received, delivery));
        // They alternate, so that a full batch waits only for what the peer has posted too.
        loop {
            let (room, data) = (receives.next(), sends.next());
            if let Some(room) = room {
                self.batch.add(self.cx.receive(from, room)?).await?;
            }
            match data {
                Some(data) => self.batch.add(self.cx.send(to, *data)?).await?,
                None if room.is_none() => break,
                None => {}
            }
        }
        if parcel.or(delivery).is_some() {
            self.batch.finish().await?;
        }
        if let Some(mut rest) = delivery {
            for span in spans(&received) {
                span.copy_from(*rest);
                rest = rest.clip(span.len()..usize::MAX);
            }
        }
        Ok(())
    }

    /// One round with a single run in each direction.
    async fn round(
        &mut self,
        to: usize,
        sent: usize,
        from: usize,
        received: usize,
        len: usize,
    ) -> Result<()> {
        if len == 1 {
            let (data, room) = (*self.blocks.block(sent), self.blocks.block(received));
            return exchange(&self.cx, to, data, from, room).await;
        }
        self.post(to, once(sent..sent + len), from, once(received..received + len)).await?;
        self.batch.finish().await
    }

    async fn bruck(&mut self, radix: usize) -> Result<()> {
        let Self { rank, size, ring, .. } = *self;
        for held in powers(radix, size) {
            for distance in (held..size).step_by(held).take(radix - 1) {
                let (from, len) = (ring.ahead(rank, distance), held.min(size - distance));
                self.post(
                    ring.behind(rank, distance),
                    ring.runs(rank, len),
                    from,
                    ring.runs(from, len),
                )
                .await?;
            }
            self.batch.finish().await?;
        }
        Ok(())
    }

    async fn recursive_doubling(&mut self) -> Result<()> {
        for held in doublings(self.size) {
            let (peer, first) = (self.rank ^ held, self.rank & !(held - 1));
            self.round(peer, first, peer, first ^ held, held).await?;
        }
        Ok(())
    }

    async fn ring(&mut self) -> Result<()> {
        let Self { rank, ring, .. } = *self;
        for received in ring.others(rank).rev() {
            self.round(
                ring.ahead(rank, 1),
                ring.ahead(received, 1),
                ring.behind(rank, 1),
                received,
                1,
            )
            .await?;
        }
        Ok(())
    }

    async fn neighbor(&mut self) -> Result<()> {
        let Self { rank, size, ring, .. } = *self;
        self.round(rank ^ 1, rank, rank ^ 1, rank ^ 1, 1).await?;
        let mut newest = rank & !1;
        for step in 1..size / 2 {
            let towards = if (step + rank) % 2 == 1 { Ring::behind } else { Ring::ahead };
            let (peer, pair) =
                (towards(ring, rank, 1), towards(ring, rank & !1, step.div_ceil(2) * 2));
            self.round(peer, newest, peer, pair, 2).await?;
            newest = pair;
        }
        Ok(())
    }

    async fn sparbit(&mut self) -> Result<()> {
        let Self { rank, size, ring, .. } = *self;
        for distance in doublings(size).rev() {
            let held_by = |holder| {
                let blocks = (0..size - distance).step_by(2 * distance);
                blocks.map(move |back| ring.behind(holder, back)).map(|block| block..block + 1)
            };
            let from = ring.behind(rank, distance);
            self.post(ring.ahead(rank, distance), held_by(rank), from, held_by(from)).await?;
            self.batch.finish().await?;
        }
        Ok(())
    }
}
