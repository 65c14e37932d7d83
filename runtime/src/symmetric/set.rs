//! Typed collectives on active sets.

use scoll::active::{Buffer, SetCall, Slot, Strides, SyncArray, Table};
use scoll::kernels::Reduction;

use super::Symmetric;
use super::copy::Staged;
use super::raw::Space;
use crate::{Operator, Pod, Result};

/// PEs that make collective calls on symmetric arrays, from [`Heap::set`](super::Heap::set) or
/// [`Heap::all`](super::Heap::all).
///
/// All members make the same calls in the same order. On any other PE the calls do nothing. A
/// target may be longer than a call needs. A call of no elements returns at once, but for
/// [`collect`](Self::collect).
#[derive(Clone, Copy)]
pub struct Set<'h> {
    space: &'h Space,
    table: &'h Table,
    sync: SyncArray,
    sync_words: usize,
}

impl<'h> Set<'h> {
    pub(super) fn new(
        space: &'h Space,
        table: &'h Table,
        sync: SyncArray,
        sync_words: usize,
    ) -> Self {
        Self { space, table, sync, sync_words }
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.table.set().size()
    }

    /// The caller's index among them, if it is one.
    pub fn index(&self) -> Option<usize> {
        self.table.index()
    }

    /// The name of the component that serves a slot, if the caller is a member.
    pub fn provider(&self, slot: Slot) -> Option<&'static str> {
        self.table.provider(slot)
    }

    fn run(&self, call: SetCall<'_>) -> Result<usize> {
        let (actual, expected) = (self.sync_words, call.slot().sync_words());
        if actual < expected {
            return Err(scoll::Error::Length { what: "the sync array", actual, expected }.into());
        }
        self.space.run(self.table, &call, self.sync)
    }

    fn run_on<'a, T: Pod>(
        &self,
        target: &Symmetric<'_, T>,
        source: &Symmetric<'_, T>,
        call: impl FnOnce(Buffer, Buffer) -> SetCall<'a>,
    ) -> Result<usize> {
        self.run(call(target.buffer_in(self.space)?, source.buffer_in(self.space)?))
    }

    /// Returns once all members have called it, and their earlier puts have arrived.
    pub fn barrier(&self) -> Result<()> {
        self.run(SetCall::Barrier).map(drop)
    }

    /// Copies the `source` of the index `root` into the `target` of every other member. The
    /// root's own target is not written.
    pub fn broadcast<T: Pod>(
        &self,
        target: &Symmetric<'_, T>,
        source: &Symmetric<'_, T>,
        root: usize,
    ) -> Result<()> {
        self.run_on(target, source, |target, source| SetCall::Broadcast {
            target,
            source,
            root,
            writes_root: false,
        })
        .map(drop)
    }

    /// Joins sources of one length in every `target`, in the order of the indices.
    pub fn fcollect<T: Pod>(
        &self,
        target: &Symmetric<'_, T>,
        source: &Symmetric<'_, T>,
    ) -> Result<()> {
        self.run_on(target, source, |target, source| SetCall::Fcollect { target, source }).map(drop)
    }

    /// [`fcollect`](Self::fcollect) for sources that start at one place but have any lengths.
    /// It returns their sum.
    pub fn collect<T: Pod>(
        &self,
        target: &Symmetric<'_, T>,
        source: &Symmetric<'_, T>,
    ) -> Result<usize> {
        let bytes =
            self.run_on(target, source, |target, source| SetCall::Collect { target, source })?;
        Ok(bytes / size_of::<T>().max(1))
    }

    /// Reduces the sources into every `target`, which may be the source itself. Unless an algorithm
    /// is forced, the order is `((0+1)+(2+3))+4`, so the bits are the same on every run.
    pub fn reduce<'a, T: Pod>(
        &self,
        target: &Symmetric<'_, T>,
        source: &Symmetric<'_, T>,
        op: impl Operator<'a, T>,
    ) -> Result<()> {
        let reduction = op.reduction();
        let row = match reduction {
            Reduction::Builtin(op, element) => Some((op, element)),
            Reduction::User(user) => user.stands_for(),
            _ => None,
        };
        let staged = Staged { kernel: self.space.kernel(reduction)?, row };
        let kernel = self.space.kernel(Reduction::User(&staged))?;
        self.run_on(target, source, |target, source| SetCall::Reduce { target, source, kernel })
            .map(drop)
    }

    /// Block j of the `source` of index i becomes block i of the `target` of index j. The source is
    /// one block for each member.
    pub fn alltoall<T: Pod>(
        &self,
        target: &Symmetric<'_, T>,
        source: &Symmetric<'_, T>,
    ) -> Result<()> {
        let (actual, size) = (source.len(), self.size());
        if !actual.is_multiple_of(size) {
            return Err(scoll::Error::Indivisible { what: "the source", actual, size }.into());
        }
        self.alltoall_strided((target, 1), (source, 1), actual / size)
    }

    /// [`alltoall`](Self::alltoall) with a stride for each array, and blocks of `count`: element l
    /// of block j lies at `stride * (j * count + l)`.
    pub fn alltoall_strided<T: Pod>(
        &self,
        target: (&Symmetric<'_, T>, usize),
        source: (&Symmetric<'_, T>, usize),
        count: usize,
    ) -> Result<()> {
        let element = size_of::<T>();
        let by = Strides {
            element,
            source: source.1.saturating_mul(element),
            target: target.1.saturating_mul(element),
        };
        self.run_on(target.0, source.0, |target, source| SetCall::Alltoall {
            target,
            source,
            count,
            by,
        })
        .map(drop)
    }
}

impl std::fmt::Debug for Set<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.table.set().fmt(f)
    }
}
