//! Cartesian topologies.

use scoll_runtime::raw::Exchange;

use super::{Shape, Topology};
use crate::mpi::prelude::*;

const MAX_DIMENSIONS: usize = Exchange::MAX_DIMENSIONS;

#[derive(Clone, Copy)]
struct Axis {
    len: i64,
    is_periodic: bool,
    /// How far apart in rank neighbours along it are.
    stride: i64,
}

impl Axis {
    fn coordinate(self, rank: usize) -> i64 {
        rank as i64 / self.stride % self.len
    }

    /// The coordinate wrapped, unless it is off the end.
    fn wrap(self, coordinate: i64) -> Option<i64> {
        Some(coordinate.rem_euclid(self.len))
            .filter(|&wrapped| self.is_periodic || wrapped == coordinate)
    }

    fn step(self, rank: usize, by: i64) -> c_int {
        let here = self.coordinate(rank);
        self.wrap(here + by)
            .map_or(PROC_NULL, |there| (rank as i64 + (there - here) * self.stride) as c_int)
    }
}

pub(in crate::mpi) struct Grid(Vec<Axis>);

impl Grid {
    fn new(axes: impl DoubleEndedIterator<Item = (i64, bool)>) -> Result<Self> {
        let (mut stride, mut grid) = (1i64, Vec::new());
        for (len, is_periodic) in axes.rev() {
            ensure!(len > 0, ERR_DIMS, "a dimension of {len} is not positive");
            grid.push(Axis { len, is_periodic, stride });
            stride = stride.saturating_mul(len);
        }
        grid.reverse();
        Ok(Self(grid))
    }

    fn read(count: c_int, lengths: In<c_int>, periods: In<c_int>) -> Result<Self> {
        ensure!(
            count as usize <= MAX_DIMENSIONS,
            ERR_DIMS,
            "a grid has 0 to {MAX_DIMENSIONS} dimensions, not {count}"
        );
        let axes = lengths.slice(count)?.iter().zip(periods.slice(count)?);
        Self::new(axes.map(|(&len, &period)| (len.into(), period != 0)))
    }

    fn size(&self) -> usize {
        self.0.first().map_or(1, |axis| axis.len.saturating_mul(axis.stride) as usize)
    }

    fn seen_from(self, rank: usize) -> Topology {
        let sources =
            Vec::from_iter(self.0.iter().flat_map(|axis| [-1, 1].map(|by| axis.step(rank, by))));
        Topology { shape: Shape::Cartesian(self), destinations: sources.clone(), sources }
    }
}

fn axes(comm: &Handle<Comm>) -> Result<&[Axis]> {
    match &comm.get()?.topology()?.shape {
        Shape::Cartesian(grid) => Ok(&grid.0),
        _ => Err(fail!(ERR_TOPOLOGY, "the topology is not Cartesian")),
    }
}

pub(crate) fn cart_create(
    comm: Handle<Comm>,
    count: c_int,
    lengths: In<c_int>,
    periods: In<c_int>,
    _reorder: c_int,
    made: Out<Handle<Comm>>,
) -> Result {
    let grid = Grid::read(count, lengths, periods)?;
    comm.get()?.arrange(grid.size(), |rank| grid.seen_from(rank), made)
}

pub(crate) fn cart_map(
    comm: Handle<Comm>,
    count: c_int,
    lengths: In<c_int>,
    periods: In<c_int>,
    rank: Out<c_int>,
) -> Result {
    rank.put_or_undefined(comm.get()?.place_among(Grid::read(count, lengths, periods)?.size())?)
}

pub(crate) fn cart_sub(
    handle: Handle<Comm>,
    remains: In<c_int>,
    made: Out<Handle<Comm>>,
) -> Result {
    let (comm, axes) = (handle.get()?, axes(&handle)?);
    let remains = remains.slice(axes.len())?;
    let kept =
        || axes.iter().zip(remains).filter(|(_, remains)| **remains != 0).map(|(axis, _)| axis);
    let within: i64 = kept().map(|axis| axis.coordinate(comm.rank()) * axis.stride).sum();
    let grid = Grid::new(kept().map(|axis| (axis.len, axis.is_periodic)))?;
    let team = comm.team()?.split(comm.rank() - within as usize)?;
    let topology = grid.seen_from(team.rank());
    comm.child(Some(team), Some(topology), made)
}

pub(crate) fn cartdim_get(comm: Handle<Comm>, count: Out<c_int>) -> Result {
    count.put(axes(&comm)?.len())
}

pub(crate) fn cart_get(
    comm: Handle<Comm>,
    room: c_int,
    lengths: Out<c_int>,
    periods: Out<c_int>,
    coordinates: Out<c_int>,
) -> Result {
    cart_coords(comm, comm.get()?.rank() as c_int, room, coordinates)?;
    lengths.fill(room, axes(&comm)?.iter().map(|axis| axis.len as c_int))?;
    periods.fill(room, axes(&comm)?.iter().map(|axis| axis.is_periodic.into()))
}

pub(crate) fn cart_coords(
    comm: Handle<Comm>,
    rank: c_int,
    room: c_int,
    coordinates: Out<c_int>,
) -> Result {
    let (axes, rank) = (axes(&comm)?, comm.get()?.peer(rank)?);
    ensure!(
        axes.len() as c_int <= room,
        ERR_ARG,
        "the grid has {} dimensions, not {room}",
        axes.len()
    );
    coordinates.fill(room, axes.iter().map(|axis| axis.coordinate(rank) as c_int))
}

pub(crate) fn cart_rank(comm: Handle<Comm>, coordinates: In<c_int>, rank: Out<c_int>) -> Result {
    let axes = axes(&comm)?;
    let part = |(axis, &at): (&Axis, &c_int)| {
        let wrapped = axis
            .wrap(at.into())
            .ok_or_else(|| fail!(ERR_ARG, "coordinate {at} is off the grid"))?;
        Ok(wrapped * axis.stride)
    };
    rank.put(axes.iter().zip(coordinates.slice(axes.len())?).map(part).sum::<Result<i64>>()?)
}

pub(crate) fn cart_shift(
    comm: Handle<Comm>,
    dimension: c_int,
    by: c_int,
    source: Out<c_int>,
    destination: Out<c_int>,
) -> Result {
    let (axis, rank) = (axes(&comm)?.get(dimension as usize), comm.get()?.rank());
    let axis = axis.ok_or_else(|| fail!(ERR_DIMS, "the grid has no dimension {dimension}"))?;
    source.set(axis.step(rank, -by.wide())).and(destination.set(axis.step(rank, by.wide())))
}

pub(crate) fn dims_create(size: c_int, count: c_int, lengths: Out<c_int>) -> Result {
    ensure!(size > 0 && count >= 0, ERR_DIMS, "{size} ranks cannot be put in {count} dimensions");
    let given = lengths.slice(count)?.to_vec();
    let divide = |left: c_int, &len: &c_int| (len > 0 && left % len == 0).then(|| left / len);
    let left = given.iter().filter(|&&len| len != 0).try_fold(size, divide);
    let open = given.iter().filter(|&&len| len == 0).count();
    let factors = left.and_then(|left| super::dims::factors(left as u32, open));
    let mut factors = factors
        .ok_or_else(|| fail!(ERR_DIMS, "the given dimensions do not make {size} ranks"))?
        .into_iter();
    let chosen = |len| if len == 0 { factors.next().unwrap_or(1) as c_int } else { len };
    lengths.fill(count, given.into_iter().map(chosen))
}
