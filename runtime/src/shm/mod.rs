//! The memory that the ranks of one host share, and what is built on it.

mod bell;
mod copier;
mod copy;
mod cpu;
mod lanes;
#[cfg(all(test, loom))]
mod models;
mod node;
mod pipe;
mod puller;
mod segment;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use bell::Bell;
pub(crate) use copy::{UNCACHEABLE, deliver};
pub(crate) use lanes::{LaneId, LanePool, Lease, TeamRegion};
pub(crate) use node::Node;
pub(crate) use pipe::{Frame, Reader, Writer};
pub(crate) use segment::{Host, MAX_RANKS, Segment, WIDE_CHUNK};
