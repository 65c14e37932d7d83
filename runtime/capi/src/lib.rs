//! `libmpi_abi.so.1`: the MPI 5 standard ABI. It only translates; `docs/mpi.md` says what it has.
//!
//! A panic cannot leave an `extern "C"` function: it ends the process.

mod mpi;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic ends the process, so no lock is ever seen poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
