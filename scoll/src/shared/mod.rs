//! The `shared` component: collectives among ranks that share memory, with no send or receive.
//!
//! The members of a team share a *ring* of slots. In each step of a call a member may publish one
//! *post* there: a flag, the call's signature and some data. Short data lies in the slot, starting in
//! the flag's own cache line, and longer data in a *fragment*. Readers copy or reduce straight out
//! of a post, and one post serves any number of them. A long call is a pipeline of many steps.
//!
//! A host provides the memory by implementing [`Region`].
#![allow(clippy::manual_async_fn, reason = "only an `async` block can be told to be inlined")]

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
mod pipeline;
pub mod prefetch;
mod ring;
mod split;
mod touch;
mod varied;
mod vector;

use core::cell::RefCell;

use domains::Domains;
pub use domains::Place;
use driver::{Blocking, Driver, Entry};
use form::{Form, General, Short};
use ring::LINE;
pub(crate) use ring::Ring;
pub use ring::{Board, FRAGMENTS, Region, Target};
use scoll_core_types::logging::ALGORITHM;

use crate::Collective::{self, *};
use crate::fold::Fold;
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

/// About the bytes that a rank could read in the time of one more hop, with a core to itself and
/// without.
const HOP_BYTES: [usize; 2] = [8 << 10, 32 << 10];

/// Up to this length, ranks that take turns on cores lose more by waiting for each other than a root
/// does by reducing alone.
const OVERSUBSCRIBED_REDUCE_BYTES: usize = 256 << 10;

builtin_component!(SHARED: Shared, "shared", 50, |team| {
    let fits = (2..=MAX_RANKS).contains(&team.size) && Limits::of(team).cell >= LINE;
    fits.then_some(&SHARED)
});

/// The lengths, in bytes, that a team's algorithms keep to.
pub(crate) struct Limits {
    /// The longest post.
    fragment: usize,
    /// What a post can hold for each other rank.
    cell: usize,
    /// The longest operand that both a post and the scratch memory of a fold have room for.
    operand: usize,
    /// The longest block or operand that every algorithm moves in one piece.
    short: usize,
    /// The longest element that every reduction has room for.
    element: usize,
    /// The longest operand of which it is quicker to read a whole one from each peer than to share
    /// out the work.
    direct: usize,
    /// The limit that takes the place of `direct` if only a root reads.
    direct_to_root: usize,
}

impl Limits {
    fn of(team: &TeamFacts) -> Self {
        let (fragment, domains) = (team.chunk_bytes.unwrap_or(0), Domains::usual(team.size));
        let cell = |cells: usize| fragment / cells.max(1) / LINE * LINE;
        let (width, operands) = match domains.count {
            1 => (team.size, team.size),
            count => (domains.width, domains.width + count),
        };
        let scratch = team.scratch_bytes / Fold::buffers(team.size.min(domains::MOST));
        let hops = HOP_BYTES[usize::from(team.is_crowded)] * domains.count.min(2);
        let direct = hops.checked_div(operands.saturating_sub(2)).unwrap_or(usize::MAX);
        Self {
            fragment,
            cell: cell(exchange::turns(team.size)),
            short: fragment.min(scratch).min(pipeline::SHORTEST_PIECE),
            operand: fragment.min(scratch),
            element: cell(width).min(scratch),
            direct,
            direct_to_root: match team.is_crowded {
                true => direct.max(OVERSUBSCRIBED_REDUCE_BYTES),
                false => direct,
            },
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Algorithm {
    Direct,
    Split,
    Fenwick,
    Exchange,
}

/// The algorithm for a call whose whole operand, if it has one, is `bytes` long.
#[inline(always)]
fn choose(limits: &Limits, size: usize, collective: Collective, bytes: usize) -> Algorithm {
    let is_one_domain = size <= domains::USUAL_WIDTH;
    match collective {
        Barrier => Algorithm::Direct,
        ReduceScatter | ReduceScatterBlock if is_one_domain => Algorithm::Direct,
        Reduce if bytes <= limits.direct_to_root => Algorithm::Direct,
        Allreduce | ReduceScatter | ReduceScatterBlock if bytes <= limits.direct => {
            Algorithm::Direct
        }
        Allreduce | Reduce | ReduceScatter | ReduceScatterBlock => Algorithm::Split,
        Scan | Exscan if is_one_domain && bytes <= limits.direct => Algorithm::Direct,
        Scan | Exscan => Algorithm::Fenwick,
        _ => Algorithm::Exchange,
    }
}

/// The length of a call's whole operand, or of its longest block that all ranks know of.
#[inline(always)]
fn length(collective: Collective, args: &Args<'_>, size: usize) -> usize {
    match collective {
        ReduceScatter | ReduceScatterBlock if size <= domains::USUAL_WIDTH => args.input.longest(),
        ReduceScatterBlock => size * args.bytes,
        Allgatherv => args.output.longest(),
        _ => args.bytes,
    }
}

/// Whether a blocking call is [short](Short).
#[inline(always)]
fn is_short(collective: Collective, ring: &Ring<'_>, args: &Args<'_>) -> bool {
    let (limits, size) = (&ring.limits, ring.size());
    let len = length(collective, args, size);
    let has_cells = matches!(collective, Scatter | Alltoall | ReduceScatter | ReduceScatterBlock);
    let is_one_hop = match choose(limits, size, collective, len) {
        Algorithm::Direct => size <= domains::USUAL_WIDTH,
        Algorithm::Exchange => true,
        Algorithm::Split | Algorithm::Fenwick => false,
    };
    is_one_hop && len <= limits.short && (!has_cells || len <= limits.cell)
}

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
/// [`own_slots`]. Whenever the call has to
/// wait it calls `idle`.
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
    if cfg!(not(target_os = "none")) && is_short(Collective::ALL[SLOT as usize], ring, args) {
        return dispatch_one_hop::<Short<SLOT>, _>(Entry { ring, args, scratch }, driver);
    }
    // Only a copy has its address taken, so that a short call's arguments stay in registers.
    run_long(Entry { ring, args: &{ *args }, scratch }, driver)
}

#[inline(never)]
fn run_long<'a>(entry: Entry<'a>, driver: Blocking<'a>) -> Result<()> {
    dispatch(entry, driver)
}

fn explain(team: &TeamFacts, call: &CallFacts) -> Choice {
    let is_divided = matches!(call.collective, ReduceScatter | ReduceScatterBlock);
    let operand = call.bytes.saturating_mul(if is_divided { team.size } else { 1 });
    match choose(&Limits::of(team), team.size, call.collective, operand) {
        Algorithm::Direct
            if call.collective == Barrier || is_divided && team.size <= domains::USUAL_WIDTH =>
        {
            Choice::new("direct", "it is the one for shared memory")
        }
        Algorithm::Direct => {
            Choice::new("direct", "sharing out the work would cost more than it saves")
        }
        Algorithm::Split => {
            Choice::new("split", "the message is long, so every rank reduces a share")
        }
        Algorithm::Fenwick => {
            Choice::new("fenwick", "there is much to reduce, so ranks build on each other's totals")
        }
        Algorithm::Exchange => Choice::new("exchange", "it is the one for shared memory"),
    }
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
