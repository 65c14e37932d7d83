//! OpenSHMEM 1.5. The functions are listed in `abi/shmem.txt`, and `docs/openshmem.md` describes them.
//!
//! Few of them can return an error, so a failure ends the process with a message.

mod atomic;
mod collective;
mod exit;
mod handle;
mod heap;
mod job;
mod pointer;
mod rma;
mod setup;
mod team;
mod wait;

use std::io::Write;

use scoll::active::SetError;
use scoll_runtime::scoll;

#[allow(dead_code, reason = "the header has them all")]
mod constants {
    use super::handle::{Context, TeamHandle};

    include!(concat!(env!("OUT_DIR"), "/shmem_constants.rs"));
}

#[allow(dead_code, non_snake_case, unsafe_code, unused_variables, clippy::unused_unit)]
mod exports {
    use std::ffi::c_char;

    use scoll_runtime::scoll::active::Atomic::*;
    use scoll_runtime::scoll::kernels::{Complex, Element, F128, LongDouble, Op};

    use super::atomic::bits;
    use super::collective::On::{Set, Team};
    use super::constants::*;
    use super::handle::{Context, TeamHandle};
    use super::pointer::Pointer;
    use super::wait::Compared::{Each, One};
    use super::wait::Mode::{Test, Wait};
    use super::{atomic, collective, exit, finish, heap, rma, setup, team, wait};

    include!(concat!(env!("OUT_DIR"), "/shmem.rs"));
}

type Result<T = ()> = std::result::Result<T, Failure>;

struct Failure(Box<scoll_runtime::Error>);

impl Failure {
    #[cold]
    fn new(message: std::fmt::Arguments<'_>) -> Self {
        scoll_runtime::Error::Symmetric(message.to_string()).into()
    }
}

impl From<scoll_runtime::Error> for Failure {
    #[cold]
    fn from(error: scoll_runtime::Error) -> Self {
        Self(error.into())
    }
}

impl From<SetError> for Failure {
    #[cold]
    fn from(error: SetError) -> Self {
        Self(Box::new(error.into()))
    }
}

impl From<scoll::Error> for Failure {
    #[cold]
    fn from(error: scoll::Error) -> Self {
        job::job().map_or(error.into(), |job| job.space.trace(error)).into()
    }
}

macro_rules! fail {
    ($($format:tt)+) => {
        super::Failure::new(format_args!($($format)+))
    };
}

use fail;

/// Writes a line to standard error in one piece, with the PE if there is one yet.
fn report(lead: &str, text: &dyn std::fmt::Display) {
    let pe = setup::my_pe().map(|pe| format!(" on PE {pe}")).unwrap_or_default();
    _ = std::io::stderr().write_all(format!("{lead}{pe}: {text}\n").as_bytes());
}

#[inline(always)]
fn finish<T>(name: &str, outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|failure| abort(name, failure))
}

#[cold]
#[inline(never)]
fn abort(name: &str, Failure(error): Failure) -> ! {
    use scoll_runtime::Error::{Call, Network};
    exit::resume_if_under_way();
    if let (Ok(job), Call(scoll::Error::PeerLost { .. }) | Network(_)) = (job::job(), &*error) {
        job.space.await_exit();
    }
    report(&format!("Error in {name}"), &error);
    std::process::exit(1)
}
