//! What a rank's own threads share with its watcher: its links, and what it knows of its peers.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use scoll::{Departure, Error as CallError, Header, Signature};

use super::answers::Desk;
use super::fates::WILL_PAGES;
use super::journal::{FAILED, Journals, Page, precedes};
use super::lifelines::Lifelines;
use super::notes::Kind;
use super::{Alarms, Fates, Journal};
use crate::error::{Error, warn};
use crate::messages::Messages;
use crate::net::Network;
use crate::settings::Settings;
use crate::sync::lock;
use scoll_shm::Node;

/// How long a failed call goes on looking for a better explanation.
const TRACING: Duration = Duration::from_millis(500);
const NAP: Duration = Duration::from_millis(1);

pub(crate) struct Station {
    /// Its rank in the whole job.
    pub(crate) address: usize,
    pub(crate) size: usize,
    pub(crate) settings: Arc<Settings>,
    pub(crate) node: Arc<Node>,
    pub(crate) network: Option<Arc<Network>>,
    pub(crate) messages: Messages,
    pub(crate) fates: Arc<Fates>,
    pub(crate) journals: Mutex<Journals>,
    /// The threads of the process while the program has only one, if that is known.
    pub(crate) lone_threads: AtomicUsize,
    /// The first that a non-blocking call has found, which the program may not have asked for.
    pub(crate) first_mismatch: Arc<OnceLock<CallError>>,
    pub(super) desk: Mutex<Desk>,
    pub(super) lifelines: Mutex<Lifelines>,
}

impl Station {
    /// # Safety
    /// It is called once for each rank of a node.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn new(
        size: usize,
        settings: Arc<Settings>,
        node: Node,
        network: Option<Network>,
    ) -> Self {
        let (address, node, network) =
            (node.members[node.index] as usize, Arc::new(node), network.map(Arc::new));
        crate::sync::BiasedLock::<()>::prepare();
        let fates = Arc::new(Fates::new(node.clone()));
        // SAFETY: the caller's promise.
        let messages = unsafe { Messages::new(size, node.clone(), network.clone(), fates.clone()) };
        let (journals, lone_threads, first_mismatch, desk, lifelines) = Default::default();
        Self {
            address,
            size,
            settings,
            node,
            network,
            messages,
            fates,
            journals,
            lone_threads,
            first_mismatch,
            desk,
            lifelines,
        }
    }

    /// Sleeps until some peer has news, or for at most `limit`. The bell must have been armed.
    pub(crate) fn sleep(&self, limit: Duration) {
        self.node.bell.sleep(self.network.as_ref().map(|network| &network.epoll), limit);
    }

    /// Serves the peers until `found` gives something, for as long as tracing may take.
    fn trace_until<T>(&self, since: Instant, mut found: impl FnMut() -> Option<T>) -> Option<T> {
        loop {
            self.serve();
            match found() {
                None if since.elapsed() < TRACING => std::thread::sleep(NAP),
                found => return found,
            }
        }
    }

    /// An error if the job has lost a rank.
    #[inline(always)]
    pub(crate) fn check_casualty(&self) -> crate::Result<()> {
        self.fates.check().map_err(|error| self.trace(error))
    }

    /// An error if the team's call number `next` cannot succeed, since a rank is gone.
    #[cold]
    pub(crate) fn heed(&self, alarms: &Alarms, journal: &Journal, next: u32) -> scoll::Result<()> {
        let raised = alarms.raised();
        self.fates.check()?;
        let mut wills = self.fates.wills();
        wills.retain(|(_, page)| page.team == journal.member.team);
        if wills.is_empty() {
            alarms.heeded.store(raised, Relaxed);
        }
        wills.iter().try_for_each(|(peer, page)| self.judge(journal, *peer, page, Some(next)))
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
                rank: self.address,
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
            .messages
            .unclaimed()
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
                Err(CallError::Mismatch { team, rank: self.address, ours, peer, theirs })
            })
        })
    }

    /// The first cause of what has failed a team.
    #[cold]
    pub(crate) fn trace_failure(&self, journal: &Journal, error: CallError) -> Error {
        journal.note_failure();
        let trace = || {
            // A peer that has freed the team or given up may have made another call.
            let (CallError::PeerLost { peer, .. }, Ok(())) = (error, self.fates.check()) else {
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
        if let (CallError::PeerLost { .. }, Ok(())) = (error, self.fates.check()) {
            error = *self.first_mismatch.get().unwrap_or(&error);
        }
        if let CallError::PeerLost { peer, .. } = error {
            let is_doubtful = self.fates.is_doubtful(peer);
            let casualty = self.trace_until(start, || {
                self.fates.check().err().or((!is_doubtful).then_some(error))
            });
            error = casualty.unwrap_or(error);
            // The process may exit next, and its peers must not take it for the cause.
            if self.fates.check().is_err() {
                lock(&self.lifelines).tend(&self.fates);
                self.tell_connected(self.fates.casualty());
            }
        }
        match error {
            CallError::PeerLost { peer, departure: Departure::Unreachable } => {
                match self.fates.detail(peer) {
                    Some(detail) => Error::Network(format!(
                        "rank {} cannot reach rank {peer}: {detail}",
                        self.address
                    )),
                    None => error.into(),
                }
            }
            CallError::Deadlock { .. } => {
                lock(&self.desk).deadlock.clone().map_or(error.into(), Error::Deadlock)
            }
            CallError::Mismatch { team, rank, ours, peer, theirs } => {
                let [ours, theirs] = self.first_difference(team, peer, [ours, theirs], start);
                CallError::Mismatch { team, rank, ours, peer, theirs }.into()
            }
            _ => error.into(),
        }
    }

    /// A page of a peer's journal, from its answer or its will.
    fn page_of(&self, peer: usize, team: u64, newest: u32, start: Instant) -> Option<Page> {
        let serial = self.ask(peer, team, newest);
        let page = self.trace_until(start, || {
            let is_gone = self.messages.departure(peer).is_some();
            let is_its = |(from, page): &(usize, Page)| (*from, page.team) == (peer, team);
            let will = || self.fates.wills().into_iter().find(is_its).map(|(_, page)| page);
            let answer = lock(&self.desk).collect(serial);
            let page = answer.map(|answer| answer.page).or_else(will);
            (page.is_some() || is_gone).then_some(page)
        });
        lock(&self.desk).forget(serial);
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
        self.messages.tell_connected(N::KIND, bytemuck::bytes_of(&note));
    }

    /// Leaves the job, once the watcher has stopped. It waits only for its last bytes to reach the
    /// other hosts.
    pub(crate) fn depart(&self, how: Departure) {
        let will = Vec::from_iter(lock(&self.journals).last_pages().take(WILL_PAGES));
        self.fates.depart(how, &will);
        lock(&self.lifelines).cut(&self.fates);
        if self.fates.check().is_err() {
            self.tell_connected(self.fates.casualty());
        }
        will.iter().for_each(|&page| self.tell_connected(page));
        self.messages.say_goodbye();
        let start = Instant::now();
        while !self.messages.drain() && (self.fates.check().is_ok() || start.elapsed() < TRACING) {
            self.node.bell.arm();
            self.sleep(NAP.max(start.elapsed() / 4).min(TRACING));
        }
        self.serve();
        self.messages.hang_up();
        // Finalizing has compared the journals already.
        let is_finalize =
            |call: &Signature| !call.with_sequence(0).differs_from(&Signature::FINALIZE);
        let has_finalized =
            will.first().is_some_and(|world| world.calls().any(|call| is_finalize(&call)));
        if self.fates.check().is_ok() && !has_finalized {
            self.read_wills(&will);
        }
    }

    /// Of two ranks that leave, the later one sees the other's will.
    fn read_wills(&self, own: &[Page]) {
        let mut errors = self.fates.wills().into_iter().filter_map(|(peer, page)| {
            let own = own
                .iter()
                .find(|own| own.team == page.team && own.state != FAILED && page.state != FAILED)?;
            let journal = lock(&self.journals).find(page.team)?;
            let (team, rank) = (CallError::team_name(page.team), self.address);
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
