//! The words at the front of a segment: those of the whole host, and those of each rank.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use scoll::{Departure, sync};

/// The most ranks on one host.
pub const MAX_RANKS: usize = 1024;
/// The pipes that one rank can have to another. Each is a queue of its own.
pub const PORTS: usize = 8;
/// The length of [`RankHeader::farewell`].
pub const FAREWELL_WORDS: usize = 256;

/// Keeps words that are often written from those that every call reads. CPUs fetch lines in pairs.
#[repr(C, align(128))]
pub(crate) struct Apart<T>(pub(crate) T);

/// Who sleeps.
#[repr(C)]
pub(crate) struct Sleepers {
    /// A bit for each rank that wants its doorbell rung.
    pub(crate) ranks: [AtomicU32; MAX_RANKS / 32],
    /// The word that ranks with no network sleep on. Each ring changes it.
    pub(crate) futex: AtomicU32,
}

/// What the members of a team share before they have a board. A free one is all zero.
#[repr(C)]
pub(crate) struct AnchorWords {
    /// It belongs to the list of free anchors.
    _link: AtomicU64,
    /// The block that holds the board, or 0.
    pub(crate) board: AtomicU64,
    /// The members that have left.
    pub(crate) left: AtomicU32,
}

/// The state of the pool.
#[repr(C)]
pub(crate) struct Pool {
    /// The offset from which on nothing has been allocated, or 0 before the first allocation.
    pub(crate) top: AtomicU64,
    pub(crate) first_anchor: AnchorWords,
    pub(crate) free_anchors: AtomicU64,
    /// The free boards for each size of team.
    pub(crate) free_boards: [AtomicU64; MAX_RANKS + 1],
}

/// What the ranks of a host have in common.
#[repr(C)]
pub struct HostHeader {
    /// Counts the news of ranks that have gone. Every call reads it.
    pub alarms: AtomicU32,
    /// The first rank that the job has lost, or 0.
    pub first_loss: AtomicU32,
    /// How many of the [`PORTS`] the ranks use, or 0 until the first has chosen.
    pub ports: AtomicU32,
    /// When some rank last looked for dead ones, in tenths of a second.
    pub last_probe: AtomicU32,
    /// The number of bits in `sleepers`. Every post reads it.
    pub(crate) sleeper_count: Apart<AtomicU32>,
    pub(crate) sleepers: Apart<Sleepers>,
    pub(crate) pool: Apart<Pool>,
    /// A bit for each rank of the job, on any host, that is known to be lost.
    pub lost: [AtomicU32; (1 << 16) / 32],
}

/// What the other ranks of a host can know of one rank.
#[repr(C)]
pub struct RankHeader {
    departure: sync::AtomicU32,
    /// For each port, the latest of the pipes to it that the rank has not accepted yet, or 0.
    pub(crate) new_pipes: [AtomicU64; PORTS],
    /// What the rank leaves for the others when it goes.
    pub farewell: [AtomicU64; FAREWELL_WORDS],
    /// How much of `farewell` is in use. It is stored last.
    pub farewell_pages: AtomicU32,
}

impl RankHeader {
    /// How the rank left the job, if it has.
    pub fn departure(&self) -> Option<Departure> {
        match self.departure.load(Acquire) {
            0 => None,
            1 => Some(Departure::Left),
            _ => Some(Departure::Died),
        }
    }

    /// Says how the rank has left. Only the first word of that counts.
    pub fn depart(&self, how: Departure) {
        let how = if how == Departure::Left { 1 } else { 2 };
        _ = self.departure.compare_exchange(0, how, Release, Acquire);
    }
}

/// The places of the bits that are set, from the lowest on.
pub(crate) fn ones(bits: u32) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
    rests.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize)
}
