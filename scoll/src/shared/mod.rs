//! The `shared` component: collectives among ranks that share memory, with no send or receive.
//!
//! Each member of a team owns one *lane*, in which it writes and all may read. The team counts
//! *steps* together. In a step a rank may publish one post: a flag, the call's signature and some
//! data. Short data lies in the flag's own cache line and those after it, and longer data in a
//! chunk. A long call takes many steps, which are pipelined. Readers copy or reduce straight out
//! of a post, and one post serves any number of them.
//!
//! A short call is inlined into one function for each collective. Debug builds and firmware leave
//! its larger parts out of line, which makes them smaller and much quicker to compile.
//!
//! A host provides the memory by implementing [`Region`].

mod board;
mod contest;
#[cfg(test)]
mod counts;
mod deal;
mod driver;
mod exchange;
mod grouping;
mod lanes;
mod pipeline;
#[doc(hidden)]
pub mod prefetch;
mod pull;
mod reduce;
mod rounds;
mod scan;
mod touch;
mod varied;

pub use board::{Board, Lane, Place, Region};
#[doc(hidden)]
pub use board::{Pace, ShortCopy, Source};
use driver::{AtOnce, Driver};
pub(crate) use lanes::Lanes;
use lanes::Turn;
#[doc(hidden)]
pub use pull::Puller;
use scoll_core_types::logging::{self, ALGORITHM};

use crate::component::{Setting, SettingKind};
use crate::fold::Fold;
use crate::select::builtin_component;
use crate::tuned::{Rules, TeamRules};
use crate::{
    Arena, Args, CallFacts, Choice, Collective, Context, Module, Result, Slots, SpanMut, Task,
    TeamFacts, verbose,
};
use exchange::Exchange;
use reduce::{ALL, Butterfly, NOBODY, OWNER, ROOT, Split};

/// The most ranks in a team that `shared` takes.
const MAX_RANKS: usize = grouping::RADIX.pow(pipeline::MAX_HOPS as u32);

builtin_component!(
    SHARED: Shared, "shared", 50,
    [Setting::new("pull", SettingKind::Flag, 1, "long blocks may be read straight from a peer's memory")],
    |team| {
        let fits = team.size <= MAX_RANKS && shortest_cell(team) >= board::LINE;
        fits.then_some(&SHARED)
    }
);

fn may_pull() -> bool {
    SHARED.0[1].get() != 0
}

/// The bytes that a post in a chunk of this length can hold for each other rank.
#[inline]
fn cell_bytes(size: usize, chunk_bytes: usize) -> usize {
    chunk_bytes / (size - 1).max(1) / board::LINE * board::LINE
}

#[inline]
fn shortest_cell(team: &TeamFacts) -> usize {
    cell_bytes(team.size, team.chunk_bytes.unwrap_or(0))
}

/// The longest operand for which the scratch memory holds a fold and its result.
fn fold_bytes(team: &TeamFacts) -> usize {
    team.scratch_bytes / (Fold::buffers(team.size) + 1)
}

/// The longest element that both a post and a fold have room for.
fn longest_element(team: &TeamFacts) -> usize {
    shortest_cell(team).min(fold_bytes(team))
}

/// Whether a call is left to the modules below: a rule names an algorithm of theirs, or one
/// element is too long for a post or a fold.
fn passes_on(team: &TeamFacts, call: &CallFacts, rules: &TeamRules<'_>) -> bool {
    call.element_size > longest_element(team) || rules.choose(team, call).is_some()
}

fn choice(team: &TeamFacts, call: &CallFacts) -> Choice {
    use Collective::*;
    let to = match call.collective {
        Reduce => ROOT,
        Scan | Exscan => reduce::ABOVE,
        _ => ALL,
    };
    let is_long = call.bytes > reduce::longest_butterfly(team, to);
    let (algorithm, reason) = match call.collective {
        Allreduce | Reduce if is_long => {
            ("split", "the message is long, so every rank reduces a share")
        }
        Scan | Exscan if is_long => {
            ("fenwick", "the message is long, so ranks build on each other's totals")
        }
        Allreduce | Reduce | Scan | Exscan => {
            ("butterfly", "sharing out the work would cost more than it saves")
        }
        Barrier => ("butterfly", "it is the one for shared memory"),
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

/// An array with the instance of a function for each slot, so that each is compiled for its own
/// collective.
macro_rules! for_each_slot {
    ($function:ident) => {
        $crate::shared::for_each_slot!($function; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
    };
    ($function:ident; $($slot:literal)*) => { [$($function::<$slot>),*] };
}
pub(crate) use for_each_slot;

static STARTS: [Start; Collective::ALL.len()] = for_each_slot!(start);

fn start<'a, const SLOT: u8>(
    lanes: &'a Lanes<'a>,
    args: &'a Args<'a>,
    scratch: SpanMut<'a>,
    arena: Arena<'a>,
) -> Result<Task<'a>> {
    dispatch::<SLOT, _>(Turn::new(lanes, args, scratch), arena)
}

/// Hands the algorithm for a collective to `driver`.
#[inline(always)]
fn dispatch<'a, const SLOT: u8, D: Driver<'a>>(turn: Turn<'a>, driver: D) -> D::Output {
    // With a `match`, the compiler would inline every algorithm and then discard all but one.
    macro_rules! select {
        ($($($name:ident)|+ => $then:expr,)+ _ => $otherwise:expr,) => {
            $(if const { $(SLOT == Collective::$name as u8)||+ } { $then } else)+ { $otherwise }
        };
    }
    let block = 0..turn.block_bytes();
    select! {
        Barrier => driver.drive(turn, Butterfly::<NOBODY>),
        Allreduce => reduce::dispatch::<ALL, D>(turn, driver),
        Reduce => reduce::dispatch::<ROOT, D>(turn, driver),
        Scan | Exscan => scan::dispatch(turn, driver),
        ReduceScatter | ReduceScatterBlock => driver.drive(turn, Split::<OWNER>::new(&turn)),
        Bcast => driver.drive(turn, Exchange(exchange::Bcast, block)),
        Gather => driver.drive(turn, Exchange(exchange::Gather, block)),
        Scatter => driver.drive(turn, Exchange(exchange::Scatter, block)),
        Allgather => driver.drive(turn, Exchange(exchange::Allgather, block)),
        Alltoall => driver.drive(turn, Exchange(exchange::Alltoall, block)),
        Allgatherv => driver.drive(turn, Exchange(exchange::Allgather, 0..turn.args.output.longest())),
        Gatherv => driver.drive_varied(turn, exchange::Gather),
        Scatterv => driver.drive_varied(turn, exchange::Scatter),
        _ => driver.drive_varied(turn, exchange::Alltoall),
    }
}

/// A bit for each collective that always comes to this module first, and that no rule covers.
pub(crate) fn own_slots(slots: &Slots, rules: &TeamRules<'_>) -> u32 {
    let is_own = |&&collective: &&Collective| {
        let top = slots.stack(collective).next();
        !rules.cover(collective)
            && top.is_some_and(|(_, offer)| core::ptr::addr_eq(offer.module, &SHARED))
    };
    Collective::ALL.iter().filter(is_own).map(|&collective| 1 << collective as u32).sum()
}

/// Tries to finish a short call of one of the [`own_slots`] at once. If that fails, the call must
/// be started in the usual way before any other, and goes on from where this stopped.
/// `SLOT` is the collective of `args`.
#[inline(always)]
pub(crate) fn attempt<'a, const SLOT: u8>(
    lanes: &'a Lanes<'a>,
    args: &'a Args<'a>,
    scratch: SpanMut<'a>,
) -> bool {
    args.element_size() <= lanes.longest_element
        && dispatch::<SLOT, _>(Turn::new(lanes, args, scratch), AtOnce(|| ()))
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
