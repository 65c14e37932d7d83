//! Probes, and the messages that a matched probe takes out of the queue.

use scoll_runtime::Received;
use scoll_runtime::raw::{Claimed, SharedTeam};

use super::{Incoming, Source, transfer};
use crate::mpi::buffer::Keep;
use crate::mpi::handle::object;
use crate::mpi::prelude::*;
use crate::mpi::request::{Job, Made};

pub(crate) struct Message {
    claimed: Mutex<Option<Claimed>>,
    comm: Arc<Comm>,
}

object!(Message, "message", ERR_REQUEST, MESSAGE_NULL);

impl Message {
    pub(super) fn take(&self) -> Result<Claimed> {
        lock(&self.claimed).take().ok_or_else(|| fail!(ERR_REQUEST, "the message was received"))
    }
}

type Found<T> = scoll_runtime::Result<Option<(T, Received)>>;

/// Looks for a message until there is one, or just once if there is a `flag` for the answer.
/// Gives `None` if there is none, and `Some(None)` for `MPI_PROC_NULL`.
fn look<T>(
    from: c_int,
    tag: c_int,
    comm: &Comm,
    flag: Option<Out<c_int>>,
    status: Out<Status>,
    find: impl Fn(&SharedTeam, Option<usize>, Option<u32>, bool) -> Found<T>,
) -> Result<Option<Option<T>>> {
    let (team, flag) = (comm.team()?, flag.map(Out::required).transpose()?);
    let found = match Source::new(comm, from, tag)? {
        Source::Matching(from, tag) => find(team, from, tag, flag.is_none())?
            .map(|(found, received)| (Some(found), received.into())),
        _ => Some((None, Status::NO_PROCESS)),
    };
    flag.map_or(Ok(()), |flag| flag.flag(found.is_some()))?;
    found.map(|(found, got)| status.report(got).map(|()| found)).transpose()
}

fn peek(
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    flag: Option<Out<c_int>>,
    status: Out<Status>,
) -> Result {
    let find = |team: &SharedTeam, from, tag, waits| {
        Ok(team.probe(from, tag, waits)?.map(|received| ((), received)))
    };
    look(from, tag, comm.get()?, flag, status, find).map(drop)
}

fn claim(
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    flag: Option<Out<c_int>>,
    made: Out<Handle<Message>>,
    status: Out<Status>,
) -> Result {
    let (comm, made) = (comm.share()?, made.required()?);
    match look(from, tag, &comm, flag, status, SharedTeam::claim)? {
        Some(Some(claimed)) => made.create(Message { claimed: Mutex::new(Some(claimed)), comm }),
        Some(None) => made.set(MESSAGE_NO_PROC),
        None => made.set(MESSAGE_NULL),
    }
}

pub(crate) fn probe(from: c_int, tag: c_int, comm: Handle<Comm>, status: Out<Status>) -> Result {
    peek(from, tag, comm, None, status)
}

pub(crate) fn iprobe(
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    flag: Out<c_int>,
    status: Out<Status>,
) -> Result {
    peek(from, tag, comm, Some(flag), status)
}

pub(crate) fn mprobe(
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    made: Out<Handle<Message>>,
    status: Out<Status>,
) -> Result {
    claim(from, tag, comm, None, made, status)
}

pub(crate) fn improbe(
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    flag: Out<c_int>,
    made: Out<Handle<Message>>,
    status: Out<Status>,
) -> Result {
    claim(from, tag, comm, Some(flag), made, status)
}

/// Frees the message's handle, and has `then` receive it on its communicator.
fn receive(
    room: Address,
    count: impl Integer,
    datatype: Handle<Datatype>,
    place: Out<Handle<Message>>,
    then: impl for<'k> FnOnce(Arc<Comm>, &'k Keep, Incoming<'k>) -> Result,
) -> Result {
    let (keep, handle) = (Keep::new(), place.get()?);
    let is_real = handle != MESSAGE_NO_PROC;
    let comm = if is_real { handle.get()?.comm.clone() } else { COMM_SELF.share()? };
    let received = || {
        let room = keep.span(room, count.count()?, datatype.get()?)?;
        let source = match is_real {
            true => Source::Claimed(keep.hold(place.free()?).as_ref()),
            false => place.set(MESSAGE_NULL).map(|()| Source::Nobody)?,
        };
        then(comm.clone(), &keep, Incoming { room, source })
    };
    received().map_err(|failure| failure.on(Some(&comm)))
}

pub(crate) fn mrecv(
    room: Address,
    count: impl Integer,
    datatype: Handle<Datatype>,
    message: Out<Handle<Message>>,
    status: Out<Status>,
) -> Result {
    receive(room, count, datatype, message, |comm, _, receive| {
        transfer(&comm, None, Some(receive), status)
    })
}

pub(crate) fn imrecv(
    room: Address,
    count: impl Integer,
    datatype: Handle<Datatype>,
    message: Out<Handle<Message>>,
    made: Made,
) -> Result {
    let made = made.creatable()?;
    receive(room, count, datatype, message, |comm, keep, receive| {
        made.create(Request::started(comm, keep, Job::Messages(None, Some(receive)))?)
    })
}
