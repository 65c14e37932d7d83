#![doc = include_str!("../README.md")]

// Each module uses only those above it.
#[macro_use]
mod error;
mod sync;

pub mod attribute;
pub mod datatype;
mod group;
mod info;
pub mod topology;

pub mod buffer;
pub mod op;
mod status;

mod orphans;
mod transfers;

pub mod buffered;

pub mod comm;

pub mod collective;
pub mod message;

pub mod request;

pub use comm::Comm;
pub use error::{Class, Error, Result};
pub use group::{Group, Likeness};
pub use info::Info;
pub use scoll_core_types::{Span, SpanMut};
pub use status::{Completion, Status};
