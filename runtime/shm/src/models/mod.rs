//! Model checks of the ring and the pipes, on the code that ships. `cargo xtask loom` runs them.
//! Only the rings are shorter and the domains narrower, so that a few calls and ranks fill them.
#![allow(unsafe_code)]

mod pipe;
mod ring;
