//! Datatypes that select a part of a multidimensional array.

use scoll_mpi::datatype::{Distributed, Distribution, Order, Section, TypeMap};

use super::Recipe;
use crate::mpi::datatype::Datatype;
use crate::mpi::prelude::*;

fn read_order(recipe: &mut Recipe, order: c_int) -> Result<Order> {
    recipe.number(order);
    ensure!(order == ORDER_C || order == ORDER_FORTRAN, ERR_ARG, "{order} is not an order");
    Ok(if order == ORDER_C { Order::C } else { Order::Fortran })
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
    let section = |at: usize| Section { size: sizes[at], start: starts[at], len: subsizes[at] };
    let (order, old) = (read_order(&mut recipe, order)?, recipe.old(old)?);
    recipe.finish(TypeMap::subarray(&Vec::from_iter((0..rank).map(section)), order, &old)?, made)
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
    let mut recipe = Recipe::new(COMBINER_DARRAY);
    let (_, _, rank) = (recipe.number(processes), recipe.number(process), recipe.count(rank)?);
    let (sizes, distributions) = (recipe.list(sizes, rank)?, recipe.list(distributions, rank)?);
    let (arguments, grid) = (recipe.list(arguments, rank)?, recipe.list(grid, rank)?);
    let dimension = |at: usize| {
        let len = Some(arguments[at] as c_int).filter(|&len| len != DISTRIBUTE_DFLT_DARG);
        let distribution = match distributions[at] as c_int {
            DISTRIBUTE_NONE => Distribution::Whole,
            DISTRIBUTE_BLOCK => Distribution::Block(len),
            DISTRIBUTE_CYCLIC => Distribution::Cyclic(len),
            other => return Err(fail!(ERR_ARG, "{other} is not a distribution")),
        };
        Ok(Distributed { size: sizes[at], processes: grid[at] as c_int, distribution })
    };
    let dimensions = (0..rank).map(dimension).collect::<Result<Vec<_>>>()?;
    let (order, old) = (read_order(&mut recipe, order)?, recipe.old(old)?);
    recipe.finish(TypeMap::darray(processes, process, &dimensions, order, &old)?, made)
}
