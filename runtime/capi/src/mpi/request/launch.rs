//! Makes requests, and starts them.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use scoll_runtime::raw::SharedTeam;

use super::{EMPTY_SUCCESS, Job, State};
use crate::mpi::buffer::Keep;
use crate::mpi::collective::Plan;
use crate::mpi::prelude::*;

/// Where a call puts its request.
pub(crate) type Made = Out<Handle<Request>>;

/// When an operation runs, and where its request goes.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Blocking,
    Nonblocking(Made),
    Persistent(Made),
}

impl Request {
    /// The one request of all sends and collectives that were over at once.
    #[inline(always)]
    pub(in crate::mpi) fn shared() -> Result<Handle<Self>> {
        static SHARED: OnceLock<Handle<Request>> = OnceLock::new();
        #[cold]
        fn make() -> Result<Handle<Request>> {
            let state = Mutex::new(State::Done(EMPTY_SUCCESS));
            let idle = Request::idle(COMM_SELF.share()?);
            let made = Handle::insert(Request { state, is_shared: true, ..idle })?;
            Ok(*SHARED.get_or_init(|| made))
        }
        SHARED.get().copied().map_or_else(make, Ok)
    }

    /// An inactive request, which takes over what `keep` holds.
    #[inline(always)]
    fn new<'k>(comm: Arc<Comm>, keep: &'k Keep, job: Job<'k>) -> Self {
        // SAFETY: the job borrows the program's buffers, which the standard keeps valid, and what
        // `keep` holds, which now lasts as long as the request. Callers use neither again.
        let (job, _keep) =
            unsafe { (std::mem::transmute::<Job<'k>, Job<'static>>(job), keep.take()) };
        Self { job: Some(job), _keep, ..Self::idle(comm) }
    }

    /// A request that has been started.
    #[inline(always)]
    pub(in crate::mpi) fn started<'k>(
        comm: Arc<Comm>,
        keep: &'k Keep,
        job: Job<'k>,
    ) -> Result<Arc<Self>> {
        // Made after the allocation, it is written once and never moved.
        let place = Arc::<Self>::new_uninit();
        // SAFETY: nothing else points there yet.
        let request = unsafe {
            Arc::as_ptr(&place).cast::<Self>().cast_mut().write(Self::new(comm, keep, job));
            place.assume_init()
        };
        request.start().map(|()| request)
    }

    /// Starts `job`, and gives the caller a request for it.
    #[inline(never)]
    pub(in crate::mpi) fn launch<'k>(
        comm: Handle<Comm>,
        keep: &'k Keep,
        job: Job<'k>,
        made: Made,
    ) -> Result {
        let made = made.creatable()?;
        made.create(Self::started(comm.share()?, keep, job)?)
    }

    /// The same for a collective, which is often over at once.
    #[inline(always)]
    pub(in crate::mpi) fn launch_collective<'k>(
        comm: Handle<Comm>,
        keep: &'k Keep,
        plan: Plan<'k>,
        made: Made,
    ) -> Result {
        let (made, shared) = (made.creatable()?, Self::shared()?);
        let team = std::ptr::from_ref(comm.get()?.team()?);
        // SAFETY: the team is on the heap. The operation is dropped here, or else by a request that
        // keeps the team and what the plan borrows for longer.
        let operation = unsafe { (*team).start(plan.call()) }?;
        if operation.has_succeeded() {
            plan.finish();
            return made.set(shared);
        }
        let request = Self::new(comm.share()?, keep, Job::Collective(plan.into()));
        made.create(Self { state: Mutex::new(State::Running(Some(operation), None)), ..request })
    }

    /// Gives the caller a persistent request for `job`.
    #[inline(never)]
    pub(in crate::mpi) fn prepare<'k>(
        comm: Handle<Comm>,
        keep: &'k Keep,
        job: Job<'k>,
        made: Made,
    ) -> Result {
        let (made, mut request) = (made.creatable()?, Self::new(comm.share()?, keep, job));
        if let Some(Job::Collective(plan)) = &request.job {
            let team = request.comm.team()?;
            team.check(plan.call())?;
            request.team = Some(crate::mpi::comm::share(team.dup()?).into());
        }
        request.is_persistent = true;
        made.create(request)
    }

    /// A request that is complete when the function that `begin` makes says so.
    pub(in crate::mpi) fn task<T: FnMut() -> Poll<Result> + 'static>(
        comm: Arc<Comm>,
        made: Made,
        begin: impl FnOnce(&'static SharedTeam) -> Result<T>,
    ) -> Result {
        let (made, request) = (made.creatable()?, Self::idle(comm));
        *lock(&request.state) = State::Task(Box::new(begin(request.team()?)?));
        made.create(request)
    }

    pub(super) fn start(&self) -> Result {
        let (mut state, team) = (lock(&self.state), self.team()?);
        let Some(job) = self.job.as_ref().filter(|_| matches!(*state, State::Inactive)) else {
            return Err(fail!(ERR_REQUEST, "the request is active: wait for it first"));
        };
        self.is_cancelled.store(false, Relaxed);
        let comm = || Ok(self.comm.clone());
        // SAFETY: `state` is dropped before what the job borrows.
        *state = unsafe {
            match job {
                Job::Collective(plan) => State::Running(Some(team.start(plan.call())?), None),
                // Any other send was tried before it was given a request.
                Job::Messages(Some(send), None) if self.is_persistent && send.try_now(team) => {
                    State::Done(EMPTY_SUCCESS)
                }
                Job::Messages(Some(send), None) => State::Running(send.start(comm, team)?, None),
                Job::Messages(None, Some(receive)) => State::Running(receive.start(team)?, None),
                Job::Messages(send, receive) => {
                    let receive = receive.map_or(Ok(None), |receive| receive.start(team))?;
                    let send = send.map_or(Ok(None), |send| send.start(comm, team))?;
                    State::Running(receive, send.map(Box::new))
                }
                Job::Neighbors(exchange) => State::Exchanging(team.start_exchange(exchange)?),
            }
        };
        Ok(())
    }
}
