//! Communicators.

mod create;
mod topology;

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

pub use create::Split;
use scoll_runtime::Team;
use scoll_runtime::raw::SharedTeam;

use crate::buffered::{Attachment, Scope, SendBuffer};
use crate::orphans::Orphans;
use crate::topology::Topology;
use crate::{Group, Likeness, Result};

/// What all the communicators that were made from one world share.
#[derive(Default)]
pub(crate) struct Process {
    pub(crate) orphans: Orphans,
    buffer: SendBuffer,
}

/// A communicator, within one group or between two.
///
/// It is not `Sync`, only because two threads must not start collectives on it at once; making a
/// communicator from it is a collective. A binding whose callers keep that rule may share it.
pub struct Comm {
    /// It is missing only until a non-blocking duplication completes.
    team: OnceLock<Arc<SharedTeam>>,
    rank: usize,
    size: usize,
    remote_size: Option<NonZeroUsize>,
    /// How many ranks its messages can name.
    peers: usize,
    /// The local group and the remote one. They are made when they are first asked for.
    groups: OnceLock<Groups>,
    topology: Option<Arc<Topology>>,
    /// How many persistent neighbourhood collectives have been made on it.
    pub(crate) persistent_exchanges: Cell<u32>,
    buffer: SendBuffer,
    pub(crate) process: Arc<Process>,
}

type Groups = (Arc<Group>, Option<Arc<Group>>);

static_assertions::assert_not_impl_any!(Comm: Sync);
static_assertions::assert_impl_all!(Comm: Send);

#[allow(unsafe_code)]
pub(crate) fn share(team: Team) -> SharedTeam {
    // SAFETY: collectives are started on it only through one communicator or one request, and
    // neither is `Sync`.
    unsafe { SharedTeam::new(team) }
}

impl Comm {
    /// One of the same processes as `team`, with no team of its own yet.
    fn like(team: &Team, process: Arc<Process>) -> Self {
        Self {
            team: OnceLock::new(),
            rank: team.rank(),
            size: team.size(),
            remote_size: team.remote_size().and_then(NonZeroUsize::new),
            peers: team.remote_size().unwrap_or(team.size()),
            groups: OnceLock::new(),
            topology: None,
            persistent_exchanges: Cell::new(0),
            buffer: SendBuffer::default(),
            process,
        }
    }

    fn new(team: Team, process: Arc<Process>) -> Self {
        let comm = Self::like(&team, process);
        comm.adopt(team);
        comm
    }

    /// Gives a communicator from [`start_duplicate`](Self::start_duplicate) its team.
    pub(crate) fn adopt(&self, team: Team) {
        self.team.get_or_init(|| share(team).into());
    }

    /// `MPI_COMM_WORLD`, on the team of all the job's ranks.
    pub fn world(team: Team) -> Self {
        Self::new(team, Arc::default())
    }

    /// Meets the other ranks of the world for the last time, and checks that all have made the same
    /// collective calls. Buffered sends and the operations of freed requests finish, but for
    /// sends and receives that nothing matches. Dropping every communicator then leaves the job.
    pub fn finalize(&self) -> Result {
        self.process.orphans.finalize(self.shared()?)
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> Result<&Arc<SharedTeam>> {
        self.team.get().ok_or_else(|| fail!(Comm, "its MPI_Comm_idup has not completed"))
    }

    /// The runtime's team that it stands on.
    #[inline(always)]
    pub fn team(&self) -> Result<&Team> {
        Ok(self.shared()?)
    }

    /// The team, for a call that is not defined for intercommunicators.
    fn intra(&self) -> Result<&SharedTeam> {
        ensure!(self.remote_size.is_none(), Comm, "it is not defined for an intercommunicator");
        Ok(self.shared()?)
    }

    /// For a call that had nothing to wait for: advances what the process has in flight.
    #[inline(always)]
    pub fn advance(&self) {
        if let Some(team) = self.team.get() {
            team.advance();
        }
    }

    /// Completes every send and receive of the process that needs no waiting, which
    /// [`advance`](Self::advance) does only now and then.
    pub fn catch_up(&self) -> Result {
        Ok(self.shared()?.wait_until(|| true)?)
    }

    /// Has every thread of the process that waits look again at what it waits for.
    pub fn wake(&self) {
        self.team.get().into_iter().for_each(|team| team.wake());
    }

    /// The caller's rank in the local group.
    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The size of the local group.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The size of the remote group, if it is an intercommunicator.
    #[inline(always)]
    pub fn remote_size(&self) -> Option<usize> {
        self.remote_size.map(NonZeroUsize::get)
    }

    /// Checks a rank that a message can go to or come from.
    #[inline(always)]
    pub fn peer(&self, rank: i32) -> Result<usize> {
        let size = self.peers;
        ensure!((rank as usize) < size, Rank, "rank {rank} is out of range: the size is {size}");
        Ok(rank as usize)
    }

    fn groups(&self) -> &Groups {
        self.groups.get_or_init(|| {
            let team = self.team.get().expect("a communicator with no team is given its groups");
            let group = |members: &[u32]| Arc::new(Group::of(members.iter().copied()));
            (group(team.world_ranks()), team.remote_world_ranks().map(group))
        })
    }

    /// The local group.
    pub fn group(&self) -> &Arc<Group> {
        &self.groups().0
    }

    /// The remote group of an intercommunicator.
    pub fn remote_group(&self) -> Result<&Arc<Group>> {
        self.groups().1.as_ref().ok_or_else(|| fail!(Comm, "it needs an intercommunicator"))
    }

    /// How like `other` it is.
    pub fn compare(&self, other: &Self) -> Likeness {
        if std::ptr::eq(self, other) {
            return Likeness::Identical;
        }
        let remote = match (&self.groups().1, &other.groups().1) {
            (Some(one), Some(other)) => one.compare(other),
            (None, None) => Likeness::Identical,
            _ => Likeness::Unequal,
        };
        self.group().compare(other.group()).max(remote).max(Likeness::Congruent)
    }

    pub(crate) fn send_buffer(&self, scope: Scope) -> &SendBuffer {
        if scope == Scope::Comm { &self.buffer } else { &self.process.buffer }
    }

    /// Attaches a buffer for buffered sends.
    pub fn attach_buffer(&self, scope: Scope, attachment: Attachment) -> Result {
        self.send_buffer(scope).attach(attachment)
    }

    /// Waits until the sends that are in a buffer have finished.
    pub fn flush_buffer(&self, scope: Scope) -> Result {
        Ok(self.shared()?.wait_until(self.send_buffer(scope).flushed(&self.process.orphans))?)
    }

    /// Flushes a buffer and gives it back, if one is attached.
    pub fn detach_buffer(&self, scope: Scope) -> Result<Option<Attachment>> {
        self.flush_buffer(scope).map(|()| self.send_buffer(scope).detach())
    }
}

impl AsRef<Self> for Comm {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Checks a message's tag.
#[inline(always)]
pub(crate) fn checked_tag(tag: i32) -> Result<u32> {
    ensure!(tag >= 0, Tag, "the tag {tag} is negative");
    Ok(tag as u32)
}
