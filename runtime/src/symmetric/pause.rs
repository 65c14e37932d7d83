//! Holds the other threads of the process still, so that memory can be replaced under them.
//!
//! They are sent the signal with which glibc makes every thread take part in `setuid`, since it is
//! the one that a program can neither block nor use. As with `setuid`, a call such as `poll` or
//! `nanosleep` that another thread is in may end early.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::thread::futex;

const SIGSETXID: c_int = 33;
/// The looks at the threads are further and further apart, and take two seconds in all. Only a
/// thread of the kernel's own, or one that a debugger holds, never answers.
const LOOKS: u32 = 16;
const FIRST_NAP: Duration = Duration::from_micros(30);

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The kernel's `struct sigaction`. glibc's own call refuses this signal.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Action {
    handler: usize,
    rest: [u64; 3],
}

static GLIBC_HANDLER: OnceLock<Handler> = OnceLock::new();
static IS_PAUSED: AtomicU32 = AtomicU32::new(0);
static HELD: AtomicU32 = AtomicU32::new(0);

/// Runs `work` while no other thread runs. They may hold any lock, so it must not allocate.
///
/// # Safety
/// It is called once in a process.
pub(super) unsafe fn alone<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: this only asks.
    let glibc = unsafe { swap_action(None) };
    // glibc sets its handler when it starts the first thread.
    if [libc::SIG_DFL, libc::SIG_IGN].contains(&glibc.handler) {
        return work();
    }
    // SAFETY: glibc's handler takes these three arguments.
    GLIBC_HANDLER.get_or_init(|| unsafe { std::mem::transmute::<usize, Handler>(glibc.handler) });
    crate::endpoint::with_signals_blocked(|| {
        IS_PAUSED.store(1, SeqCst);
        // SAFETY: the flags stay glibc's, and `hold` passes glibc's own signals on.
        unsafe { swap_action(Some(&Action { handler: hold as Handler as usize, ..glibc })) };
        for look in 0..LOOKS {
            // A thread that is held stays listed, so if the counts agree they are all held.
            if HELD.load(SeqCst) >= signal_others() {
                break;
            }
            std::thread::sleep(FIRST_NAP * (1 << look));
        }
        let result = work();
        // SAFETY: it is the action that was there. That ignores any of our signals still under way.
        unsafe { swap_action(Some(&glibc)) };
        IS_PAUSED.store(0, SeqCst);
        _ = futex::wake(&IS_PAUSED, futex::Flags::PRIVATE, i32::MAX as u32);
        result
    })
}

/// Returns the signal's action, and replaces it by `new`.
///
/// # Safety
/// `new` handles the signal for glibc too.
unsafe fn swap_action(new: Option<&Action>) -> Action {
    let (new, mut old) = (new.map_or(std::ptr::null(), std::ptr::from_ref), Action::default());
    // SAFETY: both have room for the kernel's structure, whose mask has 8 bytes.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, new, &raw mut old, 8usize) };
    old
}

/// Signals every other thread, and returns their number.
fn signal_others() -> u32 {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(tasks) = rustix::fs::open(c"/proc/self/task", flags, Mode::empty()) else { return 0 };
    let mut room = [MaybeUninit::uninit(); 2048];
    let (mut tasks, mut count) = (RawDir::new(tasks, &mut room), 0);
    let (process, own) = (std::process::id(), rustix::thread::gettid().as_raw_nonzero().get());
    while let Some(Ok(task)) = tasks.next() {
        let thread = task.file_name().to_str().ok().and_then(|name| name.parse::<c_int>().ok());
        let Some(thread) = thread.filter(|&thread| thread != own) else { continue };
        // SAFETY: zeros are a valid `siginfo_t`, and the call only reads it.
        let failed = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (info.si_signo, info.si_code) = (SIGSETXID, libc::SI_QUEUE);
            libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, SIGSETXID, &raw const info)
        };
        count += u32::from(failed == 0);
    }
    count
}

/// The signal stays blocked in here, so a thread is counted once however often it was signalled.
unsafe extern "C" fn hold(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`.
    if unsafe { (*info).si_code } != libc::SI_QUEUE {
        // SAFETY: these are the arguments that it would have got.
        GLIBC_HANDLER.get().inspect(|handler| unsafe { handler(signal, info, context) });
        return;
    }
    HELD.fetch_add(1, SeqCst);
    while IS_PAUSED.load(SeqCst) != 0 {
        _ = futex::wait(&IS_PAUSED, futex::Flags::PRIVATE, 1, None);
    }
}
