//! The neighbourhood collectives: one message along each edge of the topology.

use std::sync::atomic::Ordering::Relaxed;

use scoll_runtime::raw::Channel;

use super::Type;
use super::side::{Divided, Equal, Same, Typed, Varied};
use crate::mpi::buffer::Keep;
use crate::mpi::message::{Incoming, Mode, Outgoing, Source};
use crate::mpi::prelude::*;
use crate::mpi::request::Job;
use crate::mpi::topology::{MAX_DIMENSIONS, Shape};

fn exchange(
    (from, send): (Address, impl Divided),
    (to, receive): (Address, impl Divided),
    handle: Handle<Comm>,
    form: Form,
) -> Result {
    let (keep, comm) = (Keep::new(), handle.get()?);
    let topology = comm.topology()?;
    // Other calls start in one order on all ranks, and messages keep it. Persistent ones need not.
    let call = if let Form::Persistent(_) = form {
        comm.exchanges.fetch_add(1, Relaxed).wrapping_add(1)
    } else {
        0
    };
    // In a small ring one rank is on both sides, so a tag also has the direction of travel.
    let is_grid = matches!(topology.shape, Shape::Cartesian(_));
    let tag = |direction: usize| {
        call.wrapping_mul(2 * MAX_DIMENSIONS as u32) + if is_grid { direction as u32 } else { 0 }
    };
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for ((at, &rank), block) in
        topology.destinations.iter().enumerate().zip(send.blocks(topology.destinations.len())?)
    {
        if rank != PROC_NULL {
            let data = block.and_then(|(offset, count, datatype)| {
                keep.span_at(from, offset, count, datatype)
            })?;
            sends.push(Outgoing {
                data: *data,
                to: Some(rank as usize),
                tag: tag(at),
                mode: Mode::Aside,
            });
        }
    }
    for ((at, &rank), block) in
        topology.sources.iter().enumerate().zip(receive.blocks(topology.sources.len())?)
    {
        if rank != PROC_NULL {
            let room = block
                .and_then(|(offset, count, datatype)| keep.span_at(to, offset, count, datatype))?;
            receives.push(Incoming {
                room,
                source: Source::Matching(Channel::Aside, Some(rank as usize), Some(tag(at ^ 1))),
            });
        }
    }
    Request::submit(handle, &keep, Job::Neighbors(sends, receives), form)
}

pub(crate) fn neighbor_allgather<N: Integer>(
    from: Address,
    sent: N,
    send_type: Type,
    to: Address,
    received: N,
    receive_type: Type,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    exchange((from, Same(sent, send_type)), (to, Equal(received, receive_type)), comm, form)
}

pub(crate) fn neighbor_allgatherv<N: Integer>(
    from: Address,
    sent: N,
    send_type: Type,
    to: Address,
    counts: In<N>,
    offsets: In<impl Integer>,
    receive_type: Type,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    exchange((from, Same(sent, send_type)), (to, Varied(counts, offsets, receive_type)), comm, form)
}

pub(crate) fn neighbor_alltoall<N: Integer>(
    from: Address,
    sent: N,
    send_type: Type,
    to: Address,
    received: N,
    receive_type: Type,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    exchange((from, Equal(sent, send_type)), (to, Equal(received, receive_type)), comm, form)
}

pub(crate) fn neighbor_alltoallv<N: Integer, D: Integer>(
    from: Address,
    sent: In<N>,
    send_offsets: In<D>,
    send_type: Type,
    to: Address,
    received: In<N>,
    receive_offsets: In<D>,
    receive_type: Type,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (send, receive) =
        (Varied(sent, send_offsets, send_type), Varied(received, receive_offsets, receive_type));
    exchange((from, send), (to, receive), comm, form)
}

pub(crate) fn neighbor_alltoallw<N: Integer>(
    from: Address,
    sent: In<N>,
    send_offsets: In<isize>,
    send_types: In<Type>,
    to: Address,
    received: In<N>,
    receive_offsets: In<isize>,
    receive_types: In<Type>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (send, receive) =
        (Typed(sent, send_offsets, send_types), Typed(received, receive_offsets, receive_types));
    exchange((from, send), (to, receive), comm, form)
}
