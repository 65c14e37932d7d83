#![doc = include_str!("../README.md")]
#![no_std]

#[cfg(feature = "layout")]
extern crate alloc;

pub mod component;
mod element;
mod error;
mod group;
#[cfg(feature = "layout")]
pub mod layout;
pub mod logging;
mod named;
mod one_sided;
mod op;
mod signature;
mod span;
pub mod sync;
mod transport;

pub use element::{Class, ElementType};
pub use error::{Departure, Error, Result};
pub use group::Group;
pub use one_sided::{Atomic, OneSided, Strides, Word, Writers};
pub use op::Op;
pub use signature::{Collective, Signature};
#[cfg(feature = "layout")]
pub use span::Scattered;
pub use span::{Span, SpanMut};
pub use transport::{Delivery, Header, Pattern, Ticket, Transport};

/// Marks the branch that calls it as rarely taken, so that the compiler favours the other.
#[cold]
#[inline(always)]
pub fn unlikely() {}
