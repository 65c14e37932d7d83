//! Sends, receives and probes.
#![allow(unsafe_code)]

mod probe;

pub use probe::{Matched, match_message, probe};
use scoll_core_types::{Span, SpanMut};
use scoll_runtime::raw::{SharedTeam, Transfer};

use crate::buffer::Keep;
use crate::buffered::{self, Scope};
use crate::comm::checked_tag;
use crate::status::completion;
use crate::{Comm, Completion, Result, Status};

/// When a send is complete. A ready send is a standard one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its data may be changed.
    Standard,
    /// Once a receive has matched it, too.
    Synchronous,
    /// At once, because its data is copied.
    Buffered,
}

/// Whose messages a receive or a probe takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// `MPI_PROC_NULL`.
    Nobody,
    /// `MPI_ANY_SOURCE`.
    Any,
    /// This rank's.
    Rank(i32),
}

/// A send, checked.
#[derive(Clone, Copy)]
pub struct Outgoing<'k> {
    data: Span<'k>,
    to: Option<usize>,
    tag: u32,
    mode: Mode,
}

/// A receive, checked.
#[derive(Clone, Copy)]
pub struct Incoming<'k> {
    room: SpanMut<'k>,
    pattern: Pattern<'k>,
}

#[derive(Clone, Copy)]
enum Pattern<'k> {
    Nobody,
    /// A rank and a tag, or any.
    Matching(Option<usize>, Option<u32>),
    Matched(&'k Matched),
}

impl Pattern<'_> {
    #[inline(always)]
    fn new(comm: &Comm, from: Source, tag: Option<i32>) -> Result<Self> {
        let tag = tag.map(checked_tag).transpose()?;
        Ok(match from {
            Source::Nobody => Self::Nobody,
            Source::Any => Self::Matching(None, tag),
            Source::Rank(rank) => Self::Matching(Some(comm.peer(rank)?), tag),
        })
    }
}

impl<'k> Outgoing<'k> {
    /// A send of `data` to a rank, or with `None` to `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn new(comm: &Comm, data: Span<'k>, to: Option<i32>, tag: i32, mode: Mode) -> Result<Self> {
        let to = to.map(|to| comm.peer(to)).transpose()?;
        Ok(Self { data, to, tag: checked_tag(tag)?, mode })
    }

    /// This send from a copy of its data, which frees the program's buffer at once.
    #[inline(never)]
    pub fn copied(self, keep: &'k Keep) -> Result<Self> {
        if self.to.is_none() {
            return Ok(self);
        }
        let copy = keep.room(self.data.len())?;
        copy.copy_from(self.data);
        Ok(Self { data: *copy, ..self })
    }

    /// This send, [`copied`](Self::copied) if `receive` would write over its data. The standard
    /// forbids that, but programs do it.
    #[inline(always)]
    pub fn apart_from(self, receive: Incoming<'_>, keep: &'k Keep) -> Result<Self> {
        if self.data.overlaps(*receive.room) { self.copied(keep) } else { Ok(self) }
    }

    /// Gives no transfer if there is nothing to wait for.
    ///
    /// # Safety
    /// The data stays valid and unchanged until the transfer is finished or abandoned.
    #[inline(always)]
    pub(crate) unsafe fn post(self, comm: &Comm, team: &SharedTeam) -> Result<Option<Transfer>> {
        let Self { data, to: Some(to), tag, mode } = self else { return Ok(None) };
        Ok(match mode {
            // SAFETY: the caller's promise.
            Mode::Standard => unsafe { team.post_send(data, to, tag) }?,
            // SAFETY: the caller's promise.
            Mode::Synchronous => Some(unsafe { team.post_synchronous_send(data, to, tag) }?),
            Mode::Buffered => send_buffered(comm, data, to, tag).map(|()| None)?,
        })
    }
}

#[inline(never)]
fn send_buffered(comm: &Comm, data: Span<'_>, to: usize, tag: u32) -> Result {
    let account =
        [Scope::Comm, Scope::Process].into_iter().find_map(|it| comm.send_buffer(it).account());
    let account =
        account.ok_or_else(|| fail!(Buffer, "a buffered send needs MPI_Buffer_attach first"))?;
    buffered::send(account, &comm.process.orphans, comm.shared()?, (data, to, tag))
}

impl<'k> Incoming<'k> {
    /// A receive into the front of `room`. A tag of `None` is `MPI_ANY_TAG`.
    #[inline(always)]
    pub fn new(comm: &Comm, room: SpanMut<'k>, from: Source, tag: Option<i32>) -> Result<Self> {
        Ok(Self { room, pattern: Pattern::new(comm, from, tag)? })
    }

    /// A receive of what [`match_message`] has found, or with `None` of `MPI_MESSAGE_NO_PROC`.
    pub fn matched(room: SpanMut<'k>, message: Option<&'k Matched>) -> Self {
        Self { room, pattern: message.map_or(Pattern::Nobody, Pattern::Matched) }
    }

    /// Gives no transfer if it is from `MPI_PROC_NULL`.
    ///
    /// # Safety
    /// The room stays valid and untouched until the transfer is finished or abandoned.
    #[inline(always)]
    pub(crate) unsafe fn post(self, team: &SharedTeam) -> Result<Option<Transfer>> {
        Ok(Some(match self.pattern {
            Pattern::Nobody => return Ok(None),
            // SAFETY: the caller's promise.
            Pattern::Matching(from, tag) => unsafe { team.post_receive(self.room, from, tag) }?,
            // SAFETY: the caller's promise; and `take` has checked the team.
            Pattern::Matched(it) => unsafe { team.post_claimed(it.take(team)?, self.room) }?,
        }))
    }

    #[inline(always)]
    fn run(self, team: &SharedTeam) -> Completion {
        if let Pattern::Matching(from, tag) = self.pattern {
            return completion(team.receive_bytes(self.room, from, tag));
        }
        // SAFETY: the transfer is finished here.
        match unsafe { self.post(team) } {
            // SAFETY: it has just been posted.
            Ok(Some(transfer)) => completion(unsafe { team.finish(transfer) }),
            Ok(None) => (Status::NoProcess, Ok(())),
            Err(error) => (Status::Empty, Err(error)),
        }
    }
}

/// Makes a send, a receive or both at once, and returns when their buffers are free. The status is
/// that of the receive.
#[inline(always)]
pub fn transfer(
    comm: &Comm,
    send: Option<Outgoing<'_>>,
    receive: Option<Incoming<'_>>,
) -> Completion {
    try_transfer(comm, send, receive).unwrap_or_else(|error| (Status::Empty, Err(error)))
}

#[inline(always)]
fn try_transfer(
    comm: &Comm,
    send: Option<Outgoing<'_>>,
    receive: Option<Incoming<'_>>,
) -> Result<Completion> {
    let team = &**comm.shared()?;
    let sending = match (send, receive) {
        (Some(Outgoing { data, to: Some(to), tag, mode: Mode::Standard }), None) => {
            team.send_bytes(data, to, tag).map(|()| None)?
        }
        // SAFETY: the guard below ends the transfer before the data's borrow ends.
        (Some(send), _) => unsafe { send.post(comm, team) }?,
        (None, _) => None,
    };
    let mut sending = Sending(team, sending);
    let (status, received) = match receive {
        Some(receive) => receive.run(team),
        None => (Status::Empty, Ok(())),
    };
    if let Some(transfer) = sending.1.take() {
        // SAFETY: the team has posted it, and the guard no longer has it.
        unsafe { team.finish(transfer) }.1?;
    }
    Ok((status, received))
}

/// Ends a send if the receive beside it panics, as it may in another request's operator.
struct Sending<'t>(&'t SharedTeam, Option<Transfer>);

impl Drop for Sending<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(transfer) = self.1 {
            // SAFETY: the team has posted it, and it was not finished.
            unsafe { crate::transfers::release(self.0, transfer) };
        }
    }
}
