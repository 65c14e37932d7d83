//! The collectives, in all their forms.
//!
//! The blocking calls with equal blocks, which programs spend most time in, have the plan and the
//! runtime inlined, so that each keeps only what its own collective needs. The rest share one copy.

pub(crate) mod neighbor;
mod plan;
mod side;

pub(super) use plan::Plan;
use plan::plan;
use scoll_core_types::Collective::{self, *};
use side::{Equal, FewRanges, Shares, Side, Spare, Typed, UNUSED, Varied};

use super::buffer::Keep;
use super::op::Reducer;
use super::prelude::*;
use super::request::Job;

type Type = Handle<Datatype>;

#[inline(never)]
fn submit<'k>(comm: Handle<Comm>, keep: &'k Keep, plan: Plan<'k>, form: Form) -> Result {
    match form {
        Form::Blocking => plan.run(comm.get()?),
        Form::Nonblocking(made) => Request::launch_collective(comm, keep, plan, made),
        Form::Persistent(made) => Request::prepare(comm, keep, Job::Collective(plan.into()), made),
    }
}

#[inline(always)]
fn is_common<N: Integer>(form: Form) -> bool {
    matches!(form, Form::Blocking) && N::KIND == c_int::KIND
}

#[inline(always)]
fn spare(ranges: &mut FewRanges, form: Form) -> Spare<'_> {
    matches!(form, Form::Blocking).then_some(ranges)
}

#[inline(never)]
fn any_movement(
    collective: Collective,
    send: (Address, impl for<'k> Side<'k>),
    receive: (Address, impl for<'k> Side<'k>),
    root: c_int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    // As one array, both would be filled with zeros.
    let (keep, sent, received) = (Keep::new(), &mut FewRanges::new(), &mut FewRanges::new());
    let spare = [spare(sent, form), spare(received, form)];
    let plan = plan(collective, (&keep, spare), send, receive, None, root, comm.get()?)?;
    submit(comm, &keep, plan, form)
}

#[inline(always)]
fn equal_movement<N: Integer>(
    collective: Collective,
    send: (Address, Equal<i64>),
    receive: (Address, Equal<i64>),
    root: c_int,
    handle: Handle<Comm>,
    form: Form,
) -> Result {
    if !is_common::<N>(form) {
        return any_movement(collective, send, receive, root, handle, form);
    }
    let (keep, comm) = (Keep::new(), handle.get()?);
    plan(collective, (&keep, [None, None]), send, receive, None, root, comm)?.run(comm)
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
    let keep = Keep::new();
    let side = (count, Reducer::new(&keep, op, datatype)?);
    submit(
        comm,
        &keep,
        plan(
            collective,
            (&keep, [None, None]),
            (from, side),
            (to, side),
            Some(side.1),
            root,
            comm.get()?,
        )?,
        form,
    )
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
    if is_common::<N>(form)
        && let Some(reducer) = Reducer::common(datatype.get()?, op.get()?)
    {
        let (keep, side, comm) = (Keep::new(), (count, reducer), handle.get()?);
        let memory = (&keep, [None, None]);
        return plan(collective, memory, (from, side), (to, side), Some(reducer), root, comm)?
            .run(comm);
    }
    any_reduction(collective, [from, to], count, datatype, op, root, handle, form)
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
    let (keep, rank) = (Keep::new(), comm.get()?.rank());
    let (reducer, own) = (Reducer::new(&keep, op, datatype)?, counts.slice(rank + 1)?[rank]);
    let (send, receive) = ((from, Shares(counts, reducer)), (to, (own, reducer)));
    let ranges = &mut FewRanges::new();
    let memory = (&keep, [spare(ranges, form), None]);
    let plan = plan(ReduceScatter, memory, send, receive, Some(reducer), 0, comm.get()?)?;
    submit(comm, &keep, plan, form)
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
        (from, Equal(sent, send_type)),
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
        (to, Equal(received, receive_type)),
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
        (from, Equal(sent, send_type)),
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
