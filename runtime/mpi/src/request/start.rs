//! Makes requests, and starts them.
#![allow(unsafe_code)]

use std::cell::{Cell, OnceCell};
use std::mem::transmute;
use std::ops::Deref;
use std::task::Poll;

use scoll_runtime::raw::SharedTeam;

use super::{Extra, Job, Request, State};
use crate::buffer::Keep;
use crate::buffered::Scope;
use crate::collective::{Exchange, Plan, explain};
use crate::message::{Incoming, Outgoing};
use crate::transfers::Transfers;
use crate::{Comm, Result, Status};

/// What a request does when it is started.
#[derive(Clone, Copy)]
pub enum Work<'w, 'k> {
    /// A send.
    Send(Outgoing<'k>),
    /// A receive.
    Receive(Incoming<'k>),
    /// A send and a receive. The status is that of the receive.
    SendReceive(&'w (Outgoing<'k>, Incoming<'k>)),
    /// A collective.
    Collective(&'w Plan<'k>),
    /// A neighbourhood collective.
    Exchange(&'w Exchange<'k>),
}

impl<'c> Request<'c> {
    #[inline(always)]
    fn inactive(team: &'c SharedTeam) -> Self {
        Self { team, state: Cell::new(State::Inactive), extra: OnceCell::new() }
    }

    /// Starts `work`, which was checked on `comm`. Gives no request if the work was complete at
    /// once with an empty status, as most short sends are. Otherwise the request takes over what
    /// `keep` holds.
    ///
    /// # Safety
    /// The buffers and the operator of `work` stay valid and untouched until the request has been
    /// waited for or dropped; if it is leaked, for ever. Nothing that was borrowed from `keep` is
    /// used again.
    #[inline(always)]
    pub unsafe fn new<'k>(
        comm: &'c Comm,
        keep: &'k Keep,
        work: Work<'_, 'k>,
    ) -> Result<Option<Self>> {
        let team = &**comm.shared()?;
        // SAFETY: the caller's promise; and the request drops its job before what `keep` holds.
        let (state, job) = unsafe { begin(comm, team, work) }?;
        if matches!(state, State::Complete) {
            return Ok(None);
        }
        let mut extra = OnceCell::new();
        if job.is_some() || !keep.is_empty() {
            // SAFETY: the caller's promise.
            let keep = unsafe { keep.take() };
            extra = Box::new(Extra { job: job.into(), persistent: None, _keep: keep }).into();
        }
        Ok(Some(Self { team, state: state.into(), extra }))
    }

    /// An inactive request that does `work` each time that it is [started](Self::start). For a
    /// collective, all ranks make their requests in the same order, and start them in any.
    ///
    /// # Safety
    /// As for [`new`](Self::new), whenever it is active.
    pub unsafe fn persistent<'k>(
        comm: &'c Comm,
        keep: &'k Keep,
        work: Work<'_, 'k>,
    ) -> Result<Self> {
        let mut team = &**comm.shared()?;
        // SAFETY: the caller keeps the buffers. The rest is in `keep`, which lasts as long as the
        // request, or is the topology, which lasts as long as `comm`.
        let (held, work) = unsafe {
            (&*std::ptr::from_ref(keep), transmute::<Work<'_, 'k>, Work<'_, 'static>>(work))
        };
        let work: Work<'_, 'static> = match work {
            Work::Send(send) => Work::Send(send),
            Work::Receive(receive) => Work::Receive(receive),
            Work::SendReceive(both) => Work::SendReceive(held.hold(*both)),
            Work::Exchange(exchange) => Work::Exchange(held.hold(exchange.with_own_tags(comm))),
            Work::Collective(plan) => {
                // SAFETY: a check touches no buffer.
                team.check(unsafe { plan.call() })
                    .map_err(|error| explain(plan.collective(), error))?;
                // A team to itself lets it be started in any order.
                team = held.hold(crate::comm::share(team.dup()?));
                Work::Collective(held.hold(*plan))
            }
        };
        // SAFETY: as above.
        let (keep, work) =
            unsafe { (keep.take(), transmute::<Work<'_, 'static>, Work<'c, 'c>>(work)) };
        let mut request = Self::inactive(team);
        request.extra =
            Box::new(Extra { job: None.into(), persistent: Some((comm, work)), _keep: keep })
                .into();
        Ok(request)
    }

    /// Starts a persistent request that is inactive.
    #[inline(always)]
    pub fn start(&self) -> Result {
        let persistent = self.extra.get().and_then(|extra| extra.persistent.as_ref());
        let &(comm, work) =
            persistent.ok_or_else(|| fail!(Request, "the request is not persistent"))?;
        ensure!(!self.is_active(), Request, "the request is active: wait for it first");
        // SAFETY: the promise that `persistent` was given.
        let state = unsafe {
            match work {
                Work::Send(send) => {
                    send.post(comm, self.team)?.map_or(State::Complete, State::Transfer)
                }
                Work::Receive(it) => it.post(self.team)?.map_or(State::NoProcess, State::Transfer),
                _ => return self.start_job(comm, work),
            }
        };
        self.state.set(state);
        Ok(())
    }

    /// # Safety
    /// As for [`begin`].
    #[inline(never)]
    unsafe fn start_job(&self, comm: &Comm, work: Work<'c, 'c>) -> Result {
        // SAFETY: the caller's promise.
        let (state, job) = unsafe { begin(comm, self.team, work) }?;
        self.extra.get_or_init(Box::default).job.replace(job);
        self.state.set(state);
        Ok(())
    }

    /// A request that is complete when `poll` says so. If another thread brings that about, it then
    /// calls [`Comm::wake`].
    pub fn task(comm: &'c Comm, poll: impl FnMut() -> Poll<Result> + 'c) -> Result<Self> {
        let request = Self::inactive(comm.shared()?);
        request.set_job(Job::Task(Box::new(poll)), None);
        Ok(request)
    }

    /// Starts the collective that lets `duplicate`, from [`Comm::start_duplicate`], communicate.
    pub fn duplicate(
        comm: &'c Comm,
        duplicate: impl Deref<Target: AsRef<Comm>> + 'c,
    ) -> Result<Self> {
        let mut pending = comm.shared()?.start_dup()?;
        Self::task(comm, move || pending.poll().map(|team| Ok(duplicate.as_ref().adopt(team?))))
    }

    /// A request that is complete when the sends that are now in a buffer have finished.
    pub fn flush(comm: &'c Comm, scope: Scope) -> Result<Self> {
        let is_flushed = comm.send_buffer(scope).flushed(&comm.process.orphans);
        Self::task(comm, move || if is_flushed() { Poll::Ready(Ok(())) } else { Poll::Pending })
    }
}

/// Starts `work` on `team`, which is that of `comm` unless the work has its own.
///
/// # Safety
/// What `work` borrows stays valid and untouched until the state's transfer and the job have been
/// finished or dropped.
#[inline(always)]
unsafe fn begin<'c>(
    comm: &Comm,
    team: &'c SharedTeam,
    work: Work<'_, '_>,
) -> Result<(State, Option<Job<'c>>)> {
    // SAFETY: the caller's promise, in each arm. `transfers` is given each transfer as it is posted.
    unsafe {
        Ok(match work {
            Work::Send(send) => {
                (send.post(comm, team)?.map_or(State::Complete, State::Transfer), None)
            }
            Work::Receive(it) => (it.post(team)?.map_or(State::NoProcess, State::Transfer), None),
            Work::SendReceive((send, receive)) => {
                let mut transfers = Transfers::new(team);
                transfers.add(send.post(comm, team)?);
                let receive = receive.post(team)?;
                transfers.add(receive);
                let status = receive.is_none().then_some(Status::NoProcess);
                (State::Job(receive), Some(Job::Transfers(transfers, status)))
            }
            Work::Exchange(exchange) => {
                let mut transfers = Transfers::new(team);
                exchange.post(team, &mut transfers)?;
                (State::Job(None), Some(Job::Transfers(transfers, Some(Status::Empty))))
            }
            Work::Collective(plan) => {
                let plan = transmute::<&Plan<'_>, &Plan<'c>>(plan);
                let operation =
                    team.start(plan.call()).map_err(|error| explain(plan.collective(), error))?;
                if operation.has_succeeded() {
                    return plan.epilogue().apply(Ok(())).map(|()| (State::Complete, None));
                }
                (State::Job(None), Some(Job::Collective(operation, plan.epilogue())))
            }
        })
    }
}
