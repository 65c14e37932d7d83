//! Sends and receives.

pub(crate) mod buffered;
pub(crate) mod probe;

use scoll_mpi::buffer::Keep;
use scoll_mpi::message::{Incoming, Mode, Outgoing, Source, transfer};
use scoll_mpi::request::Work;

use super::comm::Comm;
use super::datatype::Datatype;
use super::prelude::*;
use super::request::Made;
use super::request::{Form, Request};
use super::status::Status;

type Type = Handle<Datatype>;

#[inline(always)]
fn source(rank: c_int) -> Source {
    if rank >= 0 {
        return Source::Rank(rank);
    }
    scoll_core_types::unlikely();
    match rank {
        PROC_NULL => Source::Nobody,
        ANY_SOURCE => Source::Any,
        _ => Source::Rank(rank),
    }
}

#[inline(always)]
fn wanted_tag(tag: c_int) -> Option<c_int> {
    (tag != ANY_TAG).then_some(tag)
}

/// A buffer's address, count and type.
type Data<N> = (Address, N, Type);

#[inline(always)]
fn span<'k>(
    keep: &'k Keep,
    (address, count, datatype): Data<impl Integer>,
) -> Result<scoll_mpi::SpanMut<'k>> {
    keep.span(address.buffer(), count.count()?, datatype.get()?)
}

#[inline(always)]
fn outgoing<'k>(
    keep: &'k Keep,
    data: Data<impl Integer>,
    to: c_int,
    tag: c_int,
    comm: &Comm,
    mode: Mode,
) -> Result<Outgoing<'k>> {
    Outgoing::new(comm, *span(keep, data)?, (to != PROC_NULL).then_some(to), tag, mode)
}

#[inline(always)]
fn incoming<'k>(
    keep: &'k Keep,
    room: Data<impl Integer>,
    from: c_int,
    tag: c_int,
    comm: &Comm,
) -> Result<Incoming<'k>> {
    Incoming::new(comm, span(keep, room)?, source(from), wanted_tag(tag))
}

/// Makes a blocking receive, with or without a send.
#[inline(always)]
fn receive_now(
    comm: &Comm,
    send: Option<Outgoing<'_>>,
    receive: Incoming<'_>,
    status: Out<Status>,
) -> Result {
    let (got, result) = transfer(comm, send, Some(receive));
    status.report(got.into()).and(result)
}

macro_rules! sends {
    ($($name:ident $mode:ident;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name(
            data: Address, count: impl Integer, datatype: Type, to: c_int, tag: c_int,
            comm: Handle<Comm>, form: Form,
        ) -> Result {
            let (keep, comm) = (Keep::new(), comm.get()?);
            let send = outgoing(&keep, (data, count, datatype), to, tag, comm, Mode::$mode)?;
            match form {
                Form::Blocking => transfer(comm, Some(send), None).1,
                Form::Nonblocking(made) => Request::send(comm, &keep, send, made),
                Form::Persistent(_) => Request::make(comm, &keep, Work::Send(send), form),
            }
        }
    )*};
}

sends! {
    send Standard;
    ssend Synchronous;
    bsend Buffered;
}

#[inline(always)]
pub(crate) fn recv(
    room: Address,
    count: impl Integer,
    datatype: Type,
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    status: Out<Status>,
) -> Result {
    let (keep, comm) = (Keep::new(), comm.get()?);
    receive_now(comm, None, incoming(&keep, (room, count, datatype), from, tag, comm)?, status)
}

#[inline(always)]
pub(crate) fn irecv(
    room: Address,
    count: impl Integer,
    datatype: Type,
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    made: Made,
) -> Result {
    let (keep, comm) = (Keep::new(), comm.get()?);
    let receive = incoming(&keep, (room, count, datatype), from, tag, comm)?;
    Request::receive(comm, &keep, receive, made)
}

pub(crate) fn recv_init(
    room: Address,
    count: impl Integer,
    datatype: Type,
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    made: Made,
) -> Result {
    let (keep, comm) = (Keep::new(), comm.get()?);
    let receive = incoming(&keep, (room, count, datatype), from, tag, comm)?;
    Request::make(comm, &keep, Work::Receive(receive), Form::Persistent(made))
}

/// The last argument of a call: a status if it blocks, and else a request.
pub(crate) trait Ending: Copy {
    fn exchange<'k>(
        self,
        comm: &Comm,
        keep: &'k Keep,
        both: (Outgoing<'k>, Incoming<'k>),
    ) -> Result;
}

impl Ending for Out<Status> {
    #[inline(always)]
    fn exchange<'k>(self, comm: &Comm, _: &'k Keep, both: (Outgoing<'k>, Incoming<'k>)) -> Result {
        receive_now(comm, Some(both.0), both.1, self)
    }
}

impl Ending for Made {
    fn exchange<'k>(
        self,
        comm: &Comm,
        keep: &'k Keep,
        both: (Outgoing<'k>, Incoming<'k>),
    ) -> Result {
        Request::make(comm, keep, Work::SendReceive(&both), Form::Nonblocking(self))
    }
}

#[inline(always)]
pub(crate) fn sendrecv<N: Integer>(
    data: Address,
    sent: N,
    send_type: Type,
    to: c_int,
    send_tag: c_int,
    room: Address,
    received: N,
    receive_type: Type,
    from: c_int,
    receive_tag: c_int,
    comm: Handle<Comm>,
    ending: impl Ending,
) -> Result {
    let (keep, comm) = (Keep::new(), comm.get()?);
    let send = outgoing(&keep, (data, sent, send_type), to, send_tag, comm, Mode::Standard)?;
    let receive = incoming(&keep, (room, received, receive_type), from, receive_tag, comm)?;
    ending.exchange(comm, &keep, (send.apart_from(receive, &keep)?, receive))
}

pub(crate) fn sendrecv_replace(
    buffer: Address,
    count: impl Integer,
    datatype: Type,
    to: c_int,
    send_tag: c_int,
    from: c_int,
    receive_tag: c_int,
    comm: Handle<Comm>,
    ending: impl Ending,
) -> Result {
    let (keep, comm, data) = (Keep::new(), comm.get()?, (buffer, count, datatype));
    let send = outgoing(&keep, data, to, send_tag, comm, Mode::Standard)?;
    let receive = incoming(&keep, data, from, receive_tag, comm)?;
    ending.exchange(comm, &keep, (send.copied(&keep)?, receive))
}
