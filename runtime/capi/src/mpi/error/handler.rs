//! Error handlers.

use crate::mpi::handle::object;
use crate::mpi::prelude::*;

type Function = extern "C" fn(Out<Handle<Comm>>, Out<c_int>, ...);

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

pub(super) fn invoke(comm: &Comm, mut code: c_int, message: &str) {
    let handler = lock(&comm.handler).clone();
    match handler.action {
        Action::Abort => super::abort(code, format_args!("{message}")),
        Action::Return => {}
        Action::Call(function) => function(Out::new(&mut comm.handle()), Out::new(&mut code)),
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
    Ok(())
}

pub(crate) fn comm_get_errhandler(comm: Handle<Comm>, handler: Out<Handle<Errhandler>>) -> Result {
    hand_out(lock(&comm.get()?.handler).clone(), handler)
}

pub(crate) fn comm_call_errhandler(comm: Handle<Comm>, code: c_int) -> Result {
    let text = super::codes::describe(code).unwrap_or_default();
    let message =
        format!("the program: it raised error {code}: {}", String::from_utf8_lossy(&text));
    invoke(&*comm.share()?, code, &message);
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
