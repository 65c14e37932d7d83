//! Scans in which each rank does only a few of the reductions below it.
//!
//! Each rank posts the total of the largest subtree that ends with it, as in a Fenwick tree
//! (Fenwick, 1994). What lies below a rank is then one post for each bit that is set in its number.

use core::ops::Range;

use super::pipeline::Pieces;
use super::ring::{Audience, Operation};
use crate::Collective::Scan;
use crate::fold::subtrees_below;

/// A scan or an exscan.
pub(super) async fn scan(op: &mut Operation<'_>, bytes: Range<usize>) {
    let (args, rank, size) = (op.args, op.rank(), op.size());
    let pieces = Pieces::one_way(op, bytes, op.limits().operand);
    // How many of the subtrees below this rank lie within the one that it posts. The last posts none.
    let merged = if rank + 1 < size { rank.trailing_ones() as usize } else { 0 };
    for round in 0..pieces.count {
        let input = args.input.all.clip(pieces.get(round));
        if rank + 1 < size {
            let posts = op.wait(subtrees_below(rank).take(merged), round).await;
            let claim = op.claim(round, input.len()).await;
            let total = subtrees_below(rank).take(merged).fold(input, |sum, from| {
                args.combine(posts.of(from), sum, claim.room());
                *claim.room()
            });
            if merged == 0 {
                op.copy_in(claim.room(), total);
            }
            let readers = rank + 1..size.min(rank + 1 + (1 << merged));
            claim.publish(Audience { readers, together: 0..0 });
        }
        let posts = op.wait(subtrees_below(rank).skip(merged), round).await;
        let (own, covered) = match merged {
            _ if args.collective != Scan => (None, 0),
            0 => (Some(input), 0),
            _ => (Some(posts.of(rank)), merged),
        };
        let lower = subtrees_below(rank).skip(covered).map(|from| posts.of(from));
        let output = args.output.all.clip(pieces.get(round));
        let prefix = own.into_iter().chain(lower).reduce(|sum, lower| {
            args.combine(lower, sum, output);
            *output
        });
        if let Some(prefix) = prefix.filter(|prefix| !prefix.starts_at(*output)) {
            op.copy_out(output, prefix);
        }
        op.acknowledge(round + 1);
    }
}
