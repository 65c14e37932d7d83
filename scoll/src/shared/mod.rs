//! The `shared` component: collectives among ranks that share memory, with no send or receive.
//!
//! Each member of a team owns one *lane*, which only it writes and all may read. The team counts
//! *steps* together. In a step a rank may publish one post: a flag, the call's signature and some
//! data. Short data lies in the flag's own cache line and those after it, and longer data in a
//! chunk. A long call takes many steps, which are pipelined. Readers copy or reduce straight out
//! of a post, and one post serves any number of them.
//!
//! A host provides the memory by implementing [`Region`].

mod board;
mod exchange;
mod lanes;
mod reduce;
mod schedule;

pub use board::{Board, Lane, Region};
pub(crate) use lanes::Lanes;
use scoll_core_types::logging::ALGORITHM;

use crate::fold::Fold;
use crate::select::builtin_component;
use crate::tuned::{Rules, TeamRules};
use crate::{
    Arena, CallFacts, Choice, Collective, Context, Module, Result, Task, TeamFacts, verbose,
};
use reduce::Receivers;

/// The most ranks in a team that `shared` takes.
const MAX_RANKS: usize = reduce::RADIX.pow(schedule::MAX_HOPS as u32);

builtin_component!(SHARED: Shared, "shared", 50, |team| {
    let fits = team.size <= MAX_RANKS && cell_bytes(team) >= board::LINE;
    fits.then_some(&SHARED)
});

/// The bytes that one post can hold for each other rank.
#[inline]
fn cell_bytes(team: &TeamFacts) -> usize {
    team.chunk_bytes.unwrap_or(0) / (team.size - 1).max(1) / board::LINE * board::LINE
}

/// Whether a call is left to the modules below: a rule names an algorithm of theirs, or one
/// element is too long for a post or a fold.
fn passes_on(team: &TeamFacts, call: &CallFacts, rules: &TeamRules<'_>) -> bool {
    call.element_size > cell_bytes(team).min(team.scratch_bytes / Fold::buffers(team.size))
        || rules.choose(team, call).is_some()
}

fn choice(team: &TeamFacts, call: &CallFacts) -> Choice {
    use Collective::*;
    let (algorithm, reason) = match call.collective {
        Allreduce | Reduce if reduce::is_long(team.size, call.bytes) => {
            ("split", "the message is long, so every rank reduces a share")
        }
        Allreduce | Reduce => ("butterfly", "sharing out the work would cost more than it saves"),
        Barrier | Scan | Exscan => ("butterfly", "it is the one for shared memory"),
        ReduceScatter | ReduceScatterBlock => ("split", "it is the one for shared memory"),
        _ => ("exchange", "it is the one for shared memory"),
    };
    Choice { algorithm, reason }
}

// SAFETY: its futures hold only their context and their turn at the lanes, and make no transfer.
#[allow(unsafe_code)]
unsafe impl Module for Shared {
    fn provides(&self, _: Collective) -> bool {
        true
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        use Collective::*;
        let (team, args) = (cx.team, cx.args);
        let Some(lanes) = &team.lanes else { return cx.pass_on(arena) };
        let unusual =
            team.rules.cover(args.collective) || cx.args.element_size() > lanes.longest_element();
        if unusual && passes_on(cx.team(), &cx.facts(), &team.rules) {
            return cx.pass_on(arena);
        }
        verbose!(ALGORITHM, "{} runs {}", args.signature, choice(cx.team(), &cx.facts()).algorithm);
        let turn = lanes.queue(args);
        let long = reduce::is_long(lanes.size(), args.input.all.len());
        match args.collective {
            Barrier => arena.place(reduce::butterfly(turn, cx.scratch(), Receivers::All)),
            Allreduce if long => arena.place(reduce::split(turn, cx.scratch(), Receivers::All)),
            Allreduce => arena.place(reduce::butterfly(turn, cx.scratch(), Receivers::All)),
            Reduce if long => arena.place(reduce::split(turn, cx.scratch(), Receivers::Root)),
            Reduce => arena.place(reduce::butterfly(turn, cx.scratch(), Receivers::Root)),
            Scan | Exscan => arena.place(reduce::butterfly(turn, cx.scratch(), Receivers::Above)),
            ReduceScatter | ReduceScatterBlock => {
                arena.place(reduce::split(turn, cx.scratch(), Receivers::Owner))
            }
            Bcast => arena.place(exchange::equal::<exchange::Bcast>(turn)),
            Gather => arena.place(exchange::equal::<exchange::Gather>(turn)),
            Scatter => arena.place(exchange::equal::<exchange::Scatter>(turn)),
            Allgather | Allgatherv => arena.place(exchange::equal::<exchange::Allgather>(turn)),
            Alltoall => arena.place(exchange::equal::<exchange::Alltoall>(turn)),
            Gatherv => arena.place(exchange::varied::<exchange::Gather>(turn)),
            Scatterv => arena.place(exchange::varied::<exchange::Scatter>(turn)),
            _ => arena.place(exchange::varied::<exchange::Alltoall>(turn)),
        }
    }

    fn explain(&self, team: &TeamFacts, call: &CallFacts, rules: &Rules) -> Option<Choice> {
        (!passes_on(team, call, &rules.for_team(team))).then(|| choice(team, call))
    }
}
