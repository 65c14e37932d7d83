//! A [`Transport`](scoll_core_types::Transport) over a serial line, for boards and hosts alike.
//! Copy it to write a transport of your own.
//!
//! Each rank has one line, to a switch that passes every [`Frame`] on to its address. A message
//! takes three steps, so that no rank needs memory for data that it did not ask for:
//!
//! 1. The sender *offers* it, with its header and length.
//! 2. Once a receive matches, the receiver *accepts* as many bytes as it has room for.
//! 3. The sender sends those as *data*, which go straight into the receive's buffer.
//!
//! The line must hold bytes back rather than lose them, as one with RTS/CTS does. A damaged frame
//! fails the link for good.
#![no_std]

mod frame;
mod link;
pub mod offload;

pub use frame::Frame;
pub use link::{Line, Link};
