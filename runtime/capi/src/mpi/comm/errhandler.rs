//! Error handlers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::mpi::codes;
use crate::mpi::comm::{COMM_SELF, COMM_WORLD, Comm};
use crate::mpi::failure::abort;
use crate::mpi::handle::{constant_handles, object};
use crate::mpi::prelude::*;

type Function = extern "C" fn(Out<Handle<Comm>>, Out<c_int>, ...);

#[derive(Clone, Copy)]
enum Action {
    Abort,
    Return,
    Call(Function),
}

pub(crate) struct Errhandler {
    action: Action,
    /// Its handle, and how often the program holds that. Each must be freed.
    held: Mutex<(Handle<Errhandler>, usize)>,
}

object!(Errhandler, "error handler", ERR_ERRHANDLER, ERRHANDLER_NULL);
constant_handles!("Errhandler");

pub(in crate::mpi) fn predefine() {
    for handle in [ERRORS_ARE_FATAL, ERRORS_ABORT, ERRORS_RETURN] {
        let action = if handle == ERRORS_RETURN { Action::Return } else { Action::Abort };
        handle.define(Errhandler { action, held: Mutex::new((handle, 1)) });
    }
}

fn hand_out(handler: Arc<Errhandler>, place: Out<Handle<Errhandler>>) -> Result {
    let (place, mut held) = (place.required()?, lock(&handler.held));
    if held.1 == 0 {
        held.0 = Handle::insert(handler.clone())?;
    }
    held.1 += 1;
    place.set(held.0)
}

/// Whether the program has given `MPI_COMM_SELF` a handler.
static SELF_HAS_HANDLER: AtomicBool = AtomicBool::new(false);

/// Calls the handler of `comm`. Errors with no communicator go to that of `MPI_COMM_SELF`, as the
/// standard says since MPI 4, or until that is given one to the world's, as it said before.
pub(in crate::mpi) fn invoke(comm: Option<Arc<Comm>>, mut code: c_int, message: &str) {
    let fallback = if SELF_HAS_HANDLER.load(Relaxed) { COMM_SELF } else { COMM_WORLD };
    // The communicator is let go first, because the handler may free it or finalize.
    let found = comm
        .or_else(|| fallback.share().ok())
        .map(|comm| (comm.handle(), lock(&comm.handler).action));
    match found {
        None | Some((_, Action::Abort)) => abort(code, format_args!("{message}")),
        Some((_, Action::Return)) => {}
        Some((mut comm, Action::Call(function))) => {
            function(Out::new(&mut comm), Out::new(&mut code))
        }
    }
}

pub(crate) fn comm_create_errhandler(
    function: Option<Function>,
    made: Out<Handle<Errhandler>>,
) -> Result {
    let action = Action::Call(function.ok_or_else(|| fail!(ERR_ARG, "the function is null"))?);
    hand_out(Errhandler { action, held: Mutex::new((ERRHANDLER_NULL, 0)) }.into(), made)
}

pub(crate) fn comm_set_errhandler(comm: Handle<Comm>, handler: Handle<Errhandler>) -> Result {
    *lock(&comm.get()?.handler) = handler.share()?;
    SELF_HAS_HANDLER.fetch_or(comm == COMM_SELF, Relaxed);
    Ok(())
}

pub(crate) fn comm_get_errhandler(comm: Handle<Comm>, handler: Out<Handle<Errhandler>>) -> Result {
    hand_out(lock(&comm.get()?.handler).clone(), handler)
}

pub(crate) fn comm_call_errhandler(comm: Handle<Comm>, code: c_int) -> Result {
    let text = codes::describe(code).unwrap_or_default();
    let message =
        format!("the program: it raised error {code}: {}", String::from_utf8_lossy(&text));
    invoke(Some(comm.share()?), code, &message);
    Ok(())
}

pub(crate) fn errhandler_free(place: Out<Handle<Errhandler>>) -> Result {
    let handle = place.get()?;
    let handler = handle.share()?;
    let mut held = lock(&handler.held);
    if !handle.is_predefined() {
        held.1 -= 1;
        if held.1 == 0 {
            handle.remove()?;
        }
    }
    place.set(ERRHANDLER_NULL)
}
