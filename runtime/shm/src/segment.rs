//! One `memfd` for the ranks of a node: the headers, and then a pool that grows.
//!
//! The pool is cut into *extents*, each twice as long as the one before. A rank maps an extent when
//! it first needs something in it, so its address space follows what the host has allocated. Pages
//! take up memory only once they are touched, and lie near the rank that touches them first.
#![allow(unsafe_code)]

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{Arc, OnceLock};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use scoll::{Error, Result};

use crate::copy::Stores;
use crate::header::{HostHeader, MAX_RANKS, RankHeader};

/// A place in the pool, which means the same to every rank of the host. It is never 0.
pub type Offset = u64;

const PAGE: usize = 4096;
/// Mappings start at multiples of the largest page that Linux uses by default.
const GRANULE: usize = 64 << 10;
const HOST_BYTES: usize = size_of::<HostHeader>().next_multiple_of(PAGE);
const RANK_BYTES: usize = PAGE;

/// The length of the first extent, and also its offset.
const FIRST_EXTENT: u64 = 16 << 20;
const EXTENTS: usize = 18;
/// Every allocation starts at a multiple of this.
pub(crate) const ALIGN: u64 = 128;
/// No offset is as high.
pub(crate) const END: u64 = FIRST_EXTENT << EXTENTS;

static_assertions::const_assert!(size_of::<RankHeader>() <= PAGE);

/// One rank's mapping of the host's shared memory.
pub struct Segment {
    file: OwnedFd,
    headers: NonNull<u8>,
    ranks: usize,
    /// How this rank writes long data into it, if that is not to be measured.
    pub stores: OnceLock<Stores>,
    extents: [AtomicPtr<u8>; EXTENTS],
}

// SAFETY: it holds only addresses. What lies there is atomic, or guarded by atomics.
unsafe impl Send for Segment {}
// SAFETY: shared use reads those addresses, or sets one atomically.
unsafe impl Sync for Segment {}

fn map(file: &OwnedFd, start: u64, len: usize) -> io::Result<NonNull<u8>> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    let start =
        unsafe { rustix::mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, start) };
    Ok(NonNull::new(start?.cast()).expect("mmap does not return null"))
}

/// The extent that holds an offset, and the offset at which that begins, which is also its length.
#[inline(always)]
fn extent_of(offset: Offset) -> (usize, u64) {
    let log = (offset | 1).ilog2();
    (log.wrapping_sub(FIRST_EXTENT.ilog2()) as usize, 1 << log)
}

impl Segment {
    fn header_bytes(ranks: usize) -> usize {
        (HOST_BYTES + ranks * RANK_BYTES).next_multiple_of(GRANULE)
    }

    /// New, zeroed memory for so many ranks. It has no name, so it goes when its last user does.
    pub fn create(ranks: usize) -> io::Result<OwnedFd> {
        let file =
            rustix::fs::memfd_create("scoll", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, Self::header_bytes(ranks) as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(file)
    }

    /// Maps the memory that some rank of the host has [created](Self::create).
    ///
    /// # Safety
    /// `file` was created for this number of ranks, and is used only through segments.
    pub unsafe fn map(file: impl AsFd, ranks: usize) -> io::Result<Self> {
        let (file, len) = (file.as_fd().try_clone_to_owned()?, Self::header_bytes(ranks));
        if ranks > MAX_RANKS || (rustix::fs::fstat(&file)?.st_size as u64) < len as u64 {
            return Err(io::Error::other(
                "the ranks use different versions of scoll: build them alike",
            ));
        }
        Ok(Self {
            headers: map(&file, 0, len)?,
            file,
            ranks,
            stores: OnceLock::new(),
            extents: Default::default(),
        })
    }

    /// The number of ranks that share it.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// The words of the whole host.
    #[inline]
    pub fn host(&self) -> &HostHeader {
        // SAFETY: the first pages hold it, and it is all atomics, for which any bytes are valid.
        unsafe { self.headers.cast().as_ref() }
    }

    /// The words of one rank.
    pub fn rank(&self, rank: usize) -> &RankHeader {
        assert!(rank < self.ranks);
        // SAFETY: one for each rank follows the host's, and it is all atomics.
        unsafe { self.headers.add(HOST_BYTES + rank * RANK_BYTES).cast().as_ref() }
    }

    /// Zeroed memory that no rank has touched. It starts on a page if it is at least as long as one,
    /// and otherwise on a pair of cache lines.
    pub fn allocate(&self, bytes: usize) -> Result<Offset> {
        let align = if bytes >= PAGE { PAGE as u64 } else { ALIGN };
        let bytes = (bytes.max(1) as u64).min(END).next_multiple_of(align);
        let place = |top: u64| {
            let mut start = top.max(FIRST_EXTENT).next_multiple_of(align);
            while start + bytes > 2 * extent_of(start).1 {
                start = 2 * extent_of(start).1;
            }
            start
        };
        let raise = |top| Some(place(top) + bytes).filter(|&end| end <= END);
        let full =
            |_| Error::Capacity { what: "bytes of shared memory on a host", limit: END as usize };
        let offset =
            place(self.host().pool.0.top.fetch_update(Relaxed, Relaxed, raise).map_err(full)?);
        self.at(offset).map(|_| offset)
    }

    /// This rank's address of an offset within memory that any rank has allocated. The rest of that
    /// allocation follows it.
    ///
    /// # Panics
    /// If the offset lies outside the pool.
    #[inline]
    pub fn at(&self, offset: Offset) -> Result<NonNull<u8>> {
        let (index, first) = extent_of(offset);
        let start = match NonNull::new(self.extents[index].load(Acquire)) {
            Some(start) => start,
            None => self.map_extent(index, first)?,
        };
        // SAFETY: the extent is mapped, and is `first` bytes long.
        Ok(unsafe { start.add((offset - first) as usize) })
    }

    #[cold]
    fn map_extent(&self, index: usize, len: u64) -> Result<NonNull<u8>> {
        let start = Self::header_bytes(self.ranks) as u64 + len - FIRST_EXTENT;
        let mapped = match rustix::fs::ftruncate(&self.file, start + len) {
            // The seal refuses it if another rank has made the file longer already.
            Ok(()) | Err(rustix::io::Errno::PERM) => map(&self.file, start, len as usize).ok(),
            Err(_) => None,
        };
        let ours = mapped.ok_or(Error::Invalid(
            "no more shared memory can be mapped: raise `ulimit -v` and `ulimit -f`",
        ))?;
        let slot = &self.extents[index];
        let Err(theirs) = slot.compare_exchange(ptr::null_mut(), ours.as_ptr(), AcqRel, Acquire)
        else {
            return Ok(ours);
        };
        // SAFETY: another thread was first, so nothing points into this mapping.
        _ = unsafe { rustix::mm::munmap(ours.as_ptr().cast(), len as usize) };
        Ok(NonNull::new(theirs).expect("the exchange failed because it is set"))
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        let extents =
            (0..EXTENTS).map(|index| (self.extents[index].load(Relaxed), FIRST_EXTENT << index));
        let headers = (self.headers.as_ptr(), Self::header_bytes(self.ranks) as u64);
        for (start, len) in extents.chain([headers]).filter(|(start, _)| !start.is_null()) {
            // SAFETY: it is this segment's mapping, and whatever points into it keeps the segment.
            _ = unsafe { rustix::mm::munmap(start.cast(), len as usize) };
        }
    }
}

/// The [`HostHeader`] for those who read it in every call. Going through its owners would take one
/// load after another, which a short call feels.
pub struct Host {
    header: NonNull<HostHeader>,
    _mapping: Arc<Segment>,
}

// SAFETY: it is a reference to atomics, which the segment keeps mapped.
unsafe impl Send for Host {}
// SAFETY: it gives out only that reference.
unsafe impl Sync for Host {}

impl Host {
    /// The header of this segment.
    pub fn of(segment: &Arc<Segment>) -> Self {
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

#[cfg(test)]
impl Segment {
    /// A mapping of one new segment for each of its ranks.
    pub(crate) fn for_each_of(ranks: usize) -> Vec<Arc<Self>> {
        let file = Self::create(ranks).unwrap();
        // SAFETY: it has just been created for them.
        (0..ranks).map(|_| Arc::new(unsafe { Self::map(&file, ranks) }.unwrap())).collect()
    }
}

#[test]
fn allocations_are_zeroed_and_apart_and_other_ranks_see_them_whole() {
    let (segments, mut random) = (Segment::for_each_of(2), fastrand::Rng::with_seed(1));
    let mut blocks = Vec::new();
    for mark in 1..=200 {
        let (rank, len) = (random.usize(..2), 1 + random.usize(..1 << (mark % 26)));
        let offset = segments[rank].allocate(len).unwrap();
        assert!(offset.is_multiple_of(if len >= PAGE { 4096 } else { 128 }));
        for at in [0, len - 1] {
            // SAFETY: it lies within the allocation, which only this thread uses.
            let before = unsafe { segments[rank].at(offset).unwrap().add(at).replace(mark) };
            assert!(before == 0 || len == 1);
        }
        blocks.push((1 - rank, offset, len, mark));
    }
    for (rank, offset, len, mark) in blocks {
        // SAFETY: both lie within the allocation, which only this thread uses.
        let ends =
            [0, len - 1].map(|at| unsafe { segments[rank].at(offset).unwrap().add(at).read() });
        assert_eq!(ends, [mark; 2]);
    }
    assert!(matches!(segments[0].allocate(usize::MAX), Err(Error::Capacity { .. })));
}
