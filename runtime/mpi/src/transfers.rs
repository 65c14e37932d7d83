//! Several sends and receives that are waited for together.
#![allow(unsafe_code)]

use scoll_runtime::raw::{SharedTeam, Transfer};
use smallvec::SmallVec;

use crate::status::completion;
use crate::{Completion, Status};

/// Transfers in flight on one team. Dropping it early abandons them.
pub(crate) struct Transfers<'c> {
    team: &'c SharedTeam,
    /// There is room for a halo in three dimensions without the heap.
    list: SmallVec<[Transfer; 16]>,
    /// How many at the front are known to be done.
    done: usize,
}

impl<'c> Transfers<'c> {
    #[inline(always)]
    pub(crate) fn new(team: &'c SharedTeam) -> Self {
        Self { team, list: SmallVec::new(), done: 0 }
    }

    /// # Safety
    /// The team has posted it, and nothing else finishes or abandons it.
    #[inline(always)]
    pub(crate) unsafe fn add(&mut self, transfer: Option<Transfer>) {
        if let Some(transfer) = transfer {
            self.list.push(transfer);
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// The first that is not done.
    pub(crate) fn awaited(&mut self) -> Option<Transfer> {
        self.done += self.list[self.done..].iter().take_while(|it| self.team.is_done(**it)).count();
        self.list.get(self.done).copied()
    }

    /// Waits for all. Gives the status of the last, and the first error.
    #[inline(never)]
    pub(crate) fn finish(&mut self) -> Completion {
        let (mut status, mut first) = (Status::Empty, Ok(()));
        self.done = 0;
        for transfer in self.list.drain(..) {
            // SAFETY: the promise that `add` was given.
            let (last, result) = completion(unsafe { self.team.finish(transfer) });
            (status, first) = (last, first.and(result));
        }
        (status, first)
    }
}

impl Drop for Transfers<'_> {
    #[inline]
    fn drop(&mut self) {
        for &transfer in &self.list {
            // SAFETY: the promise that `add` was given.
            unsafe { release(self.team, transfer) };
        }
    }
}

/// Ends a transfer without waiting, whatever has become of it.
///
/// # Safety
/// `team` has posted it, and nothing else finishes or abandons it.
#[cold]
pub(crate) unsafe fn release(team: &SharedTeam, transfer: Transfer) {
    // SAFETY: the caller's promise.
    unsafe {
        if team.is_done(transfer) { drop(team.finish(transfer)) } else { team.abandon(transfer) }
    }
}
