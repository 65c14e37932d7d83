//! One `memfd` for the PEs of a node, with a region for each, and what loads and stores do there.
//!
//! A region holds the heap, the library's own words, a copy of the program's variables, and the
//! boards. An offset in it is a symmetric address. Pages take up memory only once they are touched.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use scoll::SpanMut;
use scoll::active::{Atomic, Word, board_bytes};

use crate::error::{Error, Result, While};

const HUGE_PAGE: usize = 2 << 20;
/// A multiple of the page size of any kernel.
const PAGE: usize = 64 << 10;
pub(super) const TEAMS: usize = 256;
/// A team's sync array, and a source and a target for its members to agree through.
pub(super) const TEAM_BYTES: usize = 128;

pub(super) const OUTSIDE: scoll::Error =
    scoll::Error::Invalid("the address does not lie within symmetric memory");
const MISALIGNED: scoll::Error =
    scoll::Error::Invalid("the target of an atomic operation or a wait is not aligned to its size");

/// Offsets in a region. All but the last are the same on every node.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The heap is all before this.
    pub(super) heap_end: usize,
    pub(super) teams: usize,
    /// The word that tells a PE to exit.
    pub(super) exit: usize,
    pub(super) statics: usize,
    /// The network reaches all before this.
    pub(super) boards: usize,
    pub(super) region: usize,
    /// A PE maps its own region at a multiple of this, so no block can be aligned to more.
    pub(super) alignment: usize,
}

impl Layout {
    pub(super) fn new(
        heap: usize,
        statics: usize,
        boards: usize,
        neighbours: usize,
    ) -> Result<Self> {
        if heap.saturating_add(statics).saturating_mul(neighbours) > 1 << 46 {
            return Err(Error::Symmetric(format!(
                "{neighbours} symmetric heaps of {heap} bytes do not fit the address space: ask for less"
            )));
        }
        let teams = heap.next_multiple_of(PAGE);
        let end = teams + PAGE + statics.next_multiple_of(PAGE);
        Ok(Self {
            heap_end: heap.next_multiple_of(super::allocator::UNIT),
            teams,
            exit: teams + TEAMS * TEAM_BYTES,
            statics: teams + PAGE,
            boards: end,
            region: (end + boards * board_bytes(neighbours)).next_multiple_of(HUGE_PAGE),
            alignment: heap.next_power_of_two().max(HUGE_PAGE),
        })
    }
}

static_assertions::const_assert!(TEAMS * TEAM_BYTES < PAGE);

pub(super) struct Mapping {
    pub(super) layout: Layout,
    /// What `mmap` gave, and the first region within that.
    reserved: *mut u8,
    start: *mut u8,
    regions: usize,
}

// SAFETY: it is only an address. Other processes use what lies there at any time anyway.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(super) fn create(layout: Layout, regions: usize) -> Result<OwnedFd> {
        let (doing, flags) =
            ("making the symmetric heap", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
        let file = rustix::fs::memfd_create("scoll symmetric", flags).during(doing)?;
        rustix::fs::ftruncate(&file, (regions * layout.region) as u64).during(doing)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW).during(doing)?;
        Ok(file)
    }

    /// `file` is from [`create`](Self::create), with the same arguments. `own` is the caller's region.
    pub(super) fn new(file: &OwnedFd, layout: Layout, regions: usize, own: usize) -> Result<Self> {
        let (len, doing) = (
            regions * layout.region,
            "mapping the symmetric heaps (is `ulimit -v` too low for their size?)",
        );
        // SAFETY: the first mapping is where the kernel likes, and the second lies within it.
        unsafe {
            let reserved = rustix::mm::mmap_anonymous(
                std::ptr::null_mut(),
                len + layout.alignment,
                ProtFlags::empty(),
                MapFlags::PRIVATE,
            );
            let reserved = reserved.during(doing)?.cast::<u8>();
            let before = own * layout.region;
            let start = reserved
                .map_addr(|first| (first + before).next_multiple_of(layout.alignment) - before);
            let mapping = Self { layout, reserved, start, regions };
            let (access, flags) =
                (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
            rustix::mm::mmap(start.cast(), len, access, flags, file, 0).during(doing)?;
            Ok(mapping)
        }
    }

    /// The region of the node's PE `place`. Its bytes may change at any time, so they are only
    /// ever [copied](super::copy) or used as atomics, and any that are read are valid.
    #[inline]
    pub(super) fn region(&self, place: usize) -> SpanMut<'_> {
        assert!(place < self.regions);
        // SAFETY: the mapping has that region until it is dropped.
        unsafe { SpanMut::from_raw(self.start.add(place * self.layout.region), self.layout.region) }
    }

    /// The `len` bytes at `at`, which are symmetric.
    #[inline]
    pub(super) fn bytes(&self, place: usize, at: usize, len: usize) -> scoll::Result<SpanMut<'_>> {
        let end = at.checked_add(len).filter(|&end| end <= self.layout.boards).ok_or(OUTSIDE)?;
        Ok(self.region(place).clip(at..end))
    }

    /// The address of a word, which is symmetric and aligned.
    #[inline]
    pub(super) fn word(&self, place: usize, word: Word) -> scoll::Result<*mut u8> {
        let (at, size) = match word {
            Word::Narrow(at) => (at, 4),
            Word::Wide(at) => (at, 8),
        };
        let bytes = self.bytes(place, at, size)?;
        if at & (size - 1) == 0 { Ok(bytes.as_mut_ptr()) } else { Err(MISALIGNED) }
    }

    #[inline]
    pub(super) fn atomic(&self, place: usize, word: Word, operation: Atomic) -> scoll::Result<u64> {
        let address = self.word(place, word)?;
        macro_rules! apply {
            ($atomic:ty) => {{
                // SAFETY: `word` has checked the bounds and the alignment.
                let word = unsafe { <$atomic>::from_ptr(address.cast()) };
                match operation {
                    Atomic::Fetch => word.load(SeqCst),
                    Atomic::Swap(new) => word.swap(new as _, SeqCst),
                    Atomic::CompareSwap(old, new) => word
                        .compare_exchange(old as _, new as _, SeqCst, SeqCst)
                        .unwrap_or_else(|found| found),
                    Atomic::Add(value) => word.fetch_add(value as _, SeqCst),
                    Atomic::And(value) => word.fetch_and(value as _, SeqCst),
                    Atomic::Or(value) => word.fetch_or(value as _, SeqCst),
                    Atomic::Xor(value) => word.fetch_xor(value as _, SeqCst),
                }
            }};
        }
        Ok(match word {
            Word::Narrow(_) => apply!(AtomicU32).into(),
            Word::Wide(_) => apply!(AtomicU64),
        })
    }
}

/// Sets the bytes of a region to zero.
pub(super) fn clear(bytes: SpanMut<'_>) {
    // SAFETY: the span can be written, and those of a region are contiguous.
    unsafe { bytes.as_mut_ptr().write_bytes(0, bytes.len()) }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is this mapping, and whatever points into it borrows it.
        _ = unsafe {
            rustix::mm::munmap(
                self.reserved.cast(),
                self.regions * self.layout.region + self.layout.alignment,
            )
        };
    }
}
