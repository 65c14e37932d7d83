//! Probes, and the messages that a matched probe takes out of the queue.

use std::sync::Mutex;

use scoll_runtime::raw::{Claimed, SharedTeam};

use super::{Pattern, Source};
use crate::sync::lock;
use crate::{Comm, Result, Status};

/// A message that only [`Incoming::matched`](super::Incoming::matched) can receive, on the
/// communicator where it was found.
pub struct Matched {
    claimed: Mutex<Option<Claimed>>,
    team: u64,
}

impl Matched {
    pub(super) fn take(&self, team: &SharedTeam) -> Result<Claimed> {
        ensure!(self.team == team.id(), Comm, "the message is on another communicator");
        lock(&self.claimed).take().ok_or_else(|| fail!(Request, "the message was received"))
    }
}

/// The status of the message that a receive would get now, or if the call `waits`, next.
#[inline]
pub fn probe(comm: &Comm, from: Source, tag: Option<i32>, waits: bool) -> Result<Option<Status>> {
    Ok(match Pattern::new(comm, from, tag)? {
        Pattern::Matching(from, tag) => {
            comm.shared()?.probe(from, tag, waits)?.map(Status::Received)
        }
        _ => Some(Status::NoProcess),
    })
}

/// Finds a message as [`probe`] does, and keeps it from every other receive. From
/// [`Source::Nobody`] there is a status and no message.
pub fn match_message(
    comm: &Comm,
    from: Source,
    tag: Option<i32>,
    waits: bool,
) -> Result<Option<(Status, Option<Matched>)>> {
    let (team, pattern) = (comm.shared()?, Pattern::new(comm, from, tag)?);
    let Pattern::Matching(from, tag) = pattern else { return Ok(Some((Status::NoProcess, None))) };
    Ok(team.claim(from, tag, waits)?.map(|(claimed, received)| {
        (
            Status::Received(received),
            Some(Matched { claimed: Some(claimed).into(), team: team.id() }),
        )
    }))
}
