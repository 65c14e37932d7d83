//! Blocking sends and receives.
#![allow(unsafe_code)]

use scoll::kernels::Pod;
use scoll::{Delivery, Error, Group, Span, SpanMut};

use super::Team;
use super::operation::{Channel, Operation};
use crate::Result;

/// What a receive got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// The sender's rank.
    pub from: usize,
    /// The message's tag.
    pub tag: u32,
    /// The bytes at the front of the buffer that were filled.
    pub bytes: usize,
}

/// Point-to-point messages. Those from one rank to another on one team arrive in order, and never
/// meet the team's collectives.
impl Team {
    pub(super) fn peers(&self) -> Group<'_> {
        let spec = self.inner().spec();
        spec.remote.unwrap_or(spec.group)
    }

    pub(super) fn address(&self, rank: usize) -> Result<usize> {
        let size = self.peers().size();
        if rank < size {
            Ok(self.peers().address(rank))
        } else {
            Err(Error::RankOutOfRange { rank, size }.into())
        }
    }

    pub(super) fn received(&self, Delivery { peer, header, len }: Delivery) -> Received {
        let from = self.peers().rank_of(peer).expect("only members send on a team's channel");
        Received { from, tag: header.signature.sequence(), bytes: len }
    }

    /// Sends `data`, and returns once it may be changed. That may take until it is received, so
    /// two ranks that send to each other use [`scope`](Self::scope).
    pub fn send<T: Pod>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        // SAFETY: the operation is dropped while `data` is still borrowed.
        unsafe { Operation::send(self, Channel::Main, Span::new(data), to, tag, false) }?.wait()
    }

    /// Receives one message into the front of `buffer`. `None` takes any rank or any tag.
    /// A message that is too long is an error, and fills the buffer.
    pub fn receive<T: Pod>(
        &self,
        buffer: &mut [T],
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Received> {
        // SAFETY: the operation is dropped while `buffer` is still borrowed.
        let mut operation = unsafe {
            Operation::receive(self, Channel::Main, SpanMut::new(buffer), from.into(), tag.into())
        }?;
        operation.wait().map(|()| operation.delivered())
    }
}
