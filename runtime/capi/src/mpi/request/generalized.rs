//! Generalized requests, which the program itself completes.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::Poll;

use super::{EMPTY_SUCCESS, Made, Outcome, State};
use crate::mpi::prelude::*;

type Query = extern "C" fn(Address, Out<Status>) -> c_int;
type Free = extern "C" fn(Address) -> c_int;
type Cancel = extern "C" fn(Address, c_int) -> c_int;

const COMPLETE: u8 = 1;
const RELEASED: u8 = 2;

pub(super) struct Generalized {
    query: Option<Query>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    state: Address,
    /// Its handle lasts until both have happened.
    events: AtomicU8,
}

impl Generalized {
    pub(super) fn query(&self) -> Outcome {
        let mut status = Status::EMPTY;
        let code = self.query.map_or(SUCCESS, |query| query(self.state, Out::new(&mut status)));
        (status, Failure::check_callback(code, "query"))
    }

    pub(super) fn cancel(&self) -> Result {
        let is_complete = self.events.load(Acquire) & COMPLETE;
        let code = self.cancel.map_or(SUCCESS, |cancel| cancel(self.state, is_complete.into()));
        Failure::check_callback(code, "cancel")
    }

    pub(super) fn release(&self, handle: Handle<Request>) -> Result {
        self.note(RELEASED, handle)
    }

    fn note(&self, event: u8, handle: Handle<Request>) -> Result {
        let earlier = self.events.fetch_or(event, AcqRel);
        ensure!(earlier & event == 0, ERR_REQUEST, "that was already done to the request");
        if earlier == 0 {
            return Ok(());
        }
        handle.remove()?;
        Failure::check_callback(self.free.map_or(SUCCESS, |free| free(self.state)), "free")
    }
}

pub(crate) fn grequest_start(
    query: Option<Query>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    state: Address,
    made: Made,
) -> Result {
    let generalized = Some(Generalized { query, free, cancel, state, events: AtomicU8::new(0) });
    let state = Mutex::new(State::Task(Box::new(|| Poll::Pending)));
    made.create(Request { generalized, state, ..Request::idle(COMM_SELF.share()?) })
}

pub(crate) fn grequest_complete(handle: Handle<Request>) -> Result {
    let request = handle.share()?;
    let other = || fail!(ERR_REQUEST, "the request is not a generalized one");
    let noted = request.generalized.as_ref().ok_or_else(other)?.note(COMPLETE, handle);
    *lock(&request.state) = State::Done(EMPTY_SUCCESS);
    noted
}
