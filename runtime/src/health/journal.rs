//! The latest calls on each of a rank's teams, kept so that ranks can compare them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use scoll::Signature;

use crate::Error;

/// The calls that a journal remembers.
const CALLS: usize = 128;
const PAGE_CALLS: usize = 8;
/// The freed teams whose journals are kept.
const FREED: usize = 64;

/// A team is open, or one of these.
pub(super) const LEFT: u32 = 1;
pub(super) const FAILED: u32 = 2;

/// How a rank belongs to a team.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub(crate) team: u64,
    pub(crate) is_between_groups: bool,
    /// The number of the other members if this is the one with the lowest world rank, and else -1.
    pub(crate) weight: i64,
}

/// One rank's calls on one team. The thread that makes them writes it, and any may read.
pub(crate) struct Journal {
    pub(super) member: Member,
    latest: AtomicU32,
    state: AtomicU32,
    /// What the team's failure was traced to.
    pub(super) verdict: OnceLock<Error>,
    calls: [[AtomicU64; 3]; CALLS],
}

/// Some calls in a row, as they travel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Page {
    pub(super) team: u64,
    /// The number of the last call that the rank has started.
    pub(super) latest: u32,
    pub(super) state: u32,
    /// The newest first. One that is not known is zero.
    calls: [Signature; PAGE_CALLS],
}

/// Whether call `a` comes before call `b`. Their numbers wrap, but are never 2^31 apart.
pub(super) fn precedes(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) < 0
}

impl Page {
    pub(super) fn calls(&self) -> impl Iterator<Item = Signature> + use<> {
        self.calls.into_iter().filter(|call| *call != Signature::zeroed())
    }
}

impl scoll::Journal for Journal {
    fn record(&self, call: &Signature) {
        let words: [u64; 3] = bytemuck::cast(*call);
        let entry = &self.calls[call.sequence() as usize % CALLS];
        // A reader that sees these words then sees, by `latest`, that the old entry is going.
        fence(Release);
        entry.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        self.latest.store(call.sequence(), Release);
    }

    fn record_failure(&self) {
        self.note_failure();
    }
}

impl Journal {
    #[inline]
    pub(crate) fn latest(&self) -> u32 {
        self.latest.load(Acquire)
    }

    pub(crate) fn note_failure(&self) {
        self.state.store(FAILED, Release);
    }

    /// Call number `sequence`, if it has been made and is not forgotten.
    pub(crate) fn call(&self, sequence: u32) -> Option<Signature> {
        // The entry after the latest may be half written.
        let is_kept = || (self.latest().wrapping_sub(sequence) as usize) < CALLS - 1;
        let words = is_kept().then(|| {
            self.calls[sequence as usize % CALLS].each_ref().map(|word| word.load(Relaxed))
        })?;
        fence(Acquire);
        (is_kept() && words != [0; 3]).then(|| bytemuck::cast(words))
    }

    /// All the calls that it remembers, the newest first, and zeros for the rest.
    pub(crate) fn recall<const N: usize>(&self, newest: u32) -> [Signature; N] {
        std::array::from_fn(|back| {
            self.call(newest.wrapping_sub(back as u32)).unwrap_or(Signature::zeroed())
        })
    }

    pub(crate) fn all(&self) -> [Signature; CALLS] {
        self.recall(self.latest())
    }

    /// The calls up to number `newest`, or up to the latest if that is earlier.
    pub(super) fn page(&self, newest: Option<u32>) -> Page {
        // A team that is closed has made its last call.
        let (state, latest) = (self.state.load(Acquire), self.latest());
        let newest = newest.filter(|&newest| precedes(newest, latest)).unwrap_or(latest);
        Page { team: self.member.team, latest, state, calls: self.recall(newest) }
    }

    /// The oldest call of a peer's page that is not as it was here, after this rank's own. Calls
    /// that look alike differ if those before them did.
    pub(super) fn compare(&self, page: &Page) -> Option<[Signature; 2]> {
        let pairs = page.calls().filter_map(|theirs| Some([self.call(theirs.sequence())?, theirs]));
        pairs
            .filter(|[ours, theirs]| ours.differs_from(theirs) || !ours.has_trail_of(theirs))
            .last()
    }

    /// A digest that all members share if they have made the same calls. The latest calls carry the
    /// trail of all earlier ones.
    pub(crate) fn digest(&self) -> u64 {
        self.page(None).calls().fold(0, |digest, call| {
            let call = if self.member.is_between_groups { call.outline() } else { call };
            call.digest(digest ^ bytemuck::cast::<_, [u64; 3]>(call)[0] ^ self.member.team)
        })
    }

    fn share(&self) -> u64 {
        self.digest().wrapping_mul(self.member.weight as u64)
    }
}

/// The journals of one rank.
#[derive(Default)]
pub(crate) struct Journals {
    by_team: BTreeMap<u64, Arc<Journal>>,
    /// The oldest first. The first team is never forgotten, and is not among them.
    freed: VecDeque<u64>,
    /// The shares of the journals that have been forgotten.
    forgotten: u64,
}

impl Journals {
    pub(crate) fn open(&mut self, member: Member) -> Arc<Journal> {
        let (latest, state, verdict) = Default::default();
        let calls = [const { [const { AtomicU64::new(0) }; 3] }; CALLS];
        let journal = Arc::new(Journal { member, latest, state, verdict, calls });
        // An id may come again once its team has been freed.
        if let Some(earlier) = self.by_team.insert(member.team, journal.clone()) {
            self.freed.retain(|&team| team != member.team);
            self.forgotten = self.forgotten.wrapping_add(earlier.share());
        }
        journal
    }

    pub(crate) fn close(&mut self, journal: &Journal) {
        _ = journal.state.compare_exchange(0, LEFT, Release, Relaxed);
        self.freed.extend(Some(journal.member.team).filter(|&team| team != 0));
        if self.freed.len() > FREED
            && let Some(oldest) = self.freed.pop_front().and_then(|team| self.by_team.remove(&team))
        {
            self.forgotten = self.forgotten.wrapping_add(oldest.share());
        }
    }

    pub(crate) fn find(&self, team: u64) -> Option<Arc<Journal>> {
        self.by_team.get(&team).cloned()
    }

    /// Over all ranks these add up to zero if every team's members have made the same calls.
    pub(crate) fn balance(&self) -> u64 {
        self.by_team.values().fold(self.forgotten, |sum, journal| sum.wrapping_add(journal.share()))
    }

    /// The id and the digest of each team that it remembers.
    pub(crate) fn digests(&self) -> impl Iterator<Item = [u64; 2]> {
        self.by_team.iter().map(|(&team, journal)| [team, journal.digest()])
    }

    /// The first team, and then those that were freed last.
    pub(super) fn last_pages(&self) -> impl Iterator<Item = Page> {
        let teams = [0].into_iter().chain(self.freed.iter().rev().copied());
        teams.filter_map(|team| Some(self.by_team.get(&team)?.page(None)))
    }
}
