//! The `hier` component: collectives in two levels, within each host and across one leader per
//! host. Each level is a team of its own, whose components choose its algorithms.
//!
//! A reduction follows the tree within each host, and then the tree over the hosts in the order of
//! their lowest ranks. A host's owner describes the placement with [`Hosts`].

mod hosts;
mod levels;

pub use hosts::{Hosts, Placement, Seat};
use scoll_core_types::logging::ALGORITHM;

use crate::Collective::{self, *};
use crate::select::builtin_component;
use crate::tuned::Rules;
use crate::{Arena, CallFacts, Choice, Context, Module, Result, Task, TeamFacts, verbose};

builtin_component!(HIER: Hier, "hier", 40, |team| (team.hosts > 1).then_some(&HIER));

/// A fold within a host needs room for this many elements at most.
const ELEMENTS_IN_SCRATCH: usize = 32;

/// No reduction is passed on for its length, since its bits would then depend on that.
fn takes(team: &TeamFacts, call: &CallFacts) -> bool {
    let quarter = team.scratch_bytes / 4;
    match call.collective {
        Allgather => call.bytes.saturating_mul(team.hosts * team.most_on_host) <= quarter,
        Barrier | Bcast => true,
        _ => call.commutative && call.element_size <= quarter / ELEMENTS_IN_SCRATCH,
    }
}

// SAFETY: its futures await or drop each task and transfer, and hold only their context.
#[allow(unsafe_code)]
unsafe impl Module for Hier {
    fn provides(&self, collective: Collective) -> bool {
        matches!(
            collective,
            Allgather | Allreduce | Barrier | Bcast | Reduce | ReduceScatter | ReduceScatterBlock
        )
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        match cx.selected()?.spec().hosts {
            Some(hosts) if takes(cx.team(), &cx.facts()) => {
                verbose!(ALGORITHM, "{} runs two_level", cx.args.signature);
                let ticket = hosts.queue.join();
                arena.nest(move |rest| levels::run(cx, hosts, ticket, rest))
            }
            _ => cx.pass_on(arena),
        }
    }

    fn explain(&self, team: &TeamFacts, call: &CallFacts, _: &Rules) -> Option<Choice> {
        let reason = "several ranks share a host, so only one of them need use the network";
        takes(team, call).then_some(Choice { algorithm: "two_level", reason })
    }
}
