//! Helpers for locks and threads, which every layer of the runtime uses.

mod biased;

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

pub(crate) use biased::{BiasedGuard, BiasedLock, thread_id};

/// Locks a mutex even after a panic: a rank that panicked must still be able to leave.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks a mutex as [`lock`] does, unless it is held already.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// The number of threads in this process.
pub(crate) fn thread_count() -> Option<usize> {
    Some(std::fs::read_dir("/proc/self/task").ok()?.count())
}
