//! The choice when no rule makes one: the first row that fits the call and keeps its bits.

use super::table::*;
use super::{Algorithm, Plan};
use crate::{CallFacts, Collective, TeamFacts};

const ANY: usize = usize::MAX;
const KIB: usize = 1 << 10;

const FEW_STEPS: &str = "the message is short, so the fewest steps win";
const FEW_BYTES: &str = "the message is long, so the fewest bytes per rank win";
const FEW_RANKS: &str = "the team is small, so direct messages win";
const SAME_BITS: &str = "the faster ones would not give the same bits on this many ranks";
const PIPELINED: &str = "the message is long, so it is passed on in segments";
const HALVED: &str = "the message is long, so each rank reduces half of it";
const IN_PLACE: &str = "the call is in place";
const GENERAL: &str = "it suits every size";

/// The most ranks, the most bytes in a block, the algorithm, and why.
type Row = (usize, usize, &'static Algorithm, &'static str);

fn rows(collective: Collective) -> &'static [Row] {
    macro_rules! rows {
        ($($row:expr,)*) => {{
            static ROWS: &[Row] = &[$($row),*];
            ROWS
        }};
    }
    use Collective::*;
    match collective {
        Allreduce => rows![
            (2, 128 * KIB, &allreduces::RECURSIVE_DOUBLING, FEW_RANKS),
            (2, ANY, &allreduces::PAIRWISE, HALVED),
            (ANY, 16 * KIB, &allreduces::RECURSIVE_DOUBLING, FEW_STEPS),
            (64, KIB, &allreduces::ALLGATHER_REDUCE, SAME_BITS),
            (ANY, 16 * KIB, &allreduces::NONOVERLAPPING, SAME_BITS),
            (ANY, 256 * KIB, &allreduces::RABENSEIFNER, FEW_BYTES),
            (64, ANY, &allreduces::RING, FEW_BYTES),
            (ANY, ANY, &allreduces::RABENSEIFNER, FEW_BYTES),
            (64, ANY, &allreduces::PAIRWISE, SAME_BITS),
            (ANY, ANY, &allreduces::NONOVERLAPPING, SAME_BITS),
        ],
        Reduce => rows![
            (3, ANY, &reduces::LINEAR, FEW_RANKS),
            (ANY, 64 * KIB, &reduces::BINOMIAL, FEW_STEPS),
            (ANY, ANY, &reduces::BINARY, PIPELINED),
            (ANY, ANY, &reduces::IN_ORDER_BINOMIAL, SAME_BITS),
        ],
        ReduceScatter | ReduceScatterBlock => rows![
            (3, ANY, &reduce_scatters::PAIRWISE, FEW_RANKS),
            (ANY, 16 * KIB, &reduce_scatters::CIRCULANT, FEW_STEPS),
            (ANY, 16 * KIB, &reduce_scatters::BUTTERFLY, FEW_STEPS),
            (ANY, KIB, &reduce_scatters::NON_OVERLAPPING, SAME_BITS),
            (ANY, ANY, &reduce_scatters::RING, FEW_BYTES),
            (ANY, ANY, &reduce_scatters::PAIRWISE, SAME_BITS),
        ],
        Scan | Exscan => rows![
            (8, 512 * KIB, &scans::FENWICK, FEW_RANKS),
            (8, ANY, &scans::LINEAR, PIPELINED),
            (8, ANY, &scans::FENWICK, SAME_BITS),
            (16, 4 * KIB, &scans::FENWICK, FEW_RANKS),
            (ANY, ANY, &scans::RECURSIVE_DOUBLING, GENERAL),
        ],
        Bcast => rows![
            (2, ANY, &bcasts::LINEAR, FEW_RANKS),
            (ANY, 128 * KIB, &bcasts::BINOMIAL, FEW_STEPS),
            (ANY, 2048 * KIB, &bcasts::SPLIT_BINARY_TREE, PIPELINED),
            (32, ANY, &bcasts::PIPELINE, PIPELINED),
            (ANY, ANY, &bcasts::SPLIT_BINARY_TREE, PIPELINED),
        ],
        Allgather | Allgatherv => rows![
            (ANY, 16 * KIB, &allgathers::RECURSIVE_DOUBLING, FEW_STEPS),
            (ANY, ANY, &allgathers::RING, FEW_BYTES),
        ],
        Alltoall => rows![
            (8, ANY, &alltoalls::LINEAR, FEW_RANKS),
            (12, 32 * KIB, &alltoalls::LINEAR, FEW_RANKS),
            (ANY, 256, &alltoalls::BRUCK, FEW_STEPS),
            (ANY, 32 * KIB, &alltoalls::LINEAR, GENERAL),
            (ANY, ANY, &alltoalls::PAIRWISE, FEW_BYTES),
            (ANY, ANY, &alltoalls::SWAP, IN_PLACE),
        ],
        Alltoallv => {
            rows![(ANY, ANY, &ALLTOALLV_LINEAR, GENERAL), (ANY, ANY, &alltoalls::SWAP, IN_PLACE),]
        }
        Barrier => rows![(ANY, ANY, &barriers::BRUCK, GENERAL),],
        Gather => rows![
            (8, ANY, &gathers::LINEAR, FEW_RANKS),
            (ANY, 2 * KIB, &gathers::BINOMIAL, FEW_STEPS),
            (ANY, ANY, &gathers::LINEAR, FEW_BYTES),
        ],
        Scatter => rows![
            (8, ANY, &scatters::LINEAR_NB, FEW_RANKS),
            (ANY, 2 * KIB, &scatters::BINOMIAL, FEW_STEPS),
            (ANY, ANY, &scatters::LINEAR_NB, FEW_BYTES),
        ],
        _ => &[],
    }
}

pub(super) fn choose(team: &TeamFacts, call: &CallFacts) -> Option<(Plan, &'static str)> {
    let rows = rows(call.collective).iter();
    rows.filter(|(ranks, bytes, ..)| team.size <= *ranks && call.bytes <= *bytes).find_map(
        |(_, _, algorithm, reason)| {
            Some((algorithm.with_defaults().fitted(team, call, call.same_bits_order())?, *reason))
        },
    )
}
