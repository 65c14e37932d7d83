//! Waits and tests on the caller's own variables.

use std::cell::Cell;
use std::ffi::c_int;

use scoll_runtime::Pod;
use scoll_runtime::scoll::active::{OneSided, Writers};
use scoll_runtime::scoll::{Span, SpanMut};
use scoll_runtime::symmetric::raw::Memory;

use super::constants::{CMP_EQ, CMP_GE, CMP_GT, CMP_LE, CMP_LT, CMP_NE};
use super::job::job;
use super::pointer::{Pointer, bytes};
use super::{Result, fail};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Wait,
    Test,
}

/// What the variables are compared with.
pub(super) enum Compared<T> {
    One(T),
    Each(Pointer),
}

/// The variables, their number, and the array that marks those to leave out.
type Variables = (Pointer, u64, Pointer);

struct Watched<T> {
    memory: &'static Memory,
    variables: Span<'static>,
    count: usize,
    status: Span<'static>,
    /// Whether a variable passes if it is less, equal or greater.
    passes: [bool; 3],
    one: Option<T>,
    each: Span<'static>,
}

impl<T: Pod + Ord> Watched<T> {
    fn new(
        (variables, count, status): Variables,
        comparison: c_int,
        compared: Compared<T>,
    ) -> Result<Self> {
        let (space, len) = (&job()?.space, bytes(count, size_of::<T>()));
        let passes = match comparison {
            CMP_EQ => [false, true, false],
            CMP_NE => [true, false, true],
            CMP_GT => [false, false, true],
            CMP_GE => [false, true, true],
            CMP_LT => [true, false, false],
            CMP_LE => [true, true, false],
            _ => return Err(fail!("cmp is {comparison}: use one of the SHMEM_CMP_ constants")),
        };
        variables.symmetric(space, "the variable", len)?;
        let (one, each) = match compared {
            Compared::One(value) => (Some(value), Span::EMPTY),
            Compared::Each(values) => (None, values.data("cmp_values", len)?),
        };
        let status = status
            .data("status", if status.is_null() { 0 } else { bytes(count, size_of::<c_int>()) })?;
        let variables = variables.data("the variable", len)?;
        Ok(Self {
            memory: &space.memory,
            variables,
            count: count as usize,
            status,
            passes,
            one,
            each,
        })
    }

    /// The indices that are not left out, round from `first`.
    fn indices(&self, first: usize) -> impl Iterator<Item = usize> {
        let all = (first..self.count).chain(0..first.min(self.count));
        all.filter(|&index| self.status.is_empty() || self.status.read::<c_int>(index) == 0)
    }

    /// The value of a variable, if it passes.
    fn look(&self, index: usize) -> Option<T> {
        let mut value = [T::zeroed()];
        self.memory.copy(
            SpanMut::new(&mut value),
            self.variables.clip(index * size_of::<T>()..usize::MAX),
        );
        let order = value[0].cmp(&self.one.unwrap_or_else(|| self.each.read(index)));
        self.passes[(order as i8 + 1) as usize].then_some(value[0])
    }

    /// Tries `find` once, or until it finds.
    fn search<R>(&self, mode: Mode, mut find: impl FnMut() -> Option<R>) -> Result<Option<R>> {
        let mut found = find();
        match mode {
            _ if found.is_some() => {}
            Mode::Test => self.memory.glance()?,
            Mode::Wait => self.memory.wait(Writers::Anyone, &mut || {
                found = find();
                found.is_some()
            })?,
        }
        Ok(found)
    }
}

#[inline(never)]
pub(super) fn until<T: Pod + Ord>(variable: Pointer, comparison: c_int, value: T) -> Result<T> {
    let watched = Watched::new((variable, 1, Pointer::NULL), comparison, Compared::One(value))?;
    Ok(watched.search(Mode::Wait, || watched.look(0))?.unwrap_or(value))
}

#[inline(never)]
pub(super) fn all<T: Pod + Ord>(
    mode: Mode,
    variables: Variables,
    comparison: c_int,
    compared: Compared<T>,
) -> Result<c_int> {
    let watched = Watched::new(variables, comparison, compared)?;
    for index in watched.indices(0) {
        if watched.search(mode, || watched.look(index))?.is_none() {
            return Ok(0);
        }
    }
    Ok(1)
}

/// Every variable that passes must be found sooner or later, so each search starts somewhere else.
fn somewhere(count: usize) -> usize {
    thread_local!(static STATE: Cell<u64> = const { Cell::new(0) });
    STATE.set(STATE.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
    ((u128::from(STATE.get()) * count as u128) >> 64) as usize
}

#[inline(never)]
pub(super) fn any<T: Pod + Ord>(
    mode: Mode,
    variables: Variables,
    comparison: c_int,
    compared: Compared<T>,
) -> Result<u64> {
    let watched = Watched::new(variables, comparison, compared)?;
    let first = somewhere(watched.count);
    let mode = if watched.indices(0).next().is_some() { mode } else { Mode::Test };
    let found = watched
        .search(mode, || watched.indices(first).find(|&index| watched.look(index).is_some()))?;
    Ok(found.map_or(u64::MAX, |index| index as u64))
}

#[inline(never)]
pub(super) fn some<T: Pod + Ord>(
    mode: Mode,
    variables: Variables,
    comparison: c_int,
    compared: Compared<T>,
    indices: Pointer,
) -> Result<u64> {
    let watched = Watched::new(variables, comparison, compared)?;
    let indices = indices.room("indices", bytes(variables.1, size_of::<usize>()))?;
    let mode = if watched.indices(0).next().is_some() { mode } else { Mode::Test };
    let found = watched.search(mode, || {
        let passing = watched.indices(0).filter(|&index| watched.look(index).is_some());
        passing.enumerate().inspect(|&(at, index)| indices.write(at, index)).last()
    })?;
    Ok(found.map_or(0, |(last, _)| last as u64 + 1))
}
