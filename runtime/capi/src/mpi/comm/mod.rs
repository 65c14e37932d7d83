//! Communicators, and what can be asked of them.
#![allow(unsafe_code)]

use scoll_runtime::Team;

use super::attribute::Attributes;
use super::handle::object;
use super::prelude::*;

pub(crate) struct Comm {
    team: Team,
    handle: Handle<Comm>,
    pub(super) handler: Mutex<Arc<Errhandler>>,
    pub(super) attributes: Attributes<Comm>,
}

// SAFETY: the standard lets only one thread at a time start collectives on a communicator.
unsafe impl Sync for Comm {}

object!(Comm, "communicator", ERR_COMM, COMM_NULL);

impl Comm {
    #[inline(always)]
    pub(super) fn team(&self) -> Result<&Team> {
        Ok(&self.team)
    }

    pub(super) fn handle(&self) -> Handle<Comm> {
        self.handle
    }

    pub(super) fn rank(&self) -> usize {
        self.team.rank()
    }

    pub(super) fn size(&self) -> usize {
        self.team.size()
    }
}

pub(super) fn predefine(world: Team) -> Result {
    for (handle, team) in [(COMM_SELF, world.split(world.rank())?), (COMM_WORLD, world)] {
        let handler = Mutex::new(ERRORS_ARE_FATAL.share()?);
        handle.define(Comm { team, handle, handler, attributes: Attributes::default() });
    }
    Ok(())
}

pub(super) fn free_all() -> Result {
    Handle::live().chain([COMM_SELF, COMM_WORLD]).try_for_each(|comm| comm.remove().map(drop))
}

pub(crate) fn comm_rank(comm: Handle<Comm>, rank: Out<c_int>) -> Result {
    rank.put(comm.get()?.rank())
}

pub(crate) fn comm_size(comm: Handle<Comm>, size: Out<c_int>) -> Result {
    size.put(comm.get()?.size())
}
