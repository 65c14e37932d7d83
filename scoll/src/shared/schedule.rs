//! The order in which a rank works through a long call.
//!
//! The call is cut into *rounds*, each of which moves one piece over a few *hops*. Stage 0 of a
//! round posts the first hop, each later stage reads one hop and may post the next, and the last
//! only reads. Later stages lag some rounds behind, so that what they read is already there.

use core::ops::Range;

use super::board::{CHUNKS, LINE};

pub(super) const MAX_HOPS: usize = 3;

/// A rank says how far it has read only at multiples of this many steps, since each time costs
/// it a cache miss if a writer is watching.
pub(super) const RETIRE_EVERY: u64 = 4;

/// The most steps between a rank's oldest unfinished one and its newest post. Any more, and all
/// ranks could be waiting for room.
const WINDOW: usize = CHUNKS - RETIRE_EVERY as usize;

static_assertions::const_assert!((MAX_HOPS + 1) * MAX_HOPS <= WINDOW);

/// Below this a piece is not worth its flag.
const SHORTEST_PIECE: usize = 8 << 10;
/// Enough rounds for the writer's and the reader's work to overlap.
const FEWEST_ROUNDS: usize = 8;

/// A length, cut into pieces of whole elements.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    /// The length of each but the last.
    pub(super) len: usize,
    pub(super) count: usize,
}

impl Pieces {
    /// `most` is at least `element`. Even nothing is one piece, so that its signature travels.
    #[inline(always)]
    pub(super) fn new(total: usize, most: usize, element: usize) -> Self {
        if total <= most.min(SHORTEST_PIECE) {
            return Self { len: total, count: 1 };
        }
        let len = (total / FEWEST_ROUNDS)
            .max(SHORTEST_PIECE)
            .next_multiple_of(LINE)
            .max(element)
            .min(most);
        let len = len - len % element;
        Self { len, count: total.div_ceil(len) }
    }

    #[inline(always)]
    pub(super) fn range(self, round: usize) -> Range<usize> {
        round * self.len..(round + 1) * self.len
    }
}

/// Which round each stage works on, at each tick of a rank's own clock.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    rounds: usize,
    hops: usize,
    lag: usize,
}

impl Schedule {
    #[inline(always)]
    pub(super) fn new(rounds: usize, hops: usize, crowded: bool) -> Self {
        let lag = match rounds {
            0 | 1 => 0,
            _ if crowded => (WINDOW / hops - 1) / hops,
            _ => 1,
        };
        Self { rounds, hops, lag }
    }

    #[inline(always)]
    pub(super) fn ticks(self) -> Range<usize> {
        0..self.rounds + self.hops * self.lag
    }

    #[inline(always)]
    pub(super) fn round(self, tick: usize, stage: usize) -> Option<usize> {
        Some(tick.wrapping_sub(stage * self.lag)).filter(|&round| round < self.rounds)
    }
}
