//! Graph topologies, both those that every rank knows whole and distributed ones.

use scoll_mpi::Info;
use scoll_mpi::topology::{Adjacent, Graph};

use super::ints;
use crate::mpi::comm::Comm;
use crate::mpi::prelude::*;

fn read_graph(size: c_int, ends: In<c_int>, edges: In<c_int>) -> Result<Graph> {
    let ends = ends.slice(size)?;
    Graph::new(ends, edges.slice(ends.last().map_or(0, |&end| end.max(0)))?)
}

fn graph(comm: &Handle<Comm>) -> Result<&Graph> {
    comm.get()?.topology()?.graph()
}

pub(crate) fn graph_create(
    comm: Handle<Comm>,
    size: c_int,
    ends: In<c_int>,
    edges: In<c_int>,
    _reorder: c_int,
    made: Out<Handle<Comm>>,
) -> Result {
    let (graph, comm) = (read_graph(size, ends, edges)?, comm.get()?);
    comm.child(comm.with_graph(graph)?, made)
}

pub(crate) fn graph_map(
    comm: Handle<Comm>,
    size: c_int,
    ends: In<c_int>,
    edges: In<c_int>,
    rank: Out<c_int>,
) -> Result {
    rank.put_or_undefined(comm.get()?.place_among(read_graph(size, ends, edges)?.ends().len())?)
}

pub(crate) fn graphdims_get(comm: Handle<Comm>, nodes: Out<c_int>, edges: Out<c_int>) -> Result {
    nodes.put(graph(&comm)?.ends().len()).and(edges.put(graph(&comm)?.edges().len()))
}

pub(crate) fn graph_get(
    comm: Handle<Comm>,
    max_nodes: c_int,
    max_edges: c_int,
    ends: Out<c_int>,
    edges: Out<c_int>,
) -> Result {
    let graph = graph(&comm)?;
    ends.fill(max_nodes, ints(graph.ends()))?;
    edges.fill(max_edges, ints(graph.edges()))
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
    neighbors.fill(room, ints(graph(&comm)?.neighbors(comm.get()?.peer(rank)?)))
}

fn read_adjacent(
    comm: &Comm,
    count: usize,
    ranks: In<c_int>,
    weights: In<c_int>,
) -> Result<Adjacent> {
    let weights = (!weights.is(UNWEIGHTED)).then(|| weights.slice(count)).transpose()?;
    Adjacent::new(ranks.slice(count)?, weights, comm.size())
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
    let sources = read_adjacent(comm, in_degree.count()?, sources, source_weights)?;
    let destinations = read_adjacent(comm, out_degree.count()?, destinations, destination_weights)?;
    comm.child(comm.with_adjacent(sources, destinations)?, made)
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
    let degrees =
        degrees.slice(count)?.iter().map(|degree| degree.count()).collect::<Result<Vec<_>>>()?;
    let destinations = read_adjacent(comm, degrees.iter().sum(), destinations, weights)?;
    let sources = sources.slice(count)?.iter().zip(degrees);
    let sources = sources.flat_map(|(&from, degree)| std::iter::repeat_n(from, degree));
    comm.child(comm.with_edges(sources, &destinations)?, made)
}

pub(crate) fn dist_graph_neighbors_count(
    comm: Handle<Comm>,
    in_degree: Out<c_int>,
    out_degree: Out<c_int>,
    is_weighted: Out<c_int>,
) -> Result {
    let both = comm.get()?.topology()?.distributed()?;
    in_degree.put(both[0].ranks().len()).and(out_degree.put(both[1].ranks().len()))?;
    is_weighted.flag(both.iter().any(|adjacent| adjacent.weights().is_some()))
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
    let places = [
        (max_sources, sources, source_weights),
        (max_destinations, destinations, destination_weights),
    ];
    for (adjacent, (room, ranks, weights)) in
        comm.get()?.topology()?.distributed()?.iter().zip(places)
    {
        ranks.fill(room, ints(adjacent.ranks()))?;
        let wanted = adjacent.weights().filter(|_| !weights.is(UNWEIGHTED));
        weights.fill(room, wanted.into_iter().flatten().copied())?;
    }
    Ok(())
}
