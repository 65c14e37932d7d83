//! Requests.

use super::buffer::Keep;
use super::collective::Plan;
use super::prelude::*;

/// When an operation runs, and where its request goes.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Blocking,
    Nonblocking(Out<Handle<Request>>),
    Persistent(Out<Handle<Request>>),
}

pub(crate) struct Request;
pub(crate) struct Message;

impl Request {
    pub(super) fn collective(_: Handle<Comm>, _: &Keep, _: Plan<'_>, _: Form) -> Result {
        Err(fail!(ERR_UNSUPPORTED_OPERATION, "scoll does not have this function"))
    }
}

pub(super) fn finish_all() -> Result {
    Ok(())
}
