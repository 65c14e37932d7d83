//! The `tuned` component: every algorithm by name, and the rules that choose among them.
//!
//! Each algorithm is a static, for a [`BareTeam`](crate::BareTeam). A program that names
//! a few, and selects no components, links only those.

mod algorithm;
mod defaults;
mod rules;
mod table;

pub use algorithm::{Algorithm, Plan};
pub(crate) use rules::TeamRules;
pub use rules::{Rule, Rules};
use scoll_core_types::logging::ALGORITHM;
pub use table::{allgathers, allreduces, alltoalls, barriers, bcasts, gathers};
pub use table::{reduce_scatters, reduces, scans, scatters};

use crate::select::builtin_component;
use crate::{
    Arena, CallFacts, Choice, Collective, Context, Module, Result, Task, TeamFacts, verbose,
};

builtin_component!(TUNED: Tuned, "tuned", 30, |team| {
    (team.size >= 2 && team.remote_size.is_none()).then_some(&TUNED)
});

fn choose(
    team: &TeamFacts,
    call: &CallFacts,
    rules: &TeamRules<'_>,
) -> Option<(Plan, &'static str)> {
    rules.choose(team, call).or_else(|| defaults::choose(team, call))
}

// SAFETY: the crate's algorithms await or drop each transfer, and hold only their context.
#[allow(unsafe_code)]
unsafe impl Module for Tuned {
    fn provides(&self, collective: Collective) -> bool {
        !Algorithm::all(collective).is_empty()
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        let call = cx.facts();
        let Some((plan, reason)) = choose(cx.team(), &call, &cx.selected()?.rules) else {
            return cx.pass_on(arena);
        };
        verbose!(ALGORITHM, "{} runs {plan}: {reason}", cx.args().signature());
        plan.start(cx, arena)
    }

    fn explain(&self, team: &TeamFacts, call: &CallFacts, rules: &Rules) -> Option<Choice> {
        let (plan, reason) = choose(team, call, &rules.for_team(team))?;
        Some(Choice { algorithm: plan.algorithm().name(), reason })
    }
}
