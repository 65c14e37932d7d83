//! Communicators, and what can be asked of them.

pub(crate) mod create;

use std::num::NonZeroUsize;
use std::sync::OnceLock;

use scoll_runtime::Team;
use scoll_runtime::raw::SharedTeam;

use super::attribute::Attributes;
use super::handle::object;
use super::message::buffered::Attached;
use super::prelude::*;
use super::topology::Topology;

pub(crate) struct Comm {
    /// It is missing only until `MPI_Comm_idup` completes.
    team: OnceLock<SharedTeam>,
    rank: usize,
    size: usize,
    remote_size: Option<NonZeroUsize>,
    pub(super) group: Arc<Group>,
    pub(super) remote: Option<Arc<Group>>,
    pub(super) topology: Option<Arc<Topology>>,
    handle: OnceLock<Handle<Comm>>,
    name: Mutex<Vec<u8>>,
    pub(super) handler: Mutex<Arc<Errhandler>>,
    pub(super) attributes: Attributes<Comm>,
    pub(super) buffer: Mutex<Option<Attached>>,
}

object!(Comm, "communicator", ERR_COMM, COMM_NULL);

#[allow(unsafe_code)]
pub(super) fn share(team: Team) -> SharedTeam {
    // SAFETY: the standard lets only one thread at a time start collectives on a communicator.
    unsafe { SharedTeam::new(team) }
}

impl Comm {
    /// One of the same processes as `team`, with no team of its own yet.
    fn like(team: &SharedTeam, handler: Arc<Errhandler>) -> Self {
        Self {
            team: OnceLock::new(),
            rank: team.rank(),
            size: team.size(),
            remote_size: team.remote_size().and_then(NonZeroUsize::new),
            group: Group(team.addresses().into()).into(),
            remote: team.remote_addresses().map(|remote| Group(remote.into()).into()),
            topology: None,
            handle: OnceLock::new(),
            name: Mutex::default(),
            handler: Mutex::new(handler),
            attributes: Attributes::default(),
            buffer: Mutex::default(),
        }
    }

    fn new(team: Team, handler: Arc<Errhandler>) -> Self {
        let team = share(team);
        let comm = Self::like(&team, handler);
        Self { team: team.into(), ..comm }
    }

    /// Gives the caller a handle for it.
    fn publish(self: &Arc<Self>, made: Out<Handle<Comm>>) -> Result {
        let handle = made.required().and_then(|_| Handle::insert(self.clone()))?;
        made.set(*self.handle.get_or_init(|| handle))
    }

    /// Gives the caller a communicator that was made from this one, or the null one.
    pub(super) fn child(
        &self,
        team: Option<Team>,
        topology: Option<Topology>,
        made: Out<Handle<Comm>>,
    ) -> Result {
        let Some(team) = team else { return made.set(COMM_NULL) };
        let handler = lock(&self.handler).clone();
        Arc::new(Self { topology: topology.map(Arc::new), ..Self::new(team, handler) })
            .publish(made)
    }

    #[inline(always)]
    pub(super) fn team(&self) -> Result<&SharedTeam> {
        self.team.get().ok_or_else(|| fail!(ERR_COMM, "its MPI_Comm_idup has not completed"))
    }

    /// The team, for a call that is not defined between groups.
    pub(super) fn intra(&self) -> Result<&SharedTeam> {
        ensure!(self.remote.is_none(), ERR_COMM, "it is not defined for an intercommunicator");
        self.team()
    }

    fn other_group(&self) -> Result<&Arc<Group>> {
        self.remote.as_ref().ok_or_else(|| fail!(ERR_COMM, "it needs an intercommunicator"))
    }

    pub(super) fn handle(&self) -> Handle<Comm> {
        self.handle.get().copied().unwrap_or(COMM_NULL)
    }

    #[inline]
    pub(super) fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(super) fn remote_size(&self) -> Option<usize> {
        self.remote_size.map(NonZeroUsize::get)
    }

    /// A rank that a message can go to or come from.
    #[inline]
    pub(super) fn peer(&self, rank: c_int) -> Result<usize> {
        let size = self.remote_size().unwrap_or(self.size);
        ensure!(
            (rank as usize) < size,
            ERR_RANK,
            "rank {rank} is out of range: the size is {size}"
        );
        Ok(rank as usize)
    }
}

pub(super) fn predefine(world: Team) -> Result {
    let own = world.split(world.rank())?;
    for (handle, name, team) in
        [(COMM_WORLD, "MPI_COMM_WORLD", world), (COMM_SELF, "MPI_COMM_SELF", own)]
    {
        let comm = Comm::new(team, ERRORS_ARE_FATAL.share()?);
        handle.define(Comm { handle: handle.into(), name: Mutex::new(name.into()), ..comm });
    }
    Ok(())
}

/// Frees them all, and leaves the job.
pub(super) fn finalize() -> Result {
    Handle::live().chain([COMM_SELF, COMM_WORLD]).try_for_each(|comm| comm.remove().map(drop))
}

pub(crate) fn comm_rank(comm: Handle<Comm>, rank: Out<c_int>) -> Result {
    rank.put(comm.get()?.rank())
}

pub(crate) fn comm_size(comm: Handle<Comm>, size: Out<c_int>) -> Result {
    size.put(comm.get()?.size())
}

pub(crate) fn comm_group(comm: Handle<Comm>, made: Out<Handle<Group>>) -> Result {
    made.create(comm.get()?.group.clone())
}

pub(crate) fn comm_test_inter(comm: Handle<Comm>, flag: Out<c_int>) -> Result {
    flag.flag(comm.get()?.remote.is_some())
}

pub(crate) fn comm_remote_size(comm: Handle<Comm>, size: Out<c_int>) -> Result {
    size.put(comm.get()?.other_group()?.0.len())
}

pub(crate) fn comm_remote_group(comm: Handle<Comm>, made: Out<Handle<Group>>) -> Result {
    made.create(comm.get()?.other_group()?.clone())
}

pub(crate) fn comm_compare(
    first: Handle<Comm>,
    second: Handle<Comm>,
    result: Out<c_int>,
) -> Result {
    let (one, other) = (first.get()?, second.get()?);
    let remote = match (&one.remote, &other.remote) {
        (Some(one), Some(other)) => one.compare(other),
        (None, None) => IDENT,
        _ => UNEQUAL,
    };
    // The constants rise from identical to unequal.
    result.set(if first == second {
        IDENT
    } else {
        one.group.compare(&other.group).max(remote).max(CONGRUENT)
    })
}

pub(crate) fn comm_free(place: Out<Handle<Comm>>) -> Result {
    let handle = place.get()?;
    let comm = handle.share()?;
    let cleared = place.freeable().and_then(|_| comm.attributes.clear(handle));
    cleared.map_err(|failure| failure.on(Some(&comm)))?;
    place.free().map(drop)
}

pub(crate) fn comm_get_name(comm: Handle<Comm>, name: Out<u8>, len: Out<c_int>) -> Result {
    let text =
        if comm == COMM_NULL { b"MPI_COMM_NULL".into() } else { lock(&comm.get()?.name).clone() };
    len.put(name.put_text(MAX_OBJECT_NAME, &text)?)
}

pub(crate) fn comm_set_name(comm: Handle<Comm>, name: In<u8>) -> Result {
    *lock(&comm.get()?.name) = name.text()?.trim_ascii_end().into();
    Ok(())
}

/// The standard asks for the hints in use, and scoll uses none.
pub(crate) fn comm_get_info(comm: Handle<Comm>, made: Out<Handle<Info>>) -> Result {
    comm.get().and_then(|_| made.create(Info::default()))
}

pub(crate) fn comm_set_info(comm: Handle<Comm>, info: Handle<Info>) -> Result {
    comm.get().and(info.hints()).map(drop)
}

/// No process is ever spawned.
pub(crate) fn comm_get_parent(parent: Out<Handle<Comm>>) -> Result {
    parent.set(COMM_NULL)
}
