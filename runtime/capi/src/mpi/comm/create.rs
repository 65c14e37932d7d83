//! Making communicators.

use std::task::{Poll, ready};

use scoll_runtime::Team;

use super::share;
use crate::mpi::message::checked_tag;
use crate::mpi::prelude::*;

type Made = Out<Handle<Comm>>;

impl Comm {
    /// All that a duplicate has but its team.
    fn duplicate(&self, made: Made) -> Result<Arc<Self>> {
        let (team, handler) = (self.team()?, lock(&self.handler).clone());
        let duplicate =
            Arc::new(Self { topology: self.topology.clone(), ..Self::like(team, handler) });
        duplicate.publish(made)?;
        self.attributes.copy_to(self.handle(), &duplicate.attributes).inspect_err(|_| {
            // The copy function's error is the one to report.
            _ = duplicate.attributes.clear(duplicate.handle());
            _ = made.free();
        })?;
        Ok(duplicate)
    }

    fn split(&self, color: Option<usize>, key: c_int, made: Made) -> Result {
        let team = self.team()?.split_by(color, key.abs_diff(c_int::MIN) as usize)?;
        self.child(team, None, made)
    }

    fn check_subgroup(&self, group: &Group) -> Result {
        let is_within = group.filter(&self.group.0, false).is_empty();
        ensure!(is_within, ERR_GROUP, "the group has a process that the communicator does not");
        Ok(())
    }
}

pub(crate) fn comm_dup(comm: Handle<Comm>, made: Made) -> Result {
    let comm = comm.share()?;
    let team = share(comm.team()?.dup()?);
    comm.duplicate(made)?.team.get_or_init(|| team);
    Ok(())
}

pub(crate) fn comm_dup_with_info(comm: Handle<Comm>, info: Handle<Info>, made: Made) -> Result {
    info.hints().and_then(|_| comm_dup(comm, made))
}

pub(crate) fn comm_idup(comm: Handle<Comm>, made: Made, request: Out<Handle<Request>>) -> Result {
    let (comm, request) = (comm.share()?, request.required()?);
    let duplicate = comm.duplicate(made)?;
    Request::task(comm, request, move |team| {
        let mut pending = team.start_dup()?;
        Ok(move || {
            let team = ready!(pending.poll())?;
            duplicate.team.get_or_init(|| share(team));
            Poll::Ready(Ok(()))
        })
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
    comm.get()?.split(color.try_into().ok(), key, made)
}

/// The only hardware that scoll tells apart is hosts, whose ranks share memory.
pub(crate) fn comm_split_type(
    comm: Handle<Comm>,
    kind: c_int,
    key: c_int,
    info: Handle<Info>,
    made: Made,
) -> Result {
    const RESOURCE: &str = "mpi_hw_resource_type";
    const HOST: &[u8] = b"mpi_shared_memory";
    let (comm, info, world) = (comm.get()?, info.hints()?, COMM_WORLD.share()?);
    let (world, hint) =
        (world.team()?, |key: &str| info.and_then(|info| info.value(key.as_bytes())));
    let host = world.host_of(world.rank());
    let color = match kind {
        UNDEFINED => None,
        COMM_TYPE_SHARED => Some(host),
        COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED
            if hint(RESOURCE).as_deref() == Some(HOST) =>
        {
            Some(host)
        }
        COMM_TYPE_RESOURCE_GUIDED => match hint("mpi_pset_name").as_deref() {
            Some(b"mpi://WORLD") => Some(0),
            Some(b"mpi://SELF") => Some(world.rank()),
            _ => None,
        },
        COMM_TYPE_HW_GUIDED => None,
        COMM_TYPE_HW_UNGUIDED => {
            let divides = comm.group.0.iter().any(|&member| world.host_of(member as usize) != host);
            info.iter().filter(|_| divides).for_each(|info| info.set(RESOURCE, HOST));
            divides.then_some(host)
        }
        _ => return Err(fail!(ERR_ARG, "{kind} is not a kind of split")),
    };
    comm.split(color, key, made)
}

pub(crate) fn comm_create(comm: Handle<Comm>, group: Handle<Group>, made: Made) -> Result {
    let (comm, group) = (comm.get()?, group.get()?);
    comm.check_subgroup(group)?;
    // Within a group, processes may pass different groups that are disjoint.
    let rank = group.own_rank()?;
    let color = rank.map(|_| if comm.remote.is_some() { 0 } else { group.0[0] as usize });
    comm.split(color, rank.unwrap_or(0) as c_int, made)
}

pub(crate) fn comm_create_group(
    comm: Handle<Comm>,
    group: Handle<Group>,
    tag: c_int,
    made: Made,
) -> Result {
    let (comm, group) = (comm.get()?, group.get()?);
    ensure!(tag >= 0, ERR_TAG, "the tag {tag} is negative");
    comm.check_subgroup(group)?;
    let team = comm.intra()?;
    let joined = group.own_rank()?.map(|_| team.join(&group.0, None, (team.id(), tag)));
    comm.child(joined.transpose()?, None, made)
}

fn from_groups(
    group: &Group,
    remote: Option<&Group>,
    tag: In<u8>,
    handler: Handle<Errhandler>,
    made: Made,
) -> Result {
    let (world, handler) = (COMM_WORLD.share()?, handler.share()?);
    if group.0.is_empty() || remote.is_some_and(|remote| remote.0.is_empty()) {
        return made.set(COMM_NULL);
    }
    ensure!(group.own_rank()?.is_some(), ERR_GROUP, "the caller is not in its group");
    let team = world.team()?.join(&group.0, remote.map(|remote| &remote.0[..]), tag.text()?)?;
    Arc::new(Comm::new(team, handler)).publish(made)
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
    let (team, leader) = (comm.intra()?, comm.peer(leader)?);
    let read_bridge = || -> Result<(&Team, _, _)> {
        let bridge = bridge.get()?;
        Ok((bridge.team()?, bridge.peer(remote_leader)?, checked_tag(tag)?))
    };
    // A leader with a bad argument still takes part, or its group would wait for it.
    let bridge = (leader == comm.rank()).then(read_bridge).transpose();
    let met = team.meet(leader, *bridge.as_ref().unwrap_or(&None))?;
    ensure!(bridge.map(|_| met.is_some())?, ERR_OTHER, "the leader did not meet the other group's");
    comm.child(met, None, made)
}

pub(crate) fn intercomm_merge(comm: Handle<Comm>, high: c_int, made: Made) -> Result {
    let comm = comm.get()?;
    comm.other_group()?;
    comm.child(Some(comm.team()?.merge(high != 0)?), None, made)
}
