//! Errors. The handler is the standard's default, `MPI_ERRORS_ARE_FATAL`.

use std::ffi::c_int;
use std::io::Write;

use scoll_core_types::Error as CallError;
use scoll_runtime::Error;

/// The standard's error classes.
#[derive(Clone, Copy)]
pub(crate) enum Class {
    Buffer = 1,
    Count = 2,
    Type = 3,
    Comm = 5,
    Root = 8,
    Op = 10,
    Argument = 13,
    Other = 16,
    NotSame = 40,
    ProcessAborted = 58,
}

/// Boxed, so that a result is one word.
pub(crate) struct Failure(Box<(Class, String)>);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub(crate) fn new(class: Class, message: std::fmt::Arguments<'_>) -> Self {
        Self(Box::new((class, message.to_string())))
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let class = match error {
            Error::Call(CallError::RootOutOfRange { .. }) => Class::Root,
            Error::Call(CallError::UnsupportedOp { .. }) => Class::Op,
            Error::Call(CallError::Length { .. }) => Class::Count,
            Error::Call(CallError::Invalid(_)) => Class::Argument,
            Error::Call(CallError::Mismatch { .. }) => Class::NotSame,
            Error::Call(CallError::PeerLost { .. }) => Class::ProcessAborted,
            _ => Class::Other,
        };
        Self::new(class, format_args!("{error}"))
    }
}

/// Says why, and ends the process. The launcher then ends the job.
#[cold]
pub(crate) fn abort(status: c_int, reason: std::fmt::Arguments<'_>) -> ! {
    _ = writeln!(std::io::stderr(), "Error in {reason}");
    std::process::exit(status)
}

/// Runs the body of the MPI function `name`, and gives its return value.
#[inline(always)]
pub(crate) fn guard(name: &str, body: impl FnOnce() -> Result) -> c_int {
    match body() {
        Ok(()) => 0,
        Err(Failure(failure)) => abort(failure.0 as c_int, format_args!("{name}: {}", failure.1)),
    }
}
