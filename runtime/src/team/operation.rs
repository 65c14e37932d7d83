//! One started collective, send or receive, which is cancelled if it is dropped.
#![allow(unsafe_code)]

use std::task::Poll;

use scoll::{Call, Error, Span, SpanMut, Transport};

use super::transfers::{Channel, Outcome, Transfer};
use super::{Received, Team};
use crate::Result;
use crate::health::Subject;
use crate::p2p::Mode;
use crate::wait::Waiter;

enum State {
    /// Its key among the rank's requests, and its number among the team's calls.
    Collective(usize, u32),
    Transfer(Transfer),
    Succeeded(Outcome),
    /// Boxed, since operations are moved about.
    Failed(Box<(Outcome, crate::Error)>),
}

/// A collective, send or receive in flight. Dropping it early cancels it, which for a collective
/// fails the team.
pub struct Operation<'t> {
    team: &'t Team,
    state: State,
    /// Made by the first [`idle`](Self::idle).
    waiter: Option<Box<Waiter<'t>>>,
}

impl<'t> Operation<'t> {
    /// Takes over a transfer that `team` has posted, if there was anything left to do.
    #[inline(always)]
    pub(super) fn of(team: &'t Team, transfer: Option<Transfer>) -> Self {
        let state = transfer.map_or(State::Succeeded(Outcome::Nothing), State::Transfer);
        Self { team, state, waiter: None }
    }

    /// # Safety
    /// What `call` borrows stays valid and untouched until the operation has finished or is
    /// dropped; if it is leaked, for ever.
    #[inline]
    pub(super) unsafe fn collective(team: &'t Team, call: Call<'_>) -> Result<Self> {
        // SAFETY: the caller keeps the buffers.
        let state = match unsafe { team.start_collective(call) }? {
            Some(key) => State::Collective(key, team.journal().latest()),
            None => {
                team.advance_in_flight();
                State::Succeeded(Outcome::Nothing)
            }
        };
        Ok(Self { team, state, waiter: None })
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    #[inline(always)]
    pub(super) unsafe fn send(
        team: &'t Team,
        channel: Channel,
        data: Span<'_>,
        to: usize,
        tag: u32,
        is_synchronous: bool,
    ) -> Result<Self> {
        let mode = if is_synchronous { Mode::Synchronous } else { Mode::Nonblocking };
        // SAFETY: the caller keeps the buffer.
        Ok(Self::of(team, unsafe { team.post_send_on(channel, data, to, tag, mode) }?))
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    #[inline(always)]
    pub(super) unsafe fn receive(
        team: &'t Team,
        channel: Channel,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Self> {
        // SAFETY: the caller keeps the buffer.
        Ok(Self::of(team, Some(unsafe { team.post_receive_on(channel, room, from, tag) }?)))
    }

    /// Does what can be done for it without waiting. Once it is ready, the buffers are free.
    #[inline(always)]
    pub fn poll(&mut self) -> Poll<Result<()>> {
        self.advance();
        match &self.state {
            State::Succeeded(_) => Poll::Ready(Ok(())),
            State::Failed(failure) => Poll::Ready(Err(failure.1.clone())),
            State::Collective(..) | State::Transfer(_) => Poll::Pending,
        }
    }

    /// Whether it is known to have succeeded, as some do when they are started.
    #[inline]
    pub fn has_succeeded(&self) -> bool {
        matches!(self.state, State::Succeeded(_))
    }

    #[inline]
    fn is_running(&self) -> bool {
        matches!(self.state, State::Collective(..) | State::Transfer(_))
    }

    #[inline(always)]
    fn advance(&mut self) {
        match self.state {
            State::Collective(key, _) => match self.team.process().requests.poll(key) {
                Poll::Ready(Ok(())) => self.settle((Outcome::Nothing, Ok(()))),
                Poll::Ready(Err(error)) => self.stop(error),
                Poll::Pending => {}
            },
            State::Transfer(transfer) => {
                _ = self.team.poll_transfer(transfer).map(|finished| self.settle(finished))
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn settle(&mut self, (outcome, result): (Outcome, Result<()>)) {
        self.waiter = None;
        self.state = match result {
            Ok(()) => State::Succeeded(outcome),
            Err(error) => State::Failed(Box::new((outcome, error))),
        };
    }

    fn subject(&self) -> Subject<'t> {
        match self.state {
            State::Collective(_, sequence) => Subject::Call(sequence),
            State::Transfer(transfer) => self.team.subject(transfer),
            _ => Subject::UNKNOWN,
        }
    }

    fn new_waiter(&self) -> Waiter<'t> {
        Waiter::new(self.team.process(), self.team.journal(), self.subject())
    }

    /// One step of a wait, after a [`poll`](Self::poll) that was not ready. It advances the rank's
    /// other work and may sleep, and ends the operation with an error if it can never finish.
    pub fn idle(&mut self) {
        let mut waiter = self.waiter.take().unwrap_or_else(|| self.new_waiter().into());
        let idled = waiter.idle();
        self.waiter = Some(waiter);
        idled.unwrap_or_else(|error| self.stop(error));
    }

    /// Advances all of the rank's work, and says whether this has finished. If not, and ranks
    /// outnumber CPUs, it yields.
    pub fn test(&mut self) -> bool {
        self.team.advance_in_flight();
        self.advance();
        if self.is_running() {
            self.team.poll_in_vain(self.subject()).unwrap_or_else(|error| self.stop(error));
        }
        !self.is_running()
    }

    /// Returns once the buffers are free.
    #[inline(always)]
    pub fn wait(&mut self) -> Result<()> {
        if let State::Transfer(transfer) = self.state {
            // The wait spends the transfer even if it panics.
            self.state = State::Succeeded(Outcome::Nothing);
            self.settle(self.team.finish_transfer(transfer));
        }
        match self.poll() {
            Poll::Ready(result) => result,
            Poll::Pending => self.wait_longer(),
        }
    }

    fn wait_longer(&mut self) -> Result<()> {
        let mut waiter = self.new_waiter();
        loop {
            waiter.idle().unwrap_or_else(|error| self.stop(error));
            if let Poll::Ready(result) = self.poll() {
                return result;
            }
        }
    }

    /// What a receive has got, even if that was truncated.
    #[inline]
    fn received(&self) -> Option<Received> {
        let outcome = match &self.state {
            State::Succeeded(outcome) => outcome,
            State::Failed(failure) => &failure.0,
            _ => return None,
        };
        if let Outcome::Received(received) = outcome { Some(*received) } else { None }
    }

    pub(super) fn delivered(&self) -> Received {
        self.received().expect("a receive ends with a delivery")
    }

    /// Stops whatever is still running. That fails the team if this is a collective.
    #[cold]
    fn stop(&mut self, error: Error) {
        let (team, process) = (self.team, self.team.process());
        self.waiter = None;
        let cause = match self.state {
            State::Collective(key, _) => {
                // The key is spent from here on, even if finding the cause should panic.
                self.state = State::Succeeded(Outcome::Nothing);
                let Err(error) = process.requests.stop(key, error) else { return };
                self.settle((Outcome::Nothing, Err(error.into())));
                team.trace(error)
            }
            State::Transfer(Transfer(ticket)) => {
                team.messages().cancel(ticket);
                process.endpoint.health().trace(error)
            }
            _ => return,
        };
        self.settle((Outcome::Nothing, Err(cause)));
    }
}

impl Drop for Operation<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_running() {
            self.stop(Error::Abandoned);
        }
    }
}
