//! The `trace` component: logs every call and passes it on.

use scoll_core_types::logging::{self, SELECTION};

use crate::select::builtin_component;
use crate::tuned::Rules;
use crate::{
    Arena, CallFacts, Choice, Collective, Context, Module, Result, Slots, Task, TeamFacts, verbose,
};

builtin_component!(TRACE: Trace, "trace", 100, |_team| logging::enabled(SELECTION).then_some(&TRACE));

// SAFETY: it returns the task that it is given, and makes no transfer.
#[allow(unsafe_code)]
unsafe impl Module for Trace {
    fn provides(&self, _: Collective) -> bool {
        true
    }

    /// It must not hide a slot that is really empty.
    fn enable(&self, _: &TeamFacts, below: &Slots) -> Result<Option<&'static dyn Module>> {
        below.check_filled().map(|()| None)
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        let (team, rank, call) = (cx.team(), cx.rank(), cx.args().signature());
        let kind = if team.remote_size.is_some() { "inter" } else { "intra" };
        verbose!(
            SELECTION,
            "{kind} team {:x} rank {rank} call {}: {call}",
            team.id,
            call.sequence()
        );
        cx.pass_on(arena)
    }

    fn explain(&self, _: &TeamFacts, _: &CallFacts, _: &Rules) -> Option<Choice> {
        None
    }
}
