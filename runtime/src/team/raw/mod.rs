//! For bindings to other languages: calls on untyped buffers, whose lifetimes the caller keeps.
//!
//! A binding wraps each [`Team`] in a [`SharedTeam`], which has all of a team's methods and these:
//!
//! | For | Use |
//! |---|---|
//! | a collective that goes on | [`start`](SharedTeam::start), which gives an [`Operation`] |
//! | a blocking message | [`send_bytes`](SharedTeam::send_bytes), [`receive_bytes`](SharedTeam::receive_bytes) |
//! | a message that goes on | [`post_send`](SharedTeam::post_send) or [`post_receive`](SharedTeam::post_receive), which give a [`Transfer`], and then [`finish`](SharedTeam::finish) |
//! | a wait for anything else | [`wait_until`](SharedTeam::wait_until), and from other threads [`wake`](SharedTeam::wake) |
//! | a team of only some ranks | [`join`](SharedTeam::join), [`meet`](SharedTeam::meet) |
//!
//! ```
//! use scoll_runtime::raw::SharedTeam;
//! use scoll_runtime::scoll::{Span, SpanMut};
//!
//! scoll_runtime::threads(2, |world| {
//!     // SAFETY: only this thread uses the team.
//!     let world = unsafe { SharedTeam::new(world) };
//!     let (peer, mut got) = (1 - world.rank(), [0usize]);
//!     // SAFETY: `got` is left alone until the transfer is finished.
//!     let receive = unsafe { world.post_receive(SpanMut::new(&mut got), Some(peer), None) }?;
//!     let sent = world.send_bytes(Span::new(&[world.rank()]), peer, 7);
//!     // SAFETY: this team posted it.
//!     unsafe { world.finish(receive) }.1.and(sent)?;
//!     assert_eq!(got, [peer]);
//!     Ok(())
//! })?;
//! # Ok::<(), scoll_runtime::Error>(())
//! ```
//!
//! The crate `scoll-mpi` builds MPI's objects on this. Rust programs use [`Team::scope`] and
//! [`Team::persistent`], which are safe.
#![allow(unsafe_code)]

mod messages;

use std::hash::Hash;

pub use messages::Claimed;
use scoll::{Call, Span, SpanMut};

use super::Team;
pub use super::derive::Duplication;
pub use super::operation::Operation;
pub use super::transfers::{Outcome, Transfer};
use crate::{Result, Sum};

/// A team on which several threads may send, receive and probe at once.
#[derive(Debug)]
pub struct SharedTeam {
    team: Team,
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
        Self { team }
    }

    /// The team again.
    pub fn into_inner(self) -> Team {
        self.team
    }

    /// A number that is the same on all its members, and different for every other team of the job.
    pub fn id(&self) -> u64 {
        self.inner().spec().id
    }

    /// The world rank of each member of the caller's group.
    pub fn world_ranks(&self) -> &[u32] {
        &self.parts().groups.members
    }

    /// The world rank of each member of the other group, if the team is between groups.
    pub fn remote_world_ranks(&self) -> Option<&[u32]> {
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

    /// Makes a team of the processes with these world ranks, or between two groups.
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
        let members = self.world_ranks().iter().map(|&member| member.into());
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
        self.scaffold(self.world_ranks(), Some(&remote), key)?.dup().map(Some)
    }

    /// All ranks call it. If any passes `is_expecting`, all run `settle` and then wait for each other.
    /// By then the ranks that passed it can match every message whose send was started before its
    /// rank called this, on whichever team.
    pub fn flush_messages(&self, is_expecting: bool, settle: impl FnOnce()) -> Result<()> {
        let mut count = [u32::from(is_expecting)];
        self.allreduce(&mut count, Sum)?;
        if count == [0] {
            return Ok(());
        }
        let mut expecting = vec![0u8; self.size()];
        self.allgather_into(&[is_expecting.into()], &mut expecting)?;
        self.wait_until(|| !self.process().messages().has_unsent_aside())?;
        // Messages on one connection keep their order, so an empty one marks the end.
        let mut markers = Vec::new();
        for (rank, expects) in expecting.into_iter().enumerate() {
            if expects != 0 {
                // SAFETY: it has no buffer.
                let marker = unsafe { self.post_aside_send(Span::EMPTY, rank, 0) }?;
                markers.push(Operation::of(self, marker));
            }
            if is_expecting {
                // SAFETY: it has no buffer.
                let marker = unsafe { self.post_aside_receive(SpanMut::EMPTY, rank, 0) }?;
                markers.push(Operation::of(self, Some(marker)));
            }
        }
        markers.iter_mut().try_for_each(Operation::wait)?;
        self.process().messages().empty_pipes();
        settle();
        self.barrier()
    }

    /// Whether a transfer of this team's is a receive.
    pub fn is_receive(&self, transfer: Transfer) -> bool {
        !self.messages().describe(transfer.0).0
    }

    /// Starts a [`dup`](Team::dup).
    pub fn start_dup(&self) -> Result<Duplication<'_>> {
        Duplication::start(self)
    }
}
