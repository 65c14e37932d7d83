//! Failures, and how they reach the program.

/// A [`Failure`] of a class, with a message. It captures by value, which keeps the variables of a
/// call that does not fail in registers.
macro_rules! fail {
    ($class:expr, $($message:tt)*) => {
        $crate::mpi::error::Failure::make(move || ($class, format!($($message)*)))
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

use scoll_core_types::Error as CallError;
use scoll_runtime::Error;

use super::prelude::*;

/// Boxed, so that a result is one word.
#[derive(Clone)]
pub(crate) struct Failure(Box<Details>);

#[derive(Clone)]
struct Details {
    code: c_int,
    message: String,
    /// Whose handler it goes to, if the call's arguments do not say.
    comm: Option<Arc<Comm>>,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    #[inline(never)]
    pub(crate) fn make(describe: impl FnOnce() -> (c_int, String)) -> Self {
        let (code, message) = describe();
        Self(Box::new(Details { code, message, comm: None }))
    }

    pub(crate) fn code(&self) -> c_int {
        self.0.code
    }

    pub(crate) fn with_code(mut self, code: c_int) -> Self {
        self.0.code = code;
        self
    }

    pub(crate) fn on(mut self, comm: Option<&Arc<Comm>>) -> Self {
        self.0.comm = comm.cloned();
        self
    }

    /// The outcome of one of the program's callbacks.
    pub(crate) fn check_callback(code: c_int, what: &str) -> Result {
        ensure!(code == SUCCESS, code, "the program's {what} function returned {code}");
        Ok(())
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let class = match error {
            Error::Call(CallError::RootOutOfRange { .. }) => ERR_ROOT,
            Error::Call(CallError::RankOutOfRange { .. }) => ERR_RANK,
            Error::Call(CallError::UnsupportedOp { .. }) => ERR_OP,
            Error::Call(CallError::Length { .. }) => ERR_COUNT,
            Error::Call(CallError::Invalid(_)) => ERR_ARG,
            Error::Call(CallError::Truncated { .. }) => ERR_TRUNCATE,
            Error::Call(CallError::Mismatch { .. }) => ERR_NOT_SAME,
            Error::Call(CallError::PeerLost { .. }) => ERR_PROC_ABORTED,
            _ => ERR_OTHER,
        };
        fail!(class, "{error}")
    }
}

impl From<CallError> for Failure {
    #[cold]
    fn from(error: CallError) -> Self {
        Error::Call(error).into()
    }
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
fn raise(name: &str, comm: Handle<Comm>, Failure(details): Failure) -> c_int {
    let Details { code, message, comm: own } = *details;
    let message = format!("{name}: {message}");
    codes::remember(code, &message);
    handler::invoke(own.or_else(|| comm.share().ok()), code, &message);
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
