//! Requests: operations that go on after the call that started them.
#![allow(unsafe_code)]

pub(crate) mod complete;
pub(crate) mod generalized;
mod launch;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};

use scoll_runtime::raw::{Exchange, Exchanging, Operation, SharedTeam};

use super::buffer::Keep;
use super::collective::Plan;
use super::handle::object;
use super::message::{Incoming, Outgoing};
use super::prelude::*;
use generalized::Generalized;
pub(crate) use launch::{Form, Made};

/// What a request does when it is started.
pub(super) enum Job<'k> {
    Collective(Box<Plan<'k>>),
    /// The status is that of the receive, if there is one.
    Messages(Option<Outgoing<'k>>, Option<Incoming<'k>>),
    Neighbors(Exchange<'k>),
}

/// A status, which a failure may have too.
pub(super) type Outcome = (Status, Result);

const EMPTY_SUCCESS: Outcome = (Status::EMPTY, Ok(()));

enum State {
    Inactive,
    /// The operation whose status is reported, and the send that goes with a receive.
    Running(Option<Operation<'static>>, Option<Box<Operation<'static>>>),
    Exchanging(Exchanging<'static>),
    Task(Box<dyn FnMut() -> Poll<Result>>),
    Done(Outcome),
}

/// Each field may borrow from those below it, which are dropped later.
pub(crate) struct Request {
    state: Mutex<State>,
    job: Option<Job<'static>>,
    is_persistent: bool,
    /// Whether it is the one that [`shared`](Self::shared) gives, which outlives its handles.
    is_shared: bool,
    /// Outside the lock, which a thread that waits holds nearly all the time.
    is_cancelled: AtomicBool,
    generalized: Option<Generalized>,
    _keep: Keep,
    /// Persistent collectives may be started in any order, so each has a team to itself.
    team: Option<Box<SharedTeam>>,
    comm: Arc<Comm>,
}

// SAFETY: the state is behind its lock, the rest is not changed, and the runtime lets any thread
// advance an operation.
unsafe impl Send for Request {}
// SAFETY: as for `Send`.
unsafe impl Sync for Request {}

object!(Request, "request", ERR_REQUEST, REQUEST_NULL);

/// Requests that nobody will wait for, and how many there may be before they are looked at.
static ORPHANS: Mutex<(Vec<Arc<Request>>, usize)> = Mutex::new((Vec::new(), 0));

impl Request {
    #[inline(always)]
    fn idle(comm: Arc<Comm>) -> Self {
        let state = Mutex::new(State::Inactive);
        Self {
            state,
            job: None,
            is_persistent: false,
            is_shared: false,
            is_cancelled: false.into(),
            generalized: None,
            _keep: Keep::new(),
            team: None,
            comm,
        }
    }

    fn team(&self) -> Result<&'static SharedTeam> {
        let team: *const SharedTeam = self.team.as_deref().map_or_else(|| self.comm.team(), Ok)?;
        // SAFETY: it is on the heap, and only `state`, which is dropped first, keeps the reference.
        Ok(unsafe { &*team })
    }

    /// If it is still pending, `step` is given the operation that it waits for, if any.
    #[inline(always)]
    fn step(&self, step: impl FnOnce(Option<&mut Operation<'static>>)) -> Poll<Outcome> {
        let mut state = lock(&self.state);
        if let Poll::Ready(outcome) = self.advance(&mut state) {
            *state = State::Done(outcome);
        }
        match &mut *state {
            State::Running(main, send) => step(send.as_deref_mut().or(main.as_mut())),
            State::Exchanging(exchange) => step(exchange.awaited()),
            State::Task(_) => step(None),
            State::Inactive => return Poll::Ready(EMPTY_SUCCESS),
            State::Done(outcome) => return Poll::Ready(outcome.clone()),
        }
        Poll::Pending
    }

    /// Whether it is active and not complete.
    pub(super) fn is_pending(&self) -> bool {
        self.step(|_| ()).is_pending()
    }

    /// The same, while all of the process's operations advance.
    fn test(&self) -> bool {
        let mut is_task = false;
        let polled = self.step(|operation| is_task = operation.map(Operation::test).is_none());
        if is_task && let Err(failure) = self.team().and_then(|team| Ok(team.progress()?)) {
            self.give_up(&failure);
        }
        polled.is_pending()
    }

    #[inline(always)]
    fn wait(&self) -> Outcome {
        loop {
            let mut is_task = false;
            let polled = self.step(|operation| is_task = operation.map(Operation::idle).is_none());
            if let Poll::Ready(outcome) = polled {
                return outcome;
            }
            if is_task && let Err(failure) = wait_until(|| !self.is_pending()) {
                self.give_up(&failure);
            }
        }
    }

    #[inline(always)]
    fn advance(&self, state: &mut State) -> Poll<Outcome> {
        let (main, send) = match state {
            State::Running(main, send) => (main, send),
            State::Exchanging(exchange) => {
                return exchange
                    .poll()
                    .map(|result| (Status::EMPTY, result.map_err(Failure::from)));
            }
            State::Task(task) => return task().map(|result| (Status::EMPTY, result)),
            State::Inactive | State::Done(_) => return Poll::Pending,
        };
        let is_withdrawn =
            self.is_cancelled.load(Relaxed) && main.as_mut().is_some_and(Operation::withdraw);
        if let Some(sending) = send {
            if let Err(error) = ready!(sending.poll()) {
                return Poll::Ready((Status::EMPTY, Err(error.into())));
            }
            *send = None;
        }
        let Some(main) = main else {
            let receives = matches!(self.job, Some(Job::Messages(_, Some(_))));
            return Poll::Ready((
                if receives { Status::NO_PROCESS } else { Status::EMPTY },
                Ok(()),
            ));
        };
        let result = ready!(main.poll()).map_err(Failure::from);
        if let (Some(Job::Collective(plan)), Ok(())) = (&self.job, &result) {
            plan.finish();
        }
        let status = if is_withdrawn {
            Status::CANCELLED
        } else {
            main.received().map_or(Status::EMPTY, Status::from)
        };
        Poll::Ready((status, result))
    }

    fn is_collective(&self) -> bool {
        matches!(self.job, Some(Job::Collective(_))) && self.is_active()
    }

    fn is_active(&self) -> bool {
        !matches!(*lock(&self.state), State::Inactive)
    }

    /// Ends it, if it is pending, because the wait for it failed.
    fn give_up(&self, failure: &Failure) {
        if self.is_pending() {
            *lock(&self.state) = State::Done((Status::EMPTY, Err(failure.clone())));
        }
    }

    /// Waits, and says how it went.
    #[inline(always)]
    fn outcome(&self) -> Outcome {
        let (status, result) = self.wait();
        let (status, result) = match &self.generalized {
            Some(generalized) if result.is_ok() => generalized.query(),
            _ => (status, result),
        };
        let comm = self.generalized.is_none().then_some(&self.comm);
        (status, result.map_err(|failure| failure.on(comm)))
    }

    /// Cancels a receive that no message has matched. All else runs to its end.
    fn withdraw(&self) {
        self.is_cancelled.store(true, Relaxed);
        self.is_pending();
    }

    /// Lets it finish with nobody waiting.
    pub(super) fn orphan(self: Arc<Self>) {
        if self.is_pending() {
            let (orphans, limit) = &mut *lock(&ORPHANS);
            orphans.push(self);
            if orphans.len() > *limit {
                orphans.retain(|orphan| orphan.is_pending());
                *limit = 2 * orphans.len();
            }
        }
    }
}

/// Waits, while all of the process's operations advance.
pub(super) fn wait_until(is_done: impl FnMut() -> bool) -> Result {
    Ok({ COMM_SELF }.get()?.team()?.wait_until(is_done)?)
}

/// Meets the other ranks for the last time. Requests that the program freed finish first, and those
/// that it never waited for are cancelled.
pub(super) fn finalize(world: &SharedTeam) -> Result {
    let wait_for = |mut requests: Vec<Arc<Request>>| {
        wait_until(|| {
            while requests.pop_if(|request| !request.is_pending()).is_some() {}
            requests.is_empty()
        })
    };
    let orphans = std::mem::take(&mut lock(&ORPHANS).0);
    let (mut receives, others): (Vec<_>, _) =
        orphans.into_iter().partition(|orphan| matches!(orphan.job, Some(Job::Messages(None, _))));
    wait_for(others)?;
    Handle::<Request>::live().try_for_each(|request| request.remove().map(drop))?;
    Handle::<Message>::live().try_for_each(|message| message.remove().map(drop))?;
    world.meet_to_finalize()?;
    // Every send has now left its rank, but may not have arrived.
    receives.retain(|receive| receive.is_pending());
    world.flush_messages(!receives.is_empty())?;
    receives.iter().for_each(|receive| receive.withdraw());
    wait_for(receives)
}

pub(crate) fn start(request: Out<Handle<Request>>) -> Result {
    let request = request.get()?;
    let request = request.get()?;
    let started = match request.is_persistent {
        true => request.start(),
        false => Err(fail!(ERR_REQUEST, "the request is not persistent")),
    };
    started.map_err(|failure| failure.on(Some(&request.comm)))
}

pub(crate) fn startall(count: c_int, requests: Out<Handle<Request>>) -> Result {
    (0..count.count()?).try_for_each(|at| start(requests.at(at)))
}

pub(crate) fn cancel(request: Out<Handle<Request>>) -> Result {
    let request = request.get()?.share()?;
    request.withdraw();
    request.generalized.as_ref().map_or(Ok(()), Generalized::cancel)
}

pub(crate) fn request_free(place: Out<Handle<Request>>) -> Result {
    let request = place.get()?.share()?;
    match &request.generalized {
        Some(generalized) => generalized.release(place.get()?).and(place.set(REQUEST_NULL)),
        None if request.is_shared => place.set(REQUEST_NULL),
        None => place.free().map(Request::orphan),
    }
}
