//! One started collective, send or receive. Dropping it early cancels it.
#![allow(unsafe_code)]

use std::task::{Poll, ready};

use scoll::{Call, Delivery, Error, Header, Pattern, Signature, Span, SpanMut, Ticket, Transport};

use super::Team;
use crate::Result;
use crate::wait::Waiter;
use crate::watch::Subject;

enum State {
    Collective(usize),
    Transfer { ticket: Ticket, room: usize },
    Finished(Result<Option<Delivery>>),
}

pub(super) struct Operation<'t> {
    team: &'t Team,
    state: State,
    waiter: Waiter<'t>,
}

impl<'t> Operation<'t> {
    fn new(team: &'t Team, state: State, subject: Subject<'t>) -> Self {
        Self { team, state, waiter: Waiter::new(team.process(), team.journal(), subject) }
    }

    /// # Safety
    /// What `call` borrows stays valid and untouched until the operation has finished or is
    /// dropped; if it is leaked, for ever.
    pub(super) unsafe fn collective(team: &'t Team, call: Call<'_>) -> Result<Self> {
        let process = team.process();
        team.heed()?;
        // SAFETY: the caller keeps the buffers. The inner team is on the heap, and its `Drop`
        // removes what is left.
        let key = unsafe { process.requests.start(team.inner(), call) }
            .map_err(|error| team.trace(error))?;
        let operation =
            Self::new(team, State::Collective(key), Subject::Call(team.journal().latest()));
        // Peers can go on with whatever needs no waiting here.
        process.requests.progress();
        Ok(operation)
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    pub(super) unsafe fn send(team: &'t Team, data: Span<'_>, to: usize, tag: u32) -> Result<Self> {
        let header =
            Header { channel: team.inner().message_channel(), signature: Signature::message(tag) };
        let (station, to) = (&team.process().station, team.address(to)?);
        station.check_casualty()?;
        // SAFETY: the caller keeps the buffer.
        let ticket = unsafe { station.messages.post_send(to, &header, data) }?;
        Ok(Self::new(team, State::Transfer { ticket, room: data.len() }, Subject::Send { to, tag }))
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    pub(super) unsafe fn receive(
        team: &'t Team,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Self> {
        let from = from.map(|from| team.address(from)).transpose()?;
        let pattern = Pattern { from, channel: team.inner().message_channel(), tag };
        let any = Subject::ReceiveAny { senders: team.peers(), tag };
        let subject = from.map_or(any, |from| Subject::Receive { from, tag });
        team.process().station.check_casualty()?;
        // SAFETY: the caller keeps the buffer.
        let ticket = unsafe { team.process().messages().post_receive(&pattern, room) }?;
        Ok(Self::new(team, State::Transfer { ticket, room: room.len() }, subject))
    }

    fn poll(&mut self) -> Poll<()> {
        let process = self.team.process();
        let result = match self.state {
            State::Finished(_) => return Poll::Ready(()),
            State::Collective(key) => ready!(process.requests.poll(key)).map(|()| None),
            State::Transfer { ticket, room } => {
                let result = match ready!(process.messages().poll(ticket)) {
                    Ok(Delivery { peer, len, .. }) if len > room => {
                        Err(Error::Truncated { peer, sent: len, room })
                    }
                    result => result.map(Some),
                };
                self.waiter.rest();
                self.state = State::Finished(result.map_err(|error| process.station.trace(error)));
                return Poll::Ready(());
            }
        };
        self.end(result);
        Poll::Ready(())
    }

    /// Advances all of the rank's work, and says whether this has finished.
    pub(super) fn test(&mut self) -> bool {
        if self.poll().is_pending()
            && let Err(error) = self.waiter.glance()
        {
            self.end(Err(error));
        }
        matches!(self.state, State::Finished(_))
    }

    /// Returns once the buffers are free, with the delivery of a send or receive.
    pub(super) fn wait(&mut self) -> Result<Option<Delivery>> {
        loop {
            if let State::Finished(result) = &self.state {
                return result.clone();
            }
            if self.poll().is_pending()
                && let Err(error) = self.waiter.idle()
            {
                self.end(Err(error));
            }
        }
    }

    /// Stops whatever is still running. An error fails the team if this is a collective.
    fn end(&mut self, result: scoll::Result<Option<Delivery>>) {
        let (team, process) = (self.team, self.team.process());
        self.waiter.rest();
        self.state = State::Finished(match self.state {
            State::Finished(_) => return,
            State::Collective(key) => {
                let result = result.map_err(|error| team.inner().fail(error));
                process.requests.remove(key);
                result.map_err(|error| team.trace(error))
            }
            State::Transfer { ticket, .. } => {
                process.messages().cancel(ticket);
                result.map_err(|error| process.station.trace(error))
            }
        });
    }
}

impl Drop for Operation<'_> {
    fn drop(&mut self) {
        self.end(Err(Error::Abandoned));
    }
}
