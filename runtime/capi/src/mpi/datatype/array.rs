//! Datatypes that select a part of a multidimensional array.

use super::map::{Piece, Recipe, TypeMap, fit};
use crate::mpi::prelude::*;

/// What is selected along one dimension: blocks of `block` elements, `period` apart, from `start`
/// on and cut off at `size`.
struct Selection {
    size: i128,
    start: i128,
    block: i128,
    period: i128,
}

fn select(old: Arc<TypeMap>, mut dimensions: Vec<Selection>, order: c_int) -> Result<TypeMap> {
    ensure!(!dimensions.is_empty(), ERR_DIMS, "an array has at least one dimension");
    ensure!(order == ORDER_C || order == ORDER_FORTRAN, ERR_ARG, "{order} is not an order");
    if order == ORDER_C {
        dimensions.reverse();
    }
    let mut row = TypeMap::clone(&old);
    for Selection { size, start, block, period } in dimensions {
        let (stride, row_map) = (row.extent as i128, Arc::new(row));
        let extent = fit(size * stride)?;
        let (start, block, period) =
            (start.min(size), block.min(size), period.clamp(1, size.max(1)));
        let whole = if start + block <= size { (size - start - block) / period + 1 } else { 0 };
        let last = size.min(start + whole * period);
        let map = &TypeMap::compose([Piece::array(0, block as usize, &row_map)])?.into();
        let pieces = [
            Piece { offset: start * stride, count: whole as usize, stride: period * stride, map },
            Piece::array(last * stride, block.min(size - last) as usize, &row_map),
        ];
        row = TypeMap::compose(pieces)?.resized(0, extent);
    }
    Ok(row)
}

pub(crate) fn type_create_subarray<N: Integer>(
    rank: c_int,
    sizes: In<N>,
    subsizes: In<N>,
    starts: In<N>,
    order: c_int,
    old: Handle<Datatype>,
    made: Out<Handle<Datatype>>,
) -> Result {
    let mut recipe = Recipe::new(COMBINER_SUBARRAY);
    let rank = recipe.count(rank)?;
    let (sizes, subsizes) = (recipe.list(sizes, rank)?, recipe.list(subsizes, rank)?);
    let starts = recipe.list(starts, rank)?;
    recipe.number(order);
    let selection = |at: usize| {
        let (size, block, start) = (sizes[at], subsizes[at], starts[at]);
        let fits = block >= 0 && start >= 0 && start + block <= size;
        ensure!(
            fits,
            ERR_ARG,
            "{block} elements from {start} on do not fit dimension {at} of {size}"
        );
        Ok(Selection { size, start, block, period: size })
    };
    let map = select(recipe.old(old)?, (0..rank).map(selection).collect::<Result<_>>()?, order)?;
    recipe.finish(map, made)
}

pub(crate) fn type_create_darray(
    processes: c_int,
    process: c_int,
    rank: c_int,
    sizes: In<impl Integer>,
    distributions: In<c_int>,
    arguments: In<c_int>,
    grid: In<c_int>,
    order: c_int,
    old: Handle<Datatype>,
    made: Out<Handle<Datatype>>,
) -> Result {
    ensure!(
        (0..processes).contains(&process),
        ERR_RANK,
        "rank {process} is not one of {processes}"
    );
    let mut recipe = Recipe::new(COMBINER_DARRAY);
    let (mut inner, process, rank) =
        (recipe.number(processes), recipe.number(process), recipe.count(rank)?);
    let (sizes, distributions) = (recipe.list(sizes, rank)?, recipe.list(distributions, rank)?);
    let (arguments, grid) = (recipe.list(arguments, rank)?, recipe.list(grid, rank)?);
    recipe.number(order);
    let product = grid.iter().try_fold(1i128, |all, &one| all.checked_mul(one).filter(|_| one > 0));
    ensure!(product == Some(inner), ERR_ARG, "the grid does not have {processes} processes");
    let selection = |at: usize| {
        let (size, parts, argument) = (sizes[at], grid[at], arguments[at]);
        // The grid is in C order whatever the array's is.
        inner /= parts;
        let block = match (distributions[at] as c_int, argument as c_int) {
            (DISTRIBUTE_NONE, _) => size.max(1),
            (DISTRIBUTE_BLOCK, DISTRIBUTE_DFLT_DARG) => ((size + parts - 1) / parts).max(1),
            (DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG) => 1,
            (DISTRIBUTE_BLOCK, _) if argument * parts >= size => argument,
            (DISTRIBUTE_CYCLIC, _) => argument,
            _ => 0,
        };
        ensure!(size >= 0 && block > 0, ERR_ARG, "dimension {at} cannot be distributed like that");
        Ok(Selection { size, start: process / inner % parts * block, block, period: parts * block })
    };
    let map = select(recipe.old(old)?, (0..rank).map(selection).collect::<Result<_>>()?, order)?;
    recipe.finish(map, made)
}
