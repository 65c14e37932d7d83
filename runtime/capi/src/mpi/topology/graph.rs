//! Graph topologies, both those that every rank knows whole and distributed ones.

use super::{Shape, Topology};
use crate::mpi::prelude::*;

pub(in crate::mpi) struct Graph {
    /// Where each node's edges end.
    ends: Vec<c_int>,
    edges: Vec<c_int>,
}

impl Graph {
    fn read(size: c_int, ends: In<c_int>, edges: In<c_int>) -> Result<Self> {
        let ends = ends.slice(size)?.to_vec();
        ensure!([&0].into_iter().chain(&ends).is_sorted(), ERR_ARG, "the index must not fall");
        let edges = edges.slice(ends.last().copied().unwrap_or(0))?.to_vec();
        ensure!(
            edges.iter().all(|to| (0..size).contains(to)),
            ERR_RANK,
            "an edge leaves the graph"
        );
        Ok(Self { ends, edges })
    }

    fn neighbors(&self, rank: usize) -> &[c_int] {
        let start = self.ends[..rank].last().copied().unwrap_or(0);
        &self.edges[start as usize..self.ends[rank] as usize]
    }
}

fn graph(comm: &Handle<Comm>) -> Result<&Graph> {
    match &comm.get()?.topology()?.shape {
        Shape::Graph(graph) => Ok(graph),
        _ => Err(fail!(ERR_TOPOLOGY, "the topology is not a graph")),
    }
}

pub(crate) fn graph_create(
    comm: Handle<Comm>,
    size: c_int,
    ends: In<c_int>,
    edges: In<c_int>,
    _reorder: c_int,
    made: Out<Handle<Comm>>,
) -> Result {
    let graph = Graph::read(size, ends, edges)?;
    let topology = |rank| {
        let sources = graph.neighbors(rank).to_vec();
        Topology { shape: Shape::Graph(graph), destinations: sources.clone(), sources }
    };
    comm.get()?.arrange(size.count()?, topology, made)
}

pub(crate) fn graph_map(
    comm: Handle<Comm>,
    size: c_int,
    ends: In<c_int>,
    edges: In<c_int>,
    rank: Out<c_int>,
) -> Result {
    rank.put_or_undefined(comm.get()?.place_among(Graph::read(size, ends, edges)?.ends.len())?)
}

pub(crate) fn graphdims_get(comm: Handle<Comm>, nodes: Out<c_int>, edges: Out<c_int>) -> Result {
    nodes.put(graph(&comm)?.ends.len()).and(edges.put(graph(&comm)?.edges.len()))
}

pub(crate) fn graph_get(
    comm: Handle<Comm>,
    max_nodes: c_int,
    max_edges: c_int,
    ends: Out<c_int>,
    edges: Out<c_int>,
) -> Result {
    let graph = graph(&comm)?;
    ends.fill(max_nodes, graph.ends.iter().copied())?;
    edges.fill(max_edges, graph.edges.iter().copied())
}

pub(crate) fn graph_neighbors_count(comm: Handle<Comm>, rank: c_int, count: Out<c_int>) -> Result {
    count.put(graph(&comm)?.neighbors(comm.get()?.peer(rank)?).len())
}

pub(crate) fn graph_neighbors(
    comm: Handle<Comm>,
    rank: c_int,
    room: c_int,
    neighbors: Out<c_int>,
) -> Result {
    neighbors.fill(room, graph(&comm)?.neighbors(comm.get()?.peer(rank)?).iter().copied())
}

fn read_ranks(comm: &Comm, ranks: In<c_int>, count: impl Integer) -> Result<Vec<c_int>> {
    ranks.slice(count)?.iter().map(|&rank| comm.peer(rank).map(|_| rank)).collect()
}

fn read_weights(weights: In<c_int>, count: usize) -> Result<Option<Vec<c_int>>> {
    let weights =
        (!weights.is(UNWEIGHTED)).then(|| weights.slice(count).map(<[_]>::to_vec)).transpose()?;
    ensure!(weights.iter().flatten().all(|&weight| weight >= 0), ERR_ARG, "a weight is negative");
    Ok(weights)
}

pub(crate) fn dist_graph_create_adjacent(
    comm: Handle<Comm>,
    in_degree: c_int,
    sources: In<c_int>,
    source_weights: In<c_int>,
    out_degree: c_int,
    destinations: In<c_int>,
    destination_weights: In<c_int>,
    info: Handle<Info>,
    _reorder: c_int,
    made: Out<Handle<Comm>>,
) -> Result {
    let comm = info.hints().and(comm.get())?;
    let (sources, destinations) =
        (read_ranks(comm, sources, in_degree)?, read_ranks(comm, destinations, out_degree)?);
    let weights = [
        read_weights(source_weights, sources.len())?,
        read_weights(destination_weights, destinations.len())?,
    ];
    let shape = Shape::Distributed(
        weights.iter().any(Option::is_some).then(|| weights.map(Option::unwrap_or_default)),
    );
    comm.arrange(comm.size(), |_| Topology { shape, sources, destinations }, made)
}

pub(crate) fn dist_graph_create(
    comm: Handle<Comm>,
    count: c_int,
    sources: In<c_int>,
    degrees: In<c_int>,
    destinations: In<c_int>,
    weights: In<c_int>,
    info: Handle<Info>,
    _reorder: c_int,
    made: Out<Handle<Comm>>,
) -> Result {
    let comm = info.hints().and(comm.get())?;
    let (team, sources) = (comm.intra()?, read_ranks(comm, sources, count)?);
    let degrees =
        degrees.slice(count)?.iter().map(|degree| degree.count()).collect::<Result<Vec<_>>>()?;
    let destinations = read_ranks(comm, destinations, degrees.iter().sum::<usize>())?;
    let weights = read_weights(weights, destinations.len())?;

    let starts = sources
        .into_iter()
        .zip(degrees)
        .flat_map(|(from, degree)| std::iter::repeat_n(from, degree));
    let weight = |edge: usize| weights.as_ref().map_or(0, |weights| weights[edge]);
    let edges = starts.zip(destinations).enumerate();
    let own = team
        .deal_edges(edges.map(|(edge, (from, to))| [from, to, weight(edge)].map(|it| it as u32)))?;
    let column = |field: usize| {
        own.each_ref().map(|edges| Vec::from_iter(edges.iter().map(|edge| edge[field] as c_int)))
    };
    let ([sources, destinations], shape) =
        (column(0), Shape::Distributed(weights.map(|_| column(1))));
    comm.arrange(comm.size(), |_| Topology { shape, sources, destinations }, made)
}

fn distributed(comm: &Handle<Comm>) -> Result<(&Topology, &[Vec<c_int>])> {
    let topology = comm.get()?.topology()?;
    match &topology.shape {
        Shape::Distributed(weights) => Ok((topology, weights.as_ref().map_or(&[], |both| both))),
        _ => Err(fail!(ERR_TOPOLOGY, "the topology is not a distributed graph")),
    }
}

pub(crate) fn dist_graph_neighbors_count(
    comm: Handle<Comm>,
    in_degree: Out<c_int>,
    out_degree: Out<c_int>,
    is_weighted: Out<c_int>,
) -> Result {
    let (topology, weights) = distributed(&comm)?;
    in_degree.put(topology.sources.len()).and(out_degree.put(topology.destinations.len()))?;
    is_weighted.flag(!weights.is_empty())
}

pub(crate) fn dist_graph_neighbors(
    comm: Handle<Comm>,
    max_sources: c_int,
    sources: Out<c_int>,
    source_weights: Out<c_int>,
    max_destinations: c_int,
    destinations: Out<c_int>,
    destination_weights: Out<c_int>,
) -> Result {
    let (topology, weights) = distributed(&comm)?;
    sources.fill(max_sources, topology.sources.iter().copied())?;
    destinations.fill(max_destinations, topology.destinations.iter().copied())?;
    let places = [(source_weights, max_sources), (destination_weights, max_destinations)];
    let mut wanted = weights.iter().zip(places).filter(|(_, (place, _))| !place.is(UNWEIGHTED));
    wanted.try_for_each(|(weights, (place, room))| place.fill(room, weights.iter().copied()))
}
