//! A team without components: its ranks, the numbering of its calls, and its failure.
#![allow(unsafe_code)]

use core::cell::Cell;

use scoll_core_types::logging::ERROR;

use crate::team::Channel;
use crate::tuned::Plan;
use crate::{Arena, Args, Call, Context, Error, Result, Running, SpanMut, TeamFacts, TeamSpec};
use crate::{Header, Workspace, verbose};

/// A team for firmware, which links only the algorithms and kernels that it names. Each call names
/// one of the algorithms in [`tuned`](crate::tuned), and a built-in operator as
/// [`Direct`](crate::kernels::Direct).
///
/// It uses only the transport of its [`TeamSpec`]. Other ranks may have a [`Team`](crate::Team),
/// as long as that runs the same algorithms.
pub struct BareTeam<'t> {
    pub(crate) spec: TeamSpec<'t>,
    pub(crate) facts: TeamFacts,
    channel: Channel,
    /// The number of its calls so far, and their digest.
    position: Cell<(u32, u64)>,
    failure: spin::Once<Error>,
}

impl<'t> BareTeam<'t> {
    /// It does not communicate.
    #[inline]
    pub fn new(spec: TeamSpec<'t>) -> Result<Self> {
        Self::on_channel(spec, Channel::Collectives)
    }

    #[inline]
    pub(crate) fn on_channel(spec: TeamSpec<'t>, channel: Channel) -> Result<Self> {
        let size = spec.group.size();
        if spec.rank >= size {
            return Err(Error::RankOutOfRange { rank: spec.rank, size });
        }
        let mut facts = TeamFacts::new(spec.id, size, spec.scratch_bytes);
        facts.remote_size = spec.remote.map(|remote| remote.size());
        let (position, failure) = (Cell::new((0, 0)), spin::Once::new());
        Ok(Self { spec, facts, channel, position, failure })
    }

    /// Checks a call's arguments. Nothing is sent, so after an error the team is still usable.
    #[inline(always)]
    pub fn check<'a>(&self, call: Call<'a>) -> Result<Args<'a>> {
        call.check(&self.facts, self.spec.rank, None)
    }

    /// Like [`Team::run`](crate::Team::run), with the algorithm that all ranks use. Floats round in
    /// its [order](crate::tuned::Algorithm::order), and a plan that cannot do the call is refused.
    /// The arena needs room for this algorithm alone.
    #[inline(always)]
    pub fn run(
        &self,
        plan: Plan,
        call: Call<'_>,
        workspace: Workspace<'_>,
        idle: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let mut args = self.check(call)?;
        // SAFETY: `args` is from this team's `check`, and the call is dropped in this function.
        unsafe { self.start(plan, &mut args, workspace) }?.finish(idle)
    }

    /// Begins a call that a main loop will poll.
    ///
    /// # Safety
    /// As for [`Team::start`](crate::Team::start).
    #[inline(always)]
    pub unsafe fn start<'a, 'b: 'a, 'w: 'a>(
        &'a self,
        plan: Plan,
        args: &'a mut Args<'b>,
        workspace: Workspace<'w>,
    ) -> Result<Running<'a>> {
        let plan =
            plan.named_for(&self.facts, &Context::bare(self, args, SpanMut::EMPTY).facts())?;
        let scratch = self.number(args, workspace.scratch)?;
        // SAFETY: the caller drops the `Running`.
        let arena = unsafe { Arena::new(workspace.arena) };
        let context = Context::bare(self, args, scratch);
        Running::new(
            self,
            None,
            #[inline(always)]
            || plan.start(context, arena),
        )
    }

    /// The error that left the team failed, if any did.
    pub fn failure(&self) -> Option<Error> {
        self.failure.get().copied()
    }

    /// Makes `args` the next call, and returns the scratch memory that it may use.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn number<'w>(
        &self,
        args: &mut Args<'_>,
        scratch: &'w mut [u8],
    ) -> Result<SpanMut<'w>> {
        let scratch = self.usable(scratch)?;
        self.enqueue(args).map(|()| scratch)
    }

    /// Makes `args` the next call, unless the team has failed.
    #[inline(always)]
    pub(crate) fn enqueue(&self, args: &mut Args<'_>) -> Result<()> {
        if let Some(error) = self.failure.get() {
            return Err(*error);
        }
        let digest = self.position.get().1;
        let call = args.signature.with_sequence(self.next_sequence()).with_trail(digest);
        args.signature = call;
        let agreed = if self.spec.remote.is_some() { call.outline() } else { call };
        self.position.set((call.sequence(), agreed.digest(digest)));
        if let Some(journal) = self.spec.journal {
            journal.record(&{ call });
        }
        Ok(())
    }

    /// The part of `scratch` that a call may use.
    #[inline(always)]
    pub(crate) fn usable<'w>(&self, scratch: &'w mut [u8]) -> Result<SpanMut<'w>> {
        let (actual, expected) = (scratch.len(), self.spec.scratch_bytes);
        let short = Error::Length { what: "the scratch memory", actual, expected };
        scratch.get_mut(..expected).map(SpanMut::new).ok_or(short)
    }

    #[inline(always)]
    pub(crate) fn next_sequence(&self) -> u32 {
        self.position.get().0.wrapping_add(1)
    }

    #[inline]
    pub(crate) fn collective_channel(&self) -> u64 {
        self.spec.id << Header::CHANNEL_BITS | self.channel as u64
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_completed()
    }

    /// Returns the first error that failed the team. Only that one runs `close`.
    #[cold]
    pub(crate) fn fail(&self, error: Error, close: impl FnOnce()) -> Error {
        let mut is_first = false;
        let first = *self.failure.call_once(|| {
            is_first = true;
            error
        });
        // The team has failed for good before a user's logger gets the chance to panic.
        if is_first {
            close();
            verbose!(ERROR, "{error}");
        }
        first
    }
}
