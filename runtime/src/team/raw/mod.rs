//! For bindings to other languages: calls on untyped buffers, whose lifetimes the caller keeps.
//!
//! Rust programs use [`Team::scope`] and [`Team::persistent`], which are safe.
#![allow(unsafe_code)]

mod messages;
mod neighbors;

use std::hash::Hash;
use std::sync::atomic::AtomicU32;

pub use messages::Claimed;
pub use neighbors::{Exchange, Exchanging};
use scoll::{Call, Span, SpanMut};

pub use super::derive::Duplication;
pub use super::operation::Operation;
use super::transfers::Channel;
pub use super::transfers::{Outcome, Transfer};
use super::{Received, Team};
pub use crate::sync::{BiasedGuard, BiasedLock};
use crate::{Result, Sum};

/// A team on which several threads may send, receive and probe at once.
#[derive(Debug)]
pub struct SharedTeam {
    team: Team,
    persistent_exchanges: AtomicU32,
}

// SAFETY: only starting a collective touches what is not `Sync`, and `new` was promised that no
// two threads do that at once.
unsafe impl Sync for SharedTeam {}

impl std::ops::Deref for SharedTeam {
    type Target = Team;

    #[inline(always)]
    fn deref(&self) -> &Team {
        &self.team
    }
}

impl SharedTeam {
    /// # Safety
    /// No two threads make or start collectives on it at once. Making a team out of it is one,
    /// except for [`join`](Self::join).
    pub unsafe fn new(team: Team) -> Self {
        Self { team, persistent_exchanges: AtomicU32::new(0) }
    }

    /// The team again.
    pub fn into_inner(self) -> Team {
        self.team
    }

    /// The same on all its members, and different for every other team of the job.
    pub fn id(&self) -> u64 {
        self.inner().spec().id
    }

    /// The ranks that the members of the caller's group have in the whole job.
    pub fn addresses(&self) -> &[u32] {
        &self.parts().groups.members
    }

    /// The same for the other group.
    pub fn remote_addresses(&self) -> Option<&[u32]> {
        self.parts().groups.remote.as_deref()
    }

    /// Checks a call's arguments without making it.
    pub fn check(&self, call: Call<'_>) -> Result<()> {
        Ok(self.inner().check(call).map(drop)?)
    }

    /// Starts a collective.
    ///
    /// # Safety
    /// What `call` borrows stays valid and untouched until the operation has finished or is
    /// dropped; if it is leaked, for ever.
    pub unsafe fn start(&self, call: Call<'_>) -> Result<Operation<'_>> {
        // SAFETY: the caller's promise.
        unsafe { Operation::collective(self, call) }
    }

    /// Sends a short message if that can be done at once, and says whether it did. That is much
    /// cheaper than an operation.
    #[inline(always)]
    pub fn try_send(&self, data: Span<'_>, to: usize, tag: u32) -> bool {
        self.send_now(Channel::Main, data, to, tag)
    }

    /// The same for a receive. It may spin for a few microseconds.
    #[inline(always)]
    pub fn try_receive(
        &self,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Option<Received> {
        self.receive_now(Channel::Main, room, from, tag)
    }

    /// Starts a send.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    #[inline]
    pub unsafe fn start_send(&self, data: Span<'_>, to: usize, tag: u32) -> Result<Operation<'_>> {
        // SAFETY: the caller's promise.
        unsafe { Operation::send(self, Channel::Main, data, to, tag, false) }
    }

    /// Starts a send that finishes only once a receive has matched it.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    pub unsafe fn start_synchronous_send(
        &self,
        data: Span<'_>,
        to: usize,
        tag: u32,
    ) -> Result<Operation<'_>> {
        // SAFETY: the caller's promise.
        unsafe { Operation::send(self, Channel::Main, data, to, tag, true) }
    }

    /// Starts a receive. `None` takes any rank or any tag.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    #[inline(always)]
    pub unsafe fn start_receive(
        &self,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Operation<'_>> {
        // SAFETY: the caller's promise.
        unsafe { Operation::receive(self, Channel::Main, room, from, tag) }
    }

    /// Starts to receive a message that was [claimed](Self::claim).
    ///
    /// # Safety
    /// As for [`start`](Self::start). It was claimed on this team.
    pub unsafe fn start_claimed(
        &self,
        message: Claimed,
        room: SpanMut<'_>,
    ) -> Result<Operation<'_>> {
        // SAFETY: the caller's promise.
        Ok(Operation::of(self, Some(unsafe { self.post_claimed(message, room) }?)))
    }

    /// Makes a team of the ranks at these [addresses](Self::addresses), or between two groups.
    /// Only they call it, each on any of its teams, with the same groups and `key`. Calls that
    /// may overlap in time need different keys.
    pub fn join(&self, members: &[u32], remote: Option<&[u32]>, key: impl Hash) -> Result<Team> {
        self.scaffold(members, remote, ("join", key))?.dup()
    }

    /// Makes a team between this one's members and those of another team, who all call it too. Only
    /// the two leaders have a `bridge`: a team that has both, the other's rank in it, and a tag.
    /// If a leader passes none, or cannot use it, its group gets no team.
    pub fn meet(&self, leader: usize, bridge: Option<(&Team, usize, u32)>) -> Result<Option<Team>> {
        // The leaders swap the id and the members of their teams.
        let members = self.addresses().iter().map(|&member| member.into());
        let ours = Vec::from_iter([self.id()].into_iter().chain(members));
        let mut theirs = vec![0u64; self.process().hosts.len() + 1];
        let swapped = bridge.map_or(Ok(0), |(bridge, peer, tag)| {
            bridge.scope(|scope| {
                scope.send(&ours, peer, tag)?;
                Ok(scope.receive(&mut theirs, peer, tag)?.wait()?.bytes / size_of::<u64>())
            })
        });
        let mut len = [*swapped.as_ref().unwrap_or(&0)];
        self.bcast(&mut len, leader).and(swapped)?;
        self.bcast(&mut theirs[..len[0]], leader)?;
        let [id, remote @ ..] = &theirs[..len[0]] else { return Ok(None) };
        let remote = Vec::from_iter(remote.iter().map(|&member| member as u32));
        // A team makes one collective call at a time, so no call that overlaps has both these ids.
        let key = ("meet", self.id().min(*id), self.id().max(*id));
        self.scaffold(self.addresses(), Some(&remote), key)?.dup().map(Some)
    }

    /// All ranks call it. On those that pass `is_expecting`, every message whose send had finished
    /// before its rank called this has then arrived, on whichever team.
    pub fn flush_messages(&self, is_expecting: bool) -> Result<()> {
        let mut count = [u32::from(is_expecting)];
        self.allreduce(&mut count, Sum)?;
        if count == [0] {
            return Ok(());
        }
        let mut expecting = vec![0u8; self.size()];
        self.allgather_into(&[is_expecting.into()], &mut expecting)?;
        // Messages between two ranks keep their order, so an empty one marks the end.
        let mut markers = self.exchange(false, false);
        for rank in 0..self.size() {
            if expecting[rank] != 0 {
                markers.send(rank, rank, Span::EMPTY);
            }
            if is_expecting {
                markers.receive(rank, rank, SpanMut::EMPTY);
            }
        }
        self.run_exchange(&markers)?;
        self.barrier()
    }

    /// Starts a [`dup`](Team::dup).
    pub fn start_dup(&self) -> Result<Duplication<'_>> {
        Duplication::start(self)
    }
}
