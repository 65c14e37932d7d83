//! The `shared` component: collectives among ranks that share memory, with no send or receive.
//!
//! The members of a team share a *ring* of slots. In each step of a call a member may publish one
//! *post* there: a flag, the call's signature and some data. Short data lies in the slot, starting in
//! the flag's own cache line, and longer data in a *fragment*. Readers copy or reduce straight out
//! of a post, and one post serves any number of them. A long call is a pipeline of many steps.
//!
//! A host provides the memory by implementing [`Region`].
#![allow(clippy::manual_async_fn, reason = "only an `async` block can be told to be inlined")]

mod choice;
#[cfg(test)]
mod counts;
mod direct;
mod domains;
mod driver;
mod exchange;
mod fenwick;
mod form;
#[cfg(test)]
#[path = "../../tests/support/heap.rs"]
mod heap;
mod limits;
mod pipeline;
pub mod prefetch;
mod ring;
mod split;
mod touch;
mod tournament;
mod varied;
mod vector;

use core::cell::RefCell;

use choice::{Algorithm, choose, explain, is_short, length};
pub use domains::Place;
use driver::{Blocking, Driver, Entry};
use form::{Form, General, Short};
use limits::{LINE, Limits};
pub(crate) use ring::Ring;
pub use ring::{Board, FRAGMENTS, Region, Target};
use scoll_core_types::logging::ALGORITHM;

use crate::Collective::{self, *};
use crate::select::builtin_component;
use crate::tuned::{Rules, TeamRules};
use crate::{Arena, Args, Call, CallFacts, Choice, Context, Module, Result, Slots, SpanMut, Task};
use crate::{TeamFacts, verbose};

/// The most ranks in a team that `shared` takes. Several domains need an atomic addition.
const MAX_RANKS: usize = if cfg!(target_has_atomic = "32") {
    domains::MOST * domains::MOST
} else {
    domains::USUAL_WIDTH
};

builtin_component!(SHARED: Shared, "shared", 50, |team| {
    let fits = (2..=MAX_RANKS).contains(&team.size) && Limits::of(team).cell >= LINE;
    fits.then_some(&SHARED)
});

/// Hands a call's algorithm to `driver`.
#[inline(always)]
fn dispatch<'a, D: Driver<'a, General>>(entry: Entry<'a>, driver: D) -> D::Output {
    let (collective, size) = (entry.args.collective, entry.ring.size());
    let len = length(collective, entry.args, size);
    match choose(&entry.ring.limits, size, collective, len) {
        Algorithm::Split => driver.drive(entry, len, split::reduce),
        Algorithm::Fenwick => driver.drive(entry, len, fenwick::scan),
        Algorithm::Direct | Algorithm::Exchange => dispatch_one_hop(entry, driver),
    }
}

/// Hands `driver` the call's `direct` or `exchange` algorithm.
#[inline(always)]
fn dispatch_one_hop<'a, F: Form, D: Driver<'a, F>>(entry: Entry<'a>, driver: D) -> D::Output {
    let (collective, size) = (F::SHORT.unwrap_or(entry.args.collective), entry.ring.size());
    let len = length(collective, entry.args, size);
    // With a `match`, the compiler would inline every algorithm and then discard all but one.
    macro_rules! by_collective {
        ($($($name:ident)|+ $(if $guard:expr)? => $algorithm:expr,)*) => {$(
            if const { matches!(F::SHORT, None | Some($($name)|+)) } {
                if matches!(collective, $($name)|+) $(&& $guard)? {
                    return driver.drive(entry, len, $algorithm);
                }
            }
        )*};
    }
    by_collective! {
        Barrier => direct::barrier,
        Scan | Exscan => direct::scan,
        ReduceScatter | ReduceScatterBlock if size <= domains::USUAL_WIDTH => direct::reduce_scatter,
        Allreduce | Reduce | ReduceScatter | ReduceScatterBlock => direct::reduce,
        Bcast => exchange::bcast,
        Gather | Allgather | Allgatherv => exchange::gather,
        Scatter => exchange::scatter,
        Alltoall => exchange::alltoall,
        Gatherv | Scatterv | Alltoallv | Alltoallw => varied::exchange,
    }
    unreachable!("every collective is in the list")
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

/// Whether no call is ahead of this one, and the ring has room for its elements.
#[inline(always)]
pub(crate) fn takes(ring: &Ring<'_>, call: &Call<'_>) -> bool {
    ring.queue.is_empty() && call.unit <= ring.limits.element
}

/// Makes a blocking call that it [`takes`], of `Collective::ALL[SLOT]`, which is one of its
/// [`own_slots`]. Whenever the call has to wait it calls `idle`. No other call may begin meanwhile.
#[inline(always)]
pub(crate) fn run<const SLOT: u8>(
    ring: &Ring<'_>,
    args: &Args<'_>,
    scratch: SpanMut<'_>,
    idle: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    let idle = RefCell::new(idle);
    let driver = Blocking(&|| idle.borrow_mut()());
    // Firmware would rather have less code.
    if cfg!(not(target_os = "none"))
        && is_short(Collective::ALL[SLOT as usize], &ring.limits, ring.size(), args)
    {
        return dispatch_one_hop::<Short<SLOT>, _>(Entry { ring, args, scratch }, driver);
    }
    // Only a copy has its address taken, so that a short call's arguments stay in registers.
    run_long(Entry { ring, args: &{ *args }, scratch }, driver)
}

#[inline(never)]
fn run_long<'a>(entry: Entry<'a>, driver: Blocking<'a>) -> Result<()> {
    dispatch(entry, driver)
}

// SAFETY: its futures hold only their call and the team's ring, and make no transfer.
#[allow(unsafe_code)]
unsafe impl Module for Shared {
    fn provides(&self, _: Collective) -> bool {
        true
    }

    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        let (team, args) = (cx.selected()?, cx.args);
        let is_ruled = || {
            team.rules.cover(args.collective) && team.rules.choose(cx.team(), &cx.facts()).is_some()
        };
        match &team.ring {
            Some(ring) if args.element_size() <= ring.limits.element && !is_ruled() => {
                verbose!(
                    ALGORITHM,
                    "{} runs {}",
                    args.signature,
                    explain(cx.team(), &cx.facts()).algorithm
                );
                dispatch(Entry { ring, args, scratch: cx.scratch() }, arena)
            }
            _ => cx.pass_on(arena),
        }
    }

    /// A call is left to the modules below if a rule names an algorithm of theirs, or if one element
    /// is too long.
    fn explain(&self, team: &TeamFacts, call: &CallFacts, rules: &Rules) -> Option<Choice> {
        let is_taken = call.element_size <= Limits::of(team).element
            && rules.for_team(team).choose(team, call).is_none();
        is_taken.then(|| explain(team, call))
    }
}
