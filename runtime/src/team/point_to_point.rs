//! Blocking sends and receives.
#![allow(unsafe_code)]

use scoll::kernels::Pod;
use scoll::{Delivery, Error, Group, Header, Pattern, Signature, Span, SpanMut};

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
    #[inline(always)]
    pub(super) fn peers(&self) -> &Group<'_> {
        let spec = self.inner().spec();
        spec.remote.as_ref().unwrap_or(&spec.group)
    }

    #[inline(always)]
    pub(super) fn address(&self, rank: usize) -> Result<usize> {
        let size = self.peers().size();
        if rank < size {
            Ok(self.peers().address(rank))
        } else {
            Err(Error::RankOutOfRange { rank, size }.into())
        }
    }

    pub(super) fn received(&self, Delivery { peer, header, len }: Delivery) -> Received {
        // In the team of all ranks there is no need to search.
        let is_same = peer < self.peers().size() && self.peers().address(peer) == peer;
        let from = is_same.then_some(peer).or_else(|| self.peers().rank_of(peer));
        let from = from.expect("only members send on a team's channel");
        Received { from, tag: header.signature.sequence(), bytes: len }
    }

    /// The address of `rank`, unless a call that names it would fail.
    #[inline(always)]
    fn reachable(&self, rank: usize) -> Option<usize> {
        let is_well = self.alarms.are_quiet() || self.process().station.fates.check().is_ok();
        (is_well && rank < self.peers().size()).then(|| self.peers().address(rank))
    }

    /// Says whether the message could be sent at once, which is much cheaper than an operation.
    #[inline(always)]
    pub(super) fn send_now(&self, channel: Channel, data: Span<'_>, to: usize, tag: u32) -> bool {
        let header = Header { channel: self.channel(channel), signature: Signature::message(tag) };
        self.reachable(to).is_some_and(|to| self.process().messages().send_now(to, &header, data))
    }

    /// The same for a receive, which may spin for a moment.
    #[inline(always)]
    pub(super) fn receive_now(
        &self,
        channel: Channel,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Option<Received> {
        let (process, from) = (self.process(), from?);
        let pattern =
            Pattern { from: Some(self.reachable(from)?), channel: self.channel(channel), tag };
        let Delivery { header, len, .. } =
            process.messages().receive_now(&pattern, room, !process.is_crowded)?;
        Some(Received { from, tag: header.signature.sequence(), bytes: len })
    }

    /// Sends `data`, and returns once it may be changed. That may take until it is received, so
    /// two ranks that send to each other use [`scope`](Self::scope).
    pub fn send<T: Pod>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        if self.send_now(Channel::Main, Span::new(data), to, tag) {
            return Ok(());
        }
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
        let (room, from, tag) = (SpanMut::new(buffer), from.into(), tag.into());
        if let Some(received) = self.receive_now(Channel::Main, room, from, tag) {
            return Ok(received);
        }
        // SAFETY: the operation is dropped while `buffer` is still borrowed.
        let mut operation = unsafe { Operation::receive(self, Channel::Main, room, from, tag) }?;
        operation.wait().map(|()| operation.delivered())
    }
}
