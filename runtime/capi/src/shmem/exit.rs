//! `shmem_global_exit`: what it takes to end a C or C++ program without losing its output.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use super::Result;
use super::job::job;

static STATUS: OnceLock<c_int> = OnceLock::new();

thread_local!(static RUNS_HANDLERS: Cell<bool> = const { Cell::new(false) });

/// The buffered standard streams of GNU's C++ library, each with its `flush` method. LLVM's have no
/// buffers besides those of C.
const CXX_STREAMS: [(&CStr, &CStr); 4] = {
    let (narrow, wide) = (c"_ZNSo5flushEv", c"_ZNSt13basic_ostreamIwSt11char_traitsIwEE5flushEv");
    [(c"_ZSt4cout", narrow), (c"_ZSt4clog", narrow), (c"_ZSt5wcout", wide), (c"_ZSt5wclog", wide)]
};

unsafe extern "C" {
    fn __cxa_finalize(library: *mut c_void);
}

/// Flushes the standard streams of C++, and all streams of C.
pub(super) fn flush() {
    type Flush = unsafe extern "C" fn(*mut usize) -> *mut usize;
    // SAFETY: the symbols have these types. A stream that was never constructed has no vtable.
    unsafe {
        let find = |name: &CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        for (stream, method) in CXX_STREAMS {
            let stream = find(stream).cast::<usize>();
            let method = std::mem::transmute::<*mut c_void, Option<Flush>>(find(method));
            if let Some(method) = method.filter(|_| !stream.is_null() && *stream != 0) {
                method(stream);
            }
        }
        libc::fflush(std::ptr::null_mut());
    }
}

/// Runs no exit handlers, since the program's own threads may be anywhere.
pub(super) fn exit_now(status: c_int) -> ! {
    // SAFETY: it has no conditions.
    unsafe { libc::_exit(status) }
}

pub(super) fn is_under_way() -> bool {
    STATUS.get().is_some()
}

pub(super) fn global_exit(status: c_int) -> Result {
    let space = &job()?.space;
    if STATUS.set(status).is_ok() {
        RUNS_HANDLERS.set(true);
        space.begin_exit(status);
    }
    resume_if_under_way();
    Ok(())
}

/// Goes on with a global exit that this PE has begun. An exit handler whose call into the library
/// fails comes back here, so that the remaining handlers still run.
pub(super) fn resume_if_under_way() {
    let Some(&status) = STATUS.get() else { return };
    while !RUNS_HANDLERS.get() {
        std::thread::park();
    }
    // SAFETY: null means all exit handlers and static destructors, which is what `exit` runs. Unlike
    // `exit` it returns, so that no PE ends before the others have flushed.
    unsafe { __cxa_finalize(std::ptr::null_mut()) };
    flush();
    job().into_iter().for_each(|job| job.space.finish_exit());
    exit_now(status)
}
