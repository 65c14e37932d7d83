//! A thread of the library's, which is stopped when its handle is dropped.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::JoinHandle;

use rustix::event::EventfdFlags;

use crate::endpoint::{Endpoint, with_signals_blocked};
use crate::error::{Result, While};

/// Tells the thread when to stop.
pub(super) struct Stop {
    is_due: AtomicBool,
    /// Becomes readable then.
    pub(super) descriptor: OwnedFd,
}

impl Stop {
    pub(super) fn is_due(&self) -> bool {
        self.is_due.load(Acquire)
    }
}

pub(super) struct Helper {
    stop: Arc<Stop>,
    thread: Option<JoinHandle<()>>,
    endpoint: Arc<Endpoint>,
}

/// A deadlock is certain only in a process whose threads are all known.
fn count_threads(endpoint: &Endpoint, change: isize) {
    _ = endpoint.monitor.lone_threads.fetch_update(Relaxed, Relaxed, |count| {
        (count > 0).then(|| count.wrapping_add_signed(change))
    });
}

impl Helper {
    pub(super) fn start(
        name: &str,
        endpoint: &Arc<Endpoint>,
        work: impl FnOnce(&Arc<Stop>) + Send + 'static,
    ) -> Result<Self> {
        let descriptor = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)
            .during("opening a descriptor (is `ulimit -n` too low?)")?;
        let stop = Arc::new(Stop { is_due: false.into(), descriptor });
        let (thread, theirs) = (std::thread::Builder::new().name(name.into()), stop.clone());
        let thread = with_signals_blocked(|| thread.spawn(move || work(&theirs)))
            .during("starting a thread")?;
        count_threads(endpoint, 1);
        Ok(Self { stop, thread: Some(thread), endpoint: endpoint.clone() })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.stop.is_due.store(true, Release);
        _ = rustix::io::write(&self.stop.descriptor, &1u64.to_ne_bytes());
        // If it has panicked, that has been reported.
        _ = self.thread.take().map(JoinHandle::join);
        count_threads(&self.endpoint, -1);
    }
}
