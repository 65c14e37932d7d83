//! Process topologies. Ranks are never reordered.

pub(crate) mod cartesian;
mod dims;
pub(crate) mod graph;

use super::prelude::*;

pub(crate) struct Topology {
    pub(super) shape: Shape,
    /// The caller's neighbours, in the order of the blocks of a neighbourhood collective.
    pub(super) sources: Vec<c_int>,
    pub(super) destinations: Vec<c_int>,
}

pub(super) enum Shape {
    Cartesian(cartesian::Grid),
    Graph(graph::Graph),
    /// The weights of the edges from the sources and to the destinations, if there are any.
    Distributed(Option<[Vec<c_int>; 2]>),
}

impl Comm {
    pub(super) fn topology(&self) -> Result<&Topology> {
        self.topology
            .as_deref()
            .ok_or_else(|| fail!(ERR_TOPOLOGY, "the communicator has no topology"))
    }

    /// The caller's rank in a topology of the first `size` ranks.
    fn place_among(&self, size: usize) -> Result<Option<usize>> {
        let most = self.intra()?.size();
        ensure!(
            size <= most,
            ERR_ARG,
            "a topology of {size} needs more than the {most} ranks that there are"
        );
        Ok(Some(self.rank()).filter(|&rank| rank < size))
    }

    /// Gives the first `size` ranks a communicator, with the topology that `shape` makes for each.
    fn arrange(
        &self,
        size: usize,
        shape: impl FnOnce(usize) -> Topology,
        made: Out<Handle<Comm>>,
    ) -> Result {
        let rank = self.place_among(size)?;
        self.child(self.team()?.split_by(rank.map(|_| 0), 0)?, rank.map(shape), made)
    }
}

pub(crate) fn topo_test(comm: Handle<Comm>, kind: Out<c_int>) -> Result {
    kind.set(match comm.get()?.topology.as_ref().map(|topology| &topology.shape) {
        Some(Shape::Cartesian(_)) => CART,
        Some(Shape::Graph(_)) => GRAPH,
        Some(Shape::Distributed(_)) => DIST_GRAPH,
        None => UNDEFINED,
    })
}
