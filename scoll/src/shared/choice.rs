//! Which algorithm a call takes. The choice rests only on what all ranks know.

use super::domains;
use super::limits::Limits;
use crate::Collective::{self, *};
use crate::{Args, CallFacts, Choice, TeamFacts};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Algorithm {
    Direct,
    Split,
    Fenwick,
    Exchange,
}

/// The algorithm for a call whose whole operand, if it has one, is `bytes` long.
#[inline(always)]
pub(super) fn choose(
    limits: &Limits,
    size: usize,
    collective: Collective,
    bytes: usize,
) -> Algorithm {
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
pub(super) fn length(collective: Collective, args: &Args<'_>, size: usize) -> usize {
    match collective {
        ReduceScatter | ReduceScatterBlock if size <= domains::USUAL_WIDTH => args.input.longest(),
        ReduceScatterBlock => size * args.bytes,
        Allgatherv => args.output.longest(),
        _ => args.bytes,
    }
}

/// Whether a blocking call is [short](super::form::Short).
#[inline(always)]
pub(super) fn is_short(
    collective: Collective,
    limits: &Limits,
    size: usize,
    args: &Args<'_>,
) -> bool {
    let len = length(collective, args, size);
    let has_cells = matches!(collective, Scatter | Alltoall | ReduceScatter | ReduceScatterBlock);
    let is_one_hop = match choose(limits, size, collective, len) {
        Algorithm::Direct => size <= domains::USUAL_WIDTH,
        Algorithm::Exchange => true,
        Algorithm::Split | Algorithm::Fenwick => false,
    };
    is_one_hop && len <= limits.short && (!has_cells || len <= limits.cell)
}

/// The algorithm for a call and the reason, for people to read.
pub(super) fn explain(team: &TeamFacts, call: &CallFacts) -> Choice {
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
