//! The neighbourhood collectives: one message along each edge of the topology.
#![allow(unsafe_code)]

use scoll_core_types::SpanMut;
use scoll_runtime::raw::SharedTeam;
use smallvec::SmallVec;

use super::side::{Side, start_together};
use crate::buffer::{Buffer, Keep};
use crate::topology::{Edge, Topology};
use crate::transfers::Transfers;
use crate::{Comm, Result};

/// A neighbourhood collective whose arguments have been read. The topology has the peers and tags.
#[derive(Clone)]
pub struct Exchange<'k> {
    topology: &'k Topology,
    /// The block of each of the topology's sends, and then of each of its receives.
    blocks: SmallVec<[SpanMut<'k>; 12]>,
    /// Persistent ones may be started in any order, so each has tags of its own.
    first_tag: u32,
}

/// The address and the length of each block that has no gaps.
#[inline(always)]
fn places<'b>(blocks: &'b [SpanMut<'_>]) -> impl Iterator<Item = (usize, usize)> + 'b {
    blocks.iter().filter(|block| block.is_contiguous()).map(|it| (it.as_ptr().addr(), it.len()))
}

/// The lowest address of any of these blocks, and the end of the highest.
#[inline(always)]
fn hull(blocks: &[SpanMut<'_>]) -> (usize, usize) {
    places(blocks)
        .fold((usize::MAX, 0), |(low, high), (start, len)| (low.min(start), high.max(start + len)))
}

/// Whether a byte is in a block of each list.
#[inline(never)]
fn overlap(sent: &[SpanMut<'_>], received: &[SpanMut<'_>]) -> bool {
    let sides = [sent, received].into_iter().enumerate();
    let all =
        sides.flat_map(|(side, blocks)| places(blocks).map(move |(start, len)| (start, len, side)));
    let mut all = SmallVec::<[_; 12]>::from_iter(all.filter(|&(_, len, _)| len > 0));
    all.sort_unstable();
    let mut ends = [0; 2];
    all.into_iter().any(|(start, len, side)| {
        ends[side] = ends[side].max(start + len);
        start < ends[1 - side]
    })
}

impl<'k> Exchange<'k> {
    /// An exchange among the neighbours of `comm`, to which [`read`](Self::read) gives its buffers.
    #[inline(always)]
    pub fn new(comm: &'k Comm) -> Result<Self> {
        Ok(Self { topology: comm.topology()?, blocks: SmallVec::new(), first_tag: 0 })
    }

    /// Reads the block of each edge that leads somewhere.
    #[inline(always)]
    pub fn read(
        &mut self,
        keep: &'k Keep,
        (from, send): (Buffer<'k>, impl Side),
        (to, receive): (Buffer<'k>, impl Side),
    ) -> Result {
        let Topology { sends, receives, .. } = self.topology;
        self.blocks.clear();
        for edge in sends {
            self.blocks.push(keep.block(from, send.block(edge.block)?)?);
        }
        for edge in receives {
            self.blocks.push(keep.block(to, receive.block(edge.block)?)?);
        }
        let (sent, received) = self.blocks.split_at(sends.len());
        let numbers = |edges: &'k [Edge]| edges.iter().map(|edge| edge.block);
        let ((low, high), (first, last)) = (hull(sent), hull(received));
        let is_aliased = low < last && first < high && overlap(sent, received)
            || !keep.is_empty()
                && start_together((from, send, numbers(sends)), (to, receive, numbers(receives)));
        ensure!(!is_aliased, Buffer, "sendbuf and recvbuf overlap: use two buffers");
        Ok(())
    }

    /// This exchange with tags that no other on `comm` has. All ranks ask in the same order.
    pub(crate) fn with_own_tags(&self, comm: &Comm) -> Self {
        let number = comm.persistent_exchanges.get() % (u32::MAX / Topology::TAGS) + 1;
        comm.persistent_exchanges.set(number);
        Self { first_tag: number * Topology::TAGS, ..self.clone() }
    }

    /// # Safety
    /// The buffers stay valid and untouched until `transfers`, which are `team`'s, are finished or
    /// dropped.
    #[inline(always)]
    pub(crate) unsafe fn post(&self, team: &SharedTeam, transfers: &mut Transfers<'_>) -> Result {
        let mut blocks = self.blocks.iter();
        // Peers wait for the sends, so those go first.
        for (edge, data) in self.topology.sends.iter().zip(&mut blocks) {
            // SAFETY: the caller's promise.
            unsafe {
                transfers.add(team.post_aside_send(**data, edge.peer, self.first_tag + edge.tag)?)
            };
        }
        for (edge, room) in self.topology.receives.iter().zip(blocks) {
            // SAFETY: the caller's promise.
            unsafe {
                transfers.add(Some(team.post_aside_receive(
                    *room,
                    edge.peer,
                    self.first_tag + edge.tag,
                )?))
            };
        }
        Ok(())
    }

    /// Makes the exchange, and returns when its buffers are free.
    #[inline(always)]
    pub fn run(&self, comm: &Comm) -> Result {
        let team = comm.shared()?;
        let mut transfers = Transfers::new(team);
        // SAFETY: the transfers are dropped while the buffers are still borrowed.
        unsafe { self.post(team, &mut transfers) }?;
        transfers.finish().1
    }
}
