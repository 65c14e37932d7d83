//! Topologies: the exchange of one message along each edge, and telling ranks of their edges.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};

use scoll::{Error, Span, SpanMut};

use super::{Operation, SharedTeam};
use crate::Result;
use crate::team::transfers::Channel;

/// One rank's part in an exchange with its neighbours. Its messages never meet the program's own.
pub struct Exchange<'a> {
    first_tag: u32,
    is_grid: bool,
    sends: Vec<Edge<Span<'a>>>,
    receives: Vec<Edge<SpanMut<'a>>>,
}

/// A buffer, with its peer and its tag.
type Edge<B> = (B, usize, u32);

/// An exchange in flight. Dropping it early cancels what is left.
pub struct Exchanging<'t>(Vec<Operation<'t>>);

impl<'a> Exchange<'a> {
    /// The most dimensions of a grid.
    pub const MAX_DIMENSIONS: usize = 64;

    /// In a small ring one rank is on both sides, so on a grid a tag has the direction of travel.
    fn tag(&self, direction: usize) -> u32 {
        self.first_tag.wrapping_add(if self.is_grid { direction as u32 } else { 0 })
    }

    /// Adds a send along the caller's edge of this number. On a grid, edges `2 * d` and `2 * d + 1`
    /// lead down and up dimension `d`. Elsewhere, the edges between two ranks pair up in order.
    pub fn send(&mut self, edge: usize, to: usize, data: Span<'a>) {
        self.sends.push((data, to, self.tag(edge)));
    }

    /// The same for a receive.
    pub fn receive(&mut self, edge: usize, from: usize, room: SpanMut<'a>) {
        // They are kept in the order in which one peer's messages come.
        let tag = self.tag(edge ^ 1);
        let place = self.receives.partition_point(|&(.., earlier)| earlier <= tag);
        self.receives.insert(place, (room, from, tag));
    }
}

impl<'t> Exchanging<'t> {
    /// Does what can be done without waiting. Once it is ready with no error, the buffers are free.
    pub fn poll(&mut self) -> Poll<Result<()>> {
        while let Some(operation) = self.awaited() {
            ready!(operation.poll())?;
            self.0.pop();
        }
        Poll::Ready(Ok(()))
    }

    /// The part to [idle](Operation::idle) on or to test, after a poll that was not ready.
    pub fn awaited(&mut self) -> Option<&mut Operation<'t>> {
        self.0.last_mut()
    }
}

/// Ranges of these lengths, one after the other.
fn consecutive(lengths: &[usize]) -> Vec<Range<usize>> {
    lengths.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end)).collect()
}

impl SharedTeam {
    /// An exchange with no messages yet. All ranks make a team's exchanges in the same order. They
    /// start them in that order too, but for those that are persistent.
    pub fn exchange<'a>(&self, is_grid: bool, is_persistent: bool) -> Exchange<'a> {
        let number = match is_persistent {
            true => self.persistent_exchanges.fetch_add(1, Relaxed).wrapping_add(1),
            false => 0,
        };
        let first_tag = number.wrapping_mul(2 * Exchange::MAX_DIMENSIONS as u32);
        Exchange { first_tag, is_grid, sends: Vec::new(), receives: Vec::new() }
    }

    /// Makes an exchange of this team's, and returns when the buffers are free again.
    pub fn run_exchange(&self, exchange: &Exchange<'_>) -> Result<()> {
        let sends = self.send_at_once(&exchange.sends);
        let comes = |&&(room, from, tag): &&_| {
            sends.is_empty()
                && self.receive_now(Channel::Aside, room, Some(from), Some(tag)).is_some()
        };
        let receives = &exchange.receives[exchange.receives.iter().take_while(comes).count()..];
        // SAFETY: the operations are dropped while the buffers are still borrowed.
        let Exchanging(started) = &mut unsafe { self.start_transfers(sends, receives) }?;
        started.iter_mut().rev().try_for_each(Operation::wait)
    }

    /// Starts an exchange that this team has made.
    ///
    /// # Safety
    /// As for [`start`](Self::start).
    pub unsafe fn start_exchange(&self, exchange: &Exchange<'_>) -> Result<Exchanging<'_>> {
        // SAFETY: the caller's promise.
        unsafe { self.start_transfers(self.send_at_once(&exchange.sends), &exchange.receives) }
    }

    /// Peers wait for the sends, so those that can go at once go first. Returns the others.
    fn send_at_once<'e, 'a>(&self, sends: &'e [Edge<Span<'a>>]) -> &'e [Edge<Span<'a>>] {
        let goes = |&&(data, to, tag): &&_| self.send_now(Channel::Aside, data, to, tag);
        &sends[sends.iter().take_while(goes).count()..]
    }

    /// # Safety
    /// As for [`start`](Self::start).
    unsafe fn start_transfers(
        &self,
        sends: &[Edge<Span<'_>>],
        receives: &[Edge<SpanMut<'_>>],
    ) -> Result<Exchanging<'_>> {
        let mut started = Vec::with_capacity(receives.len() + sends.len());
        for &(room, from, tag) in receives {
            // SAFETY: the caller's promise.
            started.push(unsafe {
                Operation::receive(self, Channel::Aside, room, Some(from), Some(tag))
            }?);
        }
        for &(data, to, tag) in sends {
            // SAFETY: the caller's promise.
            started.push(unsafe { Operation::send(self, Channel::Aside, data, to, tag, false) }?);
        }
        Ok(Exchanging(started))
    }

    /// Takes any edges of a graph from each rank, as source, destination and weight. Returns those
    /// that lead to the caller and those that lead away, each as the other end and the weight.
    pub fn deal_edges(
        &self,
        edges: impl IntoIterator<Item = [u32; 3]>,
    ) -> Result<[Vec<[u32; 2]>; 2]> {
        let size = self.size();
        let mut notes = vec![Vec::new(); size];
        for [from, to, weight] in edges {
            for (rank, note) in [(to as usize, [0, from, weight]), (from as usize, [1, to, weight])]
            {
                notes.get_mut(rank).ok_or(Error::RankOutOfRange { rank, size })?.push(note);
            }
        }
        let (sent, mut received) = (Vec::from_iter(notes.iter().map(Vec::len)), vec![0; size]);
        self.alltoall_into(&sent, &mut received)?;
        let mut own = vec![[0; 3]; received.iter().sum()];
        self.alltoallv_into(
            &notes.concat(),
            &consecutive(&sent),
            &mut own,
            &consecutive(&received),
        )?;
        let at_end = |end| own.iter().filter(move |note| note[0] == end);
        Ok([0, 1].map(|end| at_end(end).map(|&[_, peer, weight]| [peer, weight]).collect()))
    }
}
