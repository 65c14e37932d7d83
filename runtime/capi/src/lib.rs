//! The MPI 5 standard ABI and OpenSHMEM 1.5, installed as `libmpi_abi.so.1` and `libshmem.so`. It
//! only translates; `docs/mpi.md` and `docs/openshmem.md` say what it has.
//!
//! A panic cannot leave an `extern "C"` function: it ends the process.

mod mpi;
mod shmem;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The team of all ranks, if OpenSHMEM has joined the job and MPI has not taken it over.
static SHMEM_WORLD: Mutex<Option<scoll_runtime::Team>> = Mutex::new(None);

/// A panic ends the process, so no lock is ever seen poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
