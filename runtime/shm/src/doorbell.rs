//! Sleeping and waking.
//!
//! Ranks with no network sleep on one futex word of the host, each for the bit of its local rank
//! modulo 32. So one system call wakes any set of them, and at times a few more. A rank with a network
//! must watch that too, so it sleeps on a datagram socket with an abstract name. Every rank has such
//! a socket: its name goes when the rank does, which shows a death.

use std::io::{self, Cursor, ErrorKind, Write};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::thread::futex;
use rustix::time::{ClockId, Timespec};

use crate::header::{MAX_RANKS, Sleepers, ones};
use crate::{Segment, lock};

/// A bit for each local rank.
type Ranks = [u32; MAX_RANKS / 32];

/// What one rank sleeps on, and wakes the others of its host with.
pub struct Doorbell {
    pub(crate) segment: Arc<Segment>,
    pub(crate) rank: usize,
    job: String,
    socket: UnixDatagram,
    has_network: bool,
    /// Counts what this rank does for its calls, by which a waiter sees that work goes on.
    activity: AtomicU32,
    system_calls: AtomicU32,
    /// Whether a thread is asleep on the socket. Others wait for that one.
    listening: Mutex<bool>,
    rung: Condvar,
}

/// It is built on the stack, since ringing is part of a call, and a call allocates nothing.
fn address(job: &str, rank: usize) -> io::Result<SocketAddr> {
    let mut name = Cursor::new([0; 100]);
    write!(name, "{job}.{rank}")?;
    SocketAddr::from_abstract_name(&name.get_ref()[..name.position() as usize])
}

impl Doorbell {
    /// The socket for [`new`](Self::new). From now on the local rank counts as alive. `job` is a
    /// name that only the ranks of this node use.
    pub fn bind(job: &str, rank: usize) -> io::Result<UnixDatagram> {
        let socket = UnixDatagram::bind_addr(&address(job, rank)?)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    }

    /// The doorbell of a local rank. All ranks of the node give the same `has_network`.
    pub fn new(
        segment: Arc<Segment>,
        job: String,
        rank: usize,
        socket: UnixDatagram,
        has_network: bool,
    ) -> Self {
        let (activity, system_calls, listening, rung) = Default::default();
        Self { segment, rank, job, socket, has_network, activity, system_calls, listening, rung }
    }

    /// Notes that the rank has done something for a call.
    #[inline]
    pub fn count(&self) {
        self.activity.store(self.activity().wrapping_add(1), Relaxed);
    }

    /// A number that changes with each [`count`](Self::count).
    #[inline]
    pub fn activity(&self) -> u32 {
        self.activity.load(Relaxed)
    }

    /// The system calls that this rank has made to sleep and to wake others.
    pub fn system_calls(&self) -> u32 {
        self.system_calls.load(Relaxed)
    }

    #[inline(always)]
    fn sleepers(&self) -> &Sleepers {
        &self.segment.host().sleepers.0
    }

    #[inline(always)]
    fn is_armed(&self, rank: usize) -> bool {
        self.sleepers().ranks[rank / 32].load(Relaxed) >> (rank % 32) & 1 == 1
    }

    /// Wakes a local rank, if it sleeps. There is no fence before it, so a rank that has only just
    /// [armed](Self::arm) can be missed.
    #[inline(always)]
    pub fn wake(&self, rank: usize) {
        if self.is_armed(rank) {
            self.wake_each(rank..rank + 1);
        }
    }

    /// Wakes every rank of the node.
    pub fn wake_all(&self) {
        self.wake_each(0..self.segment.ranks());
    }

    /// Wakes those of these local ranks that sleep.
    #[cold]
    pub fn wake_each(&self, ranks: impl Iterator<Item = usize>) {
        let mut asleep = Ranks::default();
        ranks
            .filter(|&rank| self.is_armed(rank))
            .for_each(|rank| asleep[rank / 32] |= 1 << (rank % 32));
        for (ours, word) in
            asleep.iter_mut().zip(&self.sleepers().ranks).filter(|(ours, _)| **ours != 0)
        {
            *ours &= word.fetch_and(!*ours, SeqCst);
            self.segment.host().sleeper_count.0.fetch_sub(ours.count_ones(), SeqCst);
        }
        // A sleeper that a failed call misses has a datagram waiting, is gone, or wakes by its clock.
        if self.has_network {
            for (word, &bits) in asleep.iter().enumerate() {
                for address in ones(bits).flat_map(|bit| address(&self.job, 32 * word + bit)) {
                    self.system_calls.fetch_add(1, Relaxed);
                    _ = self.socket.send_to_addr(&[], &address);
                }
            }
        } else if let Some(bits) = NonZeroU32::new(asleep.iter().fold(0, |all, bits| all | bits)) {
            self.sleepers().futex.fetch_add(1, SeqCst);
            self.system_calls.fetch_add(1, Relaxed);
            _ = futex::wake_bitset(
                &self.sleepers().futex,
                futex::Flags::empty(),
                i32::MAX as u32,
                bits,
            );
        }
    }

    /// Asks to be woken, and says whether that had been asked already. If not, the caller must
    /// look at what it waits for once more before it sleeps.
    pub fn arm(&self) -> bool {
        if self.is_armed(self.rank) {
            return true;
        }
        let (bit, count) = (1 << (self.rank % 32), &self.segment.host().sleeper_count.0);
        // Counted first, so that the count is never too low.
        count.fetch_add(1, SeqCst);
        let was_armed = self.sleepers().ranks[self.rank / 32].fetch_or(bit, SeqCst) & bit != 0;
        count.fetch_sub(was_armed.into(), SeqCst);
        was_armed
    }

    /// Sleeps until the doorbell rings or `network` is readable, or for at most `limit`. A signal or
    /// a ring for another rank may end it sooner.
    pub fn sleep(&self, network: Option<&OwnedFd>, limit: Duration) {
        if self.has_network {
            return self.sleep_on_socket(network, limit);
        }
        // A ring clears the bit and then changes the word, so it is seen in the one or the other.
        let rings = self.sleepers().futex.load(SeqCst);
        if self.is_armed(self.rank) {
            let now = rustix::time::clock_gettime(ClockId::Monotonic);
            let until = Timespec::try_from(limit).ok().and_then(|limit| now.checked_add(limit));
            let bit = NonZeroU32::new(1 << (self.rank % 32)).expect("one bit is set");
            self.system_calls.fetch_add(1, Relaxed);
            _ = futex::wait_bitset(
                &self.sleepers().futex,
                futex::Flags::empty(),
                rings,
                until.as_ref(),
                bit,
            );
        }
    }

    fn sleep_on_socket(&self, network: Option<&OwnedFd>, limit: Duration) {
        let mut listening = lock(&self.listening);
        if std::mem::replace(&mut *listening, true) {
            drop(self.rung.wait_timeout(listening, limit).unwrap_or_else(PoisonError::into_inner));
            return;
        }
        drop(listening);
        let own = self.socket.as_fd();
        let mut watched = [own, network.map_or(own, AsFd::as_fd)]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        self.system_calls.fetch_add(2, Relaxed);
        _ = rustix::event::poll(&mut watched, limit.try_into().ok().as_ref());
        while self.socket.recv(&mut []).is_ok() {
            self.system_calls.fetch_add(1, Relaxed);
        }
        *lock(&self.listening) = false;
        self.rung.notify_all();
    }

    /// The first of these local ranks whose socket is gone.
    pub fn first_silent(&self, mut ranks: impl Iterator<Item = usize>) -> Option<usize> {
        let probe = UnixDatagram::unbound().ok()?;
        ranks.find(|&rank| {
            let connected =
                address(&self.job, rank).and_then(|address| probe.connect_addr(&address));
            connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        })
    }
}
