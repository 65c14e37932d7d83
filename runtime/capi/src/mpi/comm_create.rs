//! Making and freeing communicators.

use scoll_mpi::comm::Split;
use scoll_mpi::{Group, Info};

use super::comm::errhandler::Errhandler;
use super::comm::{COMM_WORLD, Comm};
use super::prelude::*;
use super::request::Request;

type Made = Out<Handle<Comm>>;

impl Comm {
    /// Gives the caller `core` as its duplicate, with the attributes that their keys copy.
    fn give_duplicate(&self, core: scoll_mpi::Comm, made: Made) -> Result<Arc<Self>> {
        self.child(core, made)?;
        let duplicate = made.get()?.share()?;
        self.attributes.copy_to(self.handle(), &duplicate.attributes).inspect_err(|_| {
            // The copy function's error is the one to report.
            _ = duplicate.attributes.clear(duplicate.handle());
            _ = made.free();
        })?;
        Ok(duplicate)
    }
}

pub(crate) fn comm_dup(comm: Handle<Comm>, made: Made) -> Result {
    let comm = comm.share()?;
    comm.give_duplicate(comm.duplicate()?, made).map(drop)
}

pub(crate) fn comm_dup_with_info(comm: Handle<Comm>, info: Handle<Info>, made: Made) -> Result {
    info.hints().and_then(|_| comm_dup(comm, made))
}

pub(crate) fn comm_idup(comm: Handle<Comm>, made: Made, request: Out<Handle<Request>>) -> Result {
    let comm = comm.share()?;
    Request::create(&comm, request, || {
        let duplicate = comm.give_duplicate(comm.start_duplicate()?, made)?;
        scoll_mpi::request::Request::duplicate(&comm, duplicate).map(Some)
    })
}

pub(crate) fn comm_idup_with_info(
    comm: Handle<Comm>,
    info: Handle<Info>,
    made: Made,
    request: Out<Handle<Request>>,
) -> Result {
    info.hints().and_then(|_| comm_idup(comm, made, request))
}

pub(crate) fn comm_split(comm: Handle<Comm>, color: c_int, key: c_int, made: Made) -> Result {
    ensure!(color >= 0 || color == UNDEFINED, ERR_ARG, "the color {color} is negative");
    let comm = comm.get()?;
    comm.child(comm.split(color.try_into().ok(), key)?, made)
}

pub(crate) fn comm_split_type(
    comm: Handle<Comm>,
    kind: c_int,
    key: c_int,
    info: Handle<Info>,
    made: Made,
) -> Result {
    const RESOURCE: &str = "mpi_hw_resource_type";
    const HOST: &[u8] = b"mpi_shared_memory";
    let (comm, info) = (comm.get()?, info.hints()?);
    let hint = |key: &str| info.and_then(|info| info.get(key));
    let split = match kind {
        COMM_TYPE_SHARED => Split::Host,
        COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED
            if hint(RESOURCE).as_deref() == Some(HOST) =>
        {
            Split::Host
        }
        COMM_TYPE_RESOURCE_GUIDED => match hint("mpi_pset_name").as_deref() {
            Some(b"mpi://WORLD") => Split::World,
            Some(b"mpi://SELF") => Split::Process,
            _ => Split::Nothing,
        },
        COMM_TYPE_HW_UNGUIDED if comm.spans_hosts()? => {
            info.inspect(|info| info.set(RESOURCE, HOST));
            Split::Host
        }
        UNDEFINED | COMM_TYPE_HW_GUIDED | COMM_TYPE_HW_UNGUIDED => Split::Nothing,
        _ => return Err(fail!(ERR_ARG, "{kind} is not a kind of split")),
    };
    comm.child(comm.split_by_place(split, key)?, made)
}

pub(crate) fn comm_create(comm: Handle<Comm>, group: Handle<Group>, made: Made) -> Result {
    let comm = comm.get()?;
    comm.child(comm.create(group.get()?)?, made)
}

pub(crate) fn comm_create_group(
    comm: Handle<Comm>,
    group: Handle<Group>,
    tag: c_int,
    made: Made,
) -> Result {
    let comm = comm.get()?;
    comm.child(comm.create_among(group.get()?, tag)?, made)
}

fn from_groups(
    group: &Group,
    remote: Option<&Group>,
    tag: In<u8>,
    handler: Handle<Errhandler>,
    made: Made,
) -> Result {
    let handler = handler.share()?;
    Comm::publish(COMM_WORLD.get()?.create_from_groups(group, remote, tag.text()?)?, handler, made)
}

pub(crate) fn comm_create_from_group(
    group: Handle<Group>,
    tag: In<u8>,
    info: Handle<Info>,
    handler: Handle<Errhandler>,
    made: Made,
) -> Result {
    from_groups(info.hints().and(group.get())?, None, tag, handler, made)
}

pub(crate) fn intercomm_create_from_groups(
    group: Handle<Group>,
    _leader: c_int,
    remote: Handle<Group>,
    _remote_leader: c_int,
    tag: In<u8>,
    info: Handle<Info>,
    handler: Handle<Errhandler>,
    made: Made,
) -> Result {
    from_groups(info.hints().and(group.get())?, Some(remote.get()?), tag, handler, made)
}

pub(crate) fn intercomm_create(
    comm: Handle<Comm>,
    leader: c_int,
    bridge: Handle<Comm>,
    remote_leader: c_int,
    tag: c_int,
    made: Made,
) -> Result {
    let comm = comm.get()?;
    comm.child(comm.create_inter(leader, || Ok((bridge.get()?, remote_leader, tag)))?, made)
}

pub(crate) fn intercomm_merge(comm: Handle<Comm>, high: c_int, made: Made) -> Result {
    let comm = comm.get()?;
    comm.child(comm.merge(high != 0)?, made)
}

pub(crate) fn comm_free(place: Out<Handle<Comm>>) -> Result {
    let handle = place.get()?;
    let comm = handle.share()?;
    let cleared = place.freeable().and_then(|_| comm.attributes.clear(handle));
    cleared.map_err(|failure| failure.on(comm))?;
    place.free().map(super::request::retire)
}
