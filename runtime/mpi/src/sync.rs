//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even after a panic. No callback runs under any of this crate's locks.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
