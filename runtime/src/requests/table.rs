//! A rank's unfinished non-blocking collectives, in a queue for each team.
//!
//! Only the oldest few calls of a team *run*: they hold memory and are polled. The others are its
//! *backlog*, and cost only their arguments. The oldest call always runs, and no call needs a later
//! one, so holding calls back cannot deadlock.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use scoll::{Args, Error, Result, Running, Team, Workspace};
use slab::Slab;

use super::Memory;

/// The most calls that run at once on a team whose calls can overlap.
const MAX_RUNNING: usize = 16;
/// The most idle [`Memory`] that is kept for later calls.
const MAX_SPARE: usize = MAX_RUNNING;
/// How many other teams advance along with the one that is asked about. A bound keeps the cost of
/// starting a call on each of many teams linear.
const OTHER_TEAMS: usize = 8;

/// How a call ended: with its result, or with a panic that its owner is to resume.
pub(super) type Outcome = Result<Result<()>, Box<dyn Any + Send>>;

/// A call that has begun, with the memory that it points into.
struct Begun {
    running: Running<'static>,
    memory: NonNull<Memory>,
    sequence: u32,
}

/// The calls of one team, oldest first, each with its key.
struct Queue {
    team: &'static Team<'static>,
    /// The most calls that run at once.
    window: usize,
    running: VecDeque<(usize, Begun)>,
    backlog: VecDeque<(usize, Args<'static>)>,
    /// The number of keys that belong to it, finished or not.
    keys: usize,
    /// Its index in [`Table::busy`].
    busy_at: Option<usize>,
}

struct Entry {
    queue: usize,
    outcome: Option<Outcome>,
}

/// Memory for the calls that run.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "a running call points into its memory")]
struct Pool(Vec<Box<Memory>>);

#[derive(Default)]
pub(super) struct Table {
    entries: Slab<Entry>,
    queues: Slab<Queue>,
    /// The queues that have unfinished calls.
    busy: Vec<usize>,
    /// The index in `busy` of the queue that last advanced along with another.
    cursor: usize,
    pool: Pool,
    first_mismatch: Arc<OnceLock<Error>>,
}

impl Pool {
    /// Begins a call and polls it once. Returns it if it is unfinished.
    #[inline(always)]
    fn begin(&mut self, team: &'static Team<'_>, args: &Args<'static>) -> Result<Begun, Outcome> {
        let memory = self.0.pop().unwrap_or_else(|| Memory::new(team.spec().scratch_bytes));
        let memory = NonNull::from(Box::leak(memory));
        // SAFETY: `end` drops the call before it takes the memory back. The team's calls are
        // enqueued, and begin in their order under the table's lock.
        let begin = || unsafe {
            let Memory { args: place, arena, scratch } = &mut *memory.as_ptr();
            team.begin(place.write(*args), Workspace { arena, scratch })
        };
        let outcome = match catch_unwind(AssertUnwindSafe(begin)) {
            Ok(Ok(running)) => {
                let mut call = Begun { running, memory, sequence: args.signature().sequence() };
                let Poll::Ready(outcome) = call.poll() else { return Ok(call) };
                self.end(call);
                return Err(outcome);
            }
            failed => failed.map(|result| result.map(drop)),
        };
        // SAFETY: the box was leaked above, and a call that did not begin borrows nothing.
        unsafe { self.recycle(memory) };
        Err(outcome)
    }

    /// Stops a call. If it is unfinished, that fails its team.
    #[inline(always)]
    fn end(&mut self, Begun { running, memory, .. }: Begun) {
        // If a component's destructor panics, its team has failed and its transfers are cancelled.
        _ = catch_unwind(AssertUnwindSafe(|| drop(running)));
        // SAFETY: `begin` leaked this box, and the only borrower is gone.
        unsafe { self.recycle(memory) };
    }

    /// # Safety
    /// `memory` is a leaked box that nothing borrows.
    #[inline(always)]
    unsafe fn recycle(&mut self, memory: NonNull<Memory>) {
        // SAFETY: the caller's promise.
        let memory = unsafe { Box::from_raw(memory.as_ptr()) };
        if self.0.len() < MAX_SPARE {
            self.0.push(memory);
        }
    }
}

impl Begun {
    /// A panic is caught, since the thread that polls may have nothing to do with this call.
    #[inline(always)]
    fn poll(&mut self) -> Poll<Outcome> {
        match catch_unwind(AssertUnwindSafe(|| self.running.poll())) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        }
    }
}

impl Table {
    pub(super) fn new(first_mismatch: Arc<OnceLock<Error>>) -> Self {
        Self { first_mismatch, ..Self::default() }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    #[cold]
    pub(super) fn add_queue(&mut self, team: &'static Team<'static>) -> usize {
        // The calls of a team take turns at its shared memory anyway.
        let window = if team.facts().chunk_bytes.is_some() { 1 } else { MAX_RUNNING };
        let (running, backlog) = Default::default();
        self.queues.insert(Queue { team, window, running, backlog, keys: 0, busy_at: None })
    }

    /// Forgets a queue, and those of its calls that were leaked.
    pub(super) fn remove_queue(&mut self, queue: usize) {
        self.abandon(queue);
        if self.queues[queue].keys != 0 {
            self.entries.retain(|_, entry| entry.queue != queue);
        }
        self.queues.remove(queue);
    }

    /// Takes the call that was last enqueued on the queue's team. Returns its key, unless it
    /// has succeeded at once.
    #[inline(always)]
    pub(super) fn push(&mut self, index: usize, args: &Args<'static>) -> Option<usize> {
        self.advance_with_others(index);
        let (queue, key) = (&mut self.queues[index], self.entries.vacant_key());
        let mut outcome = None;
        if queue.backlog.is_empty() && queue.running.len() < queue.window {
            match self.pool.begin(queue.team, args) {
                Ok(call) => queue.running.push_back((key, call)),
                Err(Ok(Ok(()))) => return None,
                Err(failure) => {
                    note(&self.first_mismatch, &failure);
                    outcome = Some(failure);
                }
            }
        } else {
            queue.backlog.push_back((key, *args));
        }
        queue.keys += 1;
        if queue.busy_at.is_none() {
            queue.busy_at = Some(self.busy.len());
            self.busy.push(index);
        }
        Some(self.entries.insert(Entry { queue: index, outcome }))
    }

    /// If the queue has a backlog, the number of the call that it waits behind.
    pub(super) fn backlog_waits_for(&self, queue: usize) -> Option<u32> {
        let Queue { running, backlog, .. } = &self.queues[queue];
        running.front().filter(|_| !backlog.is_empty()).map(|(_, call)| call.sequence)
    }

    /// Polls a queue's running calls, and begins as many of its backlog as then have room.
    pub(super) fn advance(&mut self, index: usize) {
        let Self { queues, entries, pool, first_mismatch, .. } = self;
        let queue = &mut queues[index];
        let mut settle = |key: usize, outcome| {
            note(first_mismatch, &outcome);
            entries[key].outcome = Some(outcome);
        };
        let mut at = 0;
        while let Some((key, call)) = queue.running.get_mut(at) {
            let Poll::Ready(outcome) = call.poll() else {
                at += 1;
                continue;
            };
            settle(*key, outcome);
            queue.running.remove(at).into_iter().for_each(|(_, call)| pool.end(call));
        }
        while queue.running.len() < queue.window
            && let Some((key, args)) = queue.backlog.pop_front()
        {
            match pool.begin(queue.team, &args) {
                Ok(call) => queue.running.push_back((key, call)),
                Err(outcome) => settle(key, outcome),
            }
        }
        if queue.running.is_empty() {
            self.retire(index);
        }
    }

    /// Takes a queue with no unfinished calls off the busy list.
    fn retire(&mut self, index: usize) {
        let queue = &mut self.queues[index];
        let Some(at) = queue.busy_at.take() else { return };
        queue.backlog.shrink_to(4 * MAX_RUNNING);
        self.busy.swap_remove(at);
        if let Some(&moved) = self.busy.get(at) {
            self.queues[moved].busy_at = Some(at);
        }
    }

    pub(super) fn advance_all(&mut self) {
        // Backwards, since a queue that retires is replaced by the last one.
        (0..self.busy.len()).rev().for_each(|at| self.advance(self.busy[at]));
    }

    /// Advances a queue, and a few of the others in turn.
    #[inline(always)]
    fn advance_with_others(&mut self, index: usize) {
        if self.busy.len() <= OTHER_TEAMS {
            return self.advance_all();
        }
        for _ in 0..OTHER_TEAMS {
            self.cursor = (self.cursor + 1) % self.busy.len();
            self.advance(self.busy[self.cursor]);
        }
        self.advance(index);
    }

    /// Reports on a call. One that has succeeded is forgotten, and a panic is reported once.
    #[inline(always)]
    pub(super) fn poll(&mut self, key: usize) -> Poll<Outcome> {
        self.advance_with_others(self.entries[key].queue);
        match &mut self.entries[key].outcome {
            None => Poll::Pending,
            Some(Ok(Ok(()))) => {
                self.forget(key);
                Poll::Ready(Ok(Ok(())))
            }
            Some(Ok(failed)) => Poll::Ready(Ok(*failed)),
            Some(panic) => Poll::Ready(std::mem::replace(panic, Ok(Err(Error::Panicked)))),
        }
    }

    /// Forgets a call. If it is unfinished, that fails its team and ends all the team's calls.
    pub(super) fn remove(&mut self, key: usize) -> Option<Outcome> {
        if self.entries[key].outcome.is_none() {
            self.abandon(self.entries[key].queue);
        }
        self.forget(key)
    }

    #[inline(always)]
    fn forget(&mut self, key: usize) -> Option<Outcome> {
        let Entry { queue, outcome } = self.entries.remove(key);
        self.queues[queue].keys -= 1;
        outcome
    }

    /// Ends the unfinished calls of a queue. If there are any, that fails its team.
    #[cold]
    fn abandon(&mut self, index: usize) {
        let queue = &mut self.queues[index];
        let running = queue.running.drain(..).map(|(key, call)| {
            self.pool.end(call);
            key
        });
        for key in running.chain(queue.backlog.drain(..).map(|(key, _)| key)) {
            self.entries[key].outcome = Some(Ok(Err(queue.team.fail(Error::Abandoned))));
        }
        self.retire(index);
    }
}

/// Keeps the first mismatch, which the rank reports even if nobody waits for that call.
#[inline(always)]
fn note(first_mismatch: &OnceLock<Error>, outcome: &Outcome) {
    if let Ok(Err(error @ Error::Mismatch { .. })) = outcome {
        first_mismatch.get_or_init(|| *error);
    }
}
