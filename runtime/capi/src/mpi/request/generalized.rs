//! Generalized requests: the program's callbacks, and when each is called.

use super::Made;
use crate::mpi::error::check_callback;
use crate::mpi::prelude::*;

type Query = extern "C" fn(Address, Out<Status>) -> c_int;
type Free = extern "C" fn(Address) -> c_int;
type Cancel = extern "C" fn(Address, c_int) -> c_int;

pub(super) struct Callbacks {
    query: Option<Query>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    state: Address,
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
