//! The constructors of derived datatypes.

use scoll_mpi::datatype::{TypeMap, Unit};

use super::Recipe;
use crate::mpi::datatype::Datatype;
use crate::mpi::prelude::*;

type Old = Handle<Datatype>;
type Made = Out<Handle<Datatype>>;

pub(crate) fn type_contiguous(count: impl Integer, old: Old, made: Made) -> Result {
    let mut recipe = Recipe::new(COMBINER_CONTIGUOUS);
    let (count, old) = (recipe.count(count)?, recipe.old(old)?);
    recipe.finish(TypeMap::contiguous(count, &old)?, made)
}

fn unit(combiner: c_int) -> Unit {
    match combiner {
        COMBINER_VECTOR | COMBINER_INDEXED | COMBINER_INDEXED_BLOCK => Unit::Elements,
        _ => Unit::Bytes,
    }
}

fn vector<N: Integer>(
    combiner: c_int,
    count: N,
    len: N,
    stride: impl Integer,
    old: Old,
    made: Made,
) -> Result {
    let mut recipe = Recipe::new(combiner);
    let (count, len, old) = (recipe.count(count)?, recipe.count(len)?, recipe.old(old)?);
    let stride = recipe.number(stride);
    recipe.finish(TypeMap::strided(count, len, stride, unit(combiner), &old)?, made)
}

pub(crate) fn type_vector<N: Integer>(count: N, len: N, stride: N, old: Old, made: Made) -> Result {
    vector(COMBINER_VECTOR, count, len, stride, old, made)
}

pub(crate) fn type_create_hvector<N: Integer>(
    count: N,
    len: N,
    stride: impl Integer,
    old: Old,
    made: Made,
) -> Result {
    vector(COMBINER_HVECTOR, count, len, stride, old, made)
}

/// `lengths` reads the length of each block, or one for all.
fn indexed(
    combiner: c_int,
    count: impl Integer,
    lengths: impl FnOnce(&mut Recipe, usize) -> Result<Vec<usize>>,
    offsets: In<impl Integer>,
    old: Old,
    made: Made,
) -> Result {
    let mut recipe = Recipe::new(combiner);
    let (count, old) = (recipe.count(count)?, recipe.old(old)?);
    let (lengths, offsets) = (lengths(&mut recipe, count)?, recipe.list(offsets, count)?);
    let blocks = offsets.into_iter().zip(lengths.iter().copied().cycle());
    recipe.finish(TypeMap::indexed(blocks, unit(combiner), &old)?, made)
}

pub(crate) fn type_indexed<N: Integer>(
    count: N,
    lengths: In<N>,
    offsets: In<N>,
    old: Old,
    made: Made,
) -> Result {
    indexed(
        COMBINER_INDEXED,
        count,
        |recipe, count| recipe.counts(lengths, count),
        offsets,
        old,
        made,
    )
}

pub(crate) fn type_create_hindexed<N: Integer>(
    count: N,
    lengths: In<N>,
    offsets: In<impl Integer>,
    old: Old,
    made: Made,
) -> Result {
    indexed(
        COMBINER_HINDEXED,
        count,
        |recipe, count| recipe.counts(lengths, count),
        offsets,
        old,
        made,
    )
}

pub(crate) fn type_create_indexed_block<N: Integer>(
    count: N,
    len: N,
    offsets: In<N>,
    old: Old,
    made: Made,
) -> Result {
    indexed(
        COMBINER_INDEXED_BLOCK,
        count,
        |recipe, _| Ok(vec![recipe.count(len)?]),
        offsets,
        old,
        made,
    )
}

pub(crate) fn type_create_hindexed_block<N: Integer>(
    count: N,
    len: N,
    offsets: In<impl Integer>,
    old: Old,
    made: Made,
) -> Result {
    indexed(
        COMBINER_HINDEXED_BLOCK,
        count,
        |recipe, _| Ok(vec![recipe.count(len)?]),
        offsets,
        old,
        made,
    )
}

pub(crate) fn type_create_struct<N: Integer>(
    count: N,
    lengths: In<N>,
    offsets: In<impl Integer>,
    types: In<Old>,
    made: Made,
) -> Result {
    let mut recipe = Recipe::new(COMBINER_STRUCT);
    let count = recipe.count(count)?;
    let (lengths, offsets) = (recipe.counts(lengths, count)?, recipe.list(offsets, count)?);
    let maps =
        types.slice(count)?.iter().map(|&old| recipe.old(old)).collect::<Result<Vec<_>>>()?;
    let blocks = (0..count).map(|at| (offsets[at], lengths[at], &maps[at]));
    recipe.finish(TypeMap::structure(blocks)?, made)
}

pub(crate) fn type_create_resized<N: Integer>(old: Old, lower: N, extent: N, made: Made) -> Result {
    let mut recipe = Recipe::new(COMBINER_RESIZED);
    let (lower, extent) = (recipe.number(lower) as isize, recipe.number(extent) as isize);
    let map = recipe.old(old)?.resized(lower, extent);
    recipe.finish(map, made)
}

pub(crate) fn type_dup(handle: Old, made: Made) -> Result {
    let (mut recipe, old) = (Recipe::new(COMBINER_DUP), handle.share()?);
    recipe.old(handle)?;
    let duplicate = Datatype::new(old.duplicate(), recipe);
    old.attributes.copy_to(handle, &duplicate.attributes)?;
    made.create(duplicate)
}
