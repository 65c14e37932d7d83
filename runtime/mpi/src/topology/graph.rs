//! Graph topologies, both those that every rank knows whole and distributed ones.

use crate::Result;

/// A graph whose nodes are ranks.
#[derive(Clone, Debug)]
pub struct Graph {
    ends: Vec<usize>,
    edges: Vec<usize>,
}

/// The ranks at the other ends of some edges of a distributed graph.
#[derive(Clone, Debug)]
pub struct Adjacent {
    pub(crate) ranks: Vec<usize>,
    pub(crate) weights: Option<Vec<i32>>,
}

/// Checks that each rank is below `size`.
fn checked(ranks: &[i32], size: usize) -> Result<Vec<usize>> {
    let check = |&rank: &i32| {
        ensure!((rank as usize) < size, Rank, "rank {rank} is not in a graph of {size}");
        Ok(rank as usize)
    };
    ranks.iter().map(check).collect()
}

impl Graph {
    /// `edges` lists each node's neighbours in turn, and `ends` says where each node's list ends.
    pub fn new(ends: &[i32], edges: &[i32]) -> Result<Self> {
        ensure!([&0].into_iter().chain(ends).is_sorted(), Arg, "the index must not fall");
        let is_whole = ends.last().map_or(0, |&end| end as usize) == edges.len();
        ensure!(is_whole, Arg, "the index must end at the number of edges");
        Ok(Self {
            edges: checked(edges, ends.len())?,
            ends: ends.iter().map(|&end| end as usize).collect(),
        })
    }

    /// Where in [`edges`](Self::edges) each node's neighbours end.
    pub fn ends(&self) -> &[usize] {
        &self.ends
    }

    /// Each node's neighbours in turn.
    pub fn edges(&self) -> &[usize] {
        &self.edges
    }

    /// The neighbours of a node.
    ///
    /// # Panics
    /// If the graph has no such node.
    pub fn neighbors(&self, rank: usize) -> &[usize] {
        &self.edges[self.ends[..rank].last().copied().unwrap_or(0)..self.ends[rank]]
    }
}

impl Adjacent {
    /// These ranks of a communicator of `size`, each with a weight if the graph is weighted.
    pub fn new(ranks: &[i32], weights: Option<&[i32]>, size: usize) -> Result<Self> {
        let is_valid =
            |weights: &[i32]| weights.len() == ranks.len() && weights.iter().all(|&it| it >= 0);
        let ranks = checked(ranks, size)?;
        ensure!(weights.is_none_or(is_valid), Arg, "a weight is negative or missing");
        Ok(Self { ranks, weights: weights.map(Vec::from) })
    }

    /// The ranks, in the order of the blocks of a neighbourhood collective.
    pub fn ranks(&self) -> &[usize] {
        &self.ranks
    }

    /// The edges' weights, if the graph has any.
    pub fn weights(&self) -> Option<&[i32]> {
        self.weights.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graph_is_checked_and_lists_each_node_s_neighbours() -> Result {
        let graph = Graph::new(&[2, 2, 3], &[1, 2, 0])?;
        assert_eq!([0, 1, 2].map(|rank| graph.neighbors(rank)), [&[1, 2][..], &[], &[0]]);
        assert!(Graph::new(&[2, 1], &[0]).is_err() && Graph::new(&[1], &[1]).is_err());
        assert!(Adjacent::new(&[0], Some(&[-1]), 1).is_err());
        Ok(())
    }
}
