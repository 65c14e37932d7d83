//! Point-to-point messages: one engine that matches sends with receives, over pipes in shared
//! memory, TCP and verbs alike.
//!
//! From the bottom up: [`link`] moves the frames of [`protocol`] to one peer; [`table`],
//! [`matching`] and [`transfers`] hold what is in flight; [`inbound`] and [`outbound`] are the two halves of the
//! protocol; [`engine`] decides when to do what; and a [`Shard`] is an engine behind its lock.

mod engine;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod inbound;
mod link;
mod matching;
mod outbound;
mod peer;
mod pipes;
mod protocol;
mod shard;
mod table;
mod transfers;
mod unexpected;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use engine::{Appetite, Engine};
pub(crate) use engine::{Ending, Mode, Surroundings};
pub(crate) use pipes::SingleCopies;
use scoll::{Departure, Header};
use scoll_shm::{Node, PORTS};
pub(crate) use shard::{Claimed, Shard};

use crate::health::Note;
use crate::sync::{BiasedGuard, BiasedLock};

/// After so many bytes from a peer, a busy rank reads only what it has receives for. Short messages
/// are cheaper in batches, but a long one that is read early is copied twice.
const MORSEL: usize = 4 << 10;

/// The bytes of messages that a rank has sent, by the way that they took. Collectives in shared
/// memory need no messages, and are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Within a host: through shared memory, or by a single copy.
    pub shm_bytes: u64,
    /// Over TCP.
    pub tcp_bytes: u64,
    /// Copied into verbs sends.
    pub verbs_bytes: u64,
    /// By RDMA, from the sender's buffer straight into the receiver's.
    pub rdma_bytes: u64,
    /// The peers to which a connection for messages has been opened.
    pub connections: u64,
}

/// All of a rank's engines. The first has the network, the notes and the team of all ranks. Teams
/// within one node are dealt out among the others, so that their threads share no lock.
pub(crate) struct Messages {
    shards: Box<[Arc<Shard>]>,
    node: Arc<Node>,
}

impl Messages {
    /// A program with no threads needs only one engine, and so only one pipe to each peer. The ranks
    /// of a node must agree, so the first to get here decides.
    pub(crate) fn new(surroundings: Surroundings, has_threads: bool) -> Self {
        BiasedLock::<()>::prepare();
        let (node, wanted) =
            (surroundings.node.clone(), if has_threads { PORTS as u32 } else { 1 });
        let agreed = node.segment.host().ports.compare_exchange(0, wanted, Relaxed, Relaxed);
        let shard = |port| {
            let network = surroundings.network.clone().filter(|_| port == 0);
            Arc::new(Shard::new(Surroundings { network, ..surroundings.clone() }, port))
        };
        Self { shards: (0..agreed.err().unwrap_or(wanted) as usize).map(shard).collect(), node }
    }

    /// The engine of the team with this id and these members.
    pub(crate) fn shard<'m>(
        &self,
        team: u64,
        mut members: impl Iterator<Item = &'m u32>,
    ) -> &Arc<Shard> {
        match self.shards.len() as u64 - 1 {
            others @ 1..
                if team != 0 && members.all(|&it| self.node.index_of(it as usize).is_some()) =>
            {
                &self.shards[1 + (team % others) as usize]
            }
            _ => &self.shards[0],
        }
    }

    fn first(&self) -> BiasedGuard<'_, Engine> {
        self.shards[0].engine.lock()
    }

    /// The engines that no thread is in. Without `all`, only those that this thread used last.
    fn free(&self, all: bool) -> impl Iterator<Item = BiasedGuard<'_, Engine>> {
        let shards = self.shards.iter().filter(move |shard| all || shard.is_at_hand());
        shards.filter_map(|shard| shard.engine.try_lock())
    }

    fn each(&self) -> impl Iterator<Item = BiasedGuard<'_, Engine>> {
        self.shards.iter().map(|shard| shard.engine.lock())
    }

    /// Advances this thread's transfers in the course of a wait.
    pub(crate) fn advance(&self) {
        self.free(false).for_each(|mut engine| engine.advance());
    }

    /// Advances this thread's transfers in the course of a call that needs none of them.
    #[inline(never)]
    pub(crate) fn advance_in_passing(&self) {
        self.free(false).for_each(|mut engine| engine.advance_in_passing());
    }

    /// Advances transfers and takes in unexpected messages, as far as there is room for them. If it
    /// `is_brief` that is a morsel from each peer, and only for this thread. Returns the first note.
    pub(crate) fn take_in(&self, is_brief: bool) -> Option<Note> {
        let appetite = Appetite::Unexpected(if is_brief { MORSEL } else { usize::MAX });
        self.free(!is_brief).fold(None, |note, mut engine| {
            engine.progress(appetite, None);
            note.or_else(|| engine.next_note())
        })
    }

    /// Makes room for more of a peer's unexpected messages, since a receive waits for a later one.
    pub(crate) fn admit_from(&self, address: usize) {
        self.free(false).for_each(|mut engine| engine.admit_from(address));
    }

    /// Makes room for more of all peers' unexpected messages, since the rank is getting nowhere.
    pub(crate) fn admit_more(&self) {
        self.free(true).for_each(|mut engine| engine.admit_more());
    }

    /// A note comes after the first engine's messages. This reads some of what its sender has
    /// written to the others before it, if there is anything.
    pub(crate) fn catch_up(&self) {
        self.each()
            .skip(1)
            .for_each(|mut engine| engine.progress(Appetite::Unexpected(MORSEL), None));
    }

    /// Whether a send is still queued in an engine other than the first.
    pub(crate) fn has_unsent_aside(&self) -> bool {
        self.each().skip(1).any(|engine| engine.has_unsent())
    }

    /// Reads all that is in the pipes, once their writers have stopped.
    pub(crate) fn empty_pipes(&self) {
        loop {
            let before = self.node.doorbell.activity();
            self.each().for_each(|mut engine| engine.progress(Appetite::All, None));
            if self.node.doorbell.activity() == before {
                return;
            }
        }
    }

    pub(crate) fn next_note(&self) -> Option<Note> {
        self.first().next_note()
    }

    /// Sends a note, which arrives after every message that the first engine has on its way.
    pub(crate) fn tell(&self, to: usize, kind: u32, bytes: &[u8]) {
        self.first().tell(to, kind, bytes, true);
    }

    /// Sends a note, unless the peer is behind with its reading.
    pub(crate) fn mention(&self, to: usize, kind: u32, bytes: &[u8]) {
        self.first().tell(to, kind, bytes, false);
    }

    /// Sends a note to every peer that has a connection.
    pub(crate) fn tell_connected(&self, kind: u32, bytes: &[u8]) {
        self.first().tell_connected(kind, bytes);
    }

    /// How a peer left, once all that it sent has been read.
    pub(crate) fn departure(&self, address: usize) -> Option<Departure> {
        let departure = self.first().departure(address)?;
        self.each().skip(1).for_each(|mut engine| _ = engine.departure(address));
        Some(departure)
    }

    /// The source and the header of each message that no receive has taken.
    pub(crate) fn unclaimed(&self) -> Vec<(usize, Header)> {
        self.each().flat_map(|engine| Vec::from_iter(engine.unclaimed())).collect()
    }

    pub(crate) fn traffic(&self) -> Traffic {
        let shm_bytes = self.each().map(|engine| engine.traffic().shm_bytes).sum();
        Traffic { shm_bytes, ..self.first().traffic() }
    }

    /// Tells the connected peers that nothing more will come.
    pub(crate) fn say_goodbye(&self) {
        self.first().say_goodbye();
    }

    /// Reads all that has come, and says whether hanging up would then lose nothing.
    pub(crate) fn drain(&self) -> bool {
        let mut engine = self.first();
        let was_drained = engine.is_drained();
        engine.progress(Appetite::All, None);
        was_drained
    }

    pub(crate) fn hang_up(&self) {
        self.first().hang_up();
    }
}
