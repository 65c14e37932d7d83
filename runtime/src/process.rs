//! What one rank has for all its teams.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::UNIX_EPOCH;

use scoll::{Departure, Error as CallError};

use crate::error::{Error, Result, While};
use crate::messages::Messages;
use crate::requests::Requests;
use crate::settings::Settings;
use crate::shm::{Bell, LanePool, Segment};
use crate::start::Pmi;

/// Locks a mutex even after a panic: a rank that panicked must still be able to leave.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The same, unless another thread holds it.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

pub(crate) struct Process {
    /// Its rank in the whole job.
    pub(crate) address: usize,
    pub(crate) settings: Arc<Settings>,
    pub(crate) segment: Arc<Segment>,
    pub(crate) bell: Arc<Bell>,
    pub(crate) messages: Messages,
    pub(crate) requests: Requests,
    pub(crate) lanes: Mutex<LanePool>,
    pub(crate) live_teams: AtomicUsize,
    pub(crate) teams_made: AtomicU64,
    crowded: AtomicBool,
    /// Kept until the rank leaves, which is when the launcher expects its goodbye.
    pub(crate) launcher: Mutex<Option<Pmi>>,
}

impl Process {
    /// Takes up `address` in the segment, and leaves there what [`meet_peers`](Self::meet_peers)
    /// needs.
    ///
    /// # Safety
    /// No other `Process` is ever made for this address of this memory.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn new(
        settings: Arc<Settings>,
        segment: Arc<Segment>,
        job: &str,
        address: usize,
    ) -> Result<Arc<Self>> {
        let bell = Arc::new(Bell::new(segment.clone(), job, address)?);
        let allowed = rustix::thread::sched_getaffinity(None).during("reading the CPU affinity")?;
        for cpu in (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
            segment.host().cpus[cpu / 32].fetch_or(1 << (cpu % 32), Relaxed);
        }
        for (word, digest) in segment.rank(address).fingerprint.iter().zip(settings.fingerprint()) {
            word.store(digest, Relaxed);
        }
        Ok(Arc::new(Self {
            address,
            // SAFETY: the caller promises that this is the address's only process.
            messages: unsafe { Messages::new(&segment, bell.clone(), address) },
            requests: Requests::new(settings.scratch_bytes()),
            settings,
            segment,
            bell,
            lanes: Mutex::default(),
            live_teams: AtomicUsize::new(0),
            teams_made: AtomicU64::new(0),
            crowded: AtomicBool::new(false),
            launcher: Mutex::new(None),
        }))
    }

    /// Looks at what the others have left in the segment, once all have been made.
    pub(crate) fn meet_peers(&self) -> Result<()> {
        let cpus: u32 =
            self.segment.host().cpus.iter().map(|word| word.load(Relaxed).count_ones()).sum();
        self.crowded.store((cpus as usize) < self.segment.ranks(), Relaxed);
        let fingerprint =
            |rank| self.segment.rank(rank).fingerprint.each_ref().map(|word| word.load(Relaxed));
        (1..self.segment.ranks())
            .try_for_each(|rank| Settings::compare(fingerprint(0), rank, fingerprint(rank)))
    }

    /// Whether there are more ranks than CPUs for them.
    #[inline]
    pub(crate) fn is_crowded(&self) -> bool {
        self.crowded.load(Relaxed)
    }

    /// Leaves the job, as dead if the thread is panicking.
    pub(crate) fn depart(&self) {
        // The launcher hears first, so that it can tell this rank from those that fail after it.
        drop(lock(&self.launcher).take());
        let how = if std::thread::panicking() { Departure::Died } else { Departure::Left };
        self.segment.rank(self.address).depart(how);
        (0..self.segment.ranks().div_ceil(32))
            .for_each(|word| self.bell.wake_among(word, u32::MAX));
    }

    fn known_death(&self) -> Option<CallError> {
        let departure = Departure::Died;
        let mut peers = (0..self.segment.ranks()).filter(|&peer| peer != self.address);
        let peer = peers.find(|&peer| self.segment.rank(peer).departure() == Some(departure))?;
        Some(CallError::PeerLost { peer, departure })
    }

    /// An error if any rank of the job has died.
    pub(crate) fn check_peers(&self) -> scoll::Result<()> {
        let present =
            (0..self.segment.ranks()).filter(|&peer| self.segment.rank(peer).departure().is_none());
        // One rank at a time looks for all, or the work would grow with the square of their number.
        let now = (UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() / 100) as u32;
        if self.segment.host().last_roll_call.swap(now, Relaxed) != now
            && let Some(peer) = self.bell.first_silent(present)
        {
            self.segment.rank(peer).depart(Departure::Died);
        }
        self.known_death().map_or(Ok(()), Err)
    }

    /// Names the rank that died, rather than one that gave up because of it.
    #[cold]
    pub(crate) fn trace(&self, error: CallError) -> Error {
        match error {
            CallError::PeerLost { .. } => self.known_death().unwrap_or(error).into(),
            _ => error.into(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.depart();
    }
}
