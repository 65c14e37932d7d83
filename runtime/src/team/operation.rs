//! One started collective, send or receive. Dropping it early cancels it.
#![allow(unsafe_code)]

use std::task::{Poll, ready};

use scoll::{Call, Delivery, Error, Header, Pattern, Signature, Span, SpanMut, Ticket, Transport};

use super::Team;
use crate::Result;
use crate::wait::Waiter;

#[derive(Clone, Copy)]
enum State {
    Collective(usize),
    Transfer { ticket: Ticket, room: usize },
    Finished(scoll::Result<Option<Delivery>>),
}

pub(super) struct Operation<'t> {
    team: &'t Team,
    state: State,
}

impl<'t> Operation<'t> {
    /// # Safety
    /// What `call` borrows stays valid and untouched until the operation has finished or is
    /// dropped; if it is leaked, for ever.
    pub(super) unsafe fn collective(team: &'t Team, call: Call<'_>) -> Result<Self> {
        let process = team.process();
        // SAFETY: the caller keeps the buffers. The inner team is on the heap, and its `Drop`
        // removes what is left.
        let key = unsafe { process.requests.start(team.inner(), call) }
            .map_err(|error| process.trace(error))?;
        let operation = Self { team, state: State::Collective(key) };
        // Peers can go on with whatever needs no waiting here.
        process.requests.progress();
        Ok(operation)
    }

    /// # Safety
    /// As for [`collective`](Self::collective).
    pub(super) unsafe fn send(team: &'t Team, data: Span<'_>, to: usize, tag: u32) -> Result<Self> {
        let header =
            Header { channel: team.inner().message_channel(), signature: Signature::message(tag) };
        // SAFETY: the caller keeps the buffer.
        let ticket =
            unsafe { team.process().messages.post_send(team.address(to)?, &header, data) }?;
        Ok(Self { team, state: State::Transfer { ticket, room: data.len() } })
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
        // SAFETY: the caller keeps the buffer.
        let ticket = unsafe { team.process().messages.post_receive(&pattern, room) }?;
        Ok(Self { team, state: State::Transfer { ticket, room: room.len() } })
    }

    fn poll(&mut self) -> Poll<scoll::Result<Option<Delivery>>> {
        let process = self.team.process();
        let result = match self.state {
            State::Finished(result) => result,
            State::Collective(key) => {
                let result = ready!(process.requests.poll(key));
                process.requests.remove(key);
                result.map(|()| None)
            }
            State::Transfer { ticket, room } => match ready!(process.messages.poll(ticket)) {
                Ok(Delivery { peer, len, .. }) if len > room => {
                    Err(Error::Truncated { peer, sent: len, room })
                }
                result => result.map(Some),
            },
        };
        self.state = State::Finished(result);
        Poll::Ready(result)
    }

    /// Advances all of the rank's work, and says whether this has finished.
    pub(super) fn test(&mut self) -> bool {
        let process = self.team.process();
        process.requests.progress();
        process.messages.progress(true);
        self.poll().is_ready()
    }

    /// Returns once the buffers are free, with the delivery of a send or receive.
    pub(super) fn wait(&mut self) -> Result<Option<Delivery>> {
        let process = self.team.process();
        let result = Waiter::new(process).until(|| self.poll());
        result.map_err(|error| {
            self.cancel(error);
            process.trace(error)
        })
    }

    fn cancel(&mut self, cause: Error) {
        let process = self.team.process();
        match self.state {
            State::Finished(_) => return,
            State::Collective(key) => process.requests.remove(key),
            State::Transfer { ticket, .. } => process.messages.cancel(ticket),
        }
        self.state = State::Finished(Err(cause));
    }
}

impl Drop for Operation<'_> {
    fn drop(&mut self) {
        self.cancel(Error::Abandoned);
    }
}
