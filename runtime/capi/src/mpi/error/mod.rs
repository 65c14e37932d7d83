//! Failures, and how they reach the program.

/// A [`Failure`] of a class, with a message. It captures by value, which keeps the variables of a
/// call that does not fail in registers.
macro_rules! fail {
    ($class:expr, $($message:tt)*) => {
        scoll_mpi::Error::make(move || (scoll_mpi::Class::Code($class), format!($($message)*)))
    };
}

macro_rules! ensure {
    ($condition:expr, $($failure:tt)*) => {
        if !$condition {
            return Err(fail!($($failure)*));
        }
    };
}

pub(crate) mod codes;
pub(crate) mod handler;

use std::io::Write;

use scoll_mpi::Class;
pub(crate) use scoll_mpi::{Error as Failure, Result};

use super::prelude::*;

/// The code that the program gets for a failure.
pub(crate) fn code_of(failure: &Failure) -> c_int {
    match failure.class() {
        Class::Arg => ERR_ARG,
        Class::Buffer => ERR_BUFFER,
        Class::Comm => ERR_COMM,
        Class::Count => ERR_COUNT,
        Class::Dims => ERR_DIMS,
        Class::Group => ERR_GROUP,
        Class::InfoNoKey => ERR_INFO_NOKEY,
        Class::NoMem => ERR_NO_MEM,
        Class::NotSame => ERR_NOT_SAME,
        Class::Op => ERR_OP,
        Class::Other => ERR_OTHER,
        Class::ProcAborted => ERR_PROC_ABORTED,
        Class::Rank => ERR_RANK,
        Class::Request => ERR_REQUEST,
        Class::Root => ERR_ROOT,
        Class::Tag => ERR_TAG,
        Class::Topology => ERR_TOPOLOGY,
        Class::Truncate => ERR_TRUNCATE,
        Class::Type => ERR_TYPE,
        Class::ValueTooLarge => ERR_VALUE_TOO_LARGE,
        Class::Code(code) => code,
    }
}

pub(crate) fn with_code(failure: Failure, code: c_int) -> Failure {
    failure.with_class(Class::Code(code))
}

/// The outcome of one of the program's callbacks.
pub(crate) fn check_callback(code: c_int, what: &str) -> Result {
    ensure!(code == SUCCESS, code, "the program's {what} function returned {code}");
    Ok(())
}

/// Says why, and ends the job at once. No exit handler runs, since one might wait for other ranks.
#[cold]
pub(crate) fn abort(code: c_int, reason: std::fmt::Arguments<'_>) -> ! {
    _ = std::io::stderr().write_all(format!("Error in {reason}\n").as_bytes());
    scoll_runtime::abort(code)
}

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
    handler::invoke(failure.into_object().or_else(|| comm.share().ok()), code, &message);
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
