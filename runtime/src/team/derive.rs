//! Teams that are not made by one blocking call on a team of all their ranks.
#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};

use bytemuck::Zeroable;
use scoll::{Call, Error};

use super::Team;
use super::assemble::Groups;
use super::create::{Entry, Offer, check_room};
use super::operation::Operation;
use crate::Result;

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
        let id = hashed_id((groups, key));
        let groups = Groups { members: members.into(), remote: remote.map(Arc::from) };
        Self::without_ring(self.process().clone(), id, groups)
    }

    /// Makes a team of the caller alone. It does not communicate.
    pub fn alone(&self) -> Result<Self> {
        let (process, own) = (self.process(), self.parts().groups.members[self.rank()]);
        let entry = Entry::new(process, Some(0), 0);
        check_room(&[entry])?;
        Self::without_ring(
            process.clone(),
            entry.id(),
            Groups { members: [own].into(), remote: None },
        )
    }

    /// A scaffold of both groups, the one with the lower first address first.
    fn both_groups(&self, remote: &[u32]) -> Result<Self> {
        let mut groups = [&self.parts().groups.members[..], remote];
        groups.sort_unstable();
        self.scaffold(&groups.concat(), None, ("both groups", self.inner().spec().id))
    }

    /// Makes one team of both groups of a team [between groups](Self::split_between). The group
    /// that passes `false` comes first, or if both pass the same, that whose rank 0 is lower in
    /// the job. All ranks call it.
    pub fn merge(&self, is_last: bool) -> Result<Self> {
        let within = Error::Invalid("only a team between groups can be merged");
        let both = self.both_groups(self.parts().groups.remote.as_ref().ok_or(within)?)?;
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
        let entries = both.gather_entries(Entry::new(process, color, key))?;
        let Some(color) = color else { return Ok(None) };
        let ((chosen, entries), mut remote) = (both.of_color(&entries, color), remote.to_vec());
        check_room(&entries)?;
        remote.sort_unstable();
        let (remote, members): (Vec<_>, Vec<_>) =
            chosen.into_iter().partition(|member| remote.binary_search(member).is_ok());
        let has_both = !remote.is_empty();
        let groups = Groups { members: members.into(), remote: Some(remote.into()) };
        has_both.then(|| Self::without_ring(process.clone(), entries[0].id(), groups)).transpose()
    }
}

/// A [`dup`](Team::dup) in flight. Dropping it early fails the team.
pub struct Duplication<'t> {
    /// It borrows `entries`, so it is dropped first.
    operation: Operation<'t>,
    entries: Vec<Entry>,
    offer: Option<Offer>,
    team: &'t Team,
    /// How many duplicates of the team have been started before it.
    serial: u64,
}

impl<'t> Duplication<'t> {
    pub(super) fn start(team: &'t Team) -> Result<Self> {
        let is_between = team.remote_size().is_some();
        let (offer, entry) = Offer::new(team.process(), Some(0).filter(|_| !is_between), 0);
        let mut entries = vec![Entry::zeroed(); team.size()];
        entries[team.rank()] = entry;
        // A team between groups has no ring, so it needs only an id.
        let call = if is_between { Call::barrier() } else { Call::allgather(&mut entries) };
        // SAFETY: it does make a team. The entries are on the heap, and are read or freed only after
        // the operation.
        let operation = unsafe { Operation::collective(team, call.making_team()) }?;
        let serial = team.parts().duplications.fetch_add(1, Relaxed);
        Ok(Self { operation, entries, offer: Some(offer), team, serial })
    }

    /// Advances it, and gives the new team, once.
    pub fn poll(&mut self) -> Poll<Result<Team>> {
        ready!(self.operation.poll())?;
        let (team, parts) = (self.team, self.team.parts());
        let offer = self.offer.take().ok_or(Error::Invalid("the duplicate has been taken"))?;
        if parts.groups.remote.is_none() {
            return Poll::Ready(team.of_entries(&self.entries, 0, offer));
        }
        let id = hashed_id(("duplicate", team.inner().spec().id, self.serial));
        Poll::Ready(Team::without_ring(parts.process.clone(), id, parts.groups.clone()))
    }
}
