//! Sleeping and waking.
//!
//! A rank's bell is a datagram socket with an abstract name, so a rank needs one descriptor
//! however many peers it has. The name goes when the rank does, which also shows a death.

use std::io::{Cursor, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::Segment;
use crate::error::{Result, While};
use crate::sync::lock;

pub(crate) struct Bell {
    segment: Arc<Segment>,
    job: String,
    rank: usize,
    socket: UnixDatagram,
    /// Counts what this rank does for its calls, by which a waiter sees that work goes on.
    activity: AtomicU32,
    /// Whether a thread is asleep on the socket. Others wait for that one.
    listening: Mutex<bool>,
    rung: Condvar,
}

/// It is built on the stack, since ringing is part of a call, and a call allocates nothing.
fn address(job: &str, rank: usize) -> std::io::Result<SocketAddr> {
    let mut name = Cursor::new([0; 100]);
    write!(name, "{job}.{rank}")?;
    SocketAddr::from_abstract_name(&name.get_ref()[..name.position() as usize])
}

impl Bell {
    /// The socket for [`new`](Self::new). From now on the rank counts as alive.
    pub(crate) fn bind(job: &str, rank: usize) -> Result<UnixDatagram> {
        let socket = address(job, rank).and_then(|address| UnixDatagram::bind_addr(&address));
        let socket = socket
            .during("opening a socket (is `ulimit -n` too low, or is a rank there twice?)")?;
        socket.set_nonblocking(true).during("opening a socket")?;
        Ok(socket)
    }

    pub(crate) fn new(
        segment: Arc<Segment>,
        job: String,
        rank: usize,
        socket: UnixDatagram,
    ) -> Self {
        let (activity, listening, rung) = Default::default();
        Self { segment, job, rank, socket, activity, listening, rung }
    }

    /// Notes that the rank has done something for a call.
    #[inline]
    pub(crate) fn count(&self) {
        self.activity.store(self.activity().wrapping_add(1), Relaxed);
    }

    #[inline]
    pub(crate) fn activity(&self) -> u32 {
        self.activity.load(Relaxed)
    }

    /// Wakes those that sleep of the 32 ranks from `32 * word` on that have their bit in `ranks`.
    ///
    /// There is no fence before it, so a rank that is just falling asleep can be missed. That is
    /// why a first sleep is short.
    #[inline(always)]
    pub(crate) fn wake_among(&self, word: usize, ranks: u32) {
        if self.segment.host().sleepers[word].load(Relaxed) & ranks != 0 {
            self.ring(word, ranks);
        }
    }

    #[inline(always)]
    pub(crate) fn wake(&self, rank: usize) {
        self.wake_among(rank / 32, 1 << (rank % 32));
    }

    pub(crate) fn wake_all(&self) {
        (0..self.segment.ranks().div_ceil(32)).for_each(|word| self.wake_among(word, u32::MAX));
    }

    #[cold]
    fn ring(&self, word: usize, ranks: u32) {
        let sleeping = self.segment.host().sleepers[word].fetch_and(!ranks, SeqCst) & ranks;
        self.segment.host().sleeper_count.fetch_sub(sleeping.count_ones(), SeqCst);
        for rank in (0..32).filter(|bit| sleeping >> bit & 1 == 1).map(|bit| 32 * word + bit) {
            // If it cannot be sent, the sleeper has one waiting, is gone, or wakes by its clock.
            _ = address(&self.job, rank)
                .and_then(|address| self.socket.send_to_addr(&[], &address));
        }
    }

    /// Asks to be woken, and says whether that had been asked already. If not, the caller must
    /// look at what it waits for once more before it sleeps.
    pub(crate) fn arm(&self) -> bool {
        let bit = 1 << (self.rank % 32);
        let host = self.segment.host();
        // Counted first, so that the count is never too low.
        host.sleeper_count.fetch_add(1, SeqCst);
        let was_armed = host.sleepers[self.rank / 32].fetch_or(bit, SeqCst) & bit != 0;
        host.sleeper_count.fetch_sub(was_armed.into(), SeqCst);
        was_armed
    }

    /// Sleeps until the bell rings or `also` is readable, or for at most `limit`.
    pub(crate) fn sleep(&self, also: Option<&OwnedFd>, limit: Duration) {
        let mut listening = lock(&self.listening);
        if std::mem::replace(&mut *listening, true) {
            drop(self.rung.wait_timeout(listening, limit).unwrap_or_else(PoisonError::into_inner));
            return;
        }
        drop(listening);
        let own = self.socket.as_fd();
        let mut watched = [own, also.map_or(own, AsFd::as_fd)]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // A signal only makes the sleep shorter.
        _ = rustix::event::poll(&mut watched, limit.try_into().ok().as_ref());
        while self.socket.recv(&mut []).is_ok() {}
        *lock(&self.listening) = false;
        self.rung.notify_all();
    }

    /// The first of `ranks` whose bell is gone.
    pub(crate) fn first_silent(&self, mut ranks: impl Iterator<Item = usize>) -> Option<usize> {
        let probe = UnixDatagram::unbound().ok()?;
        ranks.find(|&rank| {
            let connected =
                address(&self.job, rank).and_then(|address| probe.connect_addr(&address));
            connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        })
    }
}
