//! Communicators, and what can be asked of them.

pub(crate) mod errhandler;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use scoll_mpi::Comm as Core;
use scoll_mpi::{Group, Info};
use scoll_runtime::Team;

use super::comm::errhandler::{ERRORS_ARE_FATAL, Errhandler};
use super::group::likeness;
use super::handle::{constant_handles, object};
use super::keyval::Attributes;
use super::prelude::*;

pub(crate) struct Comm {
    core: Core,
    /// Whether the table of requests may have one that needs it.
    pub(super) has_had_requests: AtomicBool,
    handle: OnceLock<Handle<Comm>>,
    name: Mutex<Vec<u8>>,
    pub(super) handler: Mutex<Arc<Errhandler>>,
    pub(super) attributes: Attributes<Comm>,
}

// SAFETY: the standard lets only one thread at a time start collectives on a communicator.
#[allow(unsafe_code)]
unsafe impl Sync for Comm {}

object!(Comm, "communicator", ERR_COMM, COMM_NULL);
constant_handles!("Comm");

impl std::ops::Deref for Comm {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        &self.core
    }
}

impl AsRef<Core> for Comm {
    fn as_ref(&self) -> &Core {
        &self.core
    }
}

impl Comm {
    fn new(core: Core, handler: Arc<Errhandler>) -> Self {
        let (has_had_requests, handle, name, attributes) = Default::default();
        Self { core, has_had_requests, handle, name, handler: handler.into(), attributes }
    }

    /// Gives the caller a handle for `core`, or the null one.
    pub(super) fn publish(
        core: Option<Core>,
        handler: Arc<Errhandler>,
        made: Out<Handle<Comm>>,
    ) -> Result {
        let Some(core) = core else { return made.set(COMM_NULL) };
        let comm = Arc::new(Self::new(core, handler));
        let handle = made.required().and_then(|_| Handle::insert(comm.clone()))?;
        made.set(*comm.handle.get_or_init(|| handle))
    }

    /// Gives the caller a communicator that was made from this one, or the null one.
    pub(super) fn child(&self, core: impl Into<Option<Core>>, made: Out<Handle<Comm>>) -> Result {
        let handler = lock(&self.handler).clone();
        Self::publish(core.into(), handler, made)
    }

    pub(super) fn handle(&self) -> Handle<Comm> {
        self.handle.get().copied().unwrap_or(COMM_NULL)
    }
}

pub(super) fn predefine(world: Team) -> Result {
    let world = Core::world(world);
    let own = world.alone()?;
    for (handle, name, core) in
        [(COMM_WORLD, "MPI_COMM_WORLD", world), (COMM_SELF, "MPI_COMM_SELF", own)]
    {
        let comm = Comm::new(core, ERRORS_ARE_FATAL.share()?);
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
    made.create(comm.get()?.group().clone())
}

pub(crate) fn comm_test_inter(comm: Handle<Comm>, flag: Out<c_int>) -> Result {
    flag.flag(comm.get()?.remote_size().is_some())
}

pub(crate) fn comm_remote_size(comm: Handle<Comm>, size: Out<c_int>) -> Result {
    size.put(comm.get()?.remote_group()?.members().len())
}

pub(crate) fn comm_remote_group(comm: Handle<Comm>, made: Out<Handle<Group>>) -> Result {
    made.create(comm.get()?.remote_group()?.clone())
}

pub(crate) fn comm_compare(
    first: Handle<Comm>,
    second: Handle<Comm>,
    result: Out<c_int>,
) -> Result {
    result.set(likeness(first.get()?.compare(second.get()?)))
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
