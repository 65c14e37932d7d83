//! [`OneSided`] for a job: loads and stores within a node, and the network between nodes.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use scoll::active::{Atomic, OneSided, Strides, Word, Writers};
use scoll::{Error, Group, Result, Span, SpanMut};

use super::copy::{copy, copy_strided};
use super::mapping::Mapping;
use super::remote::Remote;
use crate::Team;
use crate::health::{Subject, awaits};
use crate::process::Process;
use crate::wait::Waiter;

/// The place of a PE on another node.
const ELSEWHERE: u32 = u32::MAX;
/// Looks at memory before a wait turns to anything else: about a microsecond's worth.
const FIRST_POLLS: u32 = 512;
/// How long a wait for several PEs asks after each of them.
const TURN: Duration = Duration::from_millis(300);
/// After this long a wait asks whether its peer has gone. If no doorbell will end it, it also takes
/// naps, of at most as long.
const LONG: Duration = Duration::from_millis(1);

/// The symmetric memory of a job.
pub struct Memory {
    pub(super) remote: Option<Remote>,
    pub(super) mapping: Arc<Mapping>,
    /// Of each PE, the number of its region.
    places: Vec<u32>,
    pe: usize,
    pub(super) place: usize,
    pub(super) is_threaded: bool,
    pub(super) process: Arc<Process>,
    /// It makes no calls. Peers see by it that this PE has left.
    team: Team,
}

impl Memory {
    pub(super) fn new(
        team: Team,
        mapping: Arc<Mapping>,
        remote: Option<Remote>,
        is_threaded: bool,
    ) -> Self {
        let process = team.process().clone();
        let node = &process.endpoint.node;
        let place_of = |pe| node.index_of(pe).map_or(ELSEWHERE, |place| place as u32);
        let (places, pe, place) =
            ((0..team.size()).map(place_of).collect(), team.rank(), node.index);
        Self { remote, mapping, places, pe, place, is_threaded, process, team }
    }

    #[inline]
    fn place_of(&self, pe: usize) -> Option<usize> {
        self.places.get(pe).filter(|&&place| place != ELSEWHERE).map(|&place| place as usize)
    }

    /// The way to a PE that is not on this node.
    #[inline]
    fn network(&self, pe: usize) -> Result<&Remote> {
        let size = self.places.len();
        self.remote.as_ref().filter(|_| pe < size).ok_or(Error::RankOutOfRange { rank: pe, size })
    }

    /// The region in which this CPU changes a word, unless network devices change all such words.
    #[inline]
    fn place_of_atomic(&self, pe: usize, word: Word) -> Option<usize> {
        self.place_of(pe)
            .filter(|_| !self.remote.as_ref().is_some_and(|remote| remote.is_for_device(word)))
    }

    /// [`get`](OneSided::get) for `count` elements that lie apart.
    pub fn get_strided(
        &self,
        pe: usize,
        from: usize,
        buffer: SpanMut<'_>,
        by: Strides,
        count: usize,
    ) -> Result<()> {
        let place = self.place_of(pe);
        let source =
            self.mapping.bytes(place.unwrap_or(self.place), from, by.extent(by.source, count))?;
        match place {
            Some(_) => copy_strided(buffer, *source, by, count),
            None => self.network(pe)?.get_strided(pe, from, buffer, by, count)?,
        }
        Ok(())
    }

    /// Called by a test that has found nothing, and that the program may well repeat at once.
    pub fn glance(&self) -> Result<()> {
        self.process.requests.progress();
        if self.process.is_oversubscribed {
            std::thread::yield_now();
        }
        self.process.endpoint.failures.check()
    }

    /// [`wait`](OneSided::wait) for a change on another PE, of which this one is not told.
    pub fn poll(&self, is_over: &mut dyn FnMut() -> bool) -> Result<()> {
        self.wait_long(Writers::Anyone, true, is_over)
    }

    #[inline(never)]
    fn wait_long(
        &self,
        writers: Writers<'_>,
        takes_naps: bool,
        is_over: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        for turn in 0.. {
            let subject = match writers {
                Writers::One(from) => Subject::Receive { from, tag: None },
                Writers::Among(group) => match group.address(turn % group.size()) {
                    from if from == self.pe && group.size() > 1 => continue,
                    from => Subject::Receive { from, tag: None },
                },
                _ => Subject::ReceiveAny { senders: Group::all(self.pes())?, tag: None },
            };
            let mut waiter = Waiter::new(&self.process, self.team.journal(), subject);
            let (endpoint, start) = (&self.process.endpoint, Instant::now());
            loop {
                if is_over() {
                    return Ok(());
                }
                // What the network still carries could pass for a circle of waits.
                if let Writers::One(pe) = writers
                    && self.place_of(pe).is_some()
                    && !self.is_threaded
                {
                    awaits(Some(pe));
                }
                let waited = start.elapsed();
                if matches!(writers, Writers::Among(_)) && waited > TURN {
                    break;
                }
                if takes_naps && waited > LONG {
                    std::thread::sleep(LONG.min(waited / 16));
                    // This keeps the waiter from its own, longer sleep.
                    self.wake(self.pe);
                }
                let outcome = waiter.idle().and_then(|()| match subject {
                    Subject::Receive { from: peer, .. } if waited > LONG => endpoint
                        .messages
                        .departure(peer)
                        .map_or(Ok(()), |departure| Err(Error::PeerLost { peer, departure })),
                    _ => Ok(()),
                });
                // The peer may have written, and then left, since the last look.
                if outcome.is_err() {
                    return if is_over() { Ok(()) } else { outcome };
                }
            }
        }
        Ok(())
    }
}

impl OneSided for Memory {
    #[inline]
    fn pe(&self) -> usize {
        self.pe
    }

    #[inline]
    fn pes(&self) -> usize {
        self.places.len()
    }

    #[inline]
    fn mapped(&self, pe: usize) -> Option<(usize, SpanMut<'_>)> {
        self.place_of(pe).map(|place| (place, self.mapping.region(place)))
    }

    #[inline]
    fn put(&self, pe: usize, to: usize, data: Span<'_>) -> Result<()> {
        let place = self.place_of(pe);
        let target = self.mapping.bytes(place.unwrap_or(self.place), to, data.len())?;
        let Some(place) = place else { return self.network(pe)?.put(pe, to, data) };
        copy(target, data);
        self.process.endpoint.node.doorbell.wake(place);
        Ok(())
    }

    #[inline]
    fn get(&self, pe: usize, from: usize, buffer: SpanMut<'_>) -> Result<()> {
        let place = self.place_of(pe);
        let source = self.mapping.bytes(place.unwrap_or(self.place), from, buffer.len())?;
        if place.is_none() {
            return self.network(pe)?.get(pe, from, buffer);
        }
        copy(buffer, *source);
        Ok(())
    }

    fn put_strided(
        &self,
        pe: usize,
        to: usize,
        data: Span<'_>,
        by: Strides,
        count: usize,
    ) -> Result<()> {
        let (place, len) = (self.place_of(pe), by.extent(by.target, count));
        let target = self.mapping.bytes(place.unwrap_or(self.place), to, len)?;
        if (by.source, by.target) == (by.element, by.element) {
            return self.put(pe, to, data.clip(0..len));
        }
        if place.is_none() {
            return self.network(pe)?.put_strided(pe, to, data, by, count);
        }
        copy_strided(target, data, by, count);
        self.wake(pe);
        Ok(())
    }

    #[inline]
    fn atomic(&self, pe: usize, word: Word, operation: Atomic) -> Result<u64> {
        let Some(place) = self.place_of_atomic(pe, word) else {
            self.mapping.word(self.place, word)?;
            return self.network(pe)?.atomic(pe, word, operation);
        };
        let old = self.mapping.atomic(place, word, operation)?;
        if operation != Atomic::Fetch {
            self.process.endpoint.node.doorbell.wake(place);
        }
        Ok(old)
    }

    #[inline]
    fn post(&self, pe: usize, word: Word, operation: Atomic) -> Result<()> {
        if self.place_of_atomic(pe, word).is_some() {
            return self.atomic(pe, word, operation).map(drop);
        }
        self.mapping.word(self.place, word)?;
        self.network(pe)?.post(pe, word, operation)
    }

    #[inline]
    fn load(&self, word: Word) -> Result<u64> {
        self.mapping.atomic(self.place, word, Atomic::Fetch)
    }

    /// A connection delivers in order by itself.
    #[inline]
    fn fence(&self) -> Result<()> {
        fence(Release);
        Ok(())
    }

    #[inline]
    fn quiet(&self) -> Result<()> {
        fence(SeqCst);
        self.remote.as_ref().map_or(Ok(()), Remote::quiet)
    }

    fn wait(&self, writers: Writers<'_>, is_over: &mut dyn FnMut() -> bool) -> Result<()> {
        if !self.process.is_oversubscribed && (0..FIRST_POLLS).any(|_| is_over()) {
            return Ok(());
        }
        self.wait_long(writers, self.remote.as_ref().is_some_and(Remote::uses_device), is_over)
    }

    #[inline]
    fn wake(&self, pe: usize) {
        if let Some(place) = self.place_of(pe) {
            self.process.endpoint.node.doorbell.wake(place);
        }
    }

    #[inline]
    fn copy(&self, target: SpanMut<'_>, source: Span<'_>) {
        copy(target, source);
    }
}

impl Drop for Memory {
    /// What is under way arrives before peers hear that this PE has left.
    fn drop(&mut self) {
        _ = self.quiet();
    }
}
