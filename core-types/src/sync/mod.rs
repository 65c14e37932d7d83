//! What the protocols in shared memory are built from. Under `--cfg loom` the model checker stands
//! behind these, and otherwise they cost nothing.

#[cfg(loom)]
mod model;

#[cfg(not(loom))]
pub use core::sync::atomic::{AtomicU32, fence};

#[cfg(loom)]
pub use loom::sync::atomic::fence;
#[cfg(loom)]
pub use model::{AtomicU32, check, reads, writes};

/// Says that the caller is about to read these bytes, which another rank writes.
#[cfg(not(loom))]
#[inline(always)]
pub fn reads<T>(_start: *const T, _len: usize) {}

/// Says that the caller is about to write these bytes, which another rank reads.
#[cfg(not(loom))]
#[inline(always)]
pub fn writes<T>(_start: *const T, _len: usize) {}
