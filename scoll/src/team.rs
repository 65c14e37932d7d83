//! One rank's view of a team, and the calls that it makes on it.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::pin::Pin;
use core::task::{Poll, Waker};

use scoll_core_types::logging::ERROR;

use crate::hier::Hosts;
use crate::shared::{Lanes, Region};
use crate::tuned::TeamRules;
use crate::{Arena, Args, Call, Context, Departure, Error, Framework, Group, Result, Slots};
use crate::{Signature, SpanMut, Task, TeamFacts, Transport, verbose};

/// What a [`Team`] is made from. All members give the same groups, id and scratch size.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct TeamSpec<'t> {
    /// Differs from that of any other team on the transport, and is below 2^62.
    pub id: u64,
    /// The caller's group.
    pub group: Group<'t>,
    /// The caller's rank in it.
    pub rank: usize,
    /// The other group, for a team between groups.
    pub remote: Option<Group<'t>>,
    /// Reaches every member.
    pub transport: &'t dyn Transport,
    /// Memory that all members share, if they do.
    pub region: Option<&'t dyn Region>,
    /// The scratch memory that each call will be lent. Longer messages go through it in pieces.
    pub scratch_bytes: usize,
    /// Its two levels, if it spans hosts. Calls then need [`Workspace::TWO_LEVEL_ARENA_BYTES`].
    pub hosts: Option<&'t Hosts<'t>>,
    /// Is told of each call as it starts.
    pub journal: Option<&'t dyn Journal>,
}

/// Remembers the calls of one rank on one team, so that ranks can compare them.
pub trait Journal {
    /// Called as each call starts, in the order of their numbers.
    fn record(&self, call: &Signature);
}

/// What a team sends, each on a channel of its own.
#[derive(Clone, Copy)]
pub(crate) enum Channel {
    Collectives,
    Messages,
    /// The collectives of its two levels.
    Local,
    Leaders,
}

impl<'t> TeamSpec<'t> {
    /// Team 0, within one group that shares no memory.
    pub fn new(
        group: Group<'t>,
        rank: usize,
        transport: &'t dyn Transport,
        scratch_bytes: usize,
    ) -> Self {
        let (remote, region, hosts, journal) = (None, None, None, None);
        Self { id: 0, group, rank, remote, transport, region, scratch_bytes, hosts, journal }
    }
}

/// The memory that one call borrows while it runs.
pub struct Workspace<'a> {
    /// Holds the call's futures. [`Workspace::ARENA_BYTES`] are enough.
    pub arena: &'a mut [MaybeUninit<u8>],
    /// At least the team's `scratch_bytes`.
    pub scratch: &'a mut [u8],
}

impl Workspace<'_> {
    /// Room for any built-in algorithm under a stack of modules that pass the call on.
    pub const ARENA_BYTES: usize = Arena::MAX_FUTURE_BYTES + (2 << 10);

    /// The same for a team with [two levels](TeamSpec::hosts), which run at once.
    pub const TWO_LEVEL_ARENA_BYTES: usize = 3 * Self::ARENA_BYTES;
}

/// Ranks that make collective calls together.
pub struct Team<'t> {
    pub(crate) spec: TeamSpec<'t>,
    pub(crate) framework: &'t Framework,
    pub(crate) slots: Slots,
    pub(crate) lanes: Option<Lanes<'t>>,
    pub(crate) rules: TeamRules<'t>,
    channel: Channel,
    calls: Cell<u32>,
    trail: Cell<u64>,
    failure: spin::Once<Error>,
}

impl<'t> Team<'t> {
    /// Selects the team's components. It does not communicate.
    pub fn new(framework: &'t Framework, spec: TeamSpec<'t>) -> Result<Self> {
        Self::on_channel(framework, spec, Channel::Collectives)
    }

    pub(crate) fn on_channel(
        framework: &'t Framework,
        spec: TeamSpec<'t>,
        channel: Channel,
    ) -> Result<Self> {
        let size = spec.group.size();
        if spec.rank >= size {
            return Err(Error::RankOutOfRange { rank: spec.rank, size });
        }
        let region = spec.region.filter(|_| spec.remote.is_none());
        let mut facts = TeamFacts::new(spec.id, size, spec.scratch_bytes);
        facts.remote_size = spec.remote.map(|remote| remote.size());
        spec.hosts.inspect(|hosts| hosts.enter_in(&mut facts));
        let lanes = region
            .map(|region| Lanes::new(region, spec.group, spec.rank, &mut facts))
            .transpose()?;
        let slots = framework.select(facts)?;
        let rules = framework.rules.for_team(&facts);
        Ok(Self {
            spec,
            framework,
            slots,
            lanes,
            rules,
            channel,
            calls: Cell::new(0),
            trail: Cell::new(0),
            failure: spin::Once::new(),
        })
    }

    /// What it was made from.
    #[inline]
    pub fn spec(&self) -> &TeamSpec<'t> {
        &self.spec
    }

    /// The modules that serve it.
    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    /// The transport's channel for this team's collectives.
    #[inline]
    pub fn collective_channel(&self) -> u64 {
        self.spec.id << 2 | self.channel as u64
    }

    /// The transport's channel for this team's point-to-point messages.
    #[inline]
    pub fn message_channel(&self) -> u64 {
        self.spec.id << 2 | Channel::Messages as u64
    }

    /// The number of calls that have been started, and their [digest](Signature::digest).
    pub fn trail(&self) -> (u32, u64) {
        (self.calls.get(), self.trail.get())
    }

    /// Checks a call's arguments. Nothing is sent, so after an error the team is still usable.
    #[inline(always)]
    pub fn check<'a>(&'a self, call: Call<'a>) -> Result<Args<'a>> {
        call.check(self.slots.team(), self.spec.rank, Some(&self.framework.kernels))
    }

    /// Makes a call and returns when this rank's part is done. Whenever it has to wait it calls
    /// `idle`, whose error ends the call and fails the team.
    #[inline(always)]
    pub fn run(
        &self,
        call: Call<'_>,
        workspace: Workspace<'_>,
        mut idle: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        if let Some(lanes) = &self.lanes {
            lanes.expect_post();
        }
        let mut args = self.check(call)?;
        // SAFETY: `args` is from this team's `check`, and `running` is dropped in this function.
        let mut running = unsafe { self.start(&mut args, workspace) }?;
        loop {
            if let Poll::Ready(result) = running.poll() {
                return result;
            }
            idle().map_err(|error| self.fail(error))?;
        }
    }

    /// Begins a call that its caller will poll. Any number may be running, and each finishes only
    /// if the earlier ones are polled too. The same `args` may be started again later.
    ///
    /// # Safety
    /// `args` comes from this team's [`check`](Self::check). The result is dropped, not leaked,
    /// before the buffers or the workspace are used for anything else.
    #[inline(always)]
    pub unsafe fn start<'a, 'b: 'a, 'w: 'a>(
        &'a self,
        args: &'a mut Args<'b>,
        workspace: Workspace<'w>,
    ) -> Result<Running<'a>> {
        if let Some(error) = self.failure.get() {
            return Err(*error);
        }
        let (actual, expected) = (workspace.scratch.len(), self.spec.scratch_bytes);
        let short = Error::Length { what: "the scratch memory", actual, expected };
        let scratch = SpanMut::new(workspace.scratch.get_mut(..expected).ok_or(short)?);
        let sequence = self.calls.get().wrapping_add(1);
        self.calls.set(sequence);
        let call = args.signature.with_sequence(sequence).with_trail(self.trail.get());
        let agreed = if self.spec.remote.is_some() { call.outline() } else { call };
        self.trail.set(agreed.digest(self.trail.get()));
        args.signature = call;
        self.spec.journal.inspect(|journal| journal.record(&args.signature));
        // SAFETY: the caller drops the `Running`, and modules drop the tasks that they build.
        let arena = unsafe { Arena::new(workspace.arena) };
        match Context::on_top(self, args, scratch).pass_on(arena) {
            Ok(task) => Ok(Running { team: self, task: Some(task) }),
            Err(error) => Err(self.fail(error)),
        }
    }

    /// The error that left the team failed, if any did.
    pub fn failure(&self) -> Option<Error> {
        self.failure.get().copied()
    }

    /// Fails the team for good, and returns the first error that did so.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        *self.failure.call_once(|| {
            verbose!(ERROR, "{error}");
            self.lanes.iter().for_each(|lanes| lanes.close(Departure::Failed));
            self.spec.hosts.inspect(|hosts| hosts.fail(error));
            error
        })
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        if let (Some(lanes), None) = (&self.lanes, self.failure()) {
            lanes.close(Departure::Left);
        }
    }
}

/// A call in flight. Dropping it early cancels its transfers and fails the team.
///
/// It may be polled by another thread than the one that started it, one at a time, if the team's
/// transport and region can be used from both.
#[must_use = "a call makes no progress unless it is polled"]
pub struct Running<'a> {
    team: &'a Team<'a>,
    task: Option<Task<'a>>,
}

impl Running<'_> {
    /// Does what can be done without waiting.
    #[inline(always)]
    pub fn poll(&mut self) -> Poll<Result<()>> {
        let Some(task) = &mut self.task else {
            return Poll::Ready(self.team.failure().map_or(Ok(()), Err));
        };
        let error = match Pin::new(task).poll(&mut core::task::Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => None,
            Poll::Ready(Err(error)) => Some(error),
            Poll::Pending if self.team.failure.is_completed() => self.team.failure(),
            Poll::Pending => return Poll::Pending,
        };
        self.task = None;
        Poll::Ready(error.map_or(Ok(()), |error| Err(self.team.fail(error))))
    }
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.task.take().is_some() {
            self.team.fail(Error::Abandoned);
        }
    }
}
