//! Every algorithm by name. Many names are one function with different parameters.

use scoll_topo::Shape;

use super::algorithm::{Algorithm, Needs, Start};
use crate::Collective::*;
use crate::Order::{Any, Rank, Tree};
use crate::algorithms::allgather::Method as Gathering;
use crate::algorithms::in_parts::Parts;
use crate::algorithms::reduce_scatter::{Halving, Method as Packed};
use crate::algorithms::scan::Upwards;
use crate::algorithms::{
    allgather, allreduce, alltoall, barrier, bcast, gather, in_parts, reduce, reduce_scatter, scan,
};
use crate::{CallFacts, Collective};

const ALL: usize = usize::MAX;
const ALLTOALLS: &[Collective] = &[Alltoall, Alltoallv, Alltoallw];
const SEGMENT: Option<usize> = Some(64 << 10);

const fn plain(name: &'static str, serves: &'static [Collective], start: Start) -> Algorithm {
    let (order, needs, placing) = ([Tree; 2], Needs::Nothing, [false, true]);
    Algorithm { name, serves, order, needs, placing, fanout: None, segment: None, start }
}

/// Declares one collective's algorithms as statics, and `LIST` of them in order. The first line
/// names the collectives, the context and the plan, and the arguments that all the functions start with.
macro_rules! algorithms {
    ($module:ident $serves:tt |$cx:ident, $plan:ident| $common:tt $(
        $static:ident $name:literal $({ $($field:ident: $value:expr),* })? = $from:ident::$function:ident $own:tt;
    )*) => {
        #[allow(unused_variables, reason = "not every algorithm has parameters")]
        #[doc = concat!("The algorithms for `", stringify!($serves), "`.")]
        pub mod $module {
            use super::*;

            $(#[doc = concat!("`", $name, "`")]
            pub static $static: Algorithm = Algorithm {
                $($($field: $value,)*)?
                ..plain($name, &$serves, |$cx, arena, $plan| arena.nest(|_| algorithms!(@call $from::$function, $common $own)))
            };)*

            pub(super) static LIST: &[&Algorithm] = &[$(&$static),*];
        }
    };
    (@call $function:path, ($($common:expr),*) ($($own:expr),*)) => { $function($($common,)* $($own),*) };
}

algorithms! { allreduces [Allreduce] |cx, plan| (cx, cx.args.input.all, cx.args.output.all)
    LINEAR "basic_linear" = allreduce::linear();
    NONOVERLAPPING "nonoverlapping" { segment: SEGMENT } = allreduce::nonoverlapping(plan.segment);
    RECURSIVE_DOUBLING "recursive_doubling" { order: [Tree, Rank] } = allreduce::recursive_doubling();
    RING "ring" { order: [Any; 2] } = in_parts::allreduce(Parts::Ring { segment: ALL });
    SEGMENTED_RING "segmented_ring" { order: [Any; 2], segment: SEGMENT } = in_parts::allreduce(Parts::Ring { segment: plan.segment });
    RABENSEIFNER "rabenseifner" { order: [Tree, Rank], needs: Needs::Packing } = in_parts::allreduce(Parts::Halving);
    ALLGATHER_REDUCE "allgather_reduce" { needs: Needs::Packing } = allreduce::allgather_reduce();
    PAIRWISE "pairwise" = in_parts::allreduce(Parts::Pairwise);
    TREE "tree" = allreduce::tree();
}

algorithms! { reduces [Reduce] |cx, plan| (cx, cx.args.input.all, cx.args.output.all, cx.args.root_rank())
    LINEAR "linear" = reduce::linear();
    CHAIN "chain" { order: [Any; 2], fanout: Some(4), segment: SEGMENT } = reduce::tree(Shape::Chains { fanout: plan.fanout }, plan.segment);
    PIPELINE "pipeline" { order: [Any; 2], segment: SEGMENT } = reduce::tree(Shape::Chains { fanout: 1 }, plan.segment);
    BINARY "binary" { order: [Any; 2], segment: SEGMENT } = reduce::tree(Shape::Kary { fanout: 2 }, plan.segment);
    BINOMIAL "binomial" { order: [Any; 2], segment: SEGMENT } = reduce::tree(Shape::Binomial, plan.segment);
    IN_ORDER_BINARY "in_order_binary" { order: [Rank; 2], segment: SEGMENT } = reduce::tree(Shape::InOrderBinary, plan.segment);
    RABENSEIFNER "rabenseifner" { order: [Any; 2], needs: Needs::Packing } = in_parts::reduce();
    KNOMIAL "knomial" { order: [Any; 2], needs: Needs::NarrowRoot, fanout: Some(4), segment: SEGMENT } = reduce::tree(Shape::Knomial { radix: plan.fanout }, plan.segment);
    IN_ORDER_BINOMIAL "in_order_binomial" { segment: SEGMENT } = reduce::tree(Shape::InOrderBinomial, plan.segment);
}

algorithms! { reduce_scatters [ReduceScatter, ReduceScatterBlock] |cx, plan| (cx, cx.args.input, cx.args.output.all)
    LINEAR "basic_linear" { needs: Needs::Packing } = reduce_scatter::packed(Packed::Linear);
    NON_OVERLAPPING "non_overlapping" { needs: Needs::Packing } = reduce_scatter::packed(Packed::NonOverlapping);
    RECURSIVE_DOUBLING "recursive_doubling" { order: [Tree, Rank], needs: Needs::Packing } = reduce_scatter::packed(Packed::RecursiveDoubling);
    RECURSIVE_HALVING "recursive_halving" { order: [Any; 2], needs: Needs::Packing } = reduce_scatter::packed(Packed::Halving(Halving::FarthestFirst));
    RING "ring" { order: [Any; 2] } = reduce_scatter::ring(ALL);
    BUTTERFLY "butterfly" { order: [Tree, Rank], needs: Needs::Packing } = reduce_scatter::packed(Packed::Halving(Halving::NearestFirst));
    CIRCULANT "circulant" { order: [Any; 2], needs: Needs::Packing } = reduce_scatter::packed(Packed::Circulant);
    PAIRWISE "pairwise" = reduce_scatter::pairwise();
}

algorithms! { scans [Scan, Exscan] |cx, plan| (cx, cx.args.input.all, cx.args.output.all, cx.args.collective == Collective::Scan)
    LINEAR "linear" { order: [Rank; 2] } = scan::upwards(Upwards::Linear);
    RECURSIVE_DOUBLING "recursive_doubling" = scan::recursive_doubling();
    FENWICK "fenwick" = scan::upwards(Upwards::Fenwick);
}

algorithms! { bcasts [Bcast] |cx, plan| (cx, cx.args.output.all, cx.args.root_rank())
    LINEAR "basic_linear" = bcast::linear();
    CHAIN "chain" { fanout: Some(4), segment: SEGMENT } = bcast::tree(Shape::Chains { fanout: plan.fanout }, plan.segment);
    PIPELINE "pipeline" { segment: SEGMENT } = bcast::tree(Shape::Chains { fanout: 1 }, plan.segment);
    SPLIT_BINARY_TREE "split_binary_tree" { segment: SEGMENT } = bcast::split_binary_tree(plan.segment);
    BINARY_TREE "binary_tree" { segment: SEGMENT } = bcast::tree(Shape::Kary { fanout: 2 }, plan.segment);
    BINOMIAL "binomial" { segment: Some(ALL) } = bcast::tree(Shape::Binomial, plan.segment);
    KNOMIAL "knomial" { needs: Needs::NarrowRoot, fanout: Some(4), segment: Some(ALL) } = bcast::tree(Shape::Knomial { radix: plan.fanout }, plan.segment);
    SCATTER_ALLGATHER "scatter_allgather" = in_parts::bcast(Gathering::RecursiveDoubling);
    SCATTER_ALLGATHER_RING "scatter_allgather_ring" = in_parts::bcast(Gathering::Ring);
}

algorithms! { allgathers [Allgather, Allgatherv] |cx, plan| (cx, cx.args.input.all, cx.args.output)
    LINEAR "linear" = allgather::run(Gathering::Linear);
    BRUCK "bruck" { fanout: Some(2) } = allgather::run(Gathering::Bruck { radix: plan.fanout });
    RECURSIVE_DOUBLING "recursive_doubling" { needs: Needs::PowerOfTwo(&BRUCK) } = allgather::run(Gathering::RecursiveDoubling);
    RING "ring" = allgather::run(Gathering::Ring);
    NEIGHBOR "neighbor" { needs: Needs::Even(&RING) } = allgather::run(Gathering::Neighbor);
    TWO_PROC "two_proc" { needs: Needs::TwoRanks } = allgather::run(Gathering::Ring);
    SPARBIT "sparbit" = allgather::run(Gathering::Sparbit);
    DIRECT "direct_messaging" = allgather::run(Gathering::Bruck { radix: ALL });
}

algorithms! { alltoalls [Alltoall] |cx, plan| (cx, cx.args.input, cx.args.output)
    LINEAR "linear" { serves: ALLTOALLS } = alltoall::direct(ALL);
    PAIRWISE "pairwise" { serves: ALLTOALLS } = alltoall::direct(1);
    BRUCK "modified_bruck" { needs: Needs::Packing, placing: [true; 2] } = alltoall::bruck();
    LINEAR_SYNC "linear_sync" { fanout: Some(4) } = alltoall::direct(plan.fanout);
    TWO_PROC "two_proc" { needs: Needs::TwoRanks } = alltoall::direct(1);
    SWAP "swap" { serves: ALLTOALLS, placing: [true, false] } = alltoall::swap();
}

algorithms! { barriers [Barrier] |cx, plan| (cx)
    LINEAR "linear" = barrier::linear();
    DOUBLE_RING "double_ring" = barrier::double_ring();
    RECURSIVE_DOUBLING "recursive_doubling" = allreduce::recursive_doubling(cx.args.input.all, cx.args.output.all);
    BRUCK "bruck" = barrier::bruck();
    TWO_PROC "two_proc" { needs: Needs::TwoRanks } = barrier::bruck();
    TREE "tree" = barrier::tree();
}

algorithms! { gathers [Gather] |cx, plan| (cx, cx.args.input.all, cx.args.output, cx.args.root_rank())
    LINEAR "basic_linear" { serves: &[Gather, Gatherv] } = gather::gather_linear(false);
    BINOMIAL "binomial" { needs: Needs::Packing } = gather::gather_binomial();
    LINEAR_SYNC "linear_sync" = gather::gather_linear(true);
}

algorithms! { scatters [Scatter] |cx, plan| (cx, cx.args.input, cx.args.output.all, cx.args.root_rank())
    LINEAR "basic_linear" = gather::scatter_linear(1);
    BINOMIAL "binomial" { needs: Needs::Packing } = gather::scatter_binomial();
    LINEAR_NB "linear_nb" { serves: &[Scatter, Scatterv], fanout: Some(32) } = gather::scatter_linear(plan.fanout);
}

pub(super) static ALLTOALLV_LINEAR: Algorithm =
    Algorithm { name: "basic_linear", ..alltoalls::LINEAR };
static ALLTOALLVS: &[&Algorithm] = &[&ALLTOALLV_LINEAR, &alltoalls::PAIRWISE, &alltoalls::SWAP];

pub(super) fn all(collective: Collective) -> &'static [&'static Algorithm] {
    match collective {
        Allgather | Allgatherv => allgathers::LIST,
        Allreduce => allreduces::LIST,
        Alltoall => alltoalls::LIST,
        Alltoallv => ALLTOALLVS,
        Barrier => barriers::LIST,
        Bcast => bcasts::LIST,
        Gather => gathers::LIST,
        Reduce => reduces::LIST,
        ReduceScatter | ReduceScatterBlock => reduce_scatters::LIST,
        Scan | Exscan => scans::LIST,
        Scatter => scatters::LIST,
        _ => &[],
    }
}

/// One that needs nothing and follows the tree.
pub(super) fn simplest(call: &CallFacts) -> &'static Algorithm {
    match call.collective {
        Allgather | Allgatherv => &allgathers::RING,
        Allreduce => &allreduces::LINEAR,
        Barrier => &barriers::LINEAR,
        Bcast => &bcasts::LINEAR,
        Gather | Gatherv => &gathers::LINEAR,
        Reduce => &reduces::LINEAR,
        ReduceScatter | ReduceScatterBlock => &reduce_scatters::PAIRWISE,
        Scan | Exscan => &scans::RECURSIVE_DOUBLING,
        Scatter | Scatterv => &scatters::LINEAR_NB,
        _ if call.swaps_in_place => &alltoalls::SWAP,
        _ => &alltoalls::LINEAR,
    }
}
