//! The collectives, in all their forms.
//!
//! Each common call has all of this and of the runtime inlined into one function, which keeps only
//! what its own collective, the `SLOT`, needs. The rest share one copy.

pub(crate) mod neighbor;
mod side;

use scoll_core_types::Collective::{self, *};
use scoll_core_types::{Span, SpanMut};
use scoll_runtime::raw::NO_SLOT;
use scoll_runtime::{Call, Root};

use super::buffer::Keep;
use super::op::Reducer;
use super::prelude::*;
use super::request::Job;
use side::{Equal, FewRanges, Shares, Side, Spare, Typed, UNUSED, Varied};

type Type = Handle<Datatype>;

/// A call, and a copy that finishes it.
#[derive(Clone, Copy)]
pub(super) struct Plan<'k> {
    pub(super) call: Call<'k>,
    /// MPI wants the result of a reduce-scatter in place at the front, which is input until the end.
    to_front: Option<(SpanMut<'k>, Span<'k>)>,
}

impl Plan<'_> {
    #[inline(always)]
    fn run_as<const SLOT: u8>(self, comm: &Comm) -> Result {
        comm.team()?.run_as::<SLOT>(self.call)?;
        self.finish();
        Ok(())
    }

    #[inline(always)]
    pub(super) fn finish(&self) {
        if let Some((front, block)) = self.to_front {
            front.copy_from(block);
        }
    }
}

#[inline(always)]
fn checked_root(root: c_int, is_between: bool) -> Result<Root> {
    match root {
        0.. => Ok(Root::Rank(root as usize)),
        ROOT if is_between => Ok(Root::Here),
        PROC_NULL if is_between => Ok(Root::Sibling),
        _ => Err(fail!(ERR_ROOT, "root {root} is negative")),
    }
}

#[inline(always)]
fn plan<'k>(
    collective: Collective,
    (keep, [spare_sent, spare_received]): (&'k Keep, [Spare<'k>; 2]),
    (from, send): (Address, impl Side<'k>),
    (to, receive): (Address, impl Side<'k>),
    reducer: Option<Reducer<'k>>,
    root: c_int,
    comm: &Comm,
) -> Result<Plan<'k>> {
    let (rank, size, remote) = (comm.rank(), comm.size(), comm.remote_size());
    let root = checked_root(root, remote.is_some())?;
    let is_root = root == if remote.is_some() { Root::Here } else { Root::Rank(rank) };
    // The blocks in each buffer, if it is used.
    let (one, all) = (Some(1), Some(remote.unwrap_or(size)));
    let member = one.filter(|_| matches!(root, Root::Rank(_)));
    let (sent, received) = match collective {
        Barrier => (None, None),
        Bcast => (None, one.filter(|_| root != Root::Sibling)),
        Reduce => (member, one.filter(|_| is_root)),
        Gather | Gatherv => (member, all.filter(|_| is_root)),
        Scatter | Scatterv => (all.filter(|_| is_root), member),
        Allgather | Allgatherv => (one, all),
        Alltoall | Alltoallv | Alltoallw => (all, all),
        ReduceScatter | ReduceScatterBlock => (Some(size), one),
        _ => (one, one),
    };
    let unit = reducer.map_or(1, |reducer| reducer.unit);
    let (scatters, mut to_front) = (matches!(collective, Scatter | Scatterv), None);
    // Rank 0 of an exclusive scan need not have an output. Neither call in place writes it.
    let has_no_output =
        scatters && to.is(IN_PLACE) || collective == Exscan && to.is(0) && rank == 0;
    let call = match (sent, received) {
        (Some(sent), _) if has_no_output && remote.is_none() => {
            let (buffer, blocks) = send.describe_in(spare_sent, keep, from, sent)?;
            Call::untyped(collective, unit, buffer).with_input_blocks(blocks)
        }
        (Some(sent), Some(_))
            if from.is(IN_PLACE) && matches!(collective, ReduceScatter | ReduceScatterBlock) =>
        {
            let (buffer, blocks) = send.describe(keep, to, sent)?;
            let len = buffer.len() / sent;
            let block = blocks
                .get(rank)
                .map_or(rank * len..(rank + 1) * len, |own| own.start * unit..own.end * unit);
            let call = match block.start {
                0 => Call::untyped(collective, unit, buffer),
                _ => {
                    let result = keep.room(block.len())?;
                    to_front = Some((buffer, *result));
                    Call::untyped(collective, unit, result).with_input(*buffer)
                }
            };
            call.with_input_blocks(blocks)
        }
        (Some(_), Some(received)) if from.is(IN_PLACE) && !scatters => {
            let (buffer, blocks) = receive.describe_in(spare_received, keep, to, received)?;
            Call::untyped(collective, unit, buffer).with_output_blocks(blocks)
        }
        _ => {
            let (output, output_blocks) = match received {
                Some(blocks) => receive.describe_in(spare_received, keep, to, blocks)?,
                None => (SpanMut::EMPTY, &[][..]),
            };
            let (input, input_blocks) = match sent {
                Some(blocks) => send.describe_in(spare_sent, keep, from, blocks)?,
                None => (SpanMut::EMPTY, &[][..]),
            };
            let call = Call::untyped(collective, unit, output).with_output_blocks(output_blocks);
            call.with_input(*input).with_input_blocks(input_blocks)
        }
    };
    let call = match reducer {
        Some(reducer) => call.with_reduction(reducer.reduction),
        None => call,
    };
    Ok(Plan { call: call.with_root(root), to_front })
}

#[inline(never)]
fn submit<'k>(comm: Handle<Comm>, keep: &'k Keep, plan: Plan<'k>, form: Form) -> Result {
    match form {
        Form::Blocking => plan.run_as::<NO_SLOT>(comm.get()?),
        _ => Request::submit(comm, keep, Job::Collective(plan.into()), form),
    }
}

#[inline(always)]
fn is_common<N: Integer>(form: Form) -> bool {
    matches!(form, Form::Blocking) && N::KIND == c_int::KIND
}

#[inline(never)]
fn movement(
    collective: Collective,
    send: (Address, impl for<'k> Side<'k>),
    receive: (Address, impl for<'k> Side<'k>),
    root: c_int,
    comm: Handle<Comm>,
    form: Form,
) -> Result {
    let (keep, mut ranges) = (Keep::new(), [const { FewRanges::new() }; 2]);
    let spare = ranges.each_mut().map(|ranges| matches!(form, Form::Blocking).then_some(ranges));
    let plan = plan(collective, (&keep, spare), send, receive, None, root, comm.get()?)?;
    submit(comm, &keep, plan, form)
}

#[inline(always)]
fn equal_movement<N: Integer, const SLOT: u8>(
    send: (Address, Equal<i64>),
    receive: (Address, Equal<i64>),
    root: c_int,
    handle: Handle<Comm>,
    form: Form,
) -> Result {
    if !is_common::<N>(form) {
        return movement(Collective::ALL[SLOT as usize], send, receive, root, handle, form);
    }
    common_movement::<SLOT>(send, receive, root, handle)
}

/// Were it always inlined, every form of the call would get a copy, only to discard it.
#[inline]
fn common_movement<const SLOT: u8>(
    send: (Address, Equal<i64>),
    receive: (Address, Equal<i64>),
    root: c_int,
    handle: Handle<Comm>,
) -> Result {
    let (comm, collective) = (handle.get()?, Collective::ALL[SLOT as usize]);
    if comm.remote_size().is_some() {
        return movement(collective, send, receive, root, handle, Form::Blocking);
    }
    let keep = Keep::new();
    plan(collective, (&keep, [None, None]), send, receive, None, root, comm)?.run_as::<SLOT>(comm)
}

#[inline]
fn common_reduction<const SLOT: u8>(
    [from, to]: [Address; 2],
    count: i64,
    datatype: Type,
    op: Handle<Op>,
    root: c_int,
    handle: Handle<Comm>,
) -> Result {
    let (comm, collective) = (handle.get()?, Collective::ALL[SLOT as usize]);
    let Some(reducer) = Reducer::common(op, datatype)?.filter(|_| comm.remote_size().is_none())
    else {
        return reduction(
            collective,
            [from, to],
            count,
            datatype,
            op,
            root,
            handle,
            Form::Blocking,
        );
    };
    let (keep, side) = (Keep::new(), (count, reducer));
    plan(collective, (&keep, [None, None]), (from, side), (to, side), Some(reducer), root, comm)?
        .run_as::<SLOT>(comm)
}

#[inline(never)]
fn reduction(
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
pub(crate) fn barrier(comm: Handle<Comm>, form: Form) -> Result {
    equal_movement::<c_int, { Barrier as u8 }>(UNUSED, UNUSED, 0, comm, form)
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
    equal_movement::<N, { Bcast as u8 }>(
        UNUSED,
        (buffer, Equal(count.wide(), datatype)),
        root,
        comm,
        form,
    )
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
            equal_movement::<N, { $collective as u8 }>(send, receive, 0 $(+ $root)?, comm, form)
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
            if !is_common::<N>(form) {
                return reduction($collective, [from, to], count, datatype, op, root, handle, form);
            }
            common_reduction::<{ $collective as u8 }>([from, to], count, datatype, op, root, handle)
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
    submit(
        comm,
        &keep,
        plan(ReduceScatter, (&keep, [None, None]), send, receive, Some(reducer), 0, comm.get()?)?,
        form,
    )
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
    movement(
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
    movement(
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
    movement(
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
    movement(Alltoallv, (from, send), (to, receive), 0, comm, form)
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
    movement(Alltoallw, (from, send), (to, receive), 0, comm, form)
}
