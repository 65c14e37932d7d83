//! The neighbourhood collectives: one message along each edge of the topology.
#![allow(unsafe_code)]

use std::ops::Range;

use scoll_core_types::SpanMut;
use scoll_runtime::raw::SharedTeam;
use smallvec::SmallVec;

use super::side::{Ranges, Side, Spacing, describe, start_together};
use crate::buffer::{Block, Buffer, Keep};
use crate::topology::{Edge, Topology};
use crate::transfers::Transfers;
use crate::{Comm, Result};

/// A neighbourhood collective whose arguments have been read. The topology has the peers and tags.
#[derive(Clone, Copy)]
pub struct Exchange<'k> {
    sends: Messages<'k>,
    receives: Messages<'k>,
    /// Persistent ones may be started in any order, so each has tags of its own.
    first_tag: u32,
}

/// The messages that one buffer is for.
#[derive(Clone, Copy)]
struct Messages<'k> {
    edges: &'k [Edge],
    all: SpanMut<'k>,
    /// The bytes of each edge. If there are none, blocks have `len` bytes and are `stride` apart.
    ranges: &'k [Range<usize>],
    len: usize,
    stride: usize,
}

/// The blocks of a side that have an edge, in the order of the edges. The others are never read.
#[derive(Clone, Copy)]
struct ByEdge<'e, S>(S, &'e [Edge]);

impl<S: Side> Side for ByEdge<'_, S> {
    const SPACING: Spacing = Spacing::Listed;

    #[inline(always)]
    fn blocks<'s>(&'s self) -> Result<impl Fn(usize) -> Result<Block<'s>>> {
        let block = self.0.blocks()?;
        Ok(move |edge: usize| block(self.1[edge].block))
    }
}

impl<'k> Messages<'k> {
    #[inline(always)]
    fn new<S: Side>(
        keep: &'k Keep,
        spare: Option<&'k mut Ranges>,
        (buffer, side): (Buffer<'k>, S),
        (edges, blocks): (&'k [Edge], usize),
    ) -> Result<Self> {
        let (all, ranges, len) = if S::SPACING == Spacing::Listed {
            let (all, ranges) = describe(keep, spare, (buffer, &ByEdge(side, edges)), edges.len())?;
            (all, ranges, 0)
        } else {
            let Block { count, datatype, .. } = side.blocks()?(0)?;
            let all = describe(keep, None, (buffer, &side), blocks)?.0;
            (all, &[][..], count.wrapping_mul(datatype.map().size()))
        };
        Ok(Self {
            edges,
            all,
            ranges,
            len,
            stride: if S::SPACING == Spacing::Same { 0 } else { len },
        })
    }

    /// Each edge with its block.
    #[inline(always)]
    fn each(&self) -> impl Iterator<Item = (&Edge, SpanMut<'k>)> {
        self.edges.iter().enumerate().map(|(at, edge)| {
            let start = edge.block * self.stride;
            (edge, self.all.clip(self.ranges.get(at).cloned().unwrap_or(start..start + self.len)))
        })
    }
}

/// Whether a byte is in a block of each of two buffers that have no gaps.
#[inline(never)]
fn overlap(both: [&Messages<'_>; 2]) -> bool {
    let blocks =
        |side: usize| both[side].each().map(move |(_, it)| (it.as_ptr().addr(), it.len(), side));
    let mut all =
        SmallVec::<[_; 12]>::from_iter(blocks(0).chain(blocks(1)).filter(|block| block.1 > 0));
    all.sort_unstable();
    let mut ends = [0; 2];
    all.into_iter().any(|(start, len, side)| {
        ends[side] = ends[side].max(start + len);
        start < ends[1 - side]
    })
}

impl<'k> Exchange<'k> {
    /// Reads the block of each edge of `comm` that leads somewhere. Lists of blocks go into `spare`
    /// where there is one, and else into `keep`.
    #[inline(always)]
    pub fn new(
        comm: &'k Comm,
        keep: &'k Keep,
        [spare_sent, spare_received]: [Option<&'k mut Ranges>; 2],
        send: (Buffer<'k>, impl Side),
        receive: (Buffer<'k>, impl Side),
    ) -> Result<Self> {
        let Topology { sends, receives, blocks, .. } = comm.topology()?;
        let sends = Messages::new(keep, spare_sent, send, (sends, blocks[0]))?;
        let receives = Messages::new(keep, spare_received, receive, (receives, blocks[1]))?;
        let is_aliased = if sends.all.is_contiguous() && receives.all.is_contiguous() {
            sends.all.overlaps(*receives.all) && overlap([&sends, &receives])
        } else {
            start_together(
                (send.0, ByEdge(send.1, sends.edges), sends.edges.len()),
                (receive.0, ByEdge(receive.1, receives.edges), receives.edges.len()),
            )
        };
        ensure!(!is_aliased, Buffer, "sendbuf and recvbuf overlap: use two buffers");
        Ok(Self { sends, receives, first_tag: 0 })
    }

    /// This exchange with tags that no other on `comm` has. All ranks ask in the same order.
    pub(crate) fn with_own_tags(self, comm: &Comm) -> Self {
        let number = comm.persistent_exchanges.get() % (u32::MAX / Topology::TAGS) + 1;
        comm.persistent_exchanges.set(number);
        Self { first_tag: number * Topology::TAGS, ..self }
    }

    /// Peers wait for the sends, so those are posted first.
    ///
    /// # Safety
    /// The buffers stay valid and untouched until `transfers`, which are `team`'s, are finished or
    /// dropped.
    #[inline(never)]
    pub(crate) unsafe fn post_sends(
        &self,
        team: &SharedTeam,
        transfers: &mut Transfers<'_>,
    ) -> Result {
        for (edge, data) in self.sends.each() {
            // SAFETY: the caller's promise.
            unsafe {
                transfers.add(team.post_aside_send(*data, edge.peer, self.first_tag + edge.tag)?)
            };
        }
        Ok(())
    }

    /// # Safety
    /// As for [`post_sends`](Self::post_sends).
    #[inline(never)]
    pub(crate) unsafe fn post_receives(
        &self,
        team: &SharedTeam,
        transfers: &mut Transfers<'_>,
    ) -> Result {
        for (edge, room) in self.receives.each() {
            // SAFETY: the caller's promise.
            unsafe {
                transfers.add(Some(team.post_aside_receive(
                    room,
                    edge.peer,
                    self.first_tag + edge.tag,
                )?))
            };
        }
        Ok(())
    }

    /// Makes the exchange, and returns when its buffers are free.
    pub fn run(&self, comm: &Comm) -> Result {
        let team = &**comm.shared()?;
        let mut transfers = Transfers::new(team);
        // SAFETY: the transfers are dropped while the buffers are still borrowed.
        unsafe { self.post_sends(team, &mut transfers) }?;
        if !transfers.is_empty() {
            // SAFETY: as for the sends.
            unsafe { self.post_receives(team, &mut transfers) }?;
            return transfers.finish().1;
        }
        // The sends were short, so the answers likely are too, and are quickest taken one by one.
        let mut first = Ok(());
        for (edge, room) in self.receives.each() {
            if let Err(error) = team.receive_aside(room, edge.peer, self.first_tag + edge.tag).1 {
                first = first.and(Err(error.into()));
            }
        }
        first
    }
}
