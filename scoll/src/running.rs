//! A call between its start and its end.

use core::pin::Pin;
use core::task::{Poll, Waker};

use crate::{BareTeam, Error, Result, Task, Team};

/// A call in flight. Dropping it early cancels its transfers and fails the team.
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
    /// A task that could not be built fails the team.
    #[inline(always)]
    pub(crate) fn new(
        bare: &'a BareTeam<'a>,
        team: Option<&'a Team<'a>>,
        task: Result<Task<'a>>,
    ) -> Result<Self> {
        match task {
            Ok(task) => Ok(Self { bare, team, task: Some(task) }),
            Err(error) => Err(Self { bare, team, task: None }.fail(error)),
        }
    }

    #[cold]
    fn abandon(&mut self) {
        self.task = None;
        self.fail(Error::Abandoned);
    }

    #[inline(always)]
    fn fail(&self, error: Error) -> Error {
        match self.team {
            Some(team) => team.fail(error),
            None => self.bare.fail(error, || {}),
        }
    }

    /// Does what can be done without waiting.
    #[inline(always)]
    pub fn poll(&mut self) -> Poll<Result<()>> {
        let Some(task) = &mut self.task else {
            return Poll::Ready(self.bare.failure().map_or(Ok(()), Err));
        };
        let error = match Pin::new(task).poll(&mut core::task::Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => None,
            Poll::Ready(Err(error)) => Some(error),
            Poll::Pending if self.bare.has_failed() => self.bare.failure(),
            Poll::Pending => return Poll::Pending,
        };
        self.task = None;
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
