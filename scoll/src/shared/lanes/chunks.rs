//! Where a post lies that is too long for its slot.
//!
//! It usually takes the next chunk of its writer's lane, whose cache lines then move twice: to the
//! reader, and back for a later post. Two ranks can spare them the way back. They *trade* a few
//! short chunks, each of which belongs to the rank that read it last. A rank that has none left,
//! because it only writes, goes on in its own lane.

use core::cell::Cell;

use crate::shared::board::{CHUNKS, INLINE, LINE, Lane, Region};

/// The traded chunks in each of the two lanes, where they follow the others. Each rank starts with
/// its own.
pub(super) const TRADED: usize = CHUNKS / 2;
/// The lines of a shorter post can all be taken back ahead of time.
pub(super) const TRADED_FROM: usize = if cfg!(loom) { INLINE + 1 } else { 2 << 10 };
/// Shorter posts gain more by staying in the nearest cache than by the prefetcher or a push out of it.
const LONG_POST: usize = 8 << 10;
/// The traded chunks side by side that a call of several pieces looks for.
const ROW: usize = 4;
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

/// Which of its call's pieces a post is.
#[derive(Clone, Copy)]
pub(super) enum Piece {
    Only,
    First,
    Later,
}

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
    traded_starts: [*mut u8; 2 * TRADED],
    /// The length of a traded chunk, which is 0 if there are none.
    traded_bytes: usize,
    /// The first traded chunk in the peer's lane.
    first_foreign: usize,
    /// For each traded chunk, the steps that this rank must have retired before it may write it.
    free_at: [Cell<u64>; 2 * TRADED],
    /// Whether posts [move on](Region::rotates_posts) to other pages.
    rotates: bool,
    /// What the last post that asked for one got.
    given: Cell<Option<usize>>,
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
        let traded_starts = core::array::from_fn(start);
        let first_foreign = (1 - rank % 2) * TRADED;
        Self {
            usual,
            trading,
            traded_starts,
            traded_bytes,
            first_foreign,
            free_at,
            rotates,
            given: Cell::new(None),
        }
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
        (self.traded_starts[chunk], self.traded_bytes)
    }

    #[inline(always)]
    pub(super) fn is_traded(&self, data: *const u8) -> bool {
        let is_among = |(first, bytes): (*mut u8, usize)| {
            data.addr().wrapping_sub(first.addr()) < TRADED * bytes
        };
        is_among(self.traded(0)) || is_among(self.traded(TRADED))
    }

    /// Gives up a traded chunk that it has finished reading, for a post of `len` bytes. This rank has
    /// retired the steps below `retired`.
    #[inline(always)]
    pub(super) fn take(&self, len: usize, piece: Piece, retired: u64) -> Option<usize> {
        let chunk = self.choose(len, piece, retired);
        self.given.set(chunk);
        self.free_at.get(chunk?)?.set(NOT_OURS);
        chunk
    }

    #[inline(never)]
    fn choose(&self, len: usize, piece: Piece, retired: u64) -> Option<usize> {
        let is_free =
            |chunk: &usize| self.free_at.get(*chunk).is_some_and(|at| at.get() <= retired);
        // The peer's go home first, and always the lowest, so that few are in use.
        let free = || (0..2 * TRADED).map(|nth| nth ^ self.first_foreign).filter(is_free);
        if self.rotates && len >= LONG_POST {
            return free().min_by_key(|&chunk| self.free_at[chunk].get());
        }
        // The reader's prefetcher runs on into a piece that lies beside the one before.
        let has_room = |&first: &usize| {
            first % TRADED + ROW <= TRADED && (first..first + ROW).all(|chunk| is_free(&chunk))
        };
        let in_a_row = match piece {
            Piece::Only => None,
            Piece::First => free().find(has_room),
            Piece::Later => self.given.get().map(|chunk| chunk + 1).filter(is_free),
        };
        in_a_row.or_else(|| free().next())
    }

    /// Whether the last post, which had `len` bytes and could have been traded, was a long traded one.
    #[inline(always)]
    pub(super) fn gave_long(&self, len: usize) -> bool {
        len >= LONG_POST && self.given.get().is_some()
    }

    /// Takes over the traded chunk of the peer's post of `step`.
    #[inline(always)]
    pub(super) fn receive(&self, chunk: usize, step: u64) {
        self.free_at[chunk].set(step + 1);
    }
}
