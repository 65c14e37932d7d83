//! A rank's end of all its links, which the program's threads share with the watcher thread.

mod keepalive;
mod watcher;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use keepalive::Keepalives;
use scoll::{Departure, Header};
use scoll_shm::Node;
pub(crate) use watcher::{Watcher, with_signals_blocked};

use crate::health::{Failures, Health, Monitor, Peers};
use crate::net::Network;
use crate::p2p::{Messages, SingleCopies, Surroundings};
use crate::settings::Settings;
use crate::sync::lock;

/// How long a rank that leaves a failed job waits for its last bytes to go.
const LINGER: Duration = Duration::from_millis(500);
const NAP: Duration = Duration::from_millis(1);

pub(crate) struct Endpoint {
    /// Its world rank.
    pub(crate) address: usize,
    pub(crate) size: usize,
    pub(crate) settings: Arc<Settings>,
    pub(crate) node: Arc<Node>,
    pub(crate) network: Option<Arc<Network>>,
    pub(crate) messages: Messages,
    pub(crate) failures: Arc<Failures>,
    pub(crate) monitor: Monitor,
    keepalives: Mutex<Keepalives>,
}

impl Endpoint {
    pub(crate) fn new(
        size: usize,
        settings: Arc<Settings>,
        node: Node,
        network: Option<Network>,
        is_oversubscribed: bool,
    ) -> Self {
        let (address, node, network) =
            (node.members[node.index] as usize, Arc::new(node), network.map(Arc::new));
        let failures = Arc::new(Failures::new(node.clone(), size));
        let surroundings = Surroundings {
            size,
            node: node.clone(),
            network: network.clone(),
            failures: failures.clone(),
            single_copies: SingleCopies::new(settings.single_copy, is_oversubscribed),
        };
        let messages = Messages::new(surroundings, !settings.is_single_threaded);
        let monitor = Monitor::new((address, size), settings.clone(), failures.clone());
        let keepalives = Mutex::default();
        Self { address, size, settings, node, network, messages, failures, monitor, keepalives }
    }

    #[inline(always)]
    pub(crate) fn health(&self) -> Health<'_> {
        Health::of(self)
    }

    /// Sleeps until some peer has news, or for at most `limit`. The doorbell must have been armed.
    pub(crate) fn sleep(&self, limit: Duration) {
        self.node.doorbell.sleep(self.network.as_ref().map(|network| &network.epoll), limit);
    }

    /// Takes in all that has come, wanted or not, and acts on the notes.
    pub(crate) fn serve(&self) {
        self.take_in(false);
    }

    /// Takes in a little, for a rank that will soon look again and may then have a receive for the rest.
    pub(crate) fn serve_briefly(&self) {
        self.take_in(true);
    }

    fn take_in(&self, is_brief: bool) {
        let first = self.messages.take_in(is_brief);
        let notes = std::iter::successors(first, |_| self.messages.next_note())
            .inspect(|_| self.messages.catch_up());
        notes.for_each(|note| self.health().take_note(&note));
    }

    /// Leaves the job, once the watcher has stopped. It waits only for its last bytes to reach the
    /// other hosts.
    pub(crate) fn depart(&self, how: Departure) {
        let farewell = self.health().bid_farewell(how);
        lock(&self.keepalives).close(&self.failures);
        self.messages.say_goodbye();
        let start = Instant::now();
        while !self.messages.drain() && (self.failures.check().is_ok() || start.elapsed() < LINGER)
        {
            self.node.doorbell.arm();
            self.sleep(NAP.max(start.elapsed() / 4).min(LINGER));
        }
        self.serve();
        self.messages.hang_up();
        self.health().compare_farewells(&farewell);
    }
}

impl Peers for Endpoint {
    #[inline(always)]
    fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    fn activity(&self) -> u32 {
        self.node.doorbell.activity()
    }

    fn serve(&self) {
        self.serve();
    }

    fn tell(&self, peer: usize, kind: u32, bytes: &[u8]) {
        self.messages.tell(peer, kind, bytes);
    }

    fn mention(&self, peer: usize, kind: u32, bytes: &[u8]) {
        self.messages.mention(peer, kind, bytes);
    }

    fn tell_connected(&self, kind: u32, bytes: &[u8]) {
        self.messages.tell_connected(kind, bytes);
    }

    fn spread_losses(&self) {
        lock(&self.keepalives).tend(&self.failures);
    }

    fn has_left(&self, peer: usize) -> bool {
        self.messages.departure(peer).is_some()
    }

    fn unexpected(&self) -> Vec<(usize, Header)> {
        self.messages.unclaimed()
    }
}
