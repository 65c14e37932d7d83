//! One rank's view of a team, and the calls that it makes on it.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;

use scoll_core_types::logging::{self, ALGORITHM};

use crate::hier::Hosts;
use crate::running::PanicGuard;
use crate::shared::{self, Region, Ring};
use crate::tuned::TeamRules;
use crate::{Arena, Args, Call, Context, Error, Framework, Group, Result, Slots};
use crate::{BareTeam, Collective, Header, Running, Signature, SpanMut, TeamFacts, Transport};

/// What a [`Team`] or a [`BareTeam`] is made from. All members give the same groups, id and scratch size.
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
    /// The scratch memory that each call will be lent. Longer messages go through it in pieces.
    pub scratch_bytes: usize,
    /// Its two levels, if it spans hosts. Calls then need [`Workspace::TWO_LEVEL_ARENA_BYTES`].
    pub hosts: Option<&'t Hosts<'t>>,
    /// Is told of each call as it starts.
    pub journal: Option<&'t dyn Journal>,
}

/// Remembers the calls of one rank on one team, so that ranks can compare them.
pub trait Journal {
    /// Called before each call waits or ends, in the order of their numbers.
    fn record(&self, call: &Signature);

    /// Called once if the team fails, on whichever thread finds that out.
    fn record_failure(&self) {}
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
    /// Team 0, within one group.
    pub fn new(
        group: Group<'t>,
        rank: usize,
        transport: &'t dyn Transport,
        scratch_bytes: usize,
    ) -> Self {
        let (remote, hosts, journal) = (None, None, None);
        Self { id: 0, group, rank, remote, transport, scratch_bytes, hosts, journal }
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

    /// Room for a call of a team with [two levels](TeamSpec::hosts), which run at once.
    pub const TWO_LEVEL_ARENA_BYTES: usize = 3 * Self::ARENA_BYTES;
}

/// Ranks that make collective calls together, with the components that were selected for them.
pub struct Team<'t> {
    pub(crate) bare: BareTeam<'t>,
    framework: &'t Framework,
    pub(crate) slots: Slots,
    pub(crate) ring: Option<Ring<'t>>,
    pub(crate) rules: TeamRules<'t>,
    /// A bit for each collective that `shared` always takes.
    shared_slots: u32,
    /// Whether a blocking call has the ring, with no place in its queue.
    is_held: Cell<bool>,
}

impl<'t> Team<'t> {
    /// Selects the team's components. It does not communicate.
    pub fn new(framework: &'t Framework, spec: TeamSpec<'t>) -> Result<Self> {
        // SAFETY: there is no region.
        unsafe { Self::on_channel(framework, spec, None, Channel::Collectives) }
    }

    /// Like [`new`](Self::new), for a team within one group whose members all share memory.
    ///
    /// # Safety
    /// Every member makes its team in this way, with the same group. No other team is ever made for
    /// the same rank on the region's board, and nothing but this team calls the region's methods.
    pub unsafe fn with_region(
        framework: &'t Framework,
        spec: TeamSpec<'t>,
        region: &'t dyn Region,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::on_channel(framework, spec, Some(region), Channel::Collectives) }
    }

    /// # Safety
    /// If there is a region, as for [`with_region`](Self::with_region).
    pub(crate) unsafe fn on_channel(
        framework: &'t Framework,
        spec: TeamSpec<'t>,
        region: Option<&'t dyn Region>,
        channel: Channel,
    ) -> Result<Self> {
        let mut bare = BareTeam::on_channel(spec, channel)?;
        spec.hosts.inspect(|hosts| hosts.enter_in(&mut bare.facts));
        let region = region.filter(|_| spec.remote.is_none());
        // SAFETY: the caller's promise.
        let ring = region
            .map(|region| unsafe { Ring::new(region, spec.group, spec.rank, &mut bare.facts) });
        let (slots, rules) = (framework.select(bare.facts)?, framework.rules.for_team(&bare.facts));
        let shared_slots = shared::own_slots(&slots, &rules);
        Ok(Self { bare, framework, slots, ring, rules, shared_slots, is_held: Cell::new(false) })
    }

    /// What all members know about it.
    #[inline]
    pub fn facts(&self) -> &TeamFacts {
        &self.bare.facts
    }

    /// What it was made from.
    #[inline]
    pub fn spec(&self) -> &TeamSpec<'t> {
        &self.bare.spec
    }

    /// The transport's channel for this team's point-to-point messages.
    #[inline]
    pub fn message_channel(&self) -> u64 {
        self.spec().id << Header::CHANNEL_BITS | Channel::Messages as u64
    }

    /// The number that the next call will have.
    #[inline]
    pub fn next_sequence(&self) -> u32 {
        self.bare.next_sequence()
    }

    /// Checks a call's arguments. Nothing is sent, so after an error the team is still usable.
    #[inline(always)]
    pub fn check<'a>(&'a self, call: Call<'a>) -> Result<Args<'a>> {
        call.check(&self.bare.facts, self.spec().rank, Some(&self.framework.kernels))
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
        macro_rules! by_slot {
            ($($slot:literal)*) => {{
                const { assert!([$($slot),*].len() == Collective::ALL.len()) };
                match call.collective as u8 {
                    $($slot => self.run_as::<$slot>(call, workspace, &mut idle),)*
                    _ => self.run_as_task(call, workspace, &mut idle),
                }
            }};
        }
        by_slot!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
    }

    /// [`run`](Self::run), compiled for `Collective::ALL[SLOT]` so that only its own checks are left.
    /// A call that no module but `shared` would see goes straight to that.
    #[inline(never)]
    fn run_as<const SLOT: u8>(
        &self,
        mut call: Call<'_>,
        workspace: Workspace<'_>,
        idle: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let collective = Collective::ALL[SLOT as usize];
        let is_direct = self.shared_slots >> SLOT & 1 == 1
            && self.bare.facts.remote_size.is_none()
            && !self.is_held.get()
            && !logging::enabled(ALGORITHM);
        let Some(ring) = self.ring.as_ref().filter(|ring| is_direct && shared::takes(ring, &call))
        else {
            return self.run_as_task(call, workspace, idle);
        };
        call.collective = collective;
        let mut args = self.check(call)?;
        let scratch = self.bare.number(&mut args, workspace.scratch)?;
        let guard = PanicGuard::new(&self.bare, Some(self));
        self.is_held.set(true);
        let result = shared::run::<SLOT>(ring, &args, scratch, idle);
        self.is_held.set(false);
        guard.disarm();
        result.map_err(|error| self.fail(error))
    }

    #[inline(never)]
    fn run_as_task(
        &self,
        call: Call<'_>,
        workspace: Workspace<'_>,
        idle: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let mut args = self.check(call)?;
        // SAFETY: the arguments are this team's, and the call is dropped in this function.
        unsafe { self.start(&mut args, workspace) }?.finish(idle)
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
        let scratch = self.bare.usable(workspace.scratch)?;
        self.enqueue(args)?;
        // SAFETY: the caller's promise.
        unsafe { self.start_numbered(args, scratch, workspace.arena) }
    }

    /// Gives a call its place in the team's order, so that it can [begin](Self::begin) later.
    #[inline(always)]
    pub fn enqueue(&self, args: &mut Args<'_>) -> Result<()> {
        if self.is_held.get() {
            let nested = Error::Invalid("a call cannot be made from within another on its team");
            return Err(self.failure().unwrap_or(nested));
        }
        self.bare.enqueue(args)
    }

    /// The second half of [`start`](Self::start), for a call that was [enqueued](Self::enqueue).
    ///
    /// # Safety
    /// As for `start`. Calls begin once each, in the order in which they were enqueued, and none is
    /// run or started while an earlier one has yet to begin. Another thread may begin them, one at
    /// a time, if it may also [poll](Running) them.
    #[inline(always)]
    pub unsafe fn begin<'a, 'w: 'a>(
        &'a self,
        args: &'a Args<'a>,
        workspace: Workspace<'w>,
    ) -> Result<Running<'a>> {
        let scratch = self.failure().map_or(self.bare.usable(workspace.scratch), Err);
        let scratch = scratch.map_err(|error| self.fail(error))?;
        // SAFETY: the caller's promise.
        unsafe { self.start_numbered(args, scratch, workspace.arena) }
    }

    /// # Safety
    /// The result is dropped, not leaked.
    #[inline(always)]
    unsafe fn start_numbered<'a>(
        &'a self,
        args: &'a Args<'a>,
        scratch: SpanMut<'a>,
        arena: &'a mut [MaybeUninit<u8>],
    ) -> Result<Running<'a>> {
        // SAFETY: the caller drops the `Running`, and modules drop the tasks that they build.
        let arena = unsafe { Arena::new(arena) };
        let context = Context::on_top(self, args, scratch);
        Running::new(&self.bare, Some(self), || context.pass_on(arena))
    }

    /// The error that left the team failed, if any did.
    pub fn failure(&self) -> Option<Error> {
        self.bare.failure()
    }

    /// Fails the team for good, and returns the first error that did so.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        self.bare.fail(error, || {
            self.spec().journal.inspect(|journal| journal.record_failure());
            self.ring.iter().for_each(Ring::fail);
            self.spec().hosts.inspect(|hosts| hosts.fail(error));
        })
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        self.ring.iter_mut().for_each(|ring| ring.leave(self.bare.has_failed()));
    }
}
