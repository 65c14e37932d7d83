//! Cartesian topologies.

use scoll_mpi::topology::{Axis, Grid, MAX_DIMENSIONS, fill_dimensions};

use crate::mpi::comm::Comm;
use crate::mpi::prelude::*;

fn read_grid(count: c_int, lengths: In<c_int>, periods: In<c_int>) -> Result<Grid> {
    ensure!(
        count as usize <= MAX_DIMENSIONS,
        ERR_DIMS,
        "a grid has 0 to {MAX_DIMENSIONS} dimensions, not {count}"
    );
    Grid::new(
        lengths
            .slice(count)?
            .iter()
            .zip(periods.slice(count)?)
            .map(|(&len, &period)| (len, period != 0)),
    )
}

fn axes(comm: &Handle<Comm>) -> Result<&[Axis]> {
    Ok(comm.get()?.topology()?.grid()?.axes())
}

pub(crate) fn cart_create(
    comm: Handle<Comm>,
    count: c_int,
    lengths: In<c_int>,
    periods: In<c_int>,
    _reorder: c_int,
    made: Out<Handle<Comm>>,
) -> Result {
    let (grid, comm) = (read_grid(count, lengths, periods)?, comm.get()?);
    comm.child(comm.with_grid(grid)?, made)
}

pub(crate) fn cart_map(
    comm: Handle<Comm>,
    count: c_int,
    lengths: In<c_int>,
    periods: In<c_int>,
    rank: Out<c_int>,
) -> Result {
    rank.put_or_undefined(comm.get()?.place_among(read_grid(count, lengths, periods)?.size())?)
}

pub(crate) fn cart_sub(
    handle: Handle<Comm>,
    remains: In<c_int>,
    made: Out<Handle<Comm>>,
) -> Result {
    let (comm, count) = (handle.get()?, axes(&handle)?.len());
    let remains = Vec::from_iter(remains.slice(count)?.iter().map(|&remains| remains != 0));
    comm.child(comm.slice_grid(&remains)?, made)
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
    lengths.fill(room, axes(&comm)?.iter().map(|axis| axis.length() as c_int))?;
    periods.fill(room, axes(&comm)?.iter().map(|axis| axis.is_periodic().into()))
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
    let grid = comm.get()?.topology()?.grid()?;
    rank.put(grid.rank_at(coordinates.slice(grid.axes().len())?)?)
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
    let step = |by| axis.step(rank, by).map_or(PROC_NULL, |rank| rank as c_int);
    source.set(step(-by.wide())).and(destination.set(step(by.wide())))
}

pub(crate) fn dims_create(size: c_int, count: c_int, lengths: Out<c_int>) -> Result {
    ensure!(count >= 0, ERR_DIMS, "a grid cannot have {count} dimensions");
    let mut filled = lengths.slice(count)?.to_vec();
    fill_dimensions(size, &mut filled)?;
    lengths.fill(count, filled)
}
