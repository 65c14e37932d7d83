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
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;

pub(crate) use memory::Memory;
use scoll::{Args, Call, Error, Result};
use table::Table;

use crate::sync::{lock, try_lock};

/// What a team knows of its own calls. Only the thread that starts them uses it.
#[derive(Default)]
pub(crate) struct TeamCalls {
    /// Borrowed while a call is being made or started.
    entered: RefCell<()>,
    /// Its queue in the table, from its first non-blocking call on.
    queue: Cell<Option<usize>>,
    may_have_backlog: Cell<bool>,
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
    table: Mutex<Table>,
    /// Whether any call is unfinished, so that a program without requests takes no lock.
    is_busy: AtomicBool,
}

// SAFETY: calls may begin and be polled on any thread if their transport and region may be used
// there, and the runtime's may. The mutex admits one thread at a time.
unsafe impl Send for Requests {}
// SAFETY: as for `Send`.
unsafe impl Sync for Requests {}

impl Requests {
    pub(crate) fn new(first_mismatch: Arc<OnceLock<Error>>) -> Self {
        Self { table: Mutex::new(Table::new(first_mismatch)), is_busy: AtomicBool::new(false) }
    }

    #[inline(always)]
    fn with_table<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        let mut table = lock(&self.table);
        let result = change(&mut table);
        self.is_busy.store(table.is_busy(), Relaxed);
        result
    }

    /// Starts a call. Unless it has to wait for its turn it is polled, so that peers can go on with
    /// whatever needs no waiting here. Returns its key, unless it has already succeeded.
    ///
    /// # Safety
    /// All that `call` borrows stays valid and untouched until [`poll`](Self::poll) is ready for
    /// the key or it is [removed](Self::remove). `calls` belongs to `team`. Before that moves or is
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

    /// Advances all calls, unless another thread is doing so.
    #[inline]
    pub(crate) fn progress(&self) {
        if self.is_busy.load(Relaxed)
            && let Some(mut table) = try_lock(&self.table)
        {
            table.advance_all();
            self.is_busy.store(table.is_busy(), Relaxed);
        }
    }

    /// Advances calls, and reports on one. If that has succeeded, it is forgotten. If it panicked,
    /// on whichever thread, the panic goes on from here.
    pub(crate) fn poll(&self, key: usize) -> Poll<Result<()>> {
        let outcome = self.with_table(|table| table.poll(key));
        outcome.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Forgets a call. If it is unfinished, that fails its team.
    pub(crate) fn remove(&self, key: usize) {
        self.with_table(|table| table.remove(key));
    }

    /// Forgets a team, and any of its calls that were leaked.
    pub(crate) fn remove_team(&self, calls: &TeamCalls) {
        if let Some(queue) = calls.queue.take() {
            self.with_table(|table| table.remove_queue(queue));
        }
    }
}
