//! What a rank that has waited long does to find out why: it compares notes with the peers that it
//! waits for, looks for a deadlock, and at last says who keeps it waiting.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use scoll::{Departure, Error, Group, Result, Signature};

use super::journal::LEFT;
use super::notes::{Probe, Waiting};
use super::queries::Stuck;
use super::{Awaited, Health, Journal, Peers};
use crate::error::warn;
use crate::sync::lock;

/// The longest time between two questions to a peer that answers.
const INTERVAL: Duration = Duration::from_millis(200);
/// A circle that some other thread might yet break is reported once it has stood this long.
const DOUBTFUL_DEADLOCK: Duration = Duration::from_secs(3);

/// What a wait is for. Peers are world ranks.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    /// The team's latest collective.
    Latest,
    /// Its collective of this number.
    Call(u32),
    Send {
        to: usize,
        tag: u32,
    },
    Receive {
        from: usize,
        tag: Option<u32>,
    },
    /// A receive from any of `senders`.
    ReceiveAny {
        senders: Group<'a>,
        tag: Option<u32>,
    },
    /// Any of several requests. One of them is this send or receive, if that much is known.
    Several {
        is_send: bool,
        peer: Option<usize>,
        tag: Option<u32>,
    },
}

impl Subject<'_> {
    /// Whatever the polls in the course of the wait turn out to await.
    pub(crate) const UNKNOWN: Self = Self::Several { is_send: false, peer: None, tag: None };
}

/// One stretch of a wait in which nothing moves.
pub(crate) struct Inquiry {
    peers: Arc<dyn Peers>,
    wait: u64,
    activity: u32,
    /// When to ask again.
    due: Duration,
    /// Each peer that has been asked, and the serial number of the question.
    asked: Vec<(usize, u64)>,
    /// The digest of the last probe that came back.
    circle: Option<u64>,
    has_warned: bool,
    has_reported_circle: bool,
}

impl Inquiry {
    /// A wait gets one once nothing has moved for this long.
    pub(crate) const BEGINS: Duration = Duration::from_millis(20);

    pub(crate) fn new(peers: Arc<dyn Peers>, activity: u32) -> Self {
        Awaited::take(true);
        let (wait, due, asked) = (Health::of(&*peers).serial(), Duration::ZERO, Vec::new());
        Self {
            peers,
            wait,
            activity,
            due,
            asked,
            circle: None,
            has_warned: false,
            has_reported_circle: false,
        }
    }

    fn health(&self) -> Health<'_> {
        Health::of(&*self.peers)
    }

    /// Called after each poll once the wait has lasted for `waited`. If the rank `is_blocked`, it
    /// does nothing else until the wait ends.
    pub(crate) fn pursue(
        &mut self,
        journal: &Journal,
        subject: Subject<'_>,
        waited: Duration,
        is_blocked: bool,
    ) -> Result<()> {
        let links = self.peers.clone();
        let (health, awaited) = (Health::of(&*links), Awaited::take(true));
        let sequence = match subject {
            Subject::Latest => Some(journal.latest()),
            Subject::Call(sequence) => Some(sequence),
            _ => None,
        };
        let peers = match subject {
            Subject::Latest | Subject::Call(_) => awaited.peers().collect(),
            Subject::Several { peer, .. } => peer.into_iter().chain(awaited.peers()).collect(),
            Subject::Send { to: peer, .. } | Subject::Receive { from: peer, .. } => vec![peer],
            Subject::ReceiveAny { senders, .. } => {
                self.next_sender(senders, is_blocked)?.into_iter().collect()
            }
        };
        let waiting = |peer: usize| {
            let (is_send, tag) = match subject {
                Subject::Send { tag, .. } => (1, Some(tag)),
                Subject::Receive { tag, .. } | Subject::ReceiveAny { tag, .. } => (0, tag),
                Subject::Several { is_send, tag, .. } => (is_send.into(), tag),
                _ => (0, None),
            };
            let call =
                sequence.and_then(|sequence| journal.call(sequence)).unwrap_or(Signature::zeroed());
            let (rank, team, tag) =
                (health.rank as u32, journal.member.team, tag.map_or(0, |tag| tag.wrapping_add(1)));
            Waiting { rank, peer: peer as u32, team, call, is_send, tag }
        };
        self.declare(awaited.only().filter(|_| is_blocked).map(waiting));

        for (peer, serial) in self.asked.clone() {
            let Some(answer) = lock(&health.queries).collect(serial) else { continue };
            self.asked.retain(|asked| asked.1 != serial);
            // Whatever the peer sent before its answer has come, and has changed the activity.
            if self.peers.activity() != self.activity {
                return Ok(());
            }
            health.judge(journal, peer, &answer.page, sequence)?;
            // A program that only tests may yet cancel.
            if answer.page.state == LEFT
                && is_blocked
                && matches!(subject, Subject::Send { .. } | Subject::Receive { .. })
            {
                return Err(Error::PeerLost { peer, departure: Departure::Left });
            }
            self.probe(peer, answer.wait);
        }
        self.take_returned_probe(waited)?;
        if waited >= self.due && !peers.is_empty() {
            if self.due.is_zero() {
                health.check_strays()?;
            }
            self.due = waited + INTERVAL.min(waited);
            for &peer in &peers {
                if self.asked.iter().all(|asked| asked.0 != peer) {
                    self.asked.push((
                        peer,
                        health.ask(peer, journal.member.team, sequence.unwrap_or(journal.latest())),
                    ));
                }
            }
        }
        if let (Some(limit), false) = (health.settings.warn_after, self.has_warned)
            && waited >= limit
        {
            self.has_warned = true;
            let peer = peers.first().filter(|_| !matches!(subject, Subject::ReceiveAny { .. }));
            let waiting = waiting(peer.copied().unwrap_or(u32::MAX as usize));
            warn(format_args!("{waiting}, for {} now", humantime::format_duration(limit)));
        }
        Ok(())
    }

    /// Some sender that has not left. It is an error if there is none, unless another thread may send
    /// on the same team.
    fn next_sender(&self, senders: Group<'_>, is_blocked: bool) -> Result<Option<usize>> {
        let health = self.health();
        let mut others = (0..senders.size())
            .map(|rank| senders.address(rank))
            .filter(|&peer| peer != health.rank);
        match (others.clone().find(|&peer| !self.peers.has_left(peer)), others.next_back()) {
            (None, Some(peer))
                if is_blocked
                    && self.peers.activity() == self.activity
                    && (!health.settings.shares_teams || health.is_single_threaded()) =>
            {
                Err(Error::PeerLost { peer, departure: Departure::Left })
            }
            (sender, _) => Ok(sender),
        }
    }

    /// Lets other ranks learn that this one is stuck, or no longer.
    fn declare(&self, waiting: Option<Waiting>) {
        let stuck = &mut lock(&self.peers.monitor().queries).stuck;
        let own = stuck.take_if(|stuck| stuck.wait == self.wait);
        if let Some(waiting) = waiting {
            let new = Stuck {
                wait: self.wait,
                activity: self.activity,
                waiting,
                peers_wait: 0,
                returned: None,
            };
            *stuck = own.filter(|own| own.waiting.peer == waiting.peer).or(Some(new));
        }
    }

    /// Notes what the awaited peer is stuck in, and sends a probe that way.
    fn probe(&self, peer: usize, peers_wait: u64) {
        let is_own =
            |stuck: &&mut Stuck| stuck.wait == self.wait && stuck.waiting.peer as usize == peer;
        let stuck =
            lock(&self.peers.monitor().queries).stuck.as_mut().filter(is_own).map(|stuck| {
                stuck.peers_wait = peers_wait;
                *stuck
            });
        if let Some(stuck) = stuck.filter(|_| peers_wait <= self.wait) {
            self.health().pass_probe(stuck, Probe { origin: self.wait, ..Probe::zeroed() });
        }
    }

    /// A circle counts once two probes in a row have found the very same waits.
    fn take_returned_probe(&mut self, waited: Duration) -> Result<()> {
        let queries = &mut *lock(&self.peers.monitor().queries);
        let stuck = queries.stuck.as_mut().filter(|stuck| stuck.wait == self.wait);
        let Some(probe) = stuck.and_then(|stuck| stuck.returned.take()) else { return Ok(()) };
        if self.circle.replace(probe.digest) != Some(probe.digest) {
            return Ok(());
        }
        let hops = Vec::from_iter(
            probe.first_hops.iter().take(probe.hops as usize).map(Waiting::to_string),
        );
        let more = if hops.len() < probe.hops as usize {
            format!(", and so on round {} ranks", probe.hops)
        } else {
            String::new()
        };
        let circle = format!("{}{more}", hops.join(", while "));
        if probe.is_doubtful == 0 {
            queries.deadlock =
                Some(format!("deadlock: {circle}; make the calls in the same order on all ranks"));
            return Err(Error::Deadlock { peer: probe.first_hops[0].peer as usize });
        }
        if waited >= DOUBTFUL_DEADLOCK && !std::mem::replace(&mut self.has_reported_circle, true) {
            warn(format_args!("deadlock, unless another thread ends it: {circle}"));
        }
        Ok(())
    }
}

impl Drop for Inquiry {
    fn drop(&mut self) {
        Awaited::take(false);
        self.declare(None);
        self.asked
            .iter()
            .for_each(|&(_, serial)| lock(&self.peers.monitor().queries).forget(serial));
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.peer {
            u32::MAX => write!(f, "rank {} waits for any rank in ", self.rank)?,
            peer => write!(f, "rank {} waits for rank {peer} in ", self.rank)?,
        }
        match (self.is_send, self.tag.checked_sub(1)) {
            _ if self.call != Signature::zeroed() => {
                write!(f, "{} as call {}", self.call, self.call.sequence())?
            }
            (1.., Some(tag)) => write!(f, "send(tag {tag})")?,
            (_, Some(tag)) => write!(f, "receive(tag {tag})")?,
            (_, None) => f.write_str("a call")?,
        }
        write!(f, " on {}", Error::team_name(self.team))
    }
}
