//! The collectives that a rank has in flight, which any of its threads may advance, and the memory
//! that calls borrow.
#![allow(unsafe_code)]

mod memory;
mod table;

use std::cell::{Cell, RefCell, RefMut};
use std::mem::transmute;
use std::panic::resume_unwind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

pub(crate) use memory::Memory;
use scoll::{Args, Call, Error, Result};
use table::{Table, drop_quietly};

use crate::sync::{BiasedGuard, BiasedLock};

/// What a team knows of its own calls. Only the thread that starts them uses it.
#[derive(Default)]
pub(crate) struct TeamCalls {
    /// Borrowed while a call is being made or started.
    entered: RefCell<()>,
    /// Its queue in the table, from its first non-blocking call on.
    queue: Cell<Option<usize>>,
    may_have_backlog: Cell<bool>,
    /// The number of its last call that owns its buffers.
    last_owned: Cell<Option<u32>>,
}

impl TeamCalls {
    /// Refuses any other call on the team until the result is dropped.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<RefMut<'_, ()>> {
        let nested = Error::Invalid("an operator cannot make calls on the team that runs it");
        self.entered.try_borrow_mut().map_err(|_| nested)
    }

    /// Whether a non-blocking call may be waiting to begin. No blocking one may overtake it.
    #[inline(always)]
    pub(crate) fn may_have_backlog(&self) -> bool {
        self.may_have_backlog.get()
    }
}

pub(crate) struct Requests {
    table: BiasedLock<Table>,
    /// Whether any call is unfinished, so that a program without requests takes no lock.
    is_busy: AtomicBool,
}

// SAFETY: calls may begin and be polled on any thread if their transport and region may be used
// there, and the runtime's may. The lock admits one thread at a time.
unsafe impl Send for Requests {}
// SAFETY: as for `Send`.
unsafe impl Sync for Requests {}

impl Requests {
    pub(crate) fn new(first_mismatch: Arc<OnceLock<Error>>) -> Self {
        Self { table: BiasedLock::new(Table::new(first_mismatch)), is_busy: AtomicBool::new(false) }
    }

    #[inline(always)]
    fn with_table<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        self.change(self.table.lock(), change)
    }

    #[inline(always)]
    fn change<R>(
        &self,
        mut table: BiasedGuard<'_, Table>,
        change: impl FnOnce(&mut Table) -> R,
    ) -> R {
        let result = change(&mut table);
        self.is_busy.store(table.is_busy(), Relaxed);
        // A user's destructor may do anything, so it runs without the lock, and its panic is kept
        // from a caller that may be about to record a key.
        if let Some(garbage) = table.take_garbage() {
            drop(table);
            drop_quietly(garbage);
        }
        result
    }

    /// Starts a call. Unless it has to wait for its turn it is polled, so that peers can go on with
    /// whatever needs no waiting here. Returns its key, unless it has already succeeded.
    ///
    /// # Safety
    /// All that `call` borrows stays valid and untouched until [`poll`](Self::poll) is ready for
    /// the key or it is [stopped](Self::stop). `calls` belongs to `team`. Before that moves or is
    /// dropped, [`remove_team`](Self::remove_team) is called.
    #[inline(always)]
    pub(crate) unsafe fn start(
        &self,
        team: &scoll::Team<'_>,
        calls: &TeamCalls,
        call: Call<'_>,
    ) -> Result<Option<usize>> {
        let mut args = team.check(call)?;
        team.enqueue(&mut args)?;
        // SAFETY: the caller keeps the team and the buffers for as long as the table holds them.
        let (team, args) = unsafe {
            let team = transmute::<&scoll::Team<'_>, &'static scoll::Team<'static>>(team);
            (team, transmute::<&Args<'_>, &Args<'static>>(&args))
        };
        Ok(self.with_table(|table| {
            let queue = calls.queue.get().unwrap_or_else(|| table.add_queue(team));
            calls.queue.set(Some(queue));
            let key = table.push(queue, args);
            calls.may_have_backlog.set(table.backlog_waits_for(queue).is_some());
            key
        }))
    }

    /// Advances a team's calls. If some have still not begun, returns the number of its oldest.
    pub(crate) fn advance_backlog(&self, calls: &TeamCalls) -> Option<u32> {
        let queue = calls.queue.get()?;
        let oldest = self.with_table(|table| {
            table.advance(queue);
            table.backlog_waits_for(queue)
        });
        calls.may_have_backlog.set(oldest.is_some());
        oldest
    }

    /// Lets the key of call number `sequence` stay valid after its team has gone.
    pub(crate) fn outlive_team(&self, key: usize, calls: &TeamCalls, sequence: u32) {
        calls.last_owned.set(Some(sequence));
        self.with_table(|table| table.outlive_team(key));
    }

    /// Advances a team's calls. If one that owns its buffers may be unfinished, returns the number
    /// of the team's oldest.
    pub(crate) fn advance_owned(&self, calls: &TeamCalls) -> Option<u32> {
        let (queue, last) = calls.queue.get().zip(calls.last_owned.get())?;
        let oldest = self.with_table(|table| {
            table.advance(queue);
            table.oldest(queue)
        });
        oldest.filter(|oldest| last.wrapping_sub(*oldest) as i32 >= 0)
    }

    /// Whether any call is unfinished.
    #[inline(always)]
    pub(crate) fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    /// Advances the calls of a few teams in turn, unless another thread is at the table.
    #[inline]
    pub(crate) fn progress(&self) {
        self.try_advance(Table::advance_some);
    }

    /// [`progress`](Self::progress) for all teams, as a thread needs before it sleeps.
    #[inline]
    pub(crate) fn progress_all(&self) {
        self.try_advance(Table::advance_all);
    }

    #[inline(always)]
    fn try_advance(&self, advance: fn(&mut Table)) {
        if self.is_busy.load(Relaxed) {
            self.advance_if_free(advance);
        }
    }

    #[inline(never)]
    fn advance_if_free(&self, advance: fn(&mut Table)) {
        self.table.try_lock().into_iter().for_each(|table| self.change(table, advance));
    }

    /// Advances calls, and reports on one. If that has succeeded, it is forgotten. If it panicked,
    /// on whichever thread, the panic goes on from here.
    pub(crate) fn poll(&self, key: usize) -> Poll<Result<()>> {
        let outcome = self.with_table(|table| table.poll(key));
        outcome.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Forgets a call, and returns its result. If it is unfinished, its team fails with `error`.
    pub(crate) fn stop(&self, key: usize, error: Error) -> Result<()> {
        self.with_table(|table| table.remove(key, error))
    }

    /// Gives up a key, and lets its call go on. `buffers` are dropped once that has ended.
    pub(crate) fn detach(&self, key: usize, buffers: Box<dyn Send>) {
        self.with_table(|table| table.detach(key, buffers));
    }

    /// Forgets a team, and any of its calls that were leaked.
    pub(crate) fn remove_team(&self, calls: &TeamCalls) {
        if let Some(queue) = calls.queue.take() {
            self.with_table(|table| table.remove_queue(queue));
        }
    }
}
