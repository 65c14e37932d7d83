//! The MPI functions.
//!
//! `abi/functions.txt` lists them, and the build script writes an export for each that calls the
//! function of the same name in these modules. Those only translate to `scoll-mpi`. They are safe Rust,
//! since pointers and handles
//! reach them as types that only a C caller can make, who is bound by the standard's rules.
#![allow(clippy::too_many_arguments, reason = "the standard fixes the parameters")]

#[macro_use]
mod error;

mod attribute;
mod collective;
mod comm;
mod datatype;
mod environment;
mod group;
mod handle;
mod info;
mod message;
mod op;
mod pointer;
mod request;
mod status;
mod topology;

pub(crate) use environment::{is_finalized, with_world};

/// What nearly every module needs.
mod prelude {
    pub(crate) use std::ffi::c_int;
    pub(crate) use std::sync::{Arc, Mutex};

    pub(crate) use scoll_mpi::{Group, Info};

    pub(crate) use super::comm::Comm;
    pub(crate) use super::constants::*;
    pub(crate) use super::datatype::Datatype;
    pub(crate) use super::error::handler::Errhandler;
    pub(crate) use super::error::{Failure, Result};
    pub(crate) use super::handle::Handle;
    pub(crate) use super::message::probe::Message;
    pub(crate) use super::op::Op;
    pub(crate) use super::pointer::{Address, In, Integer, Out};
    pub(crate) use super::request::{Form, Request};
    pub(crate) use super::status::Status;
    pub(crate) use crate::lock;
}

#[allow(dead_code, reason = "some are only for the unsupported functions")]
mod constants {
    use super::prelude::{
        Comm, Datatype, Errhandler, Group, Handle, Info, Message, Op, Request, c_int,
    };

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

#[allow(unsafe_code, non_snake_case, non_camel_case_types, dead_code, unused_variables)]
#[allow(clippy::unused_unit, clippy::redundant_closure)]
mod exports {
    use super::error::{guard, unsupported};
    use super::prelude::*;
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}
