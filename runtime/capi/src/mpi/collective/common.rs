//! The blocking calls with equal blocks, which most programs spend their time in.
//!
//! Each has its plan and the runtime inlined into one function, which keeps only what its own
//! collective, the `SLOT`, needs. Before that come still smaller ones, for the two forms of a pair's
//! *brief* calls. They have no other outcome than success, so little has to stay in their registers.
//!
//! The two entries are not always inlined: every form of a call would get a copy, and discard it.

use scoll_core_types::Collective::{self, *};
use scoll_core_types::unlikely;
use scoll_runtime::scoll::shared::{IN_CHUNKS, IN_SLOTS};

use super::plan::plan;
use super::side::{Dense, Equal};
use super::{Type, any_movement, any_reduction};
use crate::mpi::buffer::Keep;
use crate::mpi::op::Reducer;
use crate::mpi::prelude::*;

type Buffer = (Address, Equal<i64>);

/// The compiler would keep a call's arguments in its best registers, in case the call is not brief.
#[inline(always)]
fn leave_in_memory<T>(arguments: &mut T) {
    std::hint::black_box(arguments);
}

#[inline(always)]
fn is_pair(comm: &Comm) -> bool {
    comm.size() == 2 && comm.remote_size().is_none()
}

#[inline(always)]
fn pair(handle: &Handle<Comm>) -> Option<&Comm> {
    handle.find().filter(|comm| is_pair(comm))
}

#[inline(always)]
fn brief_block(count: i64, unit: usize) -> Option<Dense> {
    let bytes = usize::try_from(count).ok()?.checked_mul(unit)?;
    (bytes <= IN_CHUNKS).then_some(Dense(bytes))
}

#[inline(always)]
fn brief((address, Equal(count, datatype)): Buffer) -> Option<(Address, Dense)> {
    Some((address, brief_block(count, datatype.find()?.dense_size()?)?))
}

#[inline]
pub(super) fn movement<const SLOT: u8>(
    send: Buffer,
    receive: Buffer,
    root: c_int,
    handle: Handle<Comm>,
) -> Result {
    let mut given = (send, receive, root, handle);
    leave_in_memory(&mut given);
    if brief_movement::<SLOT>(send, receive, root, handle).is_some() {
        return Ok(());
    }
    unlikely();
    let (send, receive, root, handle) = given;
    longer_movement::<SLOT>(send.0, send.1, receive.0, receive.1, root, handle)
}

#[inline(always)]
fn brief_movement<const SLOT: u8>(
    send: Buffer,
    receive: Buffer,
    root: c_int,
    handle: Handle<Comm>,
) -> Option<()> {
    let comm = pair(&handle)?;
    let ((from, sent), (to, received)) = match Collective::ALL[SLOT as usize] {
        Barrier => (Dense::UNUSED, Dense::UNUSED),
        Bcast => (Dense::UNUSED, brief(receive)?),
        _ => (brief(send)?, brief(receive)?),
    };
    if sent.0.max(received.0) <= IN_SLOTS {
        return try_brief::<SLOT, IN_SLOTS>((from, sent), (to, received), None, root, comm);
    }
    movement_in_chunks::<SLOT>(from, sent, to, received, root, comm)
}

#[inline(always)]
fn try_brief<const SLOT: u8, const FORM: usize>(
    send: (Address, Dense),
    receive: (Address, Dense),
    reducer: Option<Reducer<'_>>,
    root: c_int,
    comm: &Comm,
) -> Option<()> {
    // Its callers have seen to this, but the compiler has to know it here.
    if send.1.0.max(receive.1.0) > FORM || !is_pair(comm) {
        return None;
    }
    let (collective, keep) = (Collective::ALL[SLOT as usize], Keep::new());
    // In place, a reduce-scatter needs memory of its own for the result.
    if collective == ReduceScatterBlock && send.0.is(IN_PLACE) {
        return None;
    }
    plan(collective, (&keep, [None, None]), send, receive, reducer, root, comm)
        .ok()?
        .try_as::<SLOT, FORM>(comm)
}

#[inline(never)]
fn movement_in_chunks<const SLOT: u8>(
    from: Address,
    sent: Dense,
    to: Address,
    received: Dense,
    root: c_int,
    comm: &Comm,
) -> Option<()> {
    try_brief::<SLOT, IN_CHUNKS>((from, sent), (to, received), None, root, comm)
}

#[inline(never)]
fn longer_movement<const SLOT: u8>(
    from: Address,
    sent: Equal<i64>,
    to: Address,
    received: Equal<i64>,
    root: c_int,
    handle: Handle<Comm>,
) -> Result {
    let (comm, collective) = (handle.get()?, Collective::ALL[SLOT as usize]);
    let (send, receive) = ((from, sent), (to, received));
    if comm.remote_size().is_some() {
        return any_movement(collective, send, receive, root, handle, Form::Blocking);
    }
    let keep = Keep::new();
    plan(collective, (&keep, [None, None]), send, receive, None, root, comm)?.run_as::<SLOT>(comm)
}

#[inline]
pub(super) fn reduction<const SLOT: u8>(
    [from, to]: [Address; 2],
    count: i64,
    datatype: Type,
    op: Handle<Op>,
    root: c_int,
    handle: Handle<Comm>,
) -> Result {
    let mut given = (from, to, count, datatype, op, root, handle);
    leave_in_memory(&mut given);
    if brief_reduction::<SLOT>([from, to], count, datatype, op, root, handle).is_some() {
        return Ok(());
    }
    unlikely();
    let (from, to, count, datatype, op, root, handle) = given;
    longer_reduction::<SLOT>(from, to, count, datatype, op, root, handle)
}

#[inline(always)]
fn brief_reduction<const SLOT: u8>(
    [from, to]: [Address; 2],
    count: i64,
    datatype: Type,
    op: Handle<Op>,
    root: c_int,
    handle: Handle<Comm>,
) -> Option<()> {
    let (comm, datatype, op) = (pair(&handle)?, datatype.find()?, op.find()?);
    let reducer = Reducer::common(datatype, op)?;
    let block = brief_block(count, reducer.unit)?;
    if block.0 <= IN_SLOTS {
        return try_brief::<SLOT, IN_SLOTS>((from, block), (to, block), Some(reducer), root, comm);
    }
    reduction_in_chunks::<SLOT>(from, to, block, datatype, op, root, comm)
}

#[inline(never)]
fn reduction_in_chunks<const SLOT: u8>(
    from: Address,
    to: Address,
    block: Dense,
    datatype: &Datatype,
    op: &Op,
    root: c_int,
    comm: &Comm,
) -> Option<()> {
    let reducer = Reducer::common(datatype, op)?;
    try_brief::<SLOT, IN_CHUNKS>((from, block), (to, block), Some(reducer), root, comm)
}

#[inline(never)]
fn longer_reduction<const SLOT: u8>(
    from: Address,
    to: Address,
    count: i64,
    datatype: Type,
    op: Handle<Op>,
    root: c_int,
    handle: Handle<Comm>,
) -> Result {
    let (comm, collective) = (handle.get()?, Collective::ALL[SLOT as usize]);
    let reducer = Reducer::common(datatype.get()?, op.get()?);
    let Some(reducer) = reducer.filter(|_| comm.remote_size().is_none()) else {
        let form = Form::Blocking;
        return any_reduction(collective, [from, to], count, datatype, op, root, handle, form);
    };
    let (keep, side) = (Keep::new(), (count, reducer));
    plan(collective, (&keep, [None, None]), (from, side), (to, side), Some(reducer), root, comm)?
        .run_as::<SLOT>(comm)
}
