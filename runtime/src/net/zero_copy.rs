//! Lends pages to a socket, which then neither allocates its own nor copies into them.
//!
//! The kernel reads them until the peer has received the bytes, whatever they hold by then.
#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::pipe::{self, IoSliceRaw, PipeFlags, SpliceFlags};
use scoll::Span;

/// All pipes of a user share a quota, which is 64 MiB by default.
const PIPE_BYTES: usize = 256 << 10;

/// Copies of less stay in the caches, and in an exchange they cost less than lending does.
const LEAST_BYTES: usize = 6 << 20;
const PAGE: usize = 4096;

pub(crate) fn place_in_page(data: Span<'_>) -> u32 {
    if data.is_contiguous() { (data.as_ptr().addr() % PAGE) as u32 } else { 0 }
}

/// Whether to lend `data`, which is bound for a room at that [`place_in_page`]. On Zen 3 the kernel's
/// copy is twelve times slower if it moves bytes up to 31 places forward within a page.
pub(crate) fn pays(data: Span<'_>, room: u32) -> bool {
    let forward = room.wrapping_sub(place_in_page(data)) as usize % PAGE;
    data.len() >= LEAST_BYTES && data.is_contiguous() && !(1..32).contains(&forward)
}

/// The pipe through which the pages go.
pub(super) struct Lender {
    outlet: OwnedFd,
    inlet: OwnedFd,
    /// The bytes that it holds.
    held: usize,
}

impl Lender {
    pub(super) fn new() -> Result<Self> {
        let (outlet, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        pipe::fcntl_setpipe_size(&inlet, PIPE_BYTES)?;
        Ok(Self { outlet, inlet, held: 0 })
    }

    /// Like a `send`, after which the caller passes the remaining bytes. There is no result if the
    /// system forbids lending, or cannot lend this kind of memory.
    pub(super) fn send(&mut self, socket: BorrowedFd<'_>, bytes: &[u8]) -> Option<Result<usize>> {
        if self.held == 0 {
            let parts = [IoSliceRaw::from_slice(bytes)];
            // SAFETY: on a pipe's inlet the call only reads the bytes.
            self.held =
                unsafe { pipe::vmsplice(&self.inlet, &parts, SpliceFlags::NONBLOCK) }.ok()?;
        }
        let mut flags = SpliceFlags::NONBLOCK;
        flags.set(SpliceFlags::MORE, self.held < bytes.len());
        match without_sigpipe(|| pipe::splice(&self.outlet, None, socket, None, self.held, flags)) {
            Err(Errno::PERM | Errno::NOSYS | Errno::INVAL) => None,
            sent => Some(sent.inspect(|sent| self.held -= sent)),
        }
    }
}

/// `splice` has no `MSG_NOSIGNAL`, and the signal would end a C program without a word on why.
fn without_sigpipe<R>(call: impl FnOnce() -> R) -> R {
    // SAFETY: zeroed signal sets and times are valid, and all pointers are to locals or may be null.
    unsafe {
        let (mut sigpipe, mut before, at_once) = std::mem::zeroed();
        libc::sigemptyset(&mut sigpipe);
        libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut before);
        let result = call();
        // Even a call that has moved some bytes may have raised it.
        if libc::sigismember(&before, libc::SIGPIPE) == 0 {
            libc::sigtimedwait(&sigpipe, std::ptr::null_mut(), &at_once);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &sigpipe, std::ptr::null_mut());
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::io::Read;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn the_peer_reads_the_pages_themselves() {
        let ((ours, mut theirs), mut bytes) = (UnixStream::pair().unwrap(), vec![1u8; 5000]);
        assert_eq!(Lender::new().unwrap().send(ours.as_fd(), &bytes), Some(Ok(5000)));
        bytes[4999] = 2;
        std::hint::black_box(&mut bytes);
        let mut found = vec![0; 5000];
        theirs.read_exact(&mut found).unwrap();
        assert!(found == bytes);
    }

    #[test]
    fn a_closed_connection_raises_no_signal() {
        thread_local!(static SIGNALS: Cell<u32> = const { Cell::new(0) });
        extern "C" fn count(_: libc::c_int) {
            SIGNALS.set(SIGNALS.get() + 1);
        }
        // SAFETY: the handler touches only a plain variable of its thread.
        unsafe { libc::signal(libc::SIGPIPE, count as *const () as libc::sighandler_t) };
        let (ours, _) = UnixStream::pair().unwrap();
        ours.shutdown(std::net::Shutdown::Write).unwrap();
        let lent = Lender::new().unwrap().send(ours.as_fd(), &[1; 100]);
        assert_eq!((lent, SIGNALS.get()), (Some(Err(Errno::PIPE)), 0));
        assert_eq!((rustix::io::write(&ours, &[1]), SIGNALS.get()), (Err(Errno::PIPE), 1));
    }
}
