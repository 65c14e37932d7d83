//! Atomic operations, and the locks that are made of them.

use std::ffi::c_int;

use scoll_runtime::Pod;
use scoll_runtime::scoll::active::{Atomic, OneSided, Word};
use scoll_runtime::scoll::{Span, SpanMut};
use scoll_runtime::symmetric::raw::{Memory, Space};

use super::handle::Context;
use super::job::job;
use super::pointer::Pointer;
use super::{Result, fail};

/// The bits of a value of four or eight bytes.
#[inline]
pub(super) fn bits<T: Pod>(value: T) -> u64 {
    let value = [value];
    if size_of::<T>() == 4 {
        Span::new(&value).read::<u32>(0).into()
    } else {
        Span::new(&value).read(0)
    }
}

#[inline]
fn store(room: SpanMut<'_>, bits: u64) {
    if room.len() == 4 { room.write(0, bits as u32) } else { room.write(0, bits) }
}

#[inline]
fn word(space: &Space, target: Pointer, size: usize) -> Result<Word> {
    let at = target.symmetric(space, "the target", size)?.at;
    Ok(if size == 4 { Word::Narrow(at) } else { Word::Wide(at) })
}

#[inline(never)]
fn fetch_bits(
    context: Context,
    target: Pointer,
    size: usize,
    operation: Atomic,
    pe: c_int,
) -> Result<u64> {
    let job = job()?;
    Ok(job.space.memory.atomic(job.pe(context, pe)?, word(&job.space, target, size)?, operation)?)
}

pub(super) fn fetch<T: Pod>(
    context: Context,
    target: Pointer,
    operation: Atomic,
    pe: c_int,
) -> Result<T> {
    let mut old = [T::zeroed()];
    store(SpanMut::new(&mut old), fetch_bits(context, target, size_of::<T>(), operation, pe)?);
    Ok(old[0])
}

#[inline(never)]
pub(super) fn fetch_into(
    context: Context,
    old: Pointer,
    target: Pointer,
    size: usize,
    operation: Atomic,
    pe: c_int,
) -> Result {
    let room = old.room("fetch", size)?;
    fetch_bits(context, target, size, operation, pe).map(|old| store(room, old))
}

#[inline(never)]
pub(super) fn post(
    context: Context,
    target: Pointer,
    size: usize,
    operation: Atomic,
    pe: c_int,
) -> Result {
    let job = job()?;
    Ok(job.space.memory.post(job.pe(context, pe)?, word(&job.space, target, size)?, operation)?)
}

pub(super) fn fetch_signal(signal: Pointer) -> Result<u64> {
    let space = &job()?.space;
    Ok(space.memory.load(word(space, signal, 8)?)?)
}

/// A ticket lock, so PEs get it in the order in which they ask. It is one PE's copy of the word:
/// the upper half counts the tickets drawn, and the lower those that have been served.
struct Lock {
    memory: &'static Memory,
    home: usize,
    word: Word,
}

const TICKET: u64 = 1 << 32;

fn halves(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

impl Lock {
    fn new(lock: Pointer) -> Result<Self> {
        let space = &job()?.space;
        let at = lock.symmetric(space, "the lock", 8)?.at;
        Ok(Self { memory: &space.memory, home: at / 8 % space.memory.pes(), word: Word::Wide(at) })
    }

    fn apply(&self, operation: Atomic) -> Result<u64> {
        Ok(self.memory.atomic(self.home, self.word, operation)?)
    }
}

pub(super) fn set_lock(lock: Pointer) -> Result {
    let lock = Lock::new(lock)?;
    let (ticket, served) = halves(lock.apply(Atomic::Add(TICKET))?);
    let mut seen = Ok(served);
    if served != ticket {
        lock.memory.poll(&mut || {
            seen = lock.apply(Atomic::Fetch).map(|word| halves(word).1);
            seen.as_ref().map_or(true, |&served| served == ticket)
        })?;
    }
    seen.map(drop)
}

pub(super) fn test_lock(lock: Pointer) -> Result<c_int> {
    let lock = Lock::new(lock)?;
    let word = lock.apply(Atomic::Fetch)?;
    let (drawn, served) = halves(word);
    if drawn == served && lock.apply(Atomic::CompareSwap(word, word.wrapping_add(TICKET)))? == word
    {
        return Ok(0);
    }
    Ok(lock.memory.glance().map(|()| 1)?)
}

pub(super) fn clear_lock(lock: Pointer) -> Result {
    let lock = Lock::new(lock)?;
    lock.memory.quiet()?;
    let step = match halves(lock.apply(Atomic::Fetch)?) {
        (drawn, served) if drawn == served => return Err(fail!("the lock is not set")),
        // The lower half wraps with no carry into the upper.
        (_, u32::MAX) => 1u64.wrapping_sub(TICKET),
        _ => 1,
    };
    lock.apply(Atomic::Add(step)).map(drop)
}
