//! Making, starting, cancelling and freeing requests.
#![allow(unsafe_code)]

mod callbacks;
pub(crate) mod complete;
pub(crate) mod generalized;
mod table;

use scoll_mpi::buffer::Keep;
use scoll_mpi::message::{Incoming, Outgoing};
use scoll_mpi::request::{Request as Core, Work};
use table::COMPLETE;
pub(crate) use table::{REQUEST_NULL, Request, request_fromint, request_toint};
pub(super) use table::{clear, retire};

use super::comm::Comm;
use super::prelude::*;

/// Where a call puts its request.
pub(crate) type Made = Out<Handle<Request>>;

/// When an operation runs, and where its request goes.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Blocking,
    Nonblocking(Made),
    Persistent(Made),
}

/// Each of these is the last use that a call makes of `keep`.
impl Request {
    /// Starts a send, and gives the caller a request for it.
    #[inline(always)]
    pub(super) fn send<'k>(comm: &Comm, keep: &'k Keep, send: Outgoing<'k>, made: Made) -> Result {
        // SAFETY: the standard has the program leave its buffers alone until the request completes.
        // All else that the operation borrows is in `keep`.
        Self::create(
            comm,
            made,
            #[inline(always)]
            || unsafe { Core::send(comm, keep, send) },
        )
    }

    /// Starts a receive, and gives the caller a request for it.
    #[inline(always)]
    pub(super) fn receive<'k>(
        comm: &Comm,
        keep: &'k Keep,
        receive: Incoming<'k>,
        made: Made,
    ) -> Result {
        // SAFETY: as in `send`.
        Self::create(
            comm,
            made,
            #[inline(always)]
            || unsafe { Core::receive(comm, keep, receive) }.map(Some),
        )
    }

    /// Gives the caller a request for `work` in a form that is not the blocking one.
    #[inline(never)]
    pub(super) fn make<'k>(comm: &Comm, keep: &'k Keep, work: Work<'k>, form: Form) -> Result {
        match form {
            Form::Blocking => unreachable!("a blocking call has no request"),
            Form::Nonblocking(made) => {
                // SAFETY: as in `send`.
                Self::create(comm, made, || unsafe { Core::new(comm, keep, work) })
            }
            Form::Persistent(made) => {
                // SAFETY: as in `send`.
                Self::create(comm, made, || unsafe { Core::persistent(comm, keep, work) }.map(Some))
            }
        }
    }
}

pub(crate) fn start(request: Out<Handle<Request>>) -> Result {
    startall(1, request)
}

#[inline(never)]
pub(crate) fn startall(count: c_int, requests: Out<Handle<Request>>) -> Result {
    requests.slice(count)?.iter().try_for_each(|&handle| {
        let request = handle.slot().ok_or_else(|| handle.invalid())?;
        request.core().start().map_err(|failure| request.blame(failure))
    })
}

pub(crate) fn cancel(place: Out<Handle<Request>>) -> Result {
    let handle = place.get()?;
    if handle == COMPLETE {
        return Ok(());
    }
    let request = handle.slot().ok_or_else(|| handle.invalid())?;
    match request.generalized() {
        Some(generalized) => callbacks::cancel(&generalized.clone()),
        None => {
            request.core().cancel();
            Ok(())
        }
    }
}

pub(crate) fn request_free(place: Out<Handle<Request>>) -> Result {
    let handle = place.get()?;
    if handle == COMPLETE {
        return place.set(REQUEST_NULL);
    }
    let request = handle.slot().ok_or_else(|| handle.invalid())?;
    let freed = match request.generalized() {
        Some(_) => generalized::release(request),
        None => request.detach(),
    };
    freed.and(place.set(REQUEST_NULL))
}
