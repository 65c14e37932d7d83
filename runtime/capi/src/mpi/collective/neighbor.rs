//! The neighbourhood collectives.

use scoll_mpi::buffer::Keep;
use scoll_mpi::collective::{Exchange, Ranges, Side};
use scoll_mpi::request::Work;

use super::side::{Equal, Same, Typed, Varied};
use super::{Type, spare};
use crate::mpi::comm::Comm;
use crate::mpi::prelude::*;
use crate::mpi::request::{Form, Request};

#[inline(never)]
fn exchange(
    (from, send): (Address, impl Side),
    (to, receive): (Address, impl Side),
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (keep, sent, received) = (Keep::new(), &mut Ranges::default(), &mut Ranges::default());
    let (comm, spare) = (comm.get()?, [spare(sent, form), spare(received, form)]);
    let exchange =
        Exchange::new(comm, &keep, spare, (from.buffer(), send), (to.buffer(), receive))?;
    match form {
        Form::Blocking => exchange.run(comm),
        _ => Request::make(comm, &keep, Work::Exchange(&exchange), form),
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
    exchange(
        (from, Same(Equal(sent.wide(), send_type))),
        (to, Equal(received.wide(), receive_type)),
        comm,
        form,
    )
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
    exchange(
        (from, Same(Equal(sent.wide(), send_type))),
        (to, Varied(counts, offsets, receive_type)),
        comm,
        form,
    )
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
    exchange(
        (from, Equal(sent.wide(), send_type)),
        (to, Equal(received.wide(), receive_type)),
        comm,
        form,
    )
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
