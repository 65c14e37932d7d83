//! Where a post lies that is too long for its slot.
//!
//! It usually takes the next chunk of its writer's lane, whose cache lines then move twice: to the
//! reader, and back for a later post. Two ranks can spare them the way back. They *trade* a few
//! short chunks, each of which belongs to the rank that read it last. A rank that has none left,
//! because it only writes, goes on in its own lane.

use core::cell::Cell;

use crate::shared::board::{CHUNKS, INLINE, LINE, Lane, Region};

/// The traded chunks in each of the two lanes, where they follow the others. Each rank starts with
/// its own, and needs so many because it learns only every few steps which are free.
pub(super) const TRADED: usize = CHUNKS / 2;
/// The lines of a shorter post can all be taken back ahead of time.
pub(super) const TRADED_FROM: usize = if cfg!(loom) { INLINE + 1 } else { 2 << 10 };
/// Shorter posts gain more by staying in the nearest cache than by the prefetcher or a push out of it.
const LONG_POST: usize = 8 << 10;
const PAGE: usize = 4 << 10;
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
    pub(super) const SLOTS: Self = Self { bytes: INLINE, cell_bytes: INLINE, may_trade: false };
}

/// The chunks of a team, as one rank knows them.
pub(super) struct Chunks {
    pub(super) usual: Limits,
    /// They are never the longer. In a team that does not trade, they are the usual ones.
    pub(super) trading: Limits,
    /// Where each traded chunk starts, and the length of each, which is 0 if there are none.
    traded: ([*mut u8; 2 * TRADED], usize),
    /// For each traded chunk, the steps that all must have retired before this rank may write it.
    free_at: [Cell<u64>; 2 * TRADED],
    /// Whether posts [move on](Region::rotates_posts) to other pages.
    rotates: bool,
    /// Whether the last post that asked for one got it.
    has_given: Cell<bool>,
}

impl Chunks {
    pub(super) fn new(region: &dyn Region, rank: usize, trades: bool) -> Self {
        let size = region.lanes().len();
        let limits = |bytes, may_trade| Limits {
            bytes,
            cell_bytes: crate::shared::cell_bytes(size, bytes),
            may_trade,
        };
        let whole = region.chunk_bytes().min(1 << (Extent::LEN_BITS - 1));
        let eighth = whole / 8 / LINE * LINE;
        let [usual, trading] = match trades && size == 2 && eighth > 0 {
            true => [limits(whole - eighth, false), limits(eighth * CHUNKS / TRADED, true)],
            false => [limits(whole, false); 2],
        };
        let free_at = |chunk| Cell::new(if chunk / TRADED == rank { 0 } else { NOT_OURS });
        let free_at = core::array::from_fn(free_at);
        let rotates = trading.may_trade && region.rotates_posts();
        let traded_bytes = if trading.may_trade { trading.bytes } else { 0 };
        let start = |chunk: usize| {
            let offset = CHUNKS * usual.bytes + chunk % TRADED * traded_bytes;
            region.lanes()[chunk / TRADED % size].chunks.as_ptr().wrapping_add(offset)
        };
        let traded = (core::array::from_fn(start), traded_bytes);
        Self { usual, trading, traded, free_at, rotates, has_given: Cell::new(false) }
    }

    /// Where a post of `len` bytes lies in the chunk of `step` in a lane, and the room from there on.
    #[inline(always)]
    pub(super) fn usual(&self, lane: Lane, step: u64, len: usize) -> (*mut u8, usize) {
        let (bytes, step) = (self.usual.bytes, step as usize);
        let offset = match self.rotates && len >= TRADED_FROM {
            // With powers of two, a post that starts within the span also ends within it.
            true => {
                let span = 1 << (bytes | 1).ilog2();
                let stride = len.max(PAGE).next_power_of_two();
                (step / CHUNKS).wrapping_mul(stride) & (span - 1)
            }
            false => 0,
        };
        (lane.chunks.as_ptr().wrapping_add(step % CHUNKS * bytes + offset), bytes - offset)
    }

    /// A traded chunk, and its length.
    #[inline(always)]
    pub(super) fn traded(&self, chunk: usize) -> (*mut u8, usize) {
        (self.traded.0[chunk], self.traded.1)
    }

    #[inline(always)]
    pub(super) fn is_traded(&self, data: *const u8) -> bool {
        let is_among = |(first, bytes): (*mut u8, usize)| {
            data.addr().wrapping_sub(first.addr()) < TRADED * bytes
        };
        is_among(self.traded(0)) || is_among(self.traded(TRADED))
    }

    /// Gives up a traded chunk that nobody reads any more, for a post of `len` bytes. All have retired
    /// the steps below `floor`, and `newer_floor` finds out more.
    #[inline(always)]
    pub(super) fn take(
        &self,
        len: usize,
        floor: u64,
        newer_floor: impl FnOnce() -> u64,
    ) -> Option<usize> {
        let mut chunk = self.free(len, floor);
        if chunk.is_none() && self.free(len, NOT_OURS - 1).is_some() {
            chunk = self.free(len, newer_floor());
        }
        self.has_given.set(chunk.is_some());
        self.free_at.get(chunk?)?.set(NOT_OURS);
        chunk
    }

    #[inline(never)]
    fn free(&self, len: usize, floor: u64) -> Option<usize> {
        let mut free = (0..2 * TRADED).filter(|&chunk| self.free_at[chunk].get() <= floor);
        match self.rotates && len >= LONG_POST {
            true => free.min_by_key(|&chunk| self.free_at[chunk].get()),
            // The first, so that few are in use and stay in the nearest cache.
            false => free.next(),
        }
    }

    /// Whether the last post, which had `len` bytes and could have been traded, was a long traded one.
    #[inline(always)]
    pub(super) fn gave_long(&self, len: usize) -> bool {
        len >= LONG_POST && self.has_given.get()
    }

    /// Takes over the traded chunk of the peer's post of `step`.
    #[inline(always)]
    pub(super) fn receive(&self, chunk: usize, step: u64) {
        self.free_at[chunk].set(step + 1);
    }
}
