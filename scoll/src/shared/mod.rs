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
mod pipeline;
mod prefetch;
mod reduce;

pub use board::{Board, Lane, Region};
pub(crate) use lanes::Lanes;
use scoll_core_types::logging::{self, ALGORITHM};

use crate::fold::Fold;
use crate::select::builtin_component;
use crate::tuned::{Rules, TeamRules};
use crate::{
    Arena, Args, CallFacts, Choice, Collective, Context, Module, Result, SpanMut, Task, TeamFacts,
    verbose,
};
use exchange::Exchange;
use reduce::{ABOVE, ALL, Butterfly, NOBODY, OWNER, ROOT, Split};

/// The most ranks in a team that `shared` takes.
const MAX_RANKS: usize = reduce::RADIX.pow(pipeline::MAX_HOPS as u32);

builtin_component!(SHARED: Shared, "shared", 50, |team| {
    let fits = team.size <= MAX_RANKS && cell_bytes(team) >= board::LINE;
    fits.then_some(&SHARED)
});

/// The bytes that one post can hold for each other rank.
#[inline]
fn cell_bytes(team: &TeamFacts) -> usize {
    team.chunk_bytes.unwrap_or(0) / (team.size - 1).max(1) / board::LINE * board::LINE
}

/// The longest operand for which the scratch memory holds a fold and its result.
fn fold_bytes(team: &TeamFacts) -> usize {
    team.scratch_bytes / (Fold::buffers(team.size) + 1)
}

/// The longest element that both a post and a fold have room for.
fn longest_element(team: &TeamFacts) -> usize {
    cell_bytes(team).min(fold_bytes(team))
}

/// Whether a call is left to the modules below: a rule names an algorithm of theirs, or one
/// element is too long for a post or a fold.
fn passes_on(team: &TeamFacts, call: &CallFacts, rules: &TeamRules<'_>) -> bool {
    call.element_size > longest_element(team) || rules.choose(team, call).is_some()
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

#[inline(never)]
fn start_unusual<'a>(cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
    let team = cx.selected()?;
    match &team.lanes {
        Some(lanes) if !passes_on(cx.team(), &cx.facts(), &team.rules) => {
            verbose!(
                ALGORITHM,
                "{} runs {}",
                cx.args.signature,
                choice(cx.team(), &cx.facts()).algorithm
            );
            STARTS[cx.args.collective as usize](lanes, cx.args, cx.scratch(), arena)
        }
        _ => cx.pass_on(arena),
    }
}

type Start = for<'a> fn(&'a Lanes<'a>, &'a Args<'a>, SpanMut<'a>, Arena<'a>) -> Result<Task<'a>>;

/// A function for each slot, so that each is compiled for its own collective.
static STARTS: [Start; Collective::ALL.len()] = {
    let mut starts = [start_for(Collective::Barrier); Collective::ALL.len()];
    let mut slot = 0;
    while slot < starts.len() {
        starts[slot] = start_for(Collective::ALL[slot]);
        slot += 1;
    }
    starts
};

const fn start_for(collective: Collective) -> Start {
    macro_rules! start {
        (|$turn:ident, $arena:ident| $body:expr) => {
            |lanes, args, scratch, $arena| {
                let $turn = lanes.queue(args, scratch);
                $body
            }
        };
        (|$turn:ident| $stages:expr) => {
            start!(|$turn, arena| {
                let stages = $stages;
                pipeline::start($turn, stages, arena)
            })
        };
    }
    use Collective::*;
    match collective {
        Barrier => start!(|turn| Butterfly::<NOBODY>),
        Allreduce => start!(|turn, arena| reduce::start::<ALL>(turn, arena)),
        Reduce => start!(|turn, arena| reduce::start::<ROOT>(turn, arena)),
        Scan | Exscan => start!(|turn| Butterfly::<ABOVE>),
        ReduceScatter | ReduceScatterBlock => start!(|turn| Split::<OWNER>::new(&turn)),
        Bcast => start!(|turn| Exchange(exchange::Bcast, 0..turn.block_bytes())),
        Gather => start!(|turn| Exchange(exchange::Gather, 0..turn.block_bytes())),
        Scatter => start!(|turn| Exchange(exchange::Scatter, 0..turn.block_bytes())),
        Allgather => start!(|turn| Exchange(exchange::Allgather, 0..turn.block_bytes())),
        Alltoall => start!(|turn| Exchange(exchange::Alltoall, 0..turn.block_bytes())),
        Allgatherv => start!(|turn| Exchange(exchange::Allgather, 0..turn.args.output.longest())),
        Gatherv => start!(|turn, arena| arena.place(exchange::varied(turn, exchange::Gather))),
        Scatterv => start!(|turn, arena| arena.place(exchange::varied(turn, exchange::Scatter))),
        _ => start!(|turn, arena| arena.place(exchange::varied(turn, exchange::Alltoall))),
    }
}

// SAFETY: its futures hold only their context and their turn at the lanes, and make no transfer.
#[allow(unsafe_code)]
unsafe impl Module for Shared {
    fn provides(&self, _: Collective) -> bool {
        true
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        let (team, args) = (cx.selected()?, cx.args);
        match &team.lanes {
            Some(lanes)
                if !team.rules.cover(args.collective)
                    && args.element_size() <= lanes.longest_element
                    && !logging::enabled(ALGORITHM) =>
            {
                STARTS[args.collective as usize](lanes, args, cx.scratch(), arena)
            }
            _ => start_unusual(cx, arena),
        }
    }

    fn explain(&self, team: &TeamFacts, call: &CallFacts, rules: &Rules) -> Option<Choice> {
        (!passes_on(team, call, &rules.for_team(team))).then(|| choice(team, call))
    }
}
