//! Process topologies, as one rank sees them. Ranks are never reordered.

mod cartesian;
mod dims;
mod graph;

pub use cartesian::{Axis, Grid, MAX_DIMENSIONS};
pub use dims::fill_dimensions;
pub use graph::{Adjacent, Graph};

use crate::Result;

/// The kinds of topology.
#[derive(Debug)]
pub enum Shape {
    /// A Cartesian one.
    Grid(Grid),
    /// A graph that every rank knows whole.
    Graph(Graph),
    /// A distributed graph: the rank's sources, and its destinations.
    Distributed([Adjacent; 2]),
}

/// One message of a neighbourhood collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Edge {
    /// Which block of its buffer it has.
    pub(crate) block: usize,
    pub(crate) peer: usize,
    /// In a small ring one rank is on both sides, so on a grid this is the direction of travel.
    /// Elsewhere it is 0, and the edges between two ranks pair up in order.
    pub(crate) tag: u32,
}

/// A communicator's topology, with the messages of its neighbourhood collectives worked out.
#[derive(Debug)]
pub struct Topology {
    shape: Shape,
    pub(crate) sends: Vec<Edge>,
    pub(crate) receives: Vec<Edge>,
    /// How many blocks the buffer of the sends has up to the last that is used, and that of the receives.
    pub(crate) blocks: [usize; 2],
}

impl Topology {
    /// Tags of [`Edge`] are below this.
    pub(crate) const TAGS: u32 = 2 * MAX_DIMENSIONS as u32;

    pub(crate) fn new(shape: Shape, rank: usize) -> Self {
        let listed = |ranks: &[usize]| {
            Vec::from_iter(ranks.iter().enumerate().map(|(block, &peer)| Edge {
                block,
                peer,
                tag: 0,
            }))
        };
        let (sends, receives) = match &shape {
            Shape::Grid(grid) => {
                // Blocks 2d and 2d + 1 are those of the neighbours down and up dimension d.
                let peers =
                    grid.axes().iter().flat_map(|axis| [-1, 1].map(|by| axis.step(rank, by)));
                let edge = |(block, peer): (usize, Option<_>)| {
                    Some(Edge { block, peer: peer?, tag: block as u32 })
                };
                let sends = Vec::from_iter(peers.enumerate().filter_map(edge));
                let mut receives =
                    Vec::from_iter(sends.iter().map(|edge| Edge { tag: edge.tag ^ 1, ..*edge }));
                // That is the order in which one peer's messages come.
                receives.sort_by_key(|edge| edge.tag);
                (sends, receives)
            }
            Shape::Graph(graph) => (listed(graph.neighbors(rank)), listed(graph.neighbors(rank))),
            Shape::Distributed([sources, destinations]) => {
                (listed(&destinations.ranks), listed(&sources.ranks))
            }
        };
        let blocks =
            [&sends, &receives].map(|edges| edges.iter().map(|it| it.block + 1).max().unwrap_or(0));
        Self { shape, sends, receives, blocks }
    }

    /// Which kind it is.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Its grid, if it is Cartesian.
    pub fn grid(&self) -> Result<&Grid> {
        let Shape::Grid(grid) = &self.shape else {
            return Err(fail!(Topology, "the topology is not Cartesian"));
        };
        Ok(grid)
    }

    /// Its graph, if every rank knows that whole.
    pub fn graph(&self) -> Result<&Graph> {
        let Shape::Graph(graph) = &self.shape else {
            return Err(fail!(Topology, "the topology is not a graph"));
        };
        Ok(graph)
    }

    /// The rank's sources and its destinations, if it is a distributed graph.
    pub fn distributed(&self) -> Result<&[Adjacent; 2]> {
        let Shape::Distributed(both) = &self.shape else {
            return Err(fail!(Topology, "the topology is not a distributed graph"));
        };
        Ok(both)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_s_edges_skip_its_ends_and_tell_directions_apart() -> Result {
        // Rank 1 is at (0, 1). It has no neighbour above, and rank 0 on both sides.
        let topology = Topology::new(Shape::Grid(Grid::new([(3, false), (2, true)])?), 1);
        let fields =
            |edges: &[Edge]| Vec::from_iter(edges.iter().map(|it| (it.block, it.peer, it.tag)));
        assert_eq!(fields(&topology.sends), [(1, 3, 1), (2, 0, 2), (3, 0, 3)]);
        assert_eq!(fields(&topology.receives), [(1, 3, 0), (3, 0, 2), (2, 0, 3)]);
        assert!(topology.grid().is_ok() && topology.graph().is_err());
        Ok(())
    }
}
