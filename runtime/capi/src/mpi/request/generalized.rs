//! Generalized requests, which the program itself completes.

use super::Made;
use super::callbacks::{Callbacks, Cancel, Free, Generalized, Query};
use crate::mpi::comm::COMM_SELF;
use crate::mpi::failure::check_callback;
use crate::mpi::prelude::*;
use crate::mpi::request::Request;

/// Has `note` record an event, and frees the request if that says that it was the last.
fn on_event(request: &'static Request, note: impl FnOnce(&Generalized) -> Result<bool>) -> Result {
    // Once the event is recorded, another thread may free the slot.
    let generalized = request.generalized().cloned();
    let generalized =
        generalized.ok_or_else(|| fail!(ERR_REQUEST, "the request is not a generalized one"))?;
    if !note(&generalized)? {
        return Ok(());
    }
    request.set_generalized(None);
    request.remove(drop);
    let Callbacks { free, state, .. } = generalized.callbacks;
    check_callback(free.map_or(SUCCESS, |free| free(state)), "free")
}

pub(super) fn release(request: &'static Request) -> Result {
    on_event(request, Generalized::release)
}

pub(crate) fn grequest_start(
    query: Option<Query>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    state: Address,
    made: Made,
) -> Result {
    let comm = COMM_SELF.share()?;
    let (generalized, request) =
        Generalized::start(&comm, Callbacks { query, free, cancel, state })?;
    Request::create(&comm, made, || Ok(Some(request)))?;
    made.get()?.slot().expect("it has just been made").set_generalized(Some(generalized));
    Ok(())
}

pub(crate) fn grequest_complete(handle: Handle<Request>) -> Result {
    let request = handle.slot().ok_or_else(|| handle.invalid())?;
    on_event(request, |generalized| generalized.complete(COMM_SELF.get()?))
}
