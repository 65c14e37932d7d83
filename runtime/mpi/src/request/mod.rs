//! Requests: operations that go on after the call that started them.
//!
//! A request for one send or receive is a few words, and takes no allocation, lock or atomic
//! operation of its own. Any other has its further state on the heap.
#![allow(unsafe_code)]

mod generalized;
mod job;
mod several;
mod start;

use std::cell::{Cell, OnceCell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;

pub use generalized::Generalized;
use job::Job;
use scoll_runtime::raw::{SharedTeam, Transfer};
pub use several::{Search, find_complete, test_all};
pub use start::Work;

use crate::buffer::Keep;
use crate::orphans::Orphan;
use crate::status::completion;
use crate::{Comm, Completion, Error, Result, Status, transfers};

#[derive(Clone, Copy)]
#[repr(u32)]
enum State {
    Inactive,
    /// It was complete at once, with an empty status.
    Complete,
    /// It was a receive from `MPI_PROC_NULL`.
    NoProcess,
    Transfer(Transfer),
    /// [`Extra::job`] has it.
    Job,
    /// [`Extra::job`] has it, and this receive of the job's can be cancelled.
    JobWith(Transfer),
}

/// An operation on a communicator, which is *active* from its start until it is waited for.
/// Dropping one that is pending abandons it, which fails its peer's receive or its communicator.
pub struct Request<'c> {
    team: &'c SharedTeam,
    state: Cell<State>,
    /// Dropped by hand, so that the test for its absence is inlined.
    extra: ManuallyDrop<OnceCell<Box<Extra<'c>>>>,
    /// What the fields above borrow.
    keep: Keep,
}

#[derive(Default)]
struct Extra<'c> {
    job: RefCell<Option<Job<'c>>>,
    /// What a persistent request does at each start.
    persistent: Option<(&'c Comm, Work<'c>)>,
}

impl<'c> Request<'c> {
    fn job<T>(&self, work: impl FnOnce(&mut Job<'c>) -> T) -> T {
        let mut job =
            self.extra.get().expect("a request with a job has room for it").job.borrow_mut();
        work(job.as_mut().expect("its state says that it has a job"))
    }

    fn set_job(&self, job: Job<'c>) {
        self.extra.get_or_init(Box::default).job.replace(Some(job));
        self.state.set(State::Job);
    }

    /// Whether it can be [started](Self::start) again.
    #[inline(always)]
    pub fn is_persistent(&self) -> bool {
        self.extra.get().is_some_and(|extra| extra.persistent.is_some())
    }

    /// Whether it has been started and not yet waited for.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        !matches!(self.state.get(), State::Inactive)
    }

    /// Whether [`wait`](Self::wait) would have to wait. It does not advance other requests.
    #[inline(always)]
    pub fn is_pending(&self) -> bool {
        match self.state.get() {
            State::Transfer(transfer) => !self.team.is_done(transfer),
            State::Job | State::JobWith(_) => self.job(Job::is_pending),
            _ => false,
        }
    }

    /// Advances all that the process has in flight, and says whether this is complete or inactive.
    /// If it is not, and ranks outnumber CPUs, it yields.
    #[inline]
    pub fn test(&self) -> bool {
        match self.state.get() {
            State::Transfer(transfer) => self.team.test(transfer),
            State::Job | State::JobWith(_) => self.job(|job| job.test(self.team)),
            _ => {
                self.team.advance();
                true
            }
        }
    }

    /// Waits until it is complete, says how it went, and leaves it inactive.
    #[inline(always)]
    pub fn wait(&self) -> Completion {
        // Until the end the state tells `cancel`, from another thread, what to withdraw.
        let (state, _ending) = (self.state.get(), Deactivate(&self.state));
        if let State::Transfer(transfer) = state {
            // SAFETY: the team has posted it, and the request forgets it even after a panic.
            return completion(unsafe { self.team.finish(transfer) });
        }
        if let State::Complete = state {
            return (Status::Empty, Ok(()));
        }
        self.wait_otherwise()
    }

    #[inline(never)]
    fn wait_otherwise(&self) -> Completion {
        let job = self.extra.get().and_then(|extra| extra.job.take());
        match (self.state.get(), job) {
            (State::Job | State::JobWith(_), Some(mut job)) => job.wait(self.team),
            (State::NoProcess, _) => (Status::NoProcess, Ok(())),
            _ => (Status::Empty, Ok(())),
        }
    }

    /// Waits as [`wait`](Self::wait) does, but leaves it active, to give the same again.
    pub fn peek(&self) -> Completion {
        let (is_active, completion) = (self.is_active(), self.wait());
        if is_active {
            self.set_job(Job::Ended(completion.clone()));
        }
        completion
    }

    /// Ends a receive that no message has matched; all else runs to its end. The request still has
    /// to be waited for.
    ///
    /// This writes nothing in the request, so a binding may call it while another thread waits.
    pub fn cancel(&self) {
        if let State::Transfer(transfer) | State::JobWith(transfer) = self.state.get() {
            self.team.withdraw(transfer);
        }
    }

    /// Ends whatever is in flight, without waiting.
    #[inline(always)]
    fn release(&self) {
        if let State::Transfer(transfer) = self.state.replace(State::Inactive) {
            // SAFETY: the team has posted it, and the request has just forgotten it.
            unsafe { transfers::release(self.team, transfer) };
        }
    }

    /// Completes it with an error, because a wait for it has failed.
    fn give_up(&self, error: Error) {
        self.release();
        self.set_job(Job::Ended((Status::Empty, Err(error))));
    }

    /// Lets it finish with nobody waiting, at the latest in [`Comm::finalize`].
    ///
    /// # Safety
    /// It was made on `comm`. All that it borrows but `comm` lasts until it is complete, and may be
    /// used and dropped on another thread.
    pub unsafe fn detach(mut self, comm: &Comm) -> Result {
        struct Detached(
            Request<'static>,
            #[expect(dead_code, reason = "the request borrows it")] Arc<SharedTeam>,
        );

        // SAFETY: the promise that `detach` is given; and any thread may advance an operation.
        unsafe impl Send for Detached {}

        impl Orphan for Detached {
            fn is_pending(&self) -> bool {
                self.0.is_pending()
            }

            fn settle_receive(&self) {
                if let State::Transfer(transfer) | State::JobWith(transfer) = self.0.state.get()
                    && self.0.team.is_receive(transfer)
                {
                    self.0.cancel();
                    let is_done = || self.0.team.is_done(transfer);
                    // Its outcome goes to nobody, and so does that of the wait.
                    _ = self.0.team.wait_any(transfer, is_done);
                }
            }
        }

        // A test sends off what the runtime would hold back for a wait that never comes.
        if self.is_pending() && !self.test() {
            self.extra.get_mut().into_iter().for_each(|extra| extra.persistent = None);
            let team = comm.shared()?.clone();
            // SAFETY: its team is the one above or its own, and the caller keeps the rest.
            let request = unsafe { std::mem::transmute::<Self, Request<'static>>(self) };
            comm.process.orphans.adopt(Box::new(Detached(request, team)));
        }
        Ok(())
    }
}

/// Makes a request inactive when it is dropped.
struct Deactivate<'r>(&'r Cell<State>);

impl Drop for Deactivate<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.set(State::Inactive);
    }
}

impl Drop for Request<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(_: Box<Extra<'_>>) {}

        self.release();
        if let Some(extra) = self.extra.take() {
            free(extra);
        }
    }
}

#[cfg(test)]
mod tests;
