//! An allreduce up and down its tree, as each rank of eight in turn. All that it needs is on the
//! measured stack. Its buffers, the vector and the scratch memory, have eight bytes each.
#![no_std]
#![no_main]

use core::cell::Cell;
use core::hint::black_box;
use core::mem::MaybeUninit;
use core::task::Poll;

use scoll::kernels::{Direct, ElementType, Op, Sum};
use scoll::tuned::allreduces::TREE;
use scoll::*;

const RANKS: usize = 8;
const BYTES: usize = 8;

/// Plays all the other ranks, each of which holds ones.
struct Peers {
    rank: usize,
    /// What went to the parent.
    partial: Cell<f32>,
}

// SAFETY: a buffer is touched only while it is being posted.
unsafe impl Transport for Peers {
    unsafe fn post_send(&self, to: usize, _: &Header, data: Span<'_>) -> Result<Option<Ticket>> {
        if to < self.rank {
            self.partial.set(data.read(0));
        }
        Ok(Some(Ticket(to as u32)))
    }

    unsafe fn post_receive(&self, pattern: &Pattern, room: SpanMut<'_>) -> Result<Ticket> {
        let from = pattern.from.unwrap_or(0);
        let subtree = |rank: usize| (rank & rank.wrapping_neg()) as f32;
        let total = self.partial.get() + RANKS as f32 - subtree(self.rank);
        room.write(0, [if from > self.rank { subtree(from) } else { total }; 2]);
        Ok(Ticket(from as u32))
    }

    fn poll(&self, Ticket(peer): Ticket) -> Poll<Result<Delivery>> {
        let signature =
            Signature::new(Collective::Allreduce, 1, BYTES).with_op(Op::Sum, ElementType::Float);
        Poll::Ready(Ok(Delivery {
            peer: peer as usize,
            header: Header { channel: 0, signature },
            len: BYTES,
        }))
    }

    fn cancel(&self, _: Ticket) {}
}

#[inline(never)]
fn total(
    link: &dyn Transport,
    rank: usize,
    size: usize,
    values: &mut [f32],
    scratch: &mut [u8],
) -> Result<()> {
    let mut arena = [MaybeUninit::uninit(); 320];
    let team = BareTeam::new(TeamSpec::new(Group::all(size)?, rank, link, scratch.len()))?;
    let workspace = Workspace { arena: &mut arena, scratch };
    team.run(TREE.with_defaults(), Call::allreduce(values, Direct(Sum)), workspace, || Ok(()))
}

scoll_firmware_probes::measure!(|| {
    for rank in 0..RANKS {
        let (peers, mut values) = (Peers { rank, partial: Cell::new(0.0) }, [1.0; 2]);
        let result = total(
            black_box(&peers),
            black_box(rank),
            black_box(RANKS),
            black_box(&mut values),
            black_box(&mut [0; BYTES]),
        );
        assert!(result.is_ok() && values == [RANKS as f32; 2]);
    }
});
