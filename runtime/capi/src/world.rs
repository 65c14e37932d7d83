//! Start-up, shut-down and the two predefined communicators.

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use scoll_runtime::Team;

use crate::arguments::{Handle, store};
use crate::failure::{Class, Failure, Result, abort, guard};
use crate::table::{COMM_SELF, COMM_WORLD};

struct Communicators {
    world: Team,
    own: Team,
}

static COMMUNICATORS: AtomicPtr<Communicators> = AtomicPtr::new(ptr::null_mut());

#[cold]
fn not_running() -> Failure {
    Failure::new(Class::Other, format_args!("it was called before MPI_Init or after MPI_Finalize"))
}

/// # Safety
/// The result is used only within one MPI call. `MPI_Init` gives `MPI_THREAD_SINGLE`, so no other
/// call runs meanwhile.
#[inline(always)]
pub(crate) unsafe fn team<'a>(comm: Handle) -> Result<&'a Team> {
    // SAFETY: it is null or a leaked box, which only `MPI_Finalize` frees.
    let communicators = unsafe { COMMUNICATORS.load(Acquire).as_ref() }.ok_or_else(not_running)?;
    match comm {
        COMM_WORLD => Ok(&communicators.world),
        COMM_SELF => Ok(&communicators.own),
        _ => Err(Failure::new(Class::Comm, format_args!("{:#x} is not a communicator", { comm }))),
    }
}

#[unsafe(no_mangle)]
extern "C" fn MPI_Init(_argc: *mut c_int, _argv: *mut *mut *mut c_char) -> c_int {
    static CALLED: AtomicBool = AtomicBool::new(false);
    guard("MPI_Init", || {
        if CALLED.swap(true, Relaxed) {
            return Err(Failure::new(Class::Other, format_args!("it may be called only once")));
        }
        let world = scoll_runtime::init()?;
        let own = world.split(world.rank())?;
        COMMUNICATORS.store(Box::into_raw(Box::new(Communicators { world, own })), Release);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Finalize() -> c_int {
    guard("MPI_Finalize", || {
        let communicators = ptr::NonNull::new(COMMUNICATORS.swap(ptr::null_mut(), AcqRel))
            .ok_or_else(not_running)?;
        // SAFETY: `MPI_Init` leaked it, and no other call is running.
        drop(unsafe { Box::from_raw(communicators.as_ptr()) });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn MPI_Abort(_comm: Handle, code: c_int) -> c_int {
    // An exit status has eight bits, and 0 would not end the other ranks.
    let status = if code % 256 == 0 { 1 } else { code };
    abort(status, format_args!("the program: it called MPI_Abort with code {code}"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_rank(comm: Handle, rank: *mut c_int) -> c_int {
    // SAFETY: the standard's rules for the call.
    guard("MPI_Comm_rank", || unsafe { store(rank, team(comm)?.rank() as c_int) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_size(comm: Handle, size: *mut c_int) -> c_int {
    // SAFETY: the standard's rules for the call.
    guard("MPI_Comm_size", || unsafe { store(size, team(comm)?.size() as c_int) })
}
