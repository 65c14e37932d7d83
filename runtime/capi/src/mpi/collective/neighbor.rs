//! The neighbourhood collectives: one message along each edge of the topology.

use scoll_core_types::SpanMut;

use super::Type;
use super::side::{Divided, Equal, Same, Typed, Varied};
use crate::mpi::buffer::Keep;
use crate::mpi::prelude::*;
use crate::mpi::request::Job;
use crate::mpi::topology::Shape;

/// Calls `add` with the number, the neighbour and the block of each edge that leads somewhere.
fn each_edge<'k>(
    keep: &'k Keep,
    neighbors: &[c_int],
    (address, side): (Address, impl Divided),
    mut add: impl FnMut(usize, usize, SpanMut<'k>),
) -> Result {
    for (edge, (&rank, block)) in neighbors.iter().zip(side.blocks(neighbors.len())?).enumerate() {
        if rank != PROC_NULL {
            let (offset, count, datatype) = block?;
            add(edge, rank as usize, keep.span_at(address, offset, count, datatype)?);
        }
    }
    Ok(())
}

fn exchange(
    send: (Address, impl Divided),
    receive: (Address, impl Divided),
    handle: Handle<Comm>,
    form: Form,
) -> Result {
    let (keep, comm) = (Keep::new(), handle.get()?);
    let topology = comm.topology()?;
    let is_grid = matches!(topology.shape, Shape::Cartesian(_));
    let team = comm.team()?;
    let mut exchange = team.exchange(is_grid, matches!(form, Form::Persistent(_)));
    each_edge(&keep, &topology.destinations, send, |edge, to, data| {
        exchange.send(edge, to, *data)
    })?;
    each_edge(&keep, &topology.sources, receive, |edge, from, room| {
        exchange.receive(edge, from, room)
    })?;
    match form {
        Form::Blocking => Ok(team.run_exchange(&exchange)?),
        Form::Nonblocking(made) => Request::launch(handle, &keep, Job::Neighbors(exchange), made),
        Form::Persistent(made) => Request::prepare(handle, &keep, Job::Neighbors(exchange), made),
    }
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
