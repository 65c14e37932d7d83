//! Makes requests, and starts them.
#![allow(unsafe_code)]

use std::mem::transmute;
use std::ops::Deref;
use std::task::Poll;

use scoll_runtime::raw::SharedTeam;

use super::{Extra, Job, Request, State};
use crate::buffer::Keep;
use crate::buffered::Scope;
use crate::collective::{Epilogue, Exchange, Plan, explain};
use crate::message::{Incoming, Outgoing};
use crate::transfers::Transfers;
use crate::{Comm, Result, Status};

/// What a request does when it is started.
#[derive(Clone, Copy)]
pub enum Work<'k> {
    /// A send.
    Send(Outgoing<'k>),
    /// A receive.
    Receive(Incoming<'k>),
    /// A send and a receive. The status is that of the receive.
    SendReceive(&'k (Outgoing<'k>, Incoming<'k>)),
    /// A collective.
    Collective(&'k Plan<'k>),
    /// A neighbourhood collective.
    Exchange(&'k Exchange<'k>),
}

impl<'c> Request<'c> {
    #[inline(always)]
    fn with(team: &'c SharedTeam, state: State, keep: Keep) -> Self {
        Self { team, state: state.into(), extra: Default::default(), keep }
    }

    #[inline(always)]
    fn inactive(team: &'c SharedTeam) -> Self {
        Self::with(team, State::Inactive, Keep::new())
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
    pub unsafe fn new<'k>(comm: &'c Comm, keep: &'k Keep, work: Work<'k>) -> Result<Option<Self>> {
        let mut request = Self::inactive(comm.shared()?);
        // SAFETY: the caller's promise; and the request drops its job before what `keep` holds.
        unsafe {
            request.begin(comm, &work)?;
            if matches!(request.state.get(), State::Complete) {
                return Ok(None);
            }
            request.keep = keep.take();
        }
        Ok(Some(request))
    }

    /// What [`new`](Self::new) does with [`Work::Send`], in fewer instructions.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    #[inline(always)]
    pub unsafe fn send<'k>(
        comm: &'c Comm,
        keep: &'k Keep,
        send: Outgoing<'k>,
    ) -> Result<Option<Self>> {
        let team = &**comm.shared()?;
        // SAFETY: the caller's promise.
        unsafe {
            Ok(send.post(comm, team)?.map(|it| Self::with(team, State::Transfer(it), keep.take())))
        }
    }

    /// What [`new`](Self::new) does with [`Work::Receive`], in fewer instructions.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    #[inline(always)]
    pub unsafe fn receive<'k>(
        comm: &'c Comm,
        keep: &'k Keep,
        receive: Incoming<'k>,
    ) -> Result<Self> {
        let team = &**comm.shared()?;
        // SAFETY: the caller's promise.
        unsafe {
            Ok(Self::with(
                team,
                receive.post(team)?.map_or(State::NoProcess, State::Transfer),
                keep.take(),
            ))
        }
    }

    /// An inactive request that does `work` each time that it is [started](Self::start). For a
    /// collective, all ranks make their requests in the same order, and start them in any.
    ///
    /// # Safety
    /// As for [`new`](Self::new), whenever it is active.
    pub unsafe fn persistent<'k>(comm: &'c Comm, keep: &'k Keep, work: Work<'k>) -> Result<Self> {
        let mut team = &**comm.shared()?;
        // SAFETY: the caller keeps the buffers. The rest is in `keep`, which lasts as long as the
        // request, or is the topology, which lasts as long as `comm`.
        let (held, work) =
            unsafe { (&*std::ptr::from_ref(keep), transmute::<Work<'k>, Work<'static>>(work)) };
        let work: Work<'static> = match work {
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
        let mut request = Self::inactive(team);
        request
            .extra
            .get_or_init(|| Box::new(Extra { job: None.into(), persistent: Some((comm, work)) }));
        // SAFETY: the caller's promise.
        request.keep = unsafe { keep.take() };
        Ok(request)
    }

    /// Starts a persistent request that is inactive.
    #[inline(always)]
    pub fn start(&self) -> Result {
        let persistent = self.extra.get().and_then(|extra| extra.persistent.as_ref());
        let (comm, work) =
            persistent.ok_or_else(|| fail!(Request, "the request is not persistent"))?;
        ensure!(!self.is_active(), Request, "the request is active: wait for it first");
        // SAFETY: the promise that `persistent` was given.
        unsafe { self.begin(comm, work) }
    }

    /// Starts `work` on the request's team, which is that of `comm` unless the work has its own.
    ///
    /// # Safety
    /// The request is inactive. What `work` borrows stays valid and untouched until it is again.
    #[inline(always)]
    unsafe fn begin(&self, comm: &Comm, work: &Work<'_>) -> Result {
        // SAFETY: the caller's promise.
        self.state.set(unsafe {
            match *work {
                Work::Send(it) => {
                    it.post(comm, self.team)?.map_or(State::Complete, State::Transfer)
                }
                Work::Receive(it) => it.post(self.team)?.map_or(State::NoProcess, State::Transfer),
                Work::SendReceive(both) => self.begin_both(comm, both)?,
                Work::Collective(plan) => self.begin_collective(plan)?,
                Work::Exchange(exchange) => self.begin_exchange(exchange)?,
            }
        });
        Ok(())
    }

    /// # Safety
    /// As for [`begin`](Self::begin).
    #[inline(never)]
    unsafe fn begin_both(
        &self,
        comm: &Comm,
        (send, receive): &(Outgoing<'_>, Incoming<'_>),
    ) -> Result<State> {
        let mut transfers = Transfers::new(self.team);
        // SAFETY: the caller's promise; and each transfer is added as it is posted.
        let receive = unsafe {
            transfers.add(send.post(comm, self.team)?);
            receive.post(self.team).inspect(|&receive| transfers.add(receive))?
        };
        self.set_job(Job::Transfers(transfers, receive.is_none().then_some(Status::NoProcess)));
        Ok(receive.map_or(State::Job, State::JobWith))
    }

    /// # Safety
    /// As for [`begin`](Self::begin).
    #[inline(never)]
    unsafe fn begin_exchange(&self, exchange: &Exchange<'_>) -> Result<State> {
        let mut transfers = Transfers::new(self.team);
        // SAFETY: the caller's promise.
        unsafe {
            exchange.post_sends(self.team, &mut transfers)?;
            exchange.post_receives(self.team, &mut transfers)?;
        }
        self.set_job(Job::Transfers(transfers, Some(Status::Empty)));
        Ok(State::Job)
    }

    /// # Safety
    /// As for [`begin`](Self::begin).
    #[inline(never)]
    unsafe fn begin_collective(&self, plan: &Plan<'_>) -> Result<State> {
        // SAFETY: the caller keeps what the plan borrows for as long as the job.
        let (operation, epilogue) = unsafe {
            (self.team.start(plan.call()), transmute::<Epilogue<'_>, Epilogue<'c>>(plan.epilogue()))
        };
        let operation = operation.map_err(|error| explain(plan.collective(), error))?;
        if operation.has_succeeded() {
            return epilogue.apply(Ok(())).map(|()| State::Complete);
        }
        self.set_job(Job::Collective(operation, epilogue));
        Ok(State::Job)
    }

    /// A request that is complete when `poll` says so. If another thread brings that about, it then
    /// calls [`Comm::wake`].
    pub fn task(comm: &'c Comm, poll: impl FnMut() -> Poll<Result> + 'c) -> Result<Self> {
        let request = Self::inactive(comm.shared()?);
        request.set_job(Job::Task(Box::new(poll)));
        Ok(request)
    }

    /// Starts the collective that lets `duplicate`, from [`Comm::start_duplicate`], communicate.
    pub fn duplicate(
        comm: &'c Comm,
        duplicate: impl Deref<Target: AsRef<Comm>> + 'c,
    ) -> Result<Self> {
        let mut pending = comm.shared()?.start_dup()?;
        let adopt = move |team| duplicate.as_ref().adopt(team);
        Self::task(comm, move || pending.poll().map_ok(&adopt).map_err(Into::into))
    }

    /// A request that is complete when the sends that are now in a buffer have finished.
    pub fn flush(comm: &'c Comm, scope: Scope) -> Result<Self> {
        let is_flushed = comm.send_buffer(scope).flushed(&comm.process.orphans);
        Self::task(comm, move || if is_flushed() { Poll::Ready(Ok(())) } else { Poll::Pending })
    }
}
