#![doc = include_str!("../README.md")]
#![no_std]

mod node;
pub mod pattern;
mod shapes;

pub use node::{MAXTREEFANOUT, Node, Shape};
pub use scoll_core_types::Error;
