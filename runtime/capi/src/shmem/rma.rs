//! Puts and gets. The non-blocking forms are the blocking ones, since a put returns as soon as its
//! data is on the way.

use std::ffi::c_int;

use scoll_runtime::Pod;
use scoll_runtime::scoll::active::{Atomic, OneSided, Strides};
use scoll_runtime::scoll::{Span, SpanMut};

use super::constants::{CTX_INVALID, SIGNAL_ADD, SIGNAL_SET};
use super::handle::Context;
use super::job::job;
use super::pointer::{Pointer, bytes};
use super::{Result, atomic, fail};

/// An array, and the distance of its elements.
pub(super) type Strided = (Pointer, i64);

/// The strides do not matter to fewer than two elements.
#[inline]
pub(super) fn strides(target: i64, source: i64, count: u64, element: usize) -> Result<Strides> {
    if count > 1 && target.min(source) < 1 {
        return Err(fail!("the strides are {target} and {source}, but must be at least 1"));
    }
    let [target, source] = [target, source].map(|stride| bytes(stride.max(1) as u64, element));
    Ok(Strides { element, source, target })
}

#[inline(never)]
fn put_data(context: Context, target: Pointer, data: Span<'_>, pe: c_int) -> Result {
    let job = job()?;
    let (pe, target) = (job.pe(context, pe)?, target.symmetric(&job.space, "dest", data.len())?);
    Ok(job.space.memory.put(pe, target.at, data)?)
}

#[inline(never)]
fn get_data(context: Context, room: SpanMut<'_>, source: Pointer, pe: c_int) -> Result {
    let job = job()?;
    let (pe, source) = (job.pe(context, pe)?, source.symmetric(&job.space, "source", room.len())?);
    Ok(job.space.memory.get(pe, source.at, room)?)
}

#[inline(never)]
pub(super) fn put(
    context: Context,
    target: Pointer,
    source: Pointer,
    count: u64,
    size: usize,
    pe: c_int,
) -> Result {
    put_data(context, target, source.data("source", bytes(count, size))?, pe)
}

#[inline(never)]
pub(super) fn get(
    context: Context,
    target: Pointer,
    source: Pointer,
    count: u64,
    size: usize,
    pe: c_int,
) -> Result {
    get_data(context, target.room("dest", bytes(count, size))?, source, pe)
}

pub(super) fn put_value<T: Pod>(context: Context, target: Pointer, value: T, pe: c_int) -> Result {
    put_data(context, target, Span::new(&[value]), pe)
}

pub(super) fn get_value<T: Pod>(context: Context, source: Pointer, pe: c_int) -> Result<T> {
    let mut value = [T::zeroed()];
    get_data(context, SpanMut::new(&mut value), source, pe).map(|()| value[0])
}

#[inline(never)]
pub(super) fn put_strided(
    context: Context,
    target: Strided,
    source: Strided,
    count: u64,
    size: usize,
    pe: c_int,
) -> Result {
    let (job, by, count) = (job()?, strides(target.1, source.1, count, size)?, count as usize);
    let to = target.0.symmetric(&job.space, "dest", by.extent(by.target, count))?.at;
    let data = source.0.data("source", by.extent(by.source, count))?;
    Ok(job.space.memory.put_strided(job.pe(context, pe)?, to, data, by, count)?)
}

#[inline(never)]
pub(super) fn get_strided(
    context: Context,
    target: Strided,
    source: Strided,
    count: u64,
    size: usize,
    pe: c_int,
) -> Result {
    let (job, by, count) = (job()?, strides(target.1, source.1, count, size)?, count as usize);
    let from = source.0.symmetric(&job.space, "source", by.extent(by.source, count))?.at;
    let room = target.0.room("dest", by.extent(by.target, count))?;
    Ok(job.space.memory.get_strided(job.pe(context, pe)?, from, room, by, count)?)
}

#[inline(never)]
pub(super) fn put_signal(
    context: Context,
    target: Pointer,
    source: Pointer,
    count: u64,
    size: usize,
    (word, value, how): (Pointer, u64, c_int),
    pe: c_int,
) -> Result {
    let operation = match how {
        SIGNAL_SET => Atomic::Swap(value),
        SIGNAL_ADD => Atomic::Add(value),
        _ => return Err(fail!("sig_op is {how}: use SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD")),
    };
    put(context, target, source, count, size, pe)?;
    fence(context)?;
    atomic::post(context, word, size_of::<u64>(), operation, pe)
}

pub(super) fn fence(context: Context) -> Result {
    Ok(if context == CTX_INVALID { Ok(()) } else { job()?.space.memory.fence() }?)
}

pub(super) fn quiet(context: Context) -> Result {
    Ok(if context == CTX_INVALID { Ok(()) } else { job()?.space.memory.quiet() }?)
}
