//! Teams that are not made by one blocking call on a team of all their ranks.
#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::task::{Poll, ready};

use bytemuck::Zeroable;
use scoll::{Call, Error};

use super::Team;
use super::create::{Entry, check_room};
use super::operation::Operation;
use crate::Result;
use crate::shm::Lease;

/// An id that ranks agree on without a word. Those that are counted out never have bit 61.
fn hashed_id(key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish() >> 3 | 1 << 61
}

impl Team {
    /// A team that is made with no communication, for the one call that makes a proper one. Its id
    /// may come again, so that call is always the same.
    pub(super) fn scaffold(
        &self,
        members: &[u32],
        remote: Option<&[u32]>,
        key: impl Hash,
    ) -> Result<Self> {
        let mut groups = [Some(members), remote];
        groups.sort_unstable();
        let size = self.process().hosts.len();
        if let Some(&rank) =
            groups.into_iter().flatten().flatten().find(|&&rank| rank as usize >= size)
        {
            return Err(Error::RankOutOfRange { rank: rank as usize, size }.into());
        }
        let (id, groups) = (hashed_id((groups, key)), (members.into(), remote.map(Vec::from)));
        // SAFETY: it has no lanes.
        unsafe { Self::assemble(self.process().clone(), id, groups, None) }
    }

    /// A scaffold of both groups, the one with the lower first address first.
    fn both_groups(&self, remote: &[u32]) -> Result<Self> {
        let mut groups = [&self.parts().members[..], remote];
        groups.sort_unstable();
        self.scaffold(&groups.concat(), None, ("both groups", self.inner().spec().id))
    }

    /// Makes one team of both groups of a team [between groups](Self::split_between). The group
    /// that passes `false` comes first, or if both pass the same, that whose rank 0 is lower in
    /// the job. All ranks call it.
    pub fn merge(&self, is_last: bool) -> Result<Self> {
        let within = Error::Invalid("only a team between groups can be merged");
        let both = self.both_groups(self.parts().remote.as_ref().ok_or(within)?)?;
        Ok(both.split_by(Some(0), is_last.into())?.expect("a rank with a color gets a team"))
    }

    /// [`split_by`](Self::split_by), between groups.
    pub(super) fn split_both(
        &self,
        remote: &[u32],
        color: Option<usize>,
        key: usize,
    ) -> Result<Option<Self>> {
        let (both, process) = (self.both_groups(remote)?, self.process());
        let entries = both.gather_entries(Entry::new(process, color, key, None))?;
        let Some(color) = color else { return Ok(None) };
        let ((chosen, entries), mut remote) = (both.of_color(&entries, color), remote.to_vec());
        check_room(&entries)?;
        remote.sort_unstable();
        let (remote, members): (Vec<_>, Vec<_>) =
            chosen.into_iter().partition(|member| remote.binary_search(member).is_ok());
        (!remote.is_empty())
            .then(|| Self::between(process.clone(), entries[0].id, members, remote))
            .transpose()
    }
}

/// A [`dup`](Team::dup) in flight. Dropping it early fails the team.
pub struct Duplication<'t> {
    /// It borrows `entries`, so it is dropped first.
    operation: Operation<'t>,
    entries: Vec<Entry>,
    lease: Option<Lease>,
    team: &'t Team,
    sequence: u32,
}

impl<'t> Duplication<'t> {
    pub(super) fn start(team: &'t Team) -> Result<Self> {
        let is_between = team.remote_size().is_some();
        let lease = if is_between { None } else { Lease::take(team.process()) };
        let mut entries = vec![Entry::zeroed(); team.size()];
        entries[team.rank()] = Entry::new(team.process(), Some(0), 0, lease.as_ref());
        // A team between groups has no lanes, so it needs only an id.
        let call = if is_between { Call::barrier() } else { Call::allgather(&mut entries) };
        // SAFETY: the entries are on the heap, and are read or freed only after the operation.
        let operation = unsafe { Operation::collective(team, call) }?;
        Ok(Self { operation, entries, lease, team, sequence: team.journal().latest() })
    }

    /// Advances it, and gives the new team, once.
    pub fn poll(&mut self) -> Poll<Result<Team>> {
        ready!(self.operation.poll())?;
        let (team, entries) = (self.team, std::mem::take(&mut self.entries));
        let (parts, id) = (team.parts(), hashed_id((team.inner().spec().id, self.sequence)));
        Poll::Ready(match &parts.remote {
            _ if entries.is_empty() => Err(Error::Invalid("the duplicate has been taken").into()),
            Some(remote) => {
                Team::between(parts.process.clone(), id, parts.members.clone(), remote.clone())
            }
            None => team.of_entries(&entries, 0, self.lease.take()),
        })
    }
}

impl Drop for Duplication<'_> {
    fn drop(&mut self) {
        // Some peer may have got through and be using the lane, so it is never lent again.
        self.lease.take().into_iter().for_each(Lease::abandon);
    }
}
