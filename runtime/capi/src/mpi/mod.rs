//! The MPI functions.
//!
//! `abi/functions.txt` lists them, and the build script writes an export for each that calls the
//! function of the same name in these modules. Those translate handles, pointers and constants to
//! the objects of `scoll-mpi`. They are nearly all safe Rust, since pointers and handles reach them
//! as types that only a C caller can make, who is bound by the standard's rules.
#![allow(clippy::too_many_arguments, reason = "the standard fixes the parameters")]

// Each module uses only those above it, and those in its own paragraph that do not use it.
mod constants {
    use std::ffi::c_int;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

#[macro_use]
mod failure;
mod handle;
mod phase;
mod pointer;

/// What nearly every module needs.
mod prelude {
    pub(crate) use std::ffi::c_int;
    pub(crate) use std::sync::{Arc, Mutex};

    pub(crate) use super::constants::*;
    pub(crate) use super::failure::{Failure, Result};
    pub(crate) use super::handle::Handle;
    pub(crate) use super::pointer::{Address, In, Integer, Out};
    pub(crate) use crate::lock;
}

mod codes;
mod group;
mod info;
mod keyval;

mod comm;
mod datatype;

mod attribute;
mod op;
mod raise;
mod status;
mod topology;

mod request;

mod collective;
mod comm_create;
mod message;

mod environment;

pub(crate) use environment::with_world;
pub(crate) use phase::is_finalized;

#[allow(unsafe_code, non_snake_case, non_camel_case_types, dead_code, unused_variables)]
#[allow(clippy::unused_unit, clippy::redundant_closure)]
mod exports {
    use scoll_mpi::{Group, Info};

    use super::comm::errhandler::Errhandler;
    use super::comm::{COMM_NULL, Comm};
    use super::datatype::Datatype;
    use super::message::probe::Message;
    use super::op::Op;
    use super::prelude::*;
    use super::raise::{guard, unsupported};
    use super::request::{Form, Request};
    use super::status::Status;
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}
