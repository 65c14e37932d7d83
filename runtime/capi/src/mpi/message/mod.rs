//! Sends and receives.
#![allow(unsafe_code)]

pub(crate) mod buffered;
pub(crate) mod probe;

use scoll_core_types::{Span, SpanMut};
use scoll_runtime::raw::{Operation, SharedTeam};

use super::buffer::Keep;
use super::prelude::*;
use super::request::{Job, Made};

type Type = Handle<Datatype>;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

/// A send, checked. It has no rank if it is to `MPI_PROC_NULL`.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'k> {
    data: Span<'k>,
    to: Option<usize>,
    tag: u32,
    mode: Mode,
}

/// A receive, checked.
#[derive(Clone, Copy)]
pub(crate) struct Incoming<'k> {
    room: SpanMut<'k>,
    source: Source<'k>,
}

#[derive(Clone, Copy)]
enum Source<'k> {
    Nobody,
    /// A rank and a tag, or any.
    Matching(Option<usize>, Option<u32>),
    Claimed(&'k Message),
}

#[inline]
pub(super) fn checked_tag(tag: c_int) -> Result<u32> {
    ensure!(tag >= 0, ERR_TAG, "the tag {tag} is negative");
    Ok(tag as u32)
}

impl Source<'_> {
    #[inline]
    fn new(comm: &Comm, rank: c_int, tag: c_int) -> Result<Self> {
        let tag = (tag != ANY_TAG).then(|| checked_tag(tag)).transpose()?;
        Ok(match rank {
            PROC_NULL => Self::Nobody,
            ANY_SOURCE => Self::Matching(None, tag),
            _ => Self::Matching(Some(comm.peer(rank)?), tag),
        })
    }
}

impl<'k> Outgoing<'k> {
    #[inline(always)]
    fn new(
        keep: &'k Keep,
        data: Address,
        count: impl Integer,
        datatype: Type,
        to: c_int,
        tag: c_int,
        comm: &Comm,
        mode: Mode,
    ) -> Result<Self> {
        let data = *keep.span(data, count.count()?, datatype.get()?)?;
        let to = (to != PROC_NULL).then(|| comm.peer(to)).transpose()?;
        Ok(Self { data, to, tag: checked_tag(tag)?, mode })
    }

    /// The same message from a copy of its data, which frees the program's buffer at once.
    fn copied<'c>(self, keep: &'c Keep) -> Result<Outgoing<'c>> {
        let copy = keep.room(self.data.len())?;
        copy.copy_from(self.data);
        Ok(Outgoing { data: *copy, to: self.to, tag: self.tag, mode: Mode::Standard })
    }

    /// Says whether that was all that there is to do.
    #[inline(always)]
    pub(super) fn try_now(self, team: &SharedTeam) -> bool {
        match (self.to, self.mode) {
            (None, _) => true,
            (Some(to), Mode::Standard) => team.try_send(self.data, to, self.tag),
            _ => false,
        }
    }

    /// Gives no operation if there is nothing to wait for. Only a buffered send asks for `comm`.
    ///
    /// # Safety
    /// The operation is dropped before `'k` ends.
    #[inline(always)]
    pub(super) unsafe fn start<'t>(
        self,
        comm: impl FnOnce() -> Result<Arc<Comm>>,
        team: &'t SharedTeam,
    ) -> Result<Option<Operation<'t>>> {
        let Self { data, to: Some(to), tag, mode } = self else { return Ok(None) };
        // SAFETY: the caller promises it.
        let started = unsafe {
            match mode {
                Mode::Standard => team.start_send(data, to, tag),
                Mode::Synchronous => team.start_synchronous_send(data, to, tag),
                Mode::Buffered => return buffered::send(&comm()?, self).map(|()| None),
            }
        };
        Ok(Some(started?))
    }
}

impl<'k> Incoming<'k> {
    #[inline(always)]
    fn new(
        keep: &'k Keep,
        room: Address,
        count: impl Integer,
        datatype: Type,
        from: c_int,
        tag: c_int,
        comm: &Comm,
    ) -> Result<Self> {
        Ok(Self {
            room: keep.span(room, count.count()?, datatype.get()?)?,
            source: Source::new(comm, from, tag)?,
        })
    }

    /// # Safety
    /// As for [`Outgoing::start`].
    #[inline(always)]
    pub(super) unsafe fn start(self, team: &SharedTeam) -> Result<Option<Operation<'_>>> {
        // SAFETY: the caller promises it, and a message is received on its own communicator.
        let started = unsafe {
            match self.source {
                Source::Nobody => return Ok(None),
                Source::Matching(from, tag) => team.start_receive(self.room, from, tag),
                Source::Claimed(message) => team.start_claimed(message.take()?, self.room),
            }
        };
        Ok(Some(started?))
    }
}

/// Makes a blocking call, which needs no request.
#[inline(always)]
fn transfer(
    comm: &Comm,
    send: Option<Outgoing<'_>>,
    receive: Option<Incoming<'_>>,
    status: Out<Status>,
) -> Result {
    let team = comm.team()?;
    match (send, receive) {
        (Some(send), _) if !send.try_now(team) => {
            transfer_slowly(comm, Some(send), receive, status)
        }
        (_, None) => Ok(()),
        (_, Some(Incoming { room, source: Source::Matching(from, tag) })) => {
            match team.try_receive(room, from, tag) {
                Some(received) => status.report(received.into()),
                None => transfer_slowly(comm, None, receive, status),
            }
        }
        _ => transfer_slowly(comm, None, receive, status),
    }
}

#[inline(never)]
fn transfer_slowly(
    comm: &Comm,
    send: Option<Outgoing<'_>>,
    receive: Option<Incoming<'_>>,
    status: Out<Status>,
) -> Result {
    let team = comm.team()?;
    // SAFETY: both are dropped in this function.
    let (receiving, sending) = unsafe {
        (
            receive.map_or(Ok(None), |it| it.start(team))?,
            send.map_or(Ok(None), |it| it.start(|| comm.handle().share(), team))?,
        )
    };
    sending.map_or(Ok(()), |mut sending| sending.wait())?;
    let Some(mut receiving) = receiving else { return status.report(Status::NO_PROCESS) };
    let result = receiving.wait();
    receiving.received().map_or(Ok(()), |received| status.report(received.into()))?;
    Ok(result?)
}

macro_rules! sends {
    ($($name:ident $mode:ident;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name(
            data: Address, count: impl Integer, datatype: Type, to: c_int, tag: c_int,
            comm: Handle<Comm>, form: Form,
        ) -> Result {
            let (keep, mode) = (Keep::new(), Mode::$mode);
            let send = Outgoing::new(&keep, data, count, datatype, to, tag, comm.get()?, mode)?;
            let job = || Job::Messages(Some(send), None);
            match form {
                Form::Blocking => transfer(comm.get()?, Some(send), None, Out::NULL),
                Form::Nonblocking(made) => {
                    let (made, shared) = (made.required()?, Request::shared()?);
                    match send.try_now(comm.get()?.team()?) {
                        true => made.set(shared),
                        false => Request::launch(comm, &keep, job(), made),
                    }
                }
                Form::Persistent(made) => Request::prepare(comm, &keep, job(), made),
            }
        }
    )*};
}

sends! {
    send Standard;
    ssend Synchronous;
    bsend Buffered;
}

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
    transfer(
        comm,
        None,
        Some(Incoming::new(&keep, room, count, datatype, from, tag, comm)?),
        status,
    )
}

pub(crate) fn irecv(
    room: Address,
    count: impl Integer,
    datatype: Type,
    from: c_int,
    tag: c_int,
    comm: Handle<Comm>,
    made: Made,
) -> Result {
    let keep = Keep::new();
    let receive = Incoming::new(&keep, room, count, datatype, from, tag, comm.get()?)?;
    Request::launch(comm, &keep, Job::Messages(None, Some(receive)), made)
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
    let keep = Keep::new();
    let receive = Incoming::new(&keep, room, count, datatype, from, tag, comm.get()?)?;
    Request::prepare(comm, &keep, Job::Messages(None, Some(receive)), made)
}

/// The last argument of a call: a status if it blocks, and else a request.
pub(crate) trait Ending: Copy {
    fn exchange<'k>(
        self,
        comm: Handle<Comm>,
        keep: &'k Keep,
        send: Outgoing<'k>,
        receive: Incoming<'k>,
    ) -> Result;
}

impl Ending for Out<Status> {
    fn exchange<'k>(
        self,
        comm: Handle<Comm>,
        _: &'k Keep,
        send: Outgoing<'k>,
        receive: Incoming<'k>,
    ) -> Result {
        transfer(comm.get()?, Some(send), Some(receive), self)
    }
}

impl Ending for Made {
    fn exchange<'k>(
        self,
        comm: Handle<Comm>,
        keep: &'k Keep,
        send: Outgoing<'k>,
        receive: Incoming<'k>,
    ) -> Result {
        Request::launch(comm, keep, Job::Messages(Some(send), Some(receive)), self)
    }
}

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
    let keep = Keep::new();
    let send =
        Outgoing::new(&keep, data, sent, send_type, to, send_tag, comm.get()?, Mode::Standard)?;
    let receive =
        Incoming::new(&keep, room, received, receive_type, from, receive_tag, comm.get()?)?;
    ending.exchange(comm, &keep, send, receive)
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
    let keep = Keep::new();
    let send =
        Outgoing::new(&keep, buffer, count, datatype, to, send_tag, comm.get()?, Mode::Standard)?;
    let receive = Incoming::new(&keep, buffer, count, datatype, from, receive_tag, comm.get()?)?;
    ending.exchange(comm, &keep, send.copied(&keep)?, receive)
}
