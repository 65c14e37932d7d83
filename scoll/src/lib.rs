#![doc = include_str!("../README.md")]
#![no_std]

// The unit tests share a file with those outside the crate.
#[cfg(test)]
extern crate self as scoll;

pub mod active;
mod algorithms;
mod arena;
mod bare;
mod basic;
mod call;
mod context;
mod fold;
mod framework;
pub mod hier;
mod queue;
mod running;
mod select;
pub mod shared;
mod team;
mod trace;
pub mod tuned;

pub use arena::{Arena, Task};
pub use bare::BareTeam;
pub use call::{Args, Call, Root};
pub use context::{Context, Transfer};
pub use framework::{COMPONENTS, Framework};
pub use running::Running;
pub use scoll_core_types::sync;
pub use scoll_core_types::{Collective, Departure, Error, Group, Result, Signature, Span, SpanMut};
pub use scoll_core_types::{Delivery, Header, Pattern, Ticket, Transport};
pub use scoll_core_types::{component, logging, verbose};
pub use scoll_op_kernels as kernels;
pub use scoll_topo as topo;
pub use select::{CallFacts, Choice, CollComponent, Module, Order, Slots, TeamFacts};
pub use team::{Journal, Team, TeamSpec, Workspace};
