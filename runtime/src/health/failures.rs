//! What a rank knows of the ranks that are gone.
//!
//! The ranks of a node share one set of lost ranks. The first of them fails every later call. A rank
//! that leaves in good order leaves a *farewell*: the last page of a few journals. Either raises the
//! node's alarm.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use scoll::{Departure, Error};

use super::journal::Page;
use super::notes::{Kind, Loss, Note};
use crate::net::Broken;
use crate::sync::lock;
use scoll_shm::{Host, Node};

pub(super) const FAREWELL_PAGES: usize = 4;
const PAGE_WORDS: usize = size_of::<Page>() / 8;
static_assertions::const_assert!(FAREWELL_PAGES * PAGE_WORDS <= scoll_shm::FAREWELL_WORDS);
const LOSSES: [Departure; 3] = [Departure::Died, Departure::Silent, Departure::Unreachable];

impl Loss {
    pub(crate) fn new(peer: usize, departure: Departure) -> Self {
        let loss = LOSSES.iter().position(|&loss| loss == departure).unwrap_or(0);
        Self((peer as u32) << 2 | (loss as u32 + 1))
    }

    pub(crate) fn rank(self) -> usize {
        self.0 as usize >> 2
    }

    pub(super) fn error(self) -> Option<Error> {
        let departure = *LOSSES.get((self.0 as usize & 3).checked_sub(1)?)?;
        Some(Error::PeerLost { peer: self.rank(), departure })
    }
}

/// What is known of one rank on another node.
#[derive(Default)]
struct Remote {
    farewell: Vec<Page>,
    detail: Option<String>,
    /// It went before there was a connection, so it has not said how.
    is_doubtful: bool,
}

/// The node's alarms, as one team sees them.
pub(crate) struct Alarms {
    host: Host,
    /// The count at which they were last found not to concern the team.
    pub(super) heeded: AtomicU32,
}

impl Alarms {
    pub(crate) fn new(node: &Node) -> Self {
        Self { host: Host::of(&node.segment), heeded: AtomicU32::new(0) }
    }

    /// Changes whenever there is more to know.
    #[inline(always)]
    pub(super) fn raised(&self) -> u32 {
        self.host.alarms.load(Acquire)
    }

    /// Whether nothing has happened that may concern the team.
    #[inline(always)]
    pub(crate) fn are_quiet(&self) -> bool {
        self.raised() == self.heeded.load(Relaxed)
    }
}

pub(crate) struct Failures {
    node: Arc<Node>,
    size: usize,
    remote: Mutex<HashMap<usize, Remote>>,
}

impl Failures {
    pub(crate) fn new(node: Arc<Node>, size: usize) -> Self {
        Self { node, size, remote: Mutex::default() }
    }

    fn raise_alarm(&self) {
        self.node.segment.host().alarms.fetch_add(1, AcqRel);
        self.node.doorbell.wake_all();
    }

    /// The first loss, or zero.
    pub(crate) fn first(&self) -> Loss {
        Loss(self.node.segment.host().first_loss.load(Acquire))
    }

    /// An error if the job has lost a rank.
    pub(crate) fn check(&self) -> scoll::Result<()> {
        self.first().error().map_or(Ok(()), Err)
    }

    pub(crate) fn is_lost(&self, rank: usize) -> bool {
        self.node.segment.host().lost[rank / 32].load(Acquire) >> (rank % 32) & 1 == 1
    }

    /// The world ranks that are lost, in ascending order.
    pub(crate) fn lost(&self) -> impl Iterator<Item = usize> {
        (0..self.size).filter(|&rank| self.is_lost(rank))
    }

    /// Notes a loss, unless it is nonsense.
    pub(crate) fn add(&self, loss: Loss) {
        let (host, rank) = (self.node.segment.host(), loss.rank());
        if loss.error().is_some() && rank < self.size {
            // Whoever gets the error finds the rank in the set.
            host.lost[rank / 32].fetch_or(1 << (rank % 32), AcqRel);
            if host.first_loss.compare_exchange(0, loss.0, AcqRel, Acquire).is_ok() {
                self.raise_alarm();
            }
        }
    }

    /// Notes why the link to `peer` has closed.
    pub(crate) fn record(&self, peer: usize, Broken { departure, detail }: Broken) {
        if detail.is_some() {
            lock(&self.remote).entry(peer).or_default().detail = detail;
        }
        if matches!(departure, Departure::Died | Departure::Silent) {
            self.add(Loss::new(peer, departure));
        }
    }

    pub(crate) fn doubt(&self, peer: usize) {
        lock(&self.remote).entry(peer).or_default().is_doubtful = true;
    }

    pub(super) fn is_doubtful(&self, peer: usize) -> bool {
        lock(&self.remote).get(&peer).is_some_and(|remote| remote.is_doubtful)
    }

    pub(super) fn detail(&self, peer: usize) -> Option<String> {
        lock(&self.remote).get(&peer)?.detail.clone()
    }

    /// Says whether the note was about a departure.
    pub(crate) fn take_note(&self, note: &Note) -> bool {
        let (loss, page) = (Loss::from_note(note), Page::from_note(note));
        loss.into_iter().for_each(|loss| self.add(loss));
        if let Some(page) = page {
            let mut remote = lock(&self.remote);
            let farewell = &mut remote.entry(note.from).or_default().farewell;
            farewell.extend((farewell.len() < FAREWELL_PAGES).then_some(page));
            self.raise_alarm();
        }
        loss.is_some() || page.is_some()
    }

    /// Tells the node that this rank is leaving.
    pub(super) fn depart(&self, how: Departure, farewell: &[Page]) {
        let header = self.node.segment.rank(self.node.index);
        let words: &[u64] = bytemuck::cast_slice(farewell);
        header.farewell.iter().zip(words).for_each(|(word, &value)| word.store(value, Relaxed));
        header.farewell_pages.store(farewell.len() as u32, Release);
        if how == Departure::Died {
            self.add(Loss::new(self.node.members[self.node.index] as usize, how));
        }
        header.depart(how);
        self.raise_alarm();
    }

    /// Every page that other ranks have left, each with its rank.
    pub(super) fn farewells(&self) -> Vec<(usize, Page)> {
        let Node { segment, members, index, .. } = &*self.node;
        let local = (0..members.len()).filter(|other| other != index).flat_map(|other| {
            let header = segment.rank(other);
            let pages = header
                .farewell
                .as_chunks::<PAGE_WORDS>()
                .0
                .iter()
                .take(header.farewell_pages.load(Acquire) as usize);
            pages.map(move |words| {
                (
                    members[other] as usize,
                    bytemuck::cast(words.each_ref().map(|word| word.load(Relaxed))),
                )
            })
        });
        let remote = lock(&self.remote);
        local
            .chain(
                remote.iter().flat_map(|(&peer, remote)| {
                    remote.farewell.iter().map(move |&page| (peer, page))
                }),
            )
            .collect()
    }

    /// Looks for ranks of the node that have died.
    pub(crate) fn probe_local_ranks(&self) {
        let Node { segment, doorbell, members, .. } = &*self.node;
        // One rank at a time looks for all, or the work would grow with the square of their number.
        let now = (UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() / 100) as u32;
        if segment.host().last_probe.swap(now, Relaxed) == now {
            return;
        }
        let is_present = |&index: &usize| segment.rank(index).departure().is_none();
        let mut present = (0..members.len()).filter(is_present);
        // A rank may have left in good order since it was found present.
        for index in std::iter::from_fn(|| doorbell.first_silent(&mut present)).filter(is_present) {
            self.add(Loss::new(members[index] as usize, Departure::Died));
            segment.rank(index).depart(Departure::Died);
        }
    }
}
