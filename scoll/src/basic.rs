//! The `basic` component: every collective, within and between groups, in the simplest way that
//! keeps the order of the tree.
#![allow(unsafe_code)]

use crate::algorithms::between;
use crate::select::builtin_component;
use crate::tuned::{Algorithm, Rules};
use crate::{Arena, CallFacts, Choice, Collective, Context, Module, Result, Task, TeamFacts};

builtin_component!(BASIC: Basic, "basic", 10, |team| match team.remote_size {
    None => Some(&BASIC),
    Some(_) => Some(&BetweenGroups),
});

// SAFETY: the crate's algorithms await or drop each transfer, and hold only their context.
unsafe impl Module for Basic {
    fn provides(&self, _: Collective) -> bool {
        true
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        Algorithm::simplest(&cx.facts()).with_defaults().start(cx, arena)
    }

    fn explain(&self, _: &TeamFacts, call: &CallFacts, _: &Rules) -> Option<Choice> {
        let algorithm = Algorithm::simplest(call).name();
        Some(Choice { algorithm, reason: "it is the simplest that keeps the order of the tree" })
    }
}

struct BetweenGroups;

// SAFETY: as for `Basic`.
unsafe impl Module for BetweenGroups {
    fn provides(&self, collective: Collective) -> bool {
        !matches!(collective, Collective::Scan | Collective::Exscan)
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        // Made in place, so that its few kilobytes are not copied.
        arena.nest(|_| between::run(cx))
    }

    fn explain(&self, _: &TeamFacts, _: &CallFacts, _: &Rules) -> Option<Choice> {
        Some(Choice { algorithm: "linear", reason: "it is the only one between groups" })
    }
}
