//! The lengths that a team's algorithms keep to. All members work out the same.

use super::domains::{self, Domains};
use super::tournament::turns;
use crate::TeamFacts;
use crate::fold::Fold;

/// The bytes in a cache line.
pub(super) const LINE: usize = 64;

/// Below this a piece is not worth its flag.
pub(super) const SHORTEST_PIECE: usize = 16 << 10;

/// About the bytes that a rank could read in the time of one more hop, with a core to itself and
/// without.
const HOP_BYTES: [usize; 2] = [8 << 10, 32 << 10];

/// Up to this length, ranks that take turns on cores lose more by waiting for each other than a root
/// does by reducing alone.
const OVERSUBSCRIBED_REDUCE_BYTES: usize = 256 << 10;

/// Lengths in bytes.
pub(super) struct Limits {
    /// The longest post.
    pub(super) fragment: usize,
    /// What a post can hold for each other rank.
    pub(super) cell: usize,
    /// The longest operand that both a post and the scratch memory of a fold have room for.
    pub(super) operand: usize,
    /// The longest block or operand that every algorithm moves in one piece.
    pub(super) short: usize,
    /// The longest element that every reduction has room for.
    pub(super) element: usize,
    /// The longest operand of which it is quicker to read a whole one from each peer than to share
    /// out the work.
    pub(super) direct: usize,
    /// The limit that takes the place of `direct` if only a root reads.
    pub(super) direct_to_root: usize,
}

impl Limits {
    pub(super) fn of(team: &TeamFacts) -> Self {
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
            cell: cell(turns(team.size)),
            short: fragment.min(scratch).min(SHORTEST_PIECE),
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
