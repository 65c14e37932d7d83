//! A call between its start and its end.

use core::pin::Pin;
use core::task::{Poll, Waker};

use crate::{BareTeam, Error, Result, Task, Team};

/// A call in flight. Dropping it early cancels its transfers and fails the team, and so does a
/// panic while it is polled.
///
/// It may be polled by another thread than the one that started it, one at a time, if the team's
/// transport and region can be used from both.
#[must_use = "a call makes no progress unless it is polled"]
pub struct Running<'a> {
    bare: &'a BareTeam<'a>,
    team: Option<&'a Team<'a>>,
    task: Option<Task<'a>>,
}

impl<'a> Running<'a> {
    /// If `build` fails or panics, so does the team.
    #[inline(always)]
    pub(crate) fn new(
        bare: &'a BareTeam<'a>,
        team: Option<&'a Team<'a>>,
        build: impl FnOnce() -> Result<Task<'a>>,
    ) -> Result<Self> {
        let guard = PanicGuard::new(bare, team);
        let task = build();
        guard.disarm();
        Ok(Self { bare, team, task: Some(task.map_err(|error| fail(bare, team, error))?) })
    }

    #[cold]
    fn abandon(&mut self) {
        let guard = PanicGuard::new(self.bare, self.team);
        self.task = None;
        guard.disarm();
        self.fail(Error::Abandoned);
    }

    #[inline(always)]
    fn fail(&self, error: Error) -> Error {
        fail(self.bare, self.team, error)
    }

    /// Does what can be done without waiting.
    #[inline(always)]
    pub fn poll(&mut self) -> Poll<Result<()>> {
        let guard = PanicGuard::new(self.bare, self.team);
        let outcome = self.poll_task();
        guard.disarm();
        outcome
    }

    #[inline(always)]
    fn poll_task(&mut self) -> Poll<Result<()>> {
        // The task is held here meanwhile, so that a panic drops it and it is never polled again.
        let Some(mut task) = self.task.take() else {
            return Poll::Ready(self.bare.failure().map_or(Ok(()), Err));
        };
        let mut context = core::task::Context::from_waker(Waker::noop());
        let error = match Pin::new(&mut task).poll(&mut context) {
            Poll::Ready(Ok(())) => None,
            Poll::Ready(Err(error)) => Some(error),
            Poll::Pending if self.bare.has_failed() => self.bare.failure(),
            Poll::Pending => {
                self.task = Some(task);
                return Poll::Pending;
            }
        };
        drop(task);
        Poll::Ready(error.map_or(Ok(()), |error| Err(self.fail(error))))
    }

    #[inline(always)]
    pub(crate) fn finish(mut self, mut idle: impl FnMut() -> Result<()>) -> Result<()> {
        loop {
            if let Poll::Ready(result) = self.poll() {
                return result;
            }
            idle().map_err(|error| self.fail(error))?;
        }
    }
}

impl Drop for Running<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.task.is_some() {
            self.abandon();
        }
    }
}

#[inline(always)]
fn fail(bare: &BareTeam<'_>, team: Option<&Team<'_>>, error: Error) -> Error {
    match team {
        Some(team) => team.fail(error),
        None => bare.fail(error, || {}),
    }
}

/// Fails a team if a panic unwinds past it: an operator may have run on a part of the data, and
/// the peers cannot know.
pub(crate) struct PanicGuard<'a>(&'a BareTeam<'a>, Option<&'a Team<'a>>);

impl<'a> PanicGuard<'a> {
    #[inline(always)]
    pub(crate) fn new(bare: &'a BareTeam<'a>, team: Option<&'a Team<'a>>) -> Self {
        Self(bare, team)
    }

    #[inline(always)]
    pub(crate) fn disarm(self) {
        core::mem::forget(self);
    }
}

impl Drop for PanicGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        fail(self.0, self.1, Error::Panicked);
    }
}
