//! A rank's records of its calls, and how a failure is traced to its first cause.

use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use scoll::{Departure, Error as CallError, Header, Signature};

use super::failures::FAREWELL_PAGES;
use super::journal::{FAILED, Journals, Page, precedes};
use super::notes::{Kind, Question};
use super::queries::Queries;
use super::{Alarms, Failures, Journal};
use crate::error::{Error, warn};
use crate::settings::Settings;
use crate::sync::lock;

/// How long a failed call goes on looking for a better explanation.
const TRACING: Duration = Duration::from_millis(500);
const NAP: Duration = Duration::from_millis(1);

/// What a rank knows of itself and its peers.
pub(crate) struct Monitor {
    /// Its world rank.
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) settings: Arc<Settings>,
    pub(super) failures: Arc<Failures>,
    pub(crate) journals: Mutex<Journals>,
    /// The threads of the process while the program has only one, or 0 if that is not known.
    pub(crate) lone_threads: AtomicUsize,
    /// The first mismatch that a non-blocking call has found, which the program may not have asked for.
    pub(crate) first_mismatch: Arc<OnceLock<CallError>>,
    pub(super) queries: Mutex<Queries>,
}

impl Monitor {
    pub(crate) fn new(
        (rank, size): (usize, usize),
        settings: Arc<Settings>,
        failures: Arc<Failures>,
    ) -> Self {
        let (journals, lone_threads, first_mismatch, queries) = Default::default();
        Self { rank, size, settings, failures, journals, lone_threads, first_mismatch, queries }
    }
}

/// What the monitor needs of the rank that it belongs to, whatever transports that has.
pub(crate) trait Peers: Send + Sync {
    fn monitor(&self) -> &Monitor;

    /// A count that changes whenever the rank does something for a call.
    fn activity(&self) -> u32;

    /// Takes in all that has come, and gives each note to [`Health::take_note`].
    fn serve(&self);

    /// Sends a note.
    fn tell(&self, peer: usize, kind: u32, bytes: &[u8]);

    /// Sends a note that may be dropped.
    fn mention(&self, peer: usize, kind: u32, bytes: &[u8]);

    /// Sends a note to each peer on another node to which there is a connection.
    fn tell_connected(&self, kind: u32, bytes: &[u8]);

    /// Passes the lost ranks on to the neighbouring nodes.
    fn spread_losses(&self);

    /// Whether the peer has left the job, in any way.
    fn has_left(&self, peer: usize) -> bool;

    /// The sender and the header of each message that no receive has taken.
    fn unexpected(&self) -> Vec<(usize, Header)>;
}

/// A monitor with its way to the other ranks.
#[derive(Clone, Copy)]
pub(crate) struct Health<'a> {
    monitor: &'a Monitor,
    pub(super) peers: &'a dyn Peers,
}

impl Deref for Health<'_> {
    type Target = Monitor;

    #[inline(always)]
    fn deref(&self) -> &Monitor {
        self.monitor
    }
}

impl<'a> Health<'a> {
    #[inline(always)]
    pub(crate) fn of(peers: &'a dyn Peers) -> Self {
        Self { monitor: peers.monitor(), peers }
    }

    /// Not zero, and unlike any other in the job. The higher rank has the higher ones.
    pub(super) fn serial(&self) -> u64 {
        (self.rank as u64 + 1) << 32 | u64::from(lock(&self.queries).next_serial())
    }

    /// Asks for a page of a peer's journal. The answer is to be collected or forgotten.
    pub(super) fn ask(&self, peer: usize, team: u64, sequence: u32) -> u64 {
        let question = Question { serial: self.serial(), team, sequence: sequence.into() };
        lock(&self.queries).expect(question.serial);
        self.peers.tell(peer, Question::KIND, bytemuck::bytes_of(&question));
        question.serial
    }

    /// Serves the peers until `found` gives something, for as long as tracing may take.
    fn trace_until<T>(&self, since: Instant, mut found: impl FnMut() -> Option<T>) -> Option<T> {
        loop {
            self.peers.serve();
            match found() {
                None if since.elapsed() < TRACING => std::thread::sleep(NAP),
                found => return found,
            }
        }
    }

    /// An error if the job has lost a rank.
    #[inline(always)]
    pub(crate) fn check_losses(&self) -> crate::Result<()> {
        self.failures.check().map_err(|error| self.trace(error))
    }

    /// An error if the team's call number `next` cannot succeed, since a rank is gone.
    #[cold]
    pub(crate) fn heed(&self, alarms: &Alarms, journal: &Journal, next: u32) -> scoll::Result<()> {
        let raised = alarms.raised();
        self.failures.check()?;
        let mut farewells = self.failures.farewells();
        farewells.retain(|(_, page)| page.team == journal.member.team);
        if farewells.is_empty() {
            alarms.heeded.store(raised, Relaxed);
        }
        farewells.iter().try_for_each(|(peer, page)| self.judge(journal, *peer, page, Some(next)))
    }

    /// An error if a peer's page contradicts the journal, or shows that the peer will never make
    /// the call `needed`.
    pub(super) fn judge(
        &self,
        journal: &Journal,
        peer: usize,
        page: &Page,
        needed: Option<u32>,
    ) -> scoll::Result<()> {
        if let Some([ours, theirs]) = journal.compare(page) {
            return Err(CallError::Mismatch {
                team: page.team,
                rank: self.rank,
                ours,
                peer,
                theirs,
            });
        }
        match (page.state, needed) {
            (FAILED, Some(_)) => Err(CallError::PeerLost { peer, departure: Departure::Failed }),
            (1.., Some(needed)) if precedes(page.latest, needed) => {
                Err(CallError::PeerLost { peer, departure: Departure::Left })
            }
            _ => Ok(()),
        }
    }

    /// An error if a message that nobody has taken is from another call than this rank made under
    /// its number. Its sender may have gone on so far that its journal no longer tells.
    pub(crate) fn check_strays(&self) -> scoll::Result<()> {
        let mut strays = self
            .peers
            .unexpected()
            .into_iter()
            .filter(|(_, header)| !header.signature.is_message());
        strays.try_for_each(|(peer, Header { channel, signature: theirs })| {
            let team = channel >> Header::CHANNEL_BITS;
            let ours =
                lock(&self.journals).find(team).and_then(|journal| journal.call(theirs.sequence()));
            // A message may state its own length where the call states none.
            let differs = |ours: &Signature| match ours.bytes() {
                0 => ours.with_bytes(0).differs_from(&theirs.with_bytes(0)),
                _ => ours.differs_from(&theirs),
            };
            ours.filter(differs).map_or(Ok(()), |ours| {
                Err(CallError::Mismatch { team, rank: self.rank, ours, peer, theirs })
            })
        })
    }

    /// The first cause of what has failed a team.
    #[cold]
    pub(crate) fn trace_failure(&self, journal: &Journal, error: CallError) -> Error {
        journal.note_failure();
        let trace = || {
            // A peer that has freed the team or given up may have made another call.
            let (CallError::PeerLost { peer, .. }, Ok(())) = (error, self.failures.check()) else {
                return self.trace(error);
            };
            let page = self.page_of(peer, journal.member.team, journal.latest(), Instant::now());
            let verdict =
                page.and_then(|page| self.judge(journal, peer, &page, Some(page.latest)).err());
            self.trace(verdict.unwrap_or(error))
        };
        journal.verdict.get_or_init(trace).clone()
    }

    /// Names the rank that died, rather than one that gave up because of it, and the first calls
    /// that differed, rather than later ones.
    #[cold]
    pub(crate) fn trace(&self, mut error: CallError) -> Error {
        let start = Instant::now();
        if let (CallError::PeerLost { .. }, Ok(())) = (error, self.failures.check()) {
            error = *self.first_mismatch.get().unwrap_or(&error);
        }
        if let CallError::PeerLost { peer, .. } = error {
            let is_doubtful = self.failures.is_doubtful(peer);
            let loss = self.trace_until(start, || {
                self.failures.check().err().or((!is_doubtful).then_some(error))
            });
            error = loss.unwrap_or(error);
            self.announce_losses();
        }
        match error {
            CallError::PeerLost { peer, departure: Departure::Unreachable } => {
                match self.failures.detail(peer) {
                    Some(detail) => Error::Network(format!(
                        "rank {} cannot reach rank {peer}: {detail}",
                        self.rank
                    )),
                    None => error.into(),
                }
            }
            CallError::Deadlock { .. } => {
                lock(&self.queries).deadlock.clone().map_or(error.into(), Error::Deadlock)
            }
            CallError::Mismatch { team, rank, ours, peer, theirs } => {
                let [ours, theirs] = self.first_difference(team, peer, [ours, theirs], start);
                CallError::Mismatch { team, rank, ours, peer, theirs }.into()
            }
            _ => error.into(),
        }
    }

    /// A page of a peer's journal, from its answer or its farewell.
    fn page_of(&self, peer: usize, team: u64, newest: u32, start: Instant) -> Option<Page> {
        let serial = self.ask(peer, team, newest);
        let page = self.trace_until(start, || {
            let is_gone = self.peers.has_left(peer);
            let is_its = |(from, page): &(usize, Page)| (*from, page.team) == (peer, team);
            let farewell =
                || self.failures.farewells().into_iter().find(is_its).map(|(_, page)| page);
            let answer = lock(&self.queries).collect(serial);
            let page = answer.map(|answer| answer.page).or_else(farewell);
            (page.is_some() || is_gone).then_some(page)
        });
        lock(&self.queries).forget(serial);
        page.flatten()
    }

    /// Leafs back through the peer's journal for as long as earlier calls differed too.
    fn first_difference(
        &self,
        team: u64,
        peer: usize,
        mut calls: [Signature; 2],
        start: Instant,
    ) -> [Signature; 2] {
        let Some(journal) = lock(&self.journals).find(team) else { return calls };
        loop {
            let [ours, theirs] = calls.map(|call| call.sequence());
            let newest = match ours == theirs {
                true if calls[0].has_trail_of(&calls[1]) => return calls,
                true => ours.wrapping_sub(1),
                false if precedes(ours, theirs) => ours,
                false => theirs,
            };
            let page = self.page_of(peer, team, newest, start);
            match page.and_then(|page| journal.compare(&page)) {
                Some(earlier) if !precedes(newest, earlier[0].sequence()) => calls = earlier,
                _ => return calls,
            }
        }
    }

    fn tell_connected<N: Kind>(&self, note: N) {
        self.peers.tell_connected(N::KIND, bytemuck::bytes_of(&note));
    }

    /// Tells all who can hear it of any loss. The process may exit next, and its peers must not take
    /// it for the cause.
    fn announce_losses(&self) {
        if self.failures.check().is_err() {
            self.peers.spread_losses();
            self.tell_connected(self.failures.first());
        }
    }

    /// Tells the peers that this rank is leaving, and returns the farewell that they get.
    pub(crate) fn bid_farewell(&self, how: Departure) -> Vec<Page> {
        let farewell = Vec::from_iter(lock(&self.journals).last_pages().take(FAREWELL_PAGES));
        self.failures.depart(how, &farewell);
        self.announce_losses();
        farewell.iter().for_each(|&page| self.tell_connected(page));
        farewell
    }

    /// Warns if a rank that has left made other calls. Of two that leave, the later one finds that.
    pub(crate) fn compare_farewells(&self, own: &[Page]) {
        // Finalizing has compared the journals already.
        let is_finalize =
            |call: Signature| !call.with_sequence(0).differs_from(&Signature::FINALIZE);
        if self.failures.check().is_err()
            || own.first().is_some_and(|world| world.calls().any(is_finalize))
        {
            return;
        }
        let mut errors = self.failures.farewells().into_iter().filter_map(|(peer, page)| {
            let own = own
                .iter()
                .find(|own| own.team == page.team && own.state != FAILED && page.state != FAILED)?;
            let journal = lock(&self.journals).find(page.team)?;
            let (team, rank) = (CallError::team_name(page.team), self.rank);
            self.judge(&journal, peer, &page, None).err().map(|error| error.to_string()).or((own
                .latest
                != page.latest)
                .then(|| {
                    format!(
                        "rank {rank} left after {} calls on {team}, but rank {peer} after {}",
                        own.latest, page.latest
                    )
                }))
        });
        errors.next().inspect(|error| warn(format_args!("{error}")));
    }
}
