//! How a failure reaches the program.

use std::io::Write;

use super::codes;
use super::comm::Comm;
use super::comm::errhandler;
use super::failure::code_of;
use super::prelude::*;

/// Runs the body of the MPI function `name`, and gives its return value.
#[inline(always)]
pub(crate) fn guard(name: &str, comm: Handle<Comm>, body: impl FnOnce() -> Result) -> c_int {
    match body() {
        Ok(()) => SUCCESS,
        Err(failure) => raise(name, comm, failure),
    }
}

#[cold]
#[inline(never)]
fn raise(name: &str, comm: Handle<Comm>, failure: Failure) -> c_int {
    let (code, message) = (code_of(&failure), format!("{name}: {failure}"));
    codes::remember(code, &message);
    errhandler::invoke(failure.into_object().or_else(|| comm.share().ok()), code, &message);
    code
}

/// The body of every function that scoll does not have.
#[cold]
#[inline(never)]
pub(crate) fn unsupported(name: &'static str, comm: Handle<Comm>) -> c_int {
    static REPORTED: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let (code, message) = (ERR_UNSUPPORTED_OPERATION, "scoll does not have this function");
    // Errors of files are returned by default, and those of the tool interface always.
    if name.starts_with("MPI_File_") || name.starts_with("MPI_T_") {
        codes::remember(code, &format!("{name}: {message}"));
    } else {
        raise(name, comm, fail!(code, "{message}"));
    }
    // Many programs ignore the code. One line for each family, such as `File`, tells their users.
    let (family, mut reported) = (name.split('_').nth(1).unwrap_or(name), lock(&REPORTED));
    if !reported.contains(&family) {
        reported.push(family);
        let line =
            format!("scoll: {name} is not supported: it did nothing, and returned an error\n");
        _ = std::io::stderr().write_all(line.as_bytes());
    }
    code
}
