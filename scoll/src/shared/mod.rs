//! The `shared` component: collectives among ranks that share memory, with no send or receive.
//!
//! The members of a team share a *ring* of slots. In each step of a call a member may publish one
//! *post* there: a flag, the call's signature and some data. Short data lies in the slot, starting in
//! the flag's own cache line, and longer data in a *fragment*. Readers copy or reduce straight out
//! of a post, and one post serves any number of them. A long call is a pipeline of many steps.
//!
//! A host provides the memory by implementing [`Region`].

#[cfg(test)]
mod counts;
mod direct;
mod domains;
mod driver;
mod exchange;
mod fenwick;
mod pipeline;
pub mod prefetch;
mod region;
mod ring;
mod split;
mod touch;
mod varied;
mod vector;

use domains::Domains;
use driver::{Entry, Holder, Stack};
pub use region::{FRAGMENTS, Place, Region, Target};
pub use ring::Board;
use ring::LINE;
pub(crate) use ring::Ring;
use scoll_core_types::logging::ALGORITHM;

use crate::Collective::{self, *};
use crate::fold::Fold;
use crate::select::builtin_component;
use crate::tuned::{Rules, TeamRules};
use crate::{Arena, Args, Call, CallFacts, Choice, Context, Module, Result, Slots, SpanMut, Task};
use crate::{TeamFacts, verbose};

/// Temporary.
pub static TUNE: [core::sync::atomic::AtomicUsize; 24] =
    [const { core::sync::atomic::AtomicUsize::new(0) }; 24];
/// Temporary.
#[inline(always)]
pub fn tune(index: usize, default: usize) -> usize {
    TUNE[index].load(core::sync::atomic::Ordering::Relaxed).checked_sub(1).unwrap_or(default)
}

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
        let (cells, operands) = match domains.count {
            1 => (team.size, team.size),
            count => (domains.width, domains.width + count),
        };
        let scratch = team.scratch_bytes / Fold::buffers(team.size.min(domains::MOST));
        let hops = HOP_BYTES[usize::from(team.is_crowded)] * domains.count.min(2);
        let direct = hops.checked_div(operands.saturating_sub(2)).unwrap_or(tune(11, usize::MAX));
        Self {
            fragment,
            cell: cell(team.size - 1),
            operand: fragment.min(scratch),
            element: cell(cells - usize::from(team.size == 2)).min(scratch),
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

/// Gives `holder` the future of a call. Where `collective` is a constant, only its own algorithms
/// are left of this.
#[inline(always)]
fn dispatch<'a, H: Holder<'a>>(collective: Collective, entry: Entry<'a>, holder: H) -> H::Output {
    let (args, size) = (entry.args, entry.ring.size());
    let operand = if collective == ReduceScatterBlock { size * args.bytes } else { args.bytes };
    let block = 0..args.bytes;
    match (collective, choose(&entry.ring.limits, size, collective, operand)) {
        (_, Algorithm::Split) => holder.hold(entry, split::reduce),
        (_, Algorithm::Fenwick) => holder.hold(entry, fenwick::scan),
        (Barrier, _) => holder.hold(entry, direct::barrier),
        (Scan | Exscan, _) => holder.hold(entry, direct::scan),
        (ReduceScatter | ReduceScatterBlock, _) if size <= domains::USUAL_WIDTH => {
            holder.hold(entry, direct::reduce_scatter)
        }
        (_, Algorithm::Direct) => holder.hold(entry, direct::reduce),
        (Bcast, _) => holder.hold(entry, |op| exchange::bcast(op, block)),
        (Gather | Allgather | Allgatherv, _) => {
            let longest = if collective == Allgatherv { args.output.longest() } else { args.bytes };
            holder.hold(entry, move |op| exchange::gather(op, 0..longest))
        }
        (Scatter, _) => holder.hold(entry, |op| exchange::scatter(op, block, args.bytes)),
        (Alltoall, _) => holder.hold(entry, |op| exchange::alltoall(op, block)),
        _ => holder.hold(entry, varied::exchange),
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

/// Whether no call is ahead of this one, and the ring has room for its elements.
#[inline(always)]
pub(crate) fn takes(ring: &Ring<'_>, call: &Call<'_>) -> bool {
    ring.queue.is_empty() && call.unit <= ring.limits.element
}

/// Makes a blocking call of one of the [`own_slots`], which it [`takes`]. Whenever the call has to
/// wait it calls `idle`.
#[inline(always)]
pub(crate) fn run<'a>(
    collective: Collective,
    ring: &'a Ring<'a>,
    args: &'a Args<'a>,
    scratch: SpanMut<'a>,
    idle: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    dispatch(collective, Entry { ring, args, scratch }, Stack(idle))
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
                dispatch(args.collective, Entry { ring, args, scratch: cx.scratch() }, arena)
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
