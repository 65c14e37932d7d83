//! Probes, and the messages that a matched probe takes out of the queue.

use scoll_mpi::buffer::Keep;
use scoll_mpi::message::{self, Incoming, Matched};
use scoll_mpi::request::Work;

use super::{receive_now, source, span, wanted_tag};
use crate::mpi::comm::{COMM_SELF, Comm};
use crate::mpi::datatype::Datatype;
use crate::mpi::handle::{constant_handles, object};
use crate::mpi::prelude::*;
use crate::mpi::request::Request;
use crate::mpi::request::{Form, Made};
use crate::mpi::status::Status;

pub(crate) struct Message {
    matched: Matched,
    comm: Arc<Comm>,
}

object!(Message, "message", ERR_REQUEST, MESSAGE_NULL);
constant_handles!("Message");

/// Looks for a message until there is one, or just once if there is a `flag` for the answer.
#[inline(always)]
fn peek(
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    flag: Option<Out<c_int>>,
    status: Out<Status>,
) -> Result {
    let (comm, flag) = (comm.get()?, flag.map(Out::required).transpose()?);
    let found = message::probe(comm, source(from), wanted_tag(tag), flag.is_none())?;
    flag.map_or(Ok(()), |flag| flag.flag(found.is_some()))?;
    found.map_or(Ok(()), |got| status.report(got.into()))
}

/// Looks as [`peek`] does, and gives the caller a handle for the message.
fn claim(
    from: c_int,
    tag: c_int,
    handle: Handle<Comm>,
    flag: Option<Out<c_int>>,
    made: Out<Handle<Message>>,
    status: Out<Status>,
) -> Result {
    let (comm, made, flag) =
        (handle.get()?, made.creatable()?, flag.map(Out::required).transpose()?);
    let found = message::match_message(comm, source(from), wanted_tag(tag), flag.is_none())?;
    flag.map_or(Ok(()), |flag| flag.flag(found.is_some()))?;
    let Some((got, matched)) = found else { return made.set(MESSAGE_NULL) };
    status.report(got.into())?;
    match matched {
        Some(matched) => made.create(Message { matched, comm: handle.share()? }),
        None => made.set(MESSAGE_NO_PROC),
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
    then: impl for<'k> FnOnce(&Comm, &'k Keep, Incoming<'k>) -> Result,
) -> Result {
    let (keep, handle) = (Keep::new(), place.get()?);
    if handle == MESSAGE_NO_PROC {
        let room = span(&keep, (room, count, datatype))?;
        place.set(MESSAGE_NULL)?;
        return then(COMM_SELF.get()?, &keep, Incoming::matched(room, None));
    }
    let comm = handle.get()?.comm.clone();
    let received = || {
        let room = span(&keep, (room, count, datatype))?;
        // The message keeps its communicator, which the program may have freed.
        let message: &Arc<Message> = keep.hold(place.free()?);
        then(&comm, &keep, Incoming::matched(room, Some(&message.matched)))
    };
    received().map_err(|failure| failure.on(comm.clone()))
}

pub(crate) fn mrecv(
    room: Address,
    count: impl Integer,
    datatype: Handle<Datatype>,
    message: Out<Handle<Message>>,
    status: Out<Status>,
) -> Result {
    receive(room, count, datatype, message, |comm, _, receive| {
        receive_now(comm, None, receive, status)
    })
}

pub(crate) fn imrecv(
    room: Address,
    count: impl Integer,
    datatype: Handle<Datatype>,
    message: Out<Handle<Message>>,
    made: Made,
) -> Result {
    let made = made.required()?;
    receive(room, count, datatype, message, |comm, keep, receive| {
        Request::make(comm, keep, Work::Receive(receive), Form::Nonblocking(made))
    })
}
