//! The program's functions for a generalized request.

use crate::mpi::failure::check_callback;
use crate::mpi::prelude::*;
use crate::mpi::status::Status;

pub(super) type Query = extern "C" fn(Address, Out<Status>) -> c_int;
pub(super) type Free = extern "C" fn(Address) -> c_int;
pub(super) type Cancel = extern "C" fn(Address, c_int) -> c_int;

pub(super) struct Callbacks {
    pub(super) query: Option<Query>,
    pub(super) free: Option<Free>,
    pub(super) cancel: Option<Cancel>,
    pub(super) state: Address,
}

pub(super) type Generalized = scoll_mpi::request::Generalized<Callbacks>;

pub(super) fn query(generalized: &Generalized) -> (Status, Result) {
    let (Callbacks { query, state, .. }, mut status) = (&generalized.callbacks, Status::EMPTY);
    let code = query.map_or(SUCCESS, |query| query(*state, Out::new(&mut status)));
    (status, check_callback(code, "query"))
}

pub(super) fn cancel(generalized: &Generalized) -> Result {
    let (Callbacks { cancel, state, .. }, is_complete) =
        (&generalized.callbacks, generalized.is_complete());
    check_callback(cancel.map_or(SUCCESS, |cancel| cancel(*state, is_complete.into())), "cancel")
}
