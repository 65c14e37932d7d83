//! Collectives, on teams and on active sets.

use std::ffi::c_int;

use scoll_runtime::scoll::active::{ActiveSet, Buffer, OneSided, SetCall, SyncArray};
use scoll_runtime::scoll::kernels::{ElementType, Op, Reduction};
use scoll_runtime::symmetric::raw::Space;

use super::handle::TeamHandle;
use super::job::job;
use super::pointer::{Pointer, bytes};
use super::rma::{Strided, strides};
use super::team::REFUSED;
use super::{Result, fail};

/// Who makes a call.
#[derive(Clone, Copy)]
pub(super) enum On {
    Team(TeamHandle),
    /// A triple and its `pSync`.
    Set([c_int; 3], Pointer),
}

/// What a function returns: a status, or nothing.
pub(super) trait Status {
    fn new(status: c_int) -> Self;
}

impl Status for c_int {
    fn new(status: c_int) -> Self {
        status
    }
}

impl Status for () {
    fn new(_: c_int) {}
}

/// `call` is given the number of members, and is not called on a PE that is none.
#[inline(always)]
fn run<S: Status>(
    on: On,
    call: impl FnOnce(&'static Space, usize) -> Result<SetCall<'static>>,
) -> Result<S> {
    let job = job()?;
    let space = &job.space;
    let (table, sync) = match on {
        On::Team(handle) => match job.team(handle)? {
            Some(team) => (&team.table, Ok(space.sync_of(team))),
            None => return Ok(S::new(REFUSED)),
        },
        On::Set([start, log_stride, size], sync) => (
            space.table(ActiveSet::new(
                start as isize,
                log_stride as isize,
                size as isize,
                space.memory.pes(),
            )?)?,
            Err(sync),
        ),
    };
    if table.index().is_some() {
        let call = call(space, table.set().size())?;
        let given = |sync: Pointer| sync.symmetric(space, "pSync", 8 * call.slot().sync_words());
        space.run(
            table,
            &call,
            sync.or_else(|sync| given(sync).map(|buffer| SyncArray::Given(buffer.at)))?,
        )?;
    }
    Ok(S::new(0))
}

/// A target with room for at least `needed` bytes, and a source of `len`.
#[inline(always)]
fn buffers(
    space: &Space,
    (target, needed): (Pointer, usize),
    (source, len): (Pointer, usize),
) -> Result<(Buffer, Buffer)> {
    Ok((
        target.symmetric(space, "dest", needed)?,
        Buffer { len, ..source.symmetric(space, "source", len)? },
    ))
}

#[inline(never)]
pub(super) fn barrier(on: On) -> Result {
    run(on, |_, _| Ok(SetCall::Barrier))
}

#[inline(never)]
pub(super) fn sync<S: Status>(on: On) -> Result<S> {
    run(on, |_, _| Ok(SetCall::Sync))
}

#[inline(never)]
pub(super) fn broadcast<S: Status>(
    on: On,
    target: Pointer,
    source: Pointer,
    count: u64,
    size: usize,
    root: c_int,
) -> Result<S> {
    run(on, |space, members| {
        let len = bytes(count, size);
        let root = usize::try_from(root)
            .map_err(|_| fail!("root {root} is out of range: use 0 to {}", members - 1))?;
        let (target, source) = buffers(space, (target, len), (source, len))?;
        Ok(SetCall::Broadcast { target, source, root, writes_root: matches!(on, On::Team(_)) })
    })
}

#[inline(never)]
pub(super) fn collect<S: Status>(
    on: On,
    target: Pointer,
    source: Pointer,
    count: u64,
    size: usize,
) -> Result<S> {
    run(on, |space, _| {
        let len = bytes(count, size);
        buffers(space, (target, len), (source, len))
            .map(|(target, source)| SetCall::Collect { target, source })
    })
}

#[inline(never)]
pub(super) fn fcollect<S: Status>(
    on: On,
    target: Pointer,
    source: Pointer,
    count: u64,
    size: usize,
) -> Result<S> {
    run(on, |space, members| {
        let (target, source) =
            buffers(space, (target, bytes(count, size * members)), (source, bytes(count, size)))?;
        Ok(SetCall::Fcollect { target, source })
    })
}

#[inline(never)]
pub(super) fn alltoall<S: Status>(
    on: On,
    target: Strided,
    source: Strided,
    count: u64,
    size: usize,
) -> Result<S> {
    run(on, |space, members| {
        let all = bytes(count, members);
        let by = strides(target.1, source.1, all as u64, size)?;
        let (target, source) = buffers(
            space,
            (target.0, by.extent(by.target, all)),
            (source.0, by.extent(by.source, all)),
        )?;
        Ok(SetCall::Alltoall { target, source, count: count as usize, by })
    })
}

#[inline(never)]
pub(super) fn reduce<S: Status>(
    on: On,
    target: Pointer,
    source: Pointer,
    count: u64,
    op: Op,
    element: ElementType,
) -> Result<S> {
    run(on, |space, _| {
        let len = bytes(count, element.size());
        let (target, source) = buffers(space, (target, len), (source, len))?;
        Ok(SetCall::Reduce {
            target,
            source,
            kernel: space.kernel(Reduction::Builtin(op, element))?,
        })
    })
}

#[inline(never)]
pub(super) fn to_all(
    on: On,
    target: Pointer,
    source: Pointer,
    count: c_int,
    op: Op,
    element: ElementType,
) -> Result {
    reduce(
        on,
        target,
        source,
        count.try_into().map_err(|_| fail!("the count {count} is negative"))?,
        op,
        element,
    )
}
