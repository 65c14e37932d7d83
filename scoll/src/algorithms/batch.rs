//! Several transfers in flight at once.

use core::future::poll_fn;
use core::pin::Pin;

use heapless::Deque;

use crate::{Context, Result, Span, SpanMut, Transfer};

/// The most transfers that one call has in flight.
const MAX_IN_FLIGHT: usize = 32;
/// What is copied between two looks at the transfers: about what a link moves in one go.
const COPIED_AT_ONCE: usize = 64 << 10;

/// Transfers in flight, of which the oldest is awaited whenever there are too many.
pub(super) struct Batch<'a, const N: usize = MAX_IN_FLIGHT> {
    transfers: Deque<Transfer<'a>, N>,
    limit: usize,
}

impl<'a> Batch<'a> {
    pub(super) fn new() -> Self {
        Self::full()
    }

    pub(super) fn limited(limit: usize) -> Self {
        Self { transfers: Deque::new(), limit: limit.clamp(1, MAX_IN_FLIGHT) }
    }
}

/// A node's sends to its children. No other rank depends on how many are in flight, so a
/// microcontroller keeps room for only a few.
pub(super) type Downward<'a> =
    Batch<'a, { if cfg!(target_pointer_width = "64") { MAX_IN_FLIGHT } else { 2 } }>;

impl<'a, const N: usize> Batch<'a, N> {
    pub(super) fn full() -> Self {
        Self { transfers: Deque::new(), limit: N }
    }

    pub(super) async fn add(&mut self, transfer: Transfer<'a>) -> Result<()> {
        // The last `add` left room.
        _ = self.transfers.push_back(transfer);
        self.drain_to(self.limit - 1).await
    }

    pub(super) async fn finish(&mut self) -> Result<()> {
        self.drain_to(0).await
    }

    async fn drain_to(&mut self, len: usize) -> Result<()> {
        while self.transfers.len() > len {
            if let Some(oldest) = self.transfers.pop_front() {
                oldest.await?;
            }
        }
        Ok(())
    }
}

/// Sends and receives at once.
pub(super) async fn exchange(
    cx: &Context<'_>,
    to: usize,
    data: Span<'_>,
    from: usize,
    room: SpanMut<'_>,
) -> Result<()> {
    let receive = cx.receive(from, room)?;
    let send = cx.send(to, data)?;
    receive.await?;
    send.await
}

/// Awaits `transfers`, and copies the caller's own block whenever they have to wait. So no peer
/// waits for that copy.
pub(super) fn while_copying(
    mut transfers: Pin<&mut impl Future<Output = Result<()>>>,
    mut to: SpanMut<'_>,
    mut from: Span<'_>,
) -> impl Future<Output = Result<()>> {
    poll_fn(move |context| {
        loop {
            let poll = transfers.as_mut().poll(context);
            let len = if poll.is_ready() { usize::MAX } else { COPIED_AT_ONCE };
            to.clip(0..len).copy_from(from);
            (to, from) = (to.clip(len..usize::MAX), from.clip(len..usize::MAX));
            if poll.is_ready() || from.is_empty() {
                return poll;
            }
        }
    })
}
