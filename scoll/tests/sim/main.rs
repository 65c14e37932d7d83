//! A simulator that runs the real algorithms for thousands of ranks in one thread, and the tests
//! that use it.
#![allow(unsafe_code)]

mod algorithms;
mod bare;
mod callbacks;
mod costs;
#[path = "../support/heap.rs"]
mod heap;
mod job;
#[path = "../support/model.rs"]
mod model;
mod network;
mod selection;
mod shared;
