//! The collectives that a rank has in flight, which any of its threads may advance, and the memory
//! that calls borrow.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;

use scoll::{Args, Call, Error, Result, Running, Workspace};
use slab::Slab;

use crate::sync::{lock, try_lock};

/// The most non-blocking collectives that a rank can have unfinished.
const MAX_RUNNING: usize = 1024;
/// The most idle [`Memory`] that is kept for later calls.
const MAX_SPARE: usize = 16;

/// All that one call needs besides its buffers.
pub(crate) struct Memory {
    args: MaybeUninit<Args<'static>>,
    arena: [MaybeUninit<u8>; Workspace::TWO_LEVEL_ARENA_BYTES],
    scratch: Box<[u8]>,
}

impl Memory {
    #[cold]
    fn new(scratch_bytes: usize) -> Box<Self> {
        let (args, arena) = (MaybeUninit::uninit(), [MaybeUninit::uninit(); _]);
        Box::new(Self { args, arena, scratch: vec![0; scratch_bytes].into() })
    }

    #[inline(always)]
    pub(crate) fn workspace(&mut self) -> Workspace<'_> {
        Workspace { arena: &mut self.arena, scratch: &mut self.scratch }
    }
}

enum State {
    Running(Running<'static>, NonNull<Memory>),
    Finished(Result<()>),
}

#[derive(Default)]
struct Table {
    /// Each with the id of its team.
    calls: Slab<(u64, State)>,
    /// The keys of the unfinished ones, oldest first.
    running: Vec<usize>,
    first_mismatch: Arc<OnceLock<Error>>,
    #[allow(clippy::vec_box, reason = "a running call points into its memory")]
    spare: Vec<Box<Memory>>,
    scratch_bytes: usize,
}

pub(crate) struct Requests {
    table: Mutex<Table>,
    /// The length of `running`, so that a program without requests takes no lock.
    running: AtomicUsize,
}

// SAFETY: `Running` may move between threads if its transport and region may, and the runtime's
// do. The mutex admits one thread at a time.
unsafe impl Send for Requests {}
// SAFETY: as for `Send`.
unsafe impl Sync for Requests {}

impl Table {
    fn borrow_memory(&mut self) -> Box<Memory> {
        self.spare.pop().unwrap_or_else(|| Memory::new(self.scratch_bytes))
    }

    fn recycle(&mut self, memory: Box<Memory>) {
        if self.spare.len() < MAX_SPARE {
            self.spare.push(memory);
        }
    }

    /// Stops a call, if it is running.
    fn settle(&mut self, key: usize, result: Result<()>) {
        if let State::Running(..) = self.calls[key].1
            && let State::Running(running, memory) =
                std::mem::replace(&mut self.calls[key].1, State::Finished(result))
        {
            if let Err(error @ Error::Mismatch { .. }) = result {
                self.first_mismatch.get_or_init(|| error);
            }
            self.running.retain(|&other| other != key);
            drop(running);
            // SAFETY: `start` leaked this box, and the only borrower is gone.
            self.recycle(unsafe { Box::from_raw(memory.as_ptr()) });
        }
    }

    fn advance(&mut self, key: usize) -> bool {
        let State::Running(running, _) = &mut self.calls[key].1 else { return true };
        running.poll().map(|result| self.settle(key, result)).is_ready()
    }

    fn advance_all(&mut self) {
        let mut at = 0;
        while let Some(&key) = self.running.get(at) {
            at += usize::from(!self.advance(key));
        }
    }

    /// See [`Requests::poll`].
    #[inline(always)]
    fn poll(&mut self, key: usize) -> Poll<Result<()>> {
        self.advance_all();
        match self.calls[key].1 {
            State::Finished(Ok(())) => {
                self.calls.remove(key);
                Poll::Ready(Ok(()))
            }
            State::Finished(failed) => Poll::Ready(failed),
            State::Running(..) => Poll::Pending,
        }
    }
}

impl Requests {
    pub(crate) fn new(scratch_bytes: usize, first_mismatch: Arc<OnceLock<Error>>) -> Self {
        let table = Mutex::new(Table { first_mismatch, scratch_bytes, ..Table::default() });
        Self { table, running: AtomicUsize::new(0) }
    }

    #[inline(always)]
    fn with_table<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        let mut table = lock(&self.table);
        let result = change(&mut table);
        self.running.store(table.running.len(), Relaxed);
        result
    }

    pub(crate) fn borrow_memory(&self) -> Box<Memory> {
        self.with_table(Table::borrow_memory)
    }

    pub(crate) fn return_memory(&self, memory: Box<Memory>) {
        self.with_table(|table| table.recycle(memory));
    }

    /// Starts a call and polls it, so that peers can go on with whatever needs no waiting here.
    /// Returns its key, unless it has already succeeded.
    ///
    /// # Safety
    /// All that `call` borrows stays valid and untouched until [`poll`](Self::poll) is ready for
    /// the key or it is [removed](Self::remove). Before `team` moves or is dropped,
    /// [`remove_team`](Self::remove_team) is called.
    #[inline(always)]
    pub(crate) unsafe fn start(
        &self,
        team: &scoll::Team<'_>,
        call: Call<'_>,
    ) -> Result<Option<usize>> {
        let args = team.check(call)?;
        self.with_table(|table| {
            if table.running.len() >= MAX_RUNNING {
                return Err(Error::Capacity {
                    what: "non-blocking collectives in flight",
                    limit: MAX_RUNNING,
                });
            }
            let memory = NonNull::from(Box::leak(table.borrow_memory()));
            // SAFETY: `settle` drops the call before it takes the memory back, and the caller keeps
            // the team and the buffers for as long, so the lifetimes may be erased.
            let started = unsafe {
                let team = &*std::ptr::from_ref(team).cast::<scoll::Team<'static>>();
                let Memory { args: place, arena, scratch } = &mut *memory.as_ptr();
                team.start(
                    place.write(std::mem::transmute::<Args<'_>, Args<'static>>(args)),
                    Workspace { arena, scratch },
                )
            };
            // SAFETY: the box was leaked above, and a call that did not start borrows nothing.
            let running = started
                .inspect_err(|_| table.recycle(unsafe { Box::from_raw(memory.as_ptr()) }))?;
            let key = table.calls.insert((team.spec().id, State::Running(running, memory)));
            table.running.push(key);
            Ok((!matches!(table.poll(key), Poll::Ready(Ok(())))).then_some(key))
        })
    }

    /// Advances all calls, unless another thread is doing so.
    #[inline]
    pub(crate) fn progress(&self) {
        if self.running.load(Relaxed) != 0
            && let Some(mut table) = try_lock(&self.table)
        {
            table.advance_all();
            self.running.store(table.running.len(), Relaxed);
        }
    }

    /// Advances all calls, and reports on one. If that has succeeded, it is forgotten.
    pub(crate) fn poll(&self, key: usize) -> Poll<Result<()>> {
        self.with_table(|table| table.poll(key))
    }

    /// Forgets a call. If it is unfinished, that fails its team.
    pub(crate) fn remove(&self, key: usize) {
        self.with_table(|table| {
            table.settle(key, Err(Error::Abandoned));
            table.calls.remove(key);
        });
    }

    /// Forgets the calls of a team that were leaked.
    pub(crate) fn remove_team(&self, id: u64) {
        let of_team = |table: &mut Table| {
            table.calls.iter().find(|(_, (team, _))| *team == id).map(|(key, _)| key)
        };
        while let Some(key) = self.with_table(of_team) {
            self.remove(key);
        }
    }
}
