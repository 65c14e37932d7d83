//! Blocking sends and receives.

use scoll::kernels::Pod;
use scoll::{Span, SpanMut};

use super::Team;
use super::transfers::{Channel, Outcome, Received};
use crate::Result;

/// Point-to-point messages. Those from one rank to another on one team arrive in order, and never
/// meet the team's collectives.
impl Team {
    /// Sends `data`, and returns once it may be changed. That may take until it is received, so
    /// two ranks that send to each other use [`scope`](Self::scope).
    pub fn send<T: Pod>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        self.send_on(Channel::Main, Span::new(data), to, tag)
    }

    /// Receives one message into the front of `buffer`. `None` takes any rank or any tag.
    /// A message that is too long is an error, and fills the buffer.
    pub fn receive<T: Pod>(
        &self,
        buffer: &mut [T],
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Received> {
        match self.receive_on(Channel::Main, SpanMut::new(buffer), from.into(), tag.into()) {
            (Outcome::Received(received), Ok(())) => Ok(received),
            (_, result) => Err(result.expect_err("a receive ends with a message or an error")),
        }
    }
}
