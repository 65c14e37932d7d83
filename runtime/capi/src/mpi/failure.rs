//! Failures, and their codes.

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

use std::ffi::c_int;
use std::io::Write;

use scoll_mpi::Class;
pub(crate) use scoll_mpi::{Error as Failure, Result};

use super::constants::*;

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
