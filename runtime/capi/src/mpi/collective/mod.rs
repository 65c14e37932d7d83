//! The collectives, in all their forms.
//!
//! The calls with equal blocks, which programs spend most time in, have their planning inlined, so
//! that each keeps only what its own collective needs. The rest share one copy.

pub(crate) mod neighbor;
mod side;

use scoll_mpi::buffer::Keep;
use scoll_mpi::collective::Collective::{self, *};
use scoll_mpi::collective::{Arguments, Elements, Plan, Ranges, Root, Side};
use scoll_mpi::op::Reducer;
use scoll_mpi::request::Work;
use side::{Equal, Shares, Typed, UNUSED, Varied};

use super::comm::Comm;
use super::datatype::Datatype;
use super::op::Op;
use super::prelude::*;
use super::request::{Form, Request};

type Type = Handle<Datatype>;

#[inline(always)]
fn arguments<'k, S, R>(
    collective: Collective,
    (from, send): (Address, S),
    (to, receive): (Address, R),
    reducer: Option<Reducer<'k>>,
    root: c_int,
    comm: &Comm,
) -> Result<Arguments<'k, S, R>> {
    let root = match root {
        0.. => Root::Rank(root as usize),
        ROOT if comm.remote_size().is_some() => Root::Here,
        PROC_NULL if comm.remote_size().is_some() => Root::Sibling,
        _ => return Err(fail!(ERR_ROOT, "root {root} is negative")),
    };
    Ok(Arguments {
        collective,
        send: (from.buffer(), send),
        receive: (to.buffer(), receive),
        reducer,
        root,
    })
}

/// Runs a plan, or makes a request for it.
#[inline(always)]
fn submit<'k>(comm: &Comm, keep: &'k Keep, plan: Plan<'k>, form: Form) -> Result {
    match form {
        Form::Blocking => plan.run(comm),
        _ => Request::make(comm, keep, Work::Collective(&plan), form),
    }
}

/// One copy of [`submit`] for all the calls that have no code of their own.
#[inline(never)]
fn submit_any<'k>(comm: &Comm, keep: &'k Keep, plan: Plan<'k>, form: Form) -> Result {
    submit(comm, keep, plan, form)
}

#[inline(always)]
fn is_common<N: Integer>(form: Form) -> bool {
    !matches!(form, Form::Persistent(_)) && N::KIND == c_int::KIND
}

/// Room on the stack, if the call will be over before that is gone.
#[inline(always)]
fn spare<T>(room: &mut T, form: Form) -> Option<&mut T> {
    matches!(form, Form::Blocking).then_some(room)
}

#[inline(never)]
fn any_movement(
    collective: Collective,
    send: (Address, impl Side),
    receive: (Address, impl Side),
    root: c_int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    // As one array, both would be filled with zeros.
    let (keep, sent, received) = (Keep::new(), &mut Ranges::default(), &mut Ranges::default());
    let (comm, spare) = (comm.get()?, [spare(sent, form), spare(received, form)]);
    let arguments = arguments(collective, send, receive, None, root, comm)?;
    submit_any(comm, &keep, Plan::new(comm, &keep, spare, arguments)?, form)
}

#[inline(always)]
fn equal_movement<N: Integer>(
    collective: Collective,
    send: (Address, Equal),
    receive: (Address, Equal),
    root: c_int,
    handle: Handle<Comm>,
    form: Form,
) -> Result {
    if !is_common::<N>(form) {
        return any_movement(collective, send, receive, root, handle, form);
    }
    let (keep, comm, ranges) = (Keep::new(), handle.get()?, &mut Ranges::default());
    let arguments = arguments(collective, send, receive, None, root, comm)?;
    submit(comm, &keep, Plan::new(comm, &keep, [spare(ranges, form), None], arguments)?, form)
}

#[inline(never)]
fn any_reduction(
    collective: Collective,
    [from, to]: [Address; 2],
    count: i64,
    datatype: Type,
    op: Handle<Op>,
    root: c_int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (keep, operator) = (Keep::new(), &mut None);
    let reducer = op.get()?.reducer(&keep, spare(operator, form), datatype)?;
    let (comm, side) = (comm.get()?, Elements(count.count()?, datatype.get()?));
    let arguments = arguments(collective, (from, side), (to, side), Some(reducer), root, comm)?;
    submit_any(comm, &keep, Plan::new(comm, &keep, [None, None], arguments)?, form)
}

#[inline(always)]
fn equal_reduction<N: Integer>(
    collective: Collective,
    [from, to]: [Address; 2],
    count: i64,
    datatype: Type,
    op: Handle<Op>,
    root: c_int,
    handle: Handle<Comm>,
    form: Form,
) -> Result {
    let (comm, elements) = (handle.get()?, datatype.get()?);
    let Some(reducer) = op.get()?.common(elements).filter(|_| is_common::<N>(form)) else {
        return any_reduction(collective, [from, to], count, datatype, op, root, handle, form);
    };
    let (keep, side) = (Keep::new(), Elements(count.count()?, elements));
    let arguments = arguments(collective, (from, side), (to, side), Some(reducer), root, comm)?;
    submit(comm, &keep, Plan::new(comm, &keep, [None, None], arguments)?, form)
}

#[inline(always)]
pub(crate) fn barrier(comm: Handle<Comm>, form: Form) -> Result {
    equal_movement::<c_int>(Barrier, UNUSED, UNUSED, 0, comm, form)
}

#[inline(always)]
pub(crate) fn bcast<N: Integer>(
    buffer: Address,
    count: N,
    datatype: Type,
    root: c_int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    equal_movement::<N>(Bcast, UNUSED, (buffer, Equal(count.wide(), datatype)), root, comm, form)
}

macro_rules! equal_movements {
    ($($name:ident $collective:ident $($root:ident)?;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name<N: Integer>(
            from: Address, sent: N, send_type: Type, to: Address, received: N, receive_type: Type,
            $($root: c_int,)? comm: Handle<Comm>, form: Form,
        ) -> Result {
            let send = (from, Equal(sent.wide(), send_type));
            let receive = (to, Equal(received.wide(), receive_type));
            equal_movement::<N>($collective, send, receive, 0 $(+ $root)?, comm, form)
        }
    )*};
}

equal_movements! {
    gather Gather root;
    scatter Scatter root;
    allgather Allgather;
    alltoall Alltoall;
}

macro_rules! reductions {
    ($($name:ident $collective:ident $($root:ident)?;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name<N: Integer>(
            from: Address, to: Address, count: N, datatype: Type, op: Handle<Op>,
            $($root: c_int,)? handle: Handle<Comm>, form: Form,
        ) -> Result {
            let (count, root) = (count.wide(), 0 $(+ $root)?);
            equal_reduction::<N>($collective, [from, to], count, datatype, op, root, handle, form)
        }
    )*};
}

reductions! {
    reduce Reduce root;
    allreduce Allreduce;
    reduce_scatter_block ReduceScatterBlock;
    scan Scan;
    exscan Exscan;
}

pub(crate) fn reduce_scatter(
    from: Address,
    to: Address,
    counts: In<impl Integer>,
    datatype: Type,
    op: Handle<Op>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (keep, operator, ranges) = (Keep::new(), &mut None, &mut Ranges::default());
    let (comm, reducer) = (comm.get()?, op.get()?.reducer(&keep, spare(operator, form), datatype)?);
    let (datatype, own) = (datatype.get()?, counts.element(comm.rank())?.count()?);
    let (send, receive) = ((from, Shares(counts, datatype)), (to, Elements(own, datatype)));
    let arguments = arguments(ReduceScatter, send, receive, Some(reducer), 0, comm)?;
    submit_any(comm, &keep, Plan::new(comm, &keep, [spare(ranges, form), None], arguments)?, form)
}

pub(crate) fn gatherv<N: Integer>(
    from: Address,
    sent: N,
    send_type: Type,
    to: Address,
    counts: In<N>,
    offsets: In<impl Integer>,
    receive_type: Type,
    root: c_int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    any_movement(
        Gatherv,
        (from, Equal(sent.wide(), send_type)),
        (to, Varied(counts, offsets, receive_type)),
        root,
        comm,
        form,
    )
}

pub(crate) fn scatterv<N: Integer>(
    from: Address,
    counts: In<N>,
    offsets: In<impl Integer>,
    send_type: Type,
    to: Address,
    received: N,
    receive_type: Type,
    root: c_int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    any_movement(
        Scatterv,
        (from, Varied(counts, offsets, send_type)),
        (to, Equal(received.wide(), receive_type)),
        root,
        comm,
        form,
    )
}

pub(crate) fn allgatherv<N: Integer>(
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
    any_movement(
        Allgatherv,
        (from, Equal(sent.wide(), send_type)),
        (to, Varied(counts, offsets, receive_type)),
        0,
        comm,
        form,
    )
}

pub(crate) fn alltoallv<N: Integer, D: Integer>(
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
    any_movement(Alltoallv, (from, send), (to, receive), 0, comm, form)
}

pub(crate) fn alltoallw<N: Integer, D: Integer>(
    from: Address,
    sent: In<N>,
    send_offsets: In<D>,
    send_types: In<Type>,
    to: Address,
    received: In<N>,
    receive_offsets: In<D>,
    receive_types: In<Type>,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (send, receive) =
        (Typed(sent, send_offsets, send_types), Typed(received, receive_offsets, receive_types));
    any_movement(Alltoallw, (from, send), (to, receive), 0, comm, form)
}
