//! Process topologies.

pub(crate) mod cartesian;
pub(crate) mod graph;

use scoll_mpi::topology::Shape;

use super::comm::Comm;
use super::prelude::*;

/// Ranks or positions as C has them.
fn ints(numbers: &[usize]) -> impl Iterator<Item = c_int> {
    numbers.iter().map(|&number| number as c_int)
}

pub(crate) fn topo_test(comm: Handle<Comm>, kind: Out<c_int>) -> Result {
    kind.set(match comm.get()?.shape() {
        Some(Shape::Grid(_)) => CART,
        Some(Shape::Graph(_)) => GRAPH,
        Some(Shape::Distributed(_)) => DIST_GRAPH,
        None => UNDEFINED,
    })
}
