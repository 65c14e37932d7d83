//! Where a post lies that is too long for its slot.
//!
//! It usually takes the next chunk of its writer's lane, whose cache lines then move twice: to the
//! reader, and back for a later post. Two ranks can spare them the way back. They *trade* a few
//! short chunks, each of which belongs to the rank that read it last. A rank that has none left,
//! because it only writes, goes on in its own lane.

use core::cell::Cell;

use crate::shared::board::{CHUNKS, INLINE, LINE, Lane};

/// The traded chunks in each of the two lanes, where they follow the others. Each rank starts with
/// its own, and needs so many because it learns only every few steps which are free.
pub(super) const TRADED: usize = CHUNKS / 2;
/// The lines of a shorter post can all be taken back ahead of time.
pub(super) const TRADED_FROM: usize = if cfg!(loom) { INLINE + 1 } else { 2 << 10 };
const NOT_OURS: u64 = u64::MAX;

/// What a slot says of its data: the length, and above it the traded chunk's number plus one, or 0.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(in crate::shared) struct Extent(u32);

impl Extent {
    const LEN_BITS: u32 = 27;

    #[inline(always)]
    pub(super) fn new(len: usize, traded: Option<usize>) -> Self {
        Self((len | traded.map_or(0, |chunk| (chunk + 1) << Self::LEN_BITS)) as u32)
    }

    #[inline(always)]
    pub(super) fn is_inline(self) -> bool {
        self.0 <= INLINE as u32
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        (self.0 & !(!0 << Self::LEN_BITS)) as usize
    }

    #[inline(always)]
    pub(super) fn traded(self) -> Option<usize> {
        Some((self.0 >> Self::LEN_BITS).checked_sub(1)? as usize % (2 * TRADED))
    }
}

static_assertions::const_assert!(2 * TRADED < 1 << (u32::BITS - Extent::LEN_BITS));

/// How long a call's posts may be.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) bytes: usize,
    /// The bytes that a post can hold for each other rank.
    pub(super) cell_bytes: usize,
    pub(super) may_trade: bool,
}

impl Limits {
    /// Those of a pair that uses only its slots.
    pub(super) const BRIEF: Self = Self { bytes: INLINE, cell_bytes: INLINE, may_trade: false };
}

/// The chunks of a team, as one rank knows them.
pub(super) struct Chunks {
    pub(super) usual: Limits,
    /// They are never the longer. In a team that does not trade, they are the usual ones.
    pub(super) trading: Limits,
    /// For each traded chunk, the steps that all must have retired before this rank may write it.
    free_at: [Cell<u64>; 2 * TRADED],
}

impl Chunks {
    pub(super) fn new(size: usize, rank: usize, chunk_bytes: usize, trades: bool) -> Self {
        let limits = |bytes, may_trade| Limits {
            bytes,
            cell_bytes: crate::shared::cell_bytes(size, bytes),
            may_trade,
        };
        let whole = chunk_bytes.min(1 << (Extent::LEN_BITS - 1));
        let eighth = whole / 8 / LINE * LINE;
        let [usual, trading] = match trades && size == 2 && eighth > 0 {
            true => [limits(whole - eighth, false), limits(eighth * CHUNKS / TRADED, true)],
            false => [limits(whole, false); 2],
        };
        let free_at = |chunk| Cell::new(if chunk / TRADED == rank { 0 } else { NOT_OURS });
        Self { usual, trading, free_at: core::array::from_fn(free_at) }
    }

    /// The chunk of `step` in a lane, and its length.
    #[inline(always)]
    pub(super) fn usual(&self, lane: Lane, step: u64) -> (*mut u8, usize) {
        let bytes = self.usual.bytes;
        (lane.chunks.as_ptr().wrapping_add(step as usize % CHUNKS * bytes), bytes)
    }

    /// A traded chunk, and its length.
    #[inline(always)]
    pub(super) fn traded(&self, lanes: &[Lane], chunk: usize) -> (*mut u8, usize) {
        let bytes = if self.trading.may_trade { self.trading.bytes } else { 0 };
        let offset = CHUNKS * self.usual.bytes + chunk % TRADED * bytes;
        (lanes[chunk / TRADED].chunks.as_ptr().wrapping_add(offset), bytes)
    }

    pub(super) fn is_traded(&self, lanes: &[Lane], data: *const u8) -> bool {
        [0, TRADED].into_iter().any(|first| {
            let (start, bytes) = self.traded(lanes, first);
            data.addr().wrapping_sub(start.addr()) < TRADED * bytes
        })
    }

    /// Gives up a traded chunk that nobody reads any more. All have retired the steps below
    /// `floor`, and `newer_floor` finds out more.
    pub(super) fn take(&self, floor: u64, newer_floor: impl FnOnce() -> u64) -> Option<usize> {
        // The first, so that few are in use and stay in the nearest cache.
        let free = |floor| self.free_at.iter().position(|at| at.get() <= floor);
        let chunk = free(floor).or_else(|| free(NOT_OURS - 1).and_then(|_| free(newer_floor())))?;
        self.free_at[chunk].set(NOT_OURS);
        Some(chunk)
    }

    /// Takes over the traded chunk of the peer's post of `step`.
    #[inline(always)]
    pub(super) fn receive(&self, chunk: usize, step: u64) {
        self.free_at[chunk].set(step + 1);
    }
}
