//! Whether MPI has started or ended, and what does not change in between.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::ThreadId;

use super::constants::ERR_OTHER;
use super::failure::Result;

pub(super) struct Started {
    pub(super) main_thread: ThreadId,
    pub(super) thread_level: c_int,
    pub(super) world_rank: u32,
    pub(super) world_size: usize,
}

pub(super) static STARTED: OnceLock<Started> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

pub(super) fn check_running() -> Result<&'static Started> {
    ensure!(!is_finalized(), ERR_OTHER, "it was called after MPI_Finalize");
    STARTED.get().ok_or_else(|| fail!(ERR_OTHER, "it was called before MPI_Init"))
}

pub(crate) fn is_finalized() -> bool {
    FINALIZED.load(Acquire)
}

pub(super) fn set_finalized() {
    FINALIZED.store(true, Release);
}
