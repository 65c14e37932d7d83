//! Ending the whole job at once.
//!
//! It may be asked for from a signal handler, an exit handler or an error handler, so whatever can
//! block runs under a timer whose handler finishes the job.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::Write;
use std::ptr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::{pmi, pmix};

/// How many seconds flushing may take, and then again telling a PMIx launcher.
const PATIENCE: u32 = 2;

static STATUS: AtomicU8 = AtomicU8::new(1);

/// Ends this process and the rest of its job at once, with `code` as the job's exit status.
///
/// It flushes Rust's standard output and all of C's streams, tells the launcher if there is one,
/// and runs no destructor or exit handler. It needs no team, and works from any thread or handler:
/// a stream that stays locked or full is given up after two seconds.
///
/// An exit status has eight bits. A `code` other than 0 whose low eight bits are 0 becomes 1.
pub fn abort(code: i32) -> ! {
    let status = if code as u8 == 0 { u8::from(code != 0) } else { code as u8 };
    STATUS.store(status, Relaxed);
    start_timer();
    // SAFETY: a null stream stands for all streams.
    unsafe { libc::fflush(ptr::null_mut()) };
    _ = std::io::stdout().flush();
    start_timer();
    pmix::abort(status);
    exit(0)
}

/// Has the launcher end the job when this process exits. Some launchers would otherwise leave the
/// other ranks waiting for a rank whose start has failed.
pub(super) fn at_exit() {
    extern "C" fn end_job() {
        if pmi::is_connected() || pmix::is_connected() {
            abort(1);
        }
    }
    // SAFETY: the function does not unwind, and the C library forgets it if this one is unloaded.
    unsafe { libc::atexit(end_job) };
}

/// The last step, which is also the timer's handler. It makes only system calls.
extern "C" fn exit(_signal: c_int) -> ! {
    let status = STATUS.load(Relaxed);
    pmi::abort(status);
    // SAFETY: it may be called at any time.
    unsafe { libc::_exit(status.into()) }
}

fn start_timer() {
    // SAFETY: zeros are an empty set, and the handler is async-signal-safe. The program's own use
    // of these signals no longer matters.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::signal(libc::SIGALRM, exit as *const () as libc::sighandler_t);
        let mut alarm = std::mem::zeroed();
        libc::sigaddset(&mut alarm, libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &alarm, ptr::null_mut());
        libc::alarm(PATIENCE);
    }
}
