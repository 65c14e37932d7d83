#![doc = include_str!("../README.md")]

mod anchor;
mod copier;
pub mod copy;
mod doorbell;
mod fragments;
mod free_list;
pub mod handoff;
mod header;
mod join;
#[cfg(all(test, loom))]
mod models;
mod node;
pub mod pipe;
mod region;
mod segment;
mod single_copy;
#[cfg(all(test, not(loom)))]
mod tests;
#[cfg(test)]
mod unplugged;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use anchor::{Anchor, AnchorId};
pub use copier::Copier;
pub use doorbell::Doorbell;
pub use fragments::FRAGMENT_BYTES;
pub use header::{FAREWELL_WORDS, HostHeader, MAX_RANKS, PORTS, RankHeader};
pub use join::Joining;
pub use node::Node;
pub use region::TeamRegion;
pub use segment::{Host, Offset, Segment};
pub use single_copy::SingleCopy;

/// Locks a mutex even after a panic: a rank that panicked must still be able to leave.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
