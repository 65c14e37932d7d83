//! Making communicators that have a topology.

use std::ops::Range;

use super::Comm;
use crate::Result;
use crate::topology::{Adjacent, Graph, Grid, Shape, Topology};

/// Ranges of these lengths, one after the other.
fn consecutive(lengths: &[usize]) -> Vec<Range<usize>> {
    lengths.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end)).collect()
}

impl Comm {
    /// Its topology, which it must have.
    #[inline]
    pub fn topology(&self) -> Result<&Topology> {
        self.topology.as_deref().ok_or_else(|| fail!(Topology, "the communicator has no topology"))
    }

    /// The kind of its topology, if it has one.
    pub fn shape(&self) -> Option<&Shape> {
        self.topology.as_deref().map(Topology::shape)
    }

    /// The rank that the caller would have in a topology of `size` ranks.
    pub fn place_among(&self, size: usize) -> Result<Option<usize>> {
        let most = self.intra()?.size();
        ensure!(
            size <= most,
            Arg,
            "a topology of {size} needs more than the {most} ranks that there are"
        );
        Ok(Some(self.rank).filter(|&rank| rank < size))
    }

    fn shaped(self, shape: Shape) -> Self {
        Self { topology: Some(Topology::new(shape, self.rank).into()), ..self }
    }

    /// Gives the first `size` ranks a communicator with this topology.
    fn arrange(&self, size: usize, shape: Shape) -> Result<Option<Self>> {
        let color = self.place_among(size)?.map(|_| 0);
        Ok(self.split(color, 0)?.map(|comm| comm.shaped(shape)))
    }

    /// Gives the ranks that `grid` has room for a communicator with that topology. All call it.
    pub fn with_grid(&self, grid: Grid) -> Result<Option<Self>> {
        self.arrange(grid.size(), Shape::Grid(grid))
    }

    /// Gives the ranks that `graph` has nodes for a communicator with that topology. All call it.
    pub fn with_graph(&self, graph: Graph) -> Result<Option<Self>> {
        self.arrange(graph.ends().len(), Shape::Graph(graph))
    }

    /// Cuts its grid into those of the dimensions that remain. All ranks call it.
    pub fn slice_grid(&self, remains: &[bool]) -> Result<Self> {
        let (grid, lowest) = self.topology()?.grid()?.slice(self.rank, remains)?;
        Ok(self.child(self.shared()?.split(lowest)?).shaped(Shape::Grid(grid)))
    }

    /// Makes a distributed graph, of which each rank gives its own sources and destinations.
    pub fn with_adjacent(&self, sources: Adjacent, destinations: Adjacent) -> Result<Self> {
        Ok(self.child(self.intra()?.dup()?).shaped(Shape::Distributed([sources, destinations])))
    }

    /// Makes a distributed graph, of which each rank may give any edges: from each rank of
    /// `sources` to the rank at the same place in `destinations`.
    pub fn with_edges(
        &self,
        sources: impl IntoIterator<Item = i32>,
        destinations: &Adjacent,
    ) -> Result<Self> {
        // Both ends of an edge get a note: which list it is for, the other end, and the weight.
        let (team, mut notes) = (self.intra()?, vec![Vec::new(); self.size]);
        for (edge, (from, &to)) in sources.into_iter().zip(destinations.ranks()).enumerate() {
            let weight = destinations.weights().map_or(0, |weights| weights[edge]);
            notes[self.peer(to as i32)?].push([0, from, weight]);
            notes[self.peer(from)?].push([1, to as i32, weight]);
        }
        let (sent, mut received) = (Vec::from_iter(notes.iter().map(Vec::len)), vec![0; self.size]);
        team.alltoall_into(&sent, &mut received)?;
        let mut own = vec![[0; 3]; received.iter().sum()];
        team.alltoallv_into(
            &notes.concat(),
            &consecutive(&sent),
            &mut own,
            &consecutive(&received),
        )?;
        let [sources, destinations] = [0, 1].map(|list| {
            let notes = own.iter().filter(|note| note[0] == list);
            let weights =
                destinations.weights().map(|_| notes.clone().map(|note| note[2]).collect());
            Adjacent { ranks: notes.map(|note| note[1] as usize).collect(), weights }
        });
        self.with_adjacent(sources, destinations)
    }
}
