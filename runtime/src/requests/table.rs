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
/// How many teams advance in passing. The bound keeps the cost of a call on each of many linear.
const FEW_TEAMS: usize = 8;
/// From this length on, a backlog is [drained](Table::drain) by whoever asks about it.
const LONG_BACKLOG: usize = 256;
/// The fruitless polls of a drain after which the peers may need the CPU.
const POLLS_PER_YIELD: usize = 16;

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
    /// The number of its entries, finished or not, that go when the team does.
    keys: usize,
    /// Its index in [`Table::busy`].
    busy_at: Option<usize>,
    /// Whether the backlog has shrunk since it was last drained.
    has_moved: bool,
}

struct Entry {
    queue: usize,
    outcome: Option<Outcome>,
    holder: Holder,
}

/// Who has the key of an entry.
enum Holder {
    /// A request that borrows the team.
    Borrower,
    /// A request that owns its buffers, and may outlive the team.
    Owner,
    /// Nobody: the request has been dropped, and has left these buffers.
    Nobody(Box<dyn Send>),
}

/// An entry for each key.
#[derive(Default)]
struct Entries {
    slab: Slab<Entry>,
    /// Users' values that are to be dropped.
    garbage: Vec<Box<dyn Send>>,
    /// The rank reports it even if nobody waits for that call.
    first_mismatch: Arc<OnceLock<Error>>,
}

impl Entries {
    #[inline(always)]
    fn settle(&mut self, key: usize, outcome: Outcome) {
        if let Ok(Err(error @ Error::Mismatch { .. })) = outcome {
            self.first_mismatch.get_or_init(|| error);
        }
        self.slab[key].outcome = Some(outcome);
        if let Holder::Nobody(_) = self.slab[key].holder {
            self.discard(key);
        }
    }

    #[cold]
    fn discard(&mut self, key: usize) {
        let Entry { holder, outcome, .. } = self.slab.remove(key);
        if let Holder::Nobody(buffers) = holder {
            self.garbage.push(buffers);
        }
        if let Some(Err(panic)) = outcome {
            self.garbage.push(panic);
        }
    }
}

/// Memory for the calls that run.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "a running call points into its memory")]
struct Pool(Vec<Box<Memory>>);

#[derive(Default)]
pub(super) struct Table {
    entries: Entries,
    queues: Slab<Queue>,
    /// The queues that have unfinished calls.
    busy: Vec<usize>,
    /// The index in `busy` of the queue that last advanced in passing.
    cursor: usize,
    pool: Pool,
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
        drop_quietly(running);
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
        Self { entries: Entries { first_mismatch, ..Entries::default() }, ..Self::default() }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    #[cold]
    pub(super) fn add_queue(&mut self, team: &'static Team<'static>) -> usize {
        // The calls of a team take turns at its shared memory anyway.
        let window = if team.facts().chunk_bytes.is_some() { 1 } else { MAX_RUNNING };
        let (running, backlog) = Default::default();
        self.queues.insert(Queue {
            team,
            window,
            running,
            backlog,
            keys: 0,
            busy_at: None,
            has_moved: false,
        })
    }

    #[inline(always)]
    pub(super) fn take_garbage(&mut self) -> Option<Vec<Box<dyn Send>>> {
        (!self.entries.garbage.is_empty()).then(|| std::mem::take(&mut self.entries.garbage))
    }

    /// Forgets a queue, and those of its calls that were leaked.
    pub(super) fn remove_queue(&mut self, queue: usize) {
        self.abandon(queue, Error::Abandoned);
        if self.queues.remove(queue).keys != 0 {
            let is_leaked = |it: &Entry| it.queue == queue && matches!(it.holder, Holder::Borrower);
            let leaked = self.entries.slab.iter().filter(|(_, entry)| is_leaked(entry));
            let leaked = Vec::from_iter(leaked.map(|(key, _)| key));
            leaked.into_iter().for_each(|key| self.entries.discard(key));
        }
    }

    /// Takes the call that was last enqueued on the queue's team. Returns its key, unless it has
    /// succeeded at once.
    #[inline(always)]
    pub(super) fn push(&mut self, index: usize, args: &Args<'static>) -> Option<usize> {
        self.advance_with_others(index);
        let queue = &mut self.queues[index];
        let has_room = queue.backlog.is_empty() && queue.running.len() < queue.window;
        let begun = has_room.then(|| self.pool.begin(queue.team, args));
        if let Some(Err(Ok(Ok(())))) = begun {
            return None;
        }
        let entry = Entry { queue: index, outcome: None, holder: Holder::Borrower };
        let key = self.entries.slab.insert(entry);
        match begun {
            Some(Ok(call)) => queue.running.push_back((key, call)),
            Some(Err(failure)) => self.entries.settle(key, failure),
            None => queue.backlog.push_back((key, *args)),
        }
        queue.keys += 1;
        if queue.busy_at.is_none() {
            queue.busy_at = Some(self.busy.len());
            self.busy.push(index);
        }
        Some(key)
    }

    pub(super) fn outlive_team(&mut self, key: usize) {
        let entry = &mut self.entries.slab[key];
        entry.holder = Holder::Owner;
        self.queues[entry.queue].keys -= 1;
    }

    /// Keeps the buffers of a call that [outlives its team](Self::outlive_team) until it has ended.
    pub(super) fn detach(&mut self, key: usize, buffers: Box<dyn Send>) {
        self.entries.slab[key].holder = Holder::Nobody(buffers);
        if self.entries.slab[key].outcome.is_some() {
            self.entries.discard(key);
        }
    }

    /// The number of the queue's oldest unfinished call.
    pub(super) fn oldest(&self, queue: usize) -> Option<u32> {
        self.queues[queue].running.front().map(|(_, call)| call.sequence)
    }

    /// If the queue has a backlog, the number of the call that it waits behind.
    #[inline(always)]
    pub(super) fn backlog_waits_for(&self, queue: usize) -> Option<u32> {
        if self.queues[queue].backlog.is_empty() { None } else { self.oldest(queue) }
    }

    /// Polls a queue's running calls, and begins as many of its backlog as then have room.
    pub(super) fn advance(&mut self, index: usize) {
        let Self { queues, entries, pool, .. } = self;
        let queue = &mut queues[index];
        let mut at = 0;
        while let Some((key, call)) = queue.running.get_mut(at) {
            let Poll::Ready(outcome) = call.poll() else {
                at += 1;
                continue;
            };
            let key = *key;
            queue.running.remove(at).into_iter().for_each(|(_, call)| pool.end(call));
            entries.settle(key, outcome);
        }
        while queue.running.len() < queue.window
            && let Some((key, args)) = queue.backlog.pop_front()
        {
            queue.has_moved = true;
            match pool.begin(queue.team, &args) {
                Ok(call) => queue.running.push_back((key, call)),
                Err(outcome) => entries.settle(key, outcome),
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

    /// Advances a few queues, and others the next time.
    pub(super) fn advance_some(&mut self) {
        if self.busy.len() <= FEW_TEAMS {
            return self.advance_all();
        }
        for _ in 0..FEW_TEAMS {
            self.cursor = (self.cursor + 1) % self.busy.len();
            self.advance(self.busy[self.cursor]);
        }
    }

    #[inline(always)]
    fn advance_with_others(&mut self, index: usize) {
        if self.busy.len() > FEW_TEAMS {
            self.advance(index);
        }
        if self.is_busy() {
            self.advance_some();
        }
    }

    /// Works through a long backlog for as long as the peers keep up.
    ///
    /// Each call needs the peers to be at work too. Ranks that test all their requests in a loop
    /// spend most of their time going through the list, and would finish only a call or two in each
    /// round. So this waits about as long as such a round takes, but only if the backlog is moving.
    #[cold]
    fn drain(&mut self, index: usize) {
        let mut patience = 0;
        loop {
            let queue = &mut self.queues[index];
            if std::mem::take(&mut queue.has_moved) {
                patience = queue.backlog.len() / POLLS_PER_YIELD;
            } else if patience == 0 {
                return;
            } else {
                patience -= 1;
                std::thread::yield_now();
            }
            (0..POLLS_PER_YIELD).for_each(|_| self.advance(index));
        }
    }

    /// Reports on a call. One that has succeeded is forgotten, and a panic is reported once.
    #[inline(always)]
    pub(super) fn poll(&mut self, key: usize) -> Poll<Outcome> {
        if let Entry { queue, outcome: None, .. } = self.entries.slab[key] {
            self.advance_with_others(queue);
            if self.queues[queue].backlog.len() >= LONG_BACKLOG {
                self.drain(queue);
            }
        }
        match &mut self.entries.slab[key].outcome {
            None => Poll::Pending,
            Some(Ok(Ok(()))) => Poll::Ready(self.forget(key)),
            Some(Ok(failed)) => Poll::Ready(Ok(*failed)),
            Some(panic) => Poll::Ready(std::mem::replace(panic, Ok(Err(Error::Panicked)))),
        }
    }

    /// Forgets a call. If it is unfinished, its team fails with `error` and all its calls end.
    pub(super) fn remove(&mut self, key: usize, error: Error) -> Result<()> {
        if let Entry { queue, outcome: None, .. } = self.entries.slab[key] {
            self.abandon(queue, error);
        }
        self.forget(key).unwrap_or_else(|panic| {
            self.entries.garbage.push(panic);
            Err(Error::Panicked)
        })
    }

    /// Forgets a call that has ended.
    #[inline(always)]
    fn forget(&mut self, key: usize) -> Outcome {
        let Entry { queue, outcome, holder } = self.entries.slab.remove(key);
        if let Holder::Borrower = holder {
            self.queues[queue].keys -= 1;
        }
        outcome.unwrap_or(Ok(Err(Error::Abandoned)))
    }

    /// Ends the unfinished calls of a queue. If there are any, its team fails with `error`.
    #[cold]
    fn abandon(&mut self, index: usize, error: Error) {
        let queue = &mut self.queues[index];
        if !queue.running.is_empty() {
            // The calls must end even if the logger panics, by when the team has failed.
            drop_quietly(catch_unwind(AssertUnwindSafe(|| queue.team.fail(error))));
            let error = queue.team.failure().unwrap_or(error);
            let running = queue.running.drain(..).map(|(key, call)| {
                self.pool.end(call);
                key
            });
            for key in running.chain(queue.backlog.drain(..).map(|(key, _)| key)) {
                self.entries.settle(key, Ok(Err(error)));
            }
        }
        self.retire(index);
    }
}

/// Drops a value whose destructor may panic. The panic hook has then reported that.
#[inline(always)]
pub(super) fn drop_quietly<T>(value: T) {
    // The destructor of the panic's payload could panic too.
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(value))));
}
