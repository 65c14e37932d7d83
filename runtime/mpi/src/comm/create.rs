//! Making communicators.

use scoll_runtime::Team;

use super::{Comm, checked_tag};
use crate::{Group, Result};

/// The ways to split a communicator by where its processes run. The only hardware that scoll tells
/// apart is hosts, whose ranks share memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// The caller gets no communicator.
    Nothing,
    /// All stay together.
    World,
    /// The processes of each host stay together.
    Host,
    /// Each is on its own.
    Process,
}

/// Each of these is a collective call on the communicator unless it says otherwise. `None` stands
/// for `MPI_COMM_NULL`.
impl Comm {
    pub(super) fn child(&self, team: Team) -> Self {
        Self::new(team, self.process.clone())
    }

    fn world_rank(&self) -> Result<u32> {
        Ok(self.shared()?.world_ranks()[self.rank])
    }

    /// `MPI_COMM_SELF`, which is made with no communication.
    pub fn alone(&self) -> Result<Self> {
        Ok(self.child(self.shared()?.alone()?))
    }

    /// Another communicator with the same groups and topology.
    pub fn duplicate(&self) -> Result<Self> {
        let team = self.shared()?.dup()?;
        Ok(Self {
            topology: self.topology.clone(),
            groups: self.groups.clone(),
            ..self.child(team)
        })
    }

    /// A duplicate that can be asked about at once, but can communicate only when its
    /// [`Request::duplicate`](crate::request::Request::duplicate) has completed. It is no collective.
    pub fn start_duplicate(&self) -> Result<Self> {
        let like = Self::like(self.shared()?, self.process.clone());
        Ok(Self { topology: self.topology.clone(), groups: self.groups().clone().into(), ..like })
    }

    /// One communicator for each color, ordered by `key` and then by rank.
    pub fn split(&self, color: Option<usize>, key: i32) -> Result<Option<Self>> {
        let team = self.shared()?.split_by(color, key.abs_diff(i32::MIN) as usize)?;
        Ok(team.map(|team| self.child(team)))
    }

    /// A [`split`](Self::split) whose colors are given by where the processes run.
    pub fn split_by_place(&self, split: Split, key: i32) -> Result<Option<Self>> {
        let color = match split {
            Split::Nothing => None,
            Split::World => Some(0),
            Split::Host => Some(self.shared()?.host_of(self.rank)),
            Split::Process => Some(self.world_rank()? as usize),
        };
        self.split(color, key)
    }

    /// Whether its local group is on more than one host. It is no collective.
    pub fn spans_hosts(&self) -> Result<bool> {
        let team = self.shared()?;
        Ok((1..self.size).any(|rank| team.host_of(rank) != team.host_of(0)))
    }

    /// The caller's rank in `group`, which must be a part of the local group.
    fn rank_in(&self, group: &Group) -> Result<Option<usize>> {
        ensure!(
            group.is_within(self.group()),
            Group,
            "the group has a process that the communicator does not"
        );
        Ok(group.rank_of(self.world_rank()?))
    }

    /// A communicator of a part of the local group. Within a group, processes may pass different
    /// groups that are disjoint.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        let rank = self.rank_in(group)?;
        let color =
            rank.map(|_| if self.remote_size.is_some() { 0 } else { group.members()[0] as usize });
        self.split(color, rank.unwrap_or(0) as i32)
    }

    /// A communicator of a part of the group, which only its members call. Calls that overlap in
    /// time need different tags.
    pub fn create_among(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        let (tag, rank, team) = (checked_tag(tag)?, self.rank_in(group)?, self.intra()?);
        let joined = rank.map(|_| team.join(group.members(), None, ("group", team.id(), tag)));
        Ok(joined.transpose()?.map(|team| self.child(team)))
    }

    /// A communicator of any group of the job, or between two, which only their members call. Calls
    /// that overlap in time need different tags.
    pub fn create_from_groups(
        &self,
        local: &Group,
        remote: Option<&Group>,
        tag: &[u8],
    ) -> Result<Option<Self>> {
        let remote = remote.map(Group::members);
        if local.members().is_empty() || remote.is_some_and(<[_]>::is_empty) {
            return Ok(None);
        }
        ensure!(
            local.rank_of(self.world_rank()?).is_some(),
            Group,
            "the caller is not in its group"
        );
        Ok(Some(self.child(self.shared()?.join(local.members(), remote, ("string", tag))?)))
    }

    /// An intercommunicator to the group of another communicator, whose members all call it too.
    /// Only the two leaders are asked for a `bridge`: a communicator that has both, the other's
    /// rank in it, and a tag.
    pub fn create_inter<'b>(
        &self,
        leader: i32,
        bridge: impl FnOnce() -> Result<(&'b Self, i32, i32)>,
    ) -> Result<Self> {
        let (team, leader) = (self.intra()?, self.peer(leader)?);
        let read_bridge = || -> Result<_> {
            let (bridge, peer, tag) = bridge()?;
            Ok((bridge.team()?, bridge.peer(peer)?, checked_tag(tag)?))
        };
        // A leader with a bad argument still takes part, or its group would wait for it.
        let bridge = (leader == self.rank).then(read_bridge).transpose();
        let met = team.meet(leader, *bridge.as_ref().unwrap_or(&None))?;
        let met = bridge
            .map(|_| met)?
            .ok_or_else(|| fail!(Other, "the leader did not meet the other group's"))?;
        Ok(self.child(met))
    }

    /// One communicator of both groups of an intercommunicator. The group that passes `false` comes
    /// first.
    pub fn merge(&self, is_high: bool) -> Result<Self> {
        ensure!(self.remote_size.is_some(), Comm, "it needs an intercommunicator");
        Ok(self.child(self.shared()?.merge(is_high)?))
    }
}
