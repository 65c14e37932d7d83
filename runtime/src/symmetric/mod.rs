//! The symmetric heap: memory that every rank has at the same place, and that its peers read and
//! write with no part taken by its owner. Here a rank is called a PE, as in OpenSHMEM.
//!
//! ```
//! use scoll_runtime::Sum;
//! use scoll_runtime::symmetric::Heap;
//!
//! scoll_runtime::threads(4, |world| {
//!     let heap = Heap::new(&world, 1 << 20)?;
//!     let (values, arrivals) = (heap.alloc::<f64>(4)?, heap.alloc::<u64>(1)?);
//!     let next = (heap.pe() + 1) % heap.pes();
//!     values.put(next, 0, &[0.5; 4])?;
//!     heap.fence()?;
//!     arrivals.fetch_add(next, 0, 1)?;
//!     arrivals.wait_until(0, |count| count == 1)?;
//!     heap.all().reduce(&values, &values, Sum)?;
//!     assert_eq!(values.to_vec(), [2.0; 4]);
//!     heap.finalize()
//! })?;
//! # Ok::<(), scoll_runtime::Error>(())
//! ```

mod allocator;
mod array;
mod copy;
mod helper;
mod mapping;
mod memory;
mod open;
mod pause;
pub mod raw;
mod remote;
mod set;
mod statics;

pub use array::{Integer, Symmetric};
use raw::Space;
use scoll::active::{ActiveSet, OneSided, SYNC_VALUE, SetCall, SyncArray};
pub use set::Set;

use crate::{Pod, Result, Team};

/// A PE's symmetric heap, and its way to those of the others.
///
/// Dropping it waits for nobody, and peers on other hosts can then no longer reach it. So end
/// with [`finalize`](Self::finalize).
pub struct Heap(Space);

static_assertions::assert_not_impl_any!(Heap: Sync);

impl Heap {
    /// Makes a heap of `bytes` on every PE. All call it, with the same size, on the team of all
    /// ranks. A page takes up memory once it is touched; over verbs, all do at once.
    #[allow(unsafe_code)]
    pub fn new(world: &Team, bytes: usize) -> Result<Self> {
        // SAFETY: its arrays are reached only by puts, gets, atomics and the copies that may race.
        unsafe { Space::new(world, bytes) }.map(Self)
    }

    /// The caller's number.
    pub fn pe(&self) -> usize {
        self.0.memory.pe()
    }

    /// The number of PEs.
    pub fn pes(&self) -> usize {
        self.0.memory.pes()
    }

    /// How puts and gets reach `pe`: `shm`, `tcp` or `verbs`, as `SCOLL_TRANSPORT` names them.
    pub fn transport_to(&self, pe: usize) -> &'static str {
        match &self.0.memory.remote {
            Some(remote) if self.0.memory.mapped(pe).is_none() => {
                if remote.uses_device() {
                    "verbs"
                } else {
                    "tcp"
                }
            }
            _ => "shm",
        }
    }

    /// An array of `len` zeros on every PE. All call it alike, and it ends with a barrier.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Symmetric<'_, T>> {
        let at = self.0.allocate_zeroed(len.saturating_mul(size_of::<T>()), align_of::<T>())??;
        Ok(Symmetric::new(&self.0, at, len))
    }

    /// [`alloc`](Self::alloc) for an array that is ready to be the `sync` of a [`set`](Self::set).
    pub fn alloc_sync(&self) -> Result<Symmetric<'_, i64>> {
        let words = [SYNC_VALUE; 3];
        let at = self
            .0
            .allocate(size_of_val(&words), align_of::<i64>(), |block, _| block.write(0, words))??;
        Ok(Symmetric::new(&self.0, at, words.len()))
    }

    /// Makes the caller's puts and atomics arrive at each PE before its later ones do.
    pub fn fence(&self) -> Result<()> {
        self.0.memory.fence().map_err(|error| self.0.trace(error))
    }

    /// Returns once all of the caller's puts have arrived.
    pub fn quiet(&self) -> Result<()> {
        self.0.memory.quiet().map_err(|error| self.0.trace(error))
    }

    /// All PEs, with the library's own sync array. Calls on it may follow each other at once.
    pub fn all(&self) -> Set<'_> {
        Set::new(&self.0, &self.0.world.table, self.0.sync_of(&self.0.world), usize::MAX)
    }

    /// The active set of the `size` PEs `start + i * 2^log_stride`, with no communication.
    ///
    /// `sync` is OpenSHMEM's `pSync`, from [`alloc_sync`](Self::alloc_sync). Barriers in a row may
    /// share one, as may disjoint sets; other calls need a barrier in between, or two arrays in
    /// turn. Every member's target must be free before any member calls.
    pub fn set<'h>(
        &'h self,
        start: usize,
        log_stride: u32,
        size: usize,
        sync: &'h Symmetric<'_, i64>,
    ) -> Result<Set<'h>> {
        let signed = |number: usize| number.try_into().unwrap_or(isize::MAX);
        let set =
            ActiveSet::new(signed(start), signed(log_stride as usize), signed(size), self.pes())?;
        let array = SyncArray::Given(sync.buffer_in(&self.0)?.at);
        Ok(Set::new(&self.0, self.0.table(set)?, array, sync.len()))
    }

    /// Returns once all PEs have called it, and all their earlier puts have arrived.
    pub fn barrier_all(&self) -> Result<()> {
        self.0.run_on(&self.0.world, &SetCall::Barrier).map(drop)
    }

    /// Frees the heap once no PE can want anything more of it.
    pub fn finalize(self) -> Result<()> {
        self.barrier_all()
    }
}

impl std::fmt::Debug for Heap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Heap").field("pe", &self.pe()).field("pes", &self.pes()).finish()
    }
}
