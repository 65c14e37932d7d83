//! One started collective, send or receive.
#![allow(unsafe_code)]

use std::task::Poll;

use scoll::{Call, Delivery, Error, Header, Pattern, Signature, Span, SpanMut, Ticket, Transport};

use super::{Received, Team};
use crate::Result;
use crate::health::Subject;
use crate::wait::Waiter;

/// A team has two channels for messages, and those on one never meet receives on the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Channel {
    /// That of [`Team::send`].
    Main,
    /// For a library's own messages, which a program's wildcards must not take.
    Aside,
}

enum State {
    Collective(usize),
    /// A send has no room.
    Transfer {
        ticket: Ticket,
        room: Option<usize>,
    },
    Succeeded,
    /// Boxed, since operations are moved about.
    Failed(Box<crate::Error>),
    Withdrawn,
}

/// A collective, send or receive in flight. Dropping it early cancels it, which for a collective
/// fails the team.
pub struct Operation<'t> {
    team: &'t Team,
    state: State,
    /// What a receive has got, cut to its room.
    received: Option<Received>,
    waiter: Waiter<'t>,
}

impl Team {
    #[inline]
    pub(super) fn channel(&self, channel: Channel) -> u64 {
        self.inner().message_channel() | u64::from(channel == Channel::Aside) << 63
    }

    /// What a receive accepts, and what it waits for.
    #[inline(always)]
    pub(super) fn expecting(
        &self,
        channel: Channel,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Result<(Pattern, Subject<'_>)> {
        let from = from.map(|from| self.address(from)).transpose()?;
        let any = Subject::ReceiveAny { senders: *self.peers(), tag };
        let subject = from.map_or(any, |from| Subject::Receive { from, tag });
        Ok((Pattern { from, channel: self.channel(channel), tag }, subject))
    }
}

impl<'t> Operation<'t> {
    #[inline(always)]
    fn new(team: &'t Team, state: State, subject: Subject<'t>) -> Self {
        Self {
            team,
            state,
            received: None,
            waiter: Waiter::new(team.process(), team.journal(), subject),
        }
    }

    /// # Safety
    /// What `call` borrows stays valid and untouched until the operation has finished or is
    /// dropped; if it is leaked, for ever.
    #[inline]
    pub(super) unsafe fn collective(team: &'t Team, call: Call<'_>) -> Result<Self> {
        // SAFETY: the caller keeps the buffers.
        let key = unsafe { team.start_collective(call) }?;
        let state = key.map_or(State::Succeeded, State::Collective);
        Ok(Self::new(team, state, Subject::Call(team.journal().latest())))
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    #[inline]
    pub(super) unsafe fn send(
        team: &'t Team,
        channel: Channel,
        data: Span<'_>,
        to: usize,
        tag: u32,
        is_synchronous: bool,
    ) -> Result<Self> {
        let header = Header { channel: team.channel(channel), signature: Signature::message(tag) };
        let (station, to) = (&team.process().station, team.address(to)?);
        station.check_casualty()?;
        // SAFETY: the caller keeps the buffer.
        let ticket = unsafe {
            match is_synchronous {
                true => station.messages.post_synchronous_send(to, &header, data).map(Some),
                false => station.messages.post_send(to, &header, data),
            }
        }?;
        let state =
            ticket.map_or(State::Succeeded, |ticket| State::Transfer { ticket, room: None });
        Ok(Self::new(team, state, Subject::Send { to, tag }))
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
        let (pattern, subject) = team.expecting(channel, from, tag)?;
        team.process().station.check_casualty()?;
        // SAFETY: the caller keeps the buffer.
        let ticket = unsafe { team.process().messages().post_receive(&pattern, room) }?;
        Ok(Self::receiving(team, ticket, room.len(), subject))
    }

    #[inline(always)]
    pub(super) fn receiving(
        team: &'t Team,
        ticket: Ticket,
        room: usize,
        subject: Subject<'t>,
    ) -> Self {
        Self::new(team, State::Transfer { ticket, room: Some(room) }, subject)
    }

    /// Does what can be done for it without waiting. Once it is ready, the buffers are free.
    #[inline(always)]
    pub fn poll(&mut self) -> Poll<Result<()>> {
        self.advance();
        match &self.state {
            State::Succeeded | State::Withdrawn => Poll::Ready(Ok(())),
            State::Failed(error) => Poll::Ready(Err(*error.clone())),
            State::Collective(_) | State::Transfer { .. } => Poll::Pending,
        }
    }

    /// Whether it is known to have succeeded, as some do when they are started.
    #[inline]
    pub fn has_succeeded(&self) -> bool {
        matches!(self.state, State::Succeeded)
    }

    #[inline]
    fn is_running(&self) -> bool {
        matches!(self.state, State::Collective(_) | State::Transfer { .. })
    }

    #[inline]
    fn advance(&mut self) {
        let process = self.team.process();
        match self.state {
            State::Collective(key) => match process.requests.poll(key) {
                Poll::Ready(Ok(())) => self.settle(State::Succeeded),
                Poll::Ready(Err(error)) => self.stop(error),
                Poll::Pending => {}
            },
            State::Transfer { ticket, room } => {
                _ = process.messages().poll(ticket).map(|result| self.arrive(result, room))
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn arrive(&mut self, result: scoll::Result<Delivery>, room: Option<usize>) {
        let result = result.and_then(|delivery @ Delivery { peer, len: sent, .. }| {
            self.received =
                room.map(|room| self.team.received(Delivery { len: sent.min(room), ..delivery }));
            room.filter(|&room| sent > room)
                .map_or(Ok(()), |room| Err(Error::Truncated { peer, sent, room }))
        });
        self.settle(match result {
            Ok(()) => State::Succeeded,
            Err(error) => State::Failed(self.team.process().station.trace(error).into()),
        });
    }

    #[inline(always)]
    fn settle(&mut self, state: State) {
        self.waiter.rest();
        self.state = state;
    }

    /// One step of a wait, after a [`poll`](Self::poll) that was not ready. It advances the rank's
    /// other work and may sleep, and ends the operation with an error if it can never finish.
    #[inline]
    pub fn idle(&mut self) {
        _ = self.waiter.idle().map_err(|error| self.stop(error));
    }

    /// Advances all of the rank's work, and says whether this has finished.
    pub fn test(&mut self) -> bool {
        self.advance();
        if self.is_running() {
            _ = self.waiter.glance().map_err(|error| self.stop(error));
        }
        !self.is_running()
    }

    /// Returns once the buffers are free.
    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        loop {
            match self.poll() {
                Poll::Ready(result) => return result,
                Poll::Pending => self.idle(),
            }
        }
    }

    /// What a receive has got, even if that was truncated.
    #[inline]
    pub fn received(&self) -> Option<Received> {
        self.received
    }

    pub(super) fn delivered(&self) -> Received {
        self.received().expect("a receive ends with a delivery")
    }

    /// Ends a receive that no message has matched, and says whether that has now happened.
    pub fn withdraw(&mut self) -> bool {
        if let State::Transfer { ticket, room: Some(_) } = self.state
            && self.team.process().messages().withdraw(ticket)
        {
            self.settle(State::Withdrawn);
        }
        matches!(self.state, State::Withdrawn)
    }

    /// Stops whatever is still running. That fails the team if this is a collective.
    #[cold]
    fn stop(&mut self, error: Error) {
        let (team, process) = (self.team, self.team.process());
        let cause = match self.state {
            State::Collective(key) => {
                let error = team.inner().fail(error);
                process.requests.remove(key);
                team.trace(error)
            }
            State::Transfer { ticket, .. } => {
                process.messages().cancel(ticket);
                process.station.trace(error)
            }
            _ => return self.waiter.rest(),
        };
        self.settle(State::Failed(cause.into()));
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
