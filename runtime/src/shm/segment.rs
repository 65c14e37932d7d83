//! One `memfd` for the ranks of a node: a common header, then a region of fixed size for each rank.
//!
//! A region is a header, the pipes into that rank, and its lanes. Pages take up memory only once
//! they are touched, and lie near the rank that touches them first.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use scoll::shared::{Board, Lane};
use scoll::{Departure, sync};

use super::pipe;
use crate::error::{Error, Result, While};

/// The most ranks on one host.
pub(crate) const MAX_RANKS: usize = 1024;

const PAGE: usize = 4096;
/// By how much earlier staggered chunks start.
const STAGGER: usize = PAGE / 2;
const BOARD_BYTES: usize = (size_of::<Board>() + STAGGER).next_multiple_of(PAGE);

/// The first teams of a rank get wide lanes, later ones narrow lanes, and the rest none.
const WIDE_LANES: usize = 4;
pub(super) const LANES: usize = 13;
pub(crate) const WIDE_CHUNK: usize = 64 << 10;
const NARROW_CHUNK: usize = 8 << 10;

const PIPES_BYTES: usize = 2 << 20;
const LANES_START: usize = PAGE + PIPES_BYTES;
const REGION_BYTES: usize = lane_start(LANES);

static_assertions::const_assert!(REGION_BYTES < 8 << 20);
static_assertions::const_assert!(PIPES_BYTES / MAX_RANKS >= pipe::LEAST_BYTES);

const fn lane_start(lane: usize) -> usize {
    let wide = if lane < WIDE_LANES { lane } else { WIDE_LANES };
    LANES_START
        + lane * BOARD_BYTES
        + Lane::CHUNKS * (wide * WIDE_CHUNK + (lane - wide) * NARROW_CHUNK)
}

#[repr(C)]
pub(crate) struct HostHeader {
    /// A bit for each rank that wants its bell rung.
    pub(crate) sleepers: [AtomicU32; MAX_RANKS / 32],
    /// The number of those bits.
    pub(crate) sleeper_count: AtomicU32,
    /// When some rank last looked for dead ones, in tenths of a second.
    pub(crate) last_roll_call: AtomicU32,
    /// The first rank that the job has lost, or 0.
    pub(crate) casualty: AtomicU32,
    /// Counts the news of ranks that have gone. Every call reads it.
    pub(crate) alarms: AtomicU32,
    /// The kind of CPU that the ranks have agreed on, or 0.
    pub(super) cpu: AtomicU32,
}

#[repr(C)]
pub(crate) struct RankHeader {
    departure: sync::AtomicU32,

    /// A bit for each rank that has ever written to this one. Looking into any other's pipe would
    /// only fill pages with zeros.
    senders: [AtomicU32; MAX_RANKS / 32],
    /// How often each lane has been given up.
    pub(super) releases: [AtomicU32; LANES],
    /// What the rank leaves when it goes. The number of pages is stored last.
    pub(crate) will: [AtomicU64; crate::health::WILL_WORDS],
    pub(crate) will_pages: AtomicU32,
}

static_assertions::const_assert!(
    size_of::<HostHeader>() <= PAGE && size_of::<RankHeader>() <= PAGE
);

impl RankHeader {
    /// How the rank left the job, if it has.
    pub(crate) fn departure(&self) -> Option<Departure> {
        match self.departure.load(Acquire) {
            0 => None,
            1 => Some(Departure::Left),
            _ => Some(Departure::Died),
        }
    }

    /// The ranks that have ever written to this one.
    pub(crate) fn senders(&self, ranks: usize) -> impl Iterator<Item = usize> {
        self.senders[..ranks.div_ceil(32)].iter().enumerate().flat_map(|(word, bits)| {
            let ones = std::iter::successors(Some(bits.load(Acquire)), |bits| {
                Some(bits & bits.wrapping_sub(1))
            });
            ones.take_while(|&bits| bits != 0)
                .map(move |bits| 32 * word + bits.trailing_zeros() as usize)
        })
    }

    pub(super) fn add_sender(&self, rank: usize) {
        self.senders[rank / 32].fetch_or(1 << (rank % 32), Release);
    }

    /// Only the first word of a departure counts.
    pub(crate) fn depart(&self, how: Departure) {
        _ = self.departure.compare_exchange(
            0,
            if how == Departure::Left { 1 } else { 2 },
            Release,
            Acquire,
        );
    }
}

/// A mapping of the host's shared memory.
pub(crate) struct Segment {
    start: NonNull<u8>,
    ranks: usize,
}

// SAFETY: it is only an address. What lies there is atomic, or guarded by atomics.
unsafe impl Send for Segment {}
// SAFETY: as for `Send`.
unsafe impl Sync for Segment {}

impl Segment {
    fn bytes(ranks: usize) -> usize {
        PAGE + ranks * REGION_BYTES
    }

    /// New, zeroed memory. It has no name, so it goes when its last user does.
    pub(crate) fn create(ranks: usize) -> Result<OwnedFd> {
        let doing = "making shared memory";
        let file =
            rustix::fs::memfd_create("scoll", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
                .during(doing)?;
        rustix::fs::ftruncate(&file, Self::bytes(ranks) as u64).during(doing)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW).during(doing)?;
        Ok(file)
    }

    pub(crate) fn map(file: impl AsFd, ranks: usize) -> Result<Self> {
        let (file, len): (BorrowedFd<'_>, _) = (file.as_fd(), Self::bytes(ranks));
        if rustix::fs::fstat(file).during("mapping shared memory")?.st_size as u64 != len as u64 {
            return Err(Error::Start(
                "the ranks use different versions of scoll: build them alike".into(),
            ));
        }
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe {
            rustix::mm::mmap(
                ptr::null_mut(),
                len,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
                file,
                0,
            )
        };
        let start = start.during("mapping shared memory (is `ulimit -v` too low?)")?;
        Ok(Self { start: NonNull::new(start.cast()).expect("mmap does not return null"), ranks })
    }

    pub(crate) fn ranks(&self) -> usize {
        self.ranks
    }

    fn at(&self, rank: usize, offset: usize) -> NonNull<u8> {
        assert!(rank < self.ranks && offset < REGION_BYTES);
        // SAFETY: the mapping holds `ranks` regions after its first page.
        unsafe { self.start.add(PAGE + rank * REGION_BYTES + offset) }
    }

    #[inline]
    pub(crate) fn host(&self) -> &HostHeader {
        // SAFETY: the first page holds it, and it is all atomics, for which any bytes are valid.
        unsafe { self.start.cast().as_ref() }
    }

    pub(crate) fn rank(&self, rank: usize) -> &RankHeader {
        // SAFETY: a region's first page holds it, and it is all atomics.
        unsafe { self.at(rank, 0).cast().as_ref() }
    }

    /// The memory of the pipe between two ranks: a whole number of cache lines.
    pub(super) fn pipe(&self, from: usize, to: usize) -> NonNull<[u8]> {
        assert!(from < self.ranks);
        let len = PIPES_BYTES / self.ranks.next_power_of_two();
        NonNull::slice_from_raw_parts(self.at(to, PAGE + from * len), len)
    }

    /// A lane, and the bytes in each of its chunks.
    pub(super) fn lane(&self, rank: usize, lane: usize, is_staggered: bool) -> (Lane, usize) {
        let chunks_start = lane_start(lane) + BOARD_BYTES - usize::from(is_staggered) * STAGGER;
        let (board, chunks) = (self.at(rank, lane_start(lane)).cast(), self.at(rank, chunks_start));
        (Lane { board, chunks }, if lane < WIDE_LANES { WIDE_CHUNK } else { NARROW_CHUNK })
    }
}

/// The [`HostHeader`] for those who read it in every call. Going through its owners would take one
/// load after another, which a short call feels.
pub(crate) struct Host {
    header: NonNull<HostHeader>,
    _mapping: Arc<Segment>,
}

// SAFETY: it is a reference to atomics.
unsafe impl Send for Host {}
// SAFETY: as for `Send`.
unsafe impl Sync for Host {}

impl Host {
    pub(crate) fn of(segment: &Arc<Segment>) -> Self {
        Self { header: segment.host().into(), _mapping: segment.clone() }
    }
}

impl Deref for Host {
    type Target = HostHeader;

    #[inline(always)]
    fn deref(&self) -> &HostHeader {
        // SAFETY: it lies in the mapping, which this keeps.
        unsafe { self.header.as_ref() }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: it is this mapping, and whatever points into it keeps the segment alive.
        _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), Self::bytes(self.ranks)) };
    }
}
