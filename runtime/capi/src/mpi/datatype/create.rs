//! The constructors of derived datatypes.

use super::map::{Piece, Recipe, TypeMap};
use crate::mpi::prelude::*;

type Old = Handle<Datatype>;
type Made = Out<Handle<Datatype>>;

/// A constructor reads each argument through these, in the standard's order, which records it.
impl Recipe {
    pub(super) fn new(combiner: c_int) -> Self {
        Self { combiner, ..Self::default() }
    }

    pub(super) fn number<N: Integer>(&mut self, number: N) -> i128 {
        self.numbers[N::KIND].push(number.wide());
        number.wide().into()
    }

    pub(super) fn count(&mut self, count: impl Integer) -> Result<usize> {
        self.number(count);
        count.count()
    }

    pub(super) fn list(&mut self, list: In<impl Integer>, len: usize) -> Result<Vec<i128>> {
        Ok(list.slice(len)?.iter().map(|&number| self.number(number)).collect())
    }

    fn counts(&mut self, counts: In<impl Integer>, len: usize) -> Result<Vec<usize>> {
        counts.slice(len)?.iter().map(|&count| self.count(count)).collect()
    }

    pub(super) fn old(&mut self, old: Old) -> Result<Arc<TypeMap>> {
        let Datatype { map, is_permanent, .. } = old.get()?;
        self.types.push((map.clone(), is_permanent.then_some(old)));
        Ok(map.clone())
    }

    pub(super) fn finish(self, map: TypeMap, made: Made) -> Result {
        made.create(Datatype::new(map.made_by(self)?))
    }
}

pub(crate) fn type_contiguous(count: impl Integer, old: Old, made: Made) -> Result {
    let mut recipe = Recipe::new(COMBINER_CONTIGUOUS);
    let (count, old) = (recipe.count(count)?, recipe.old(old)?);
    recipe.finish(TypeMap::compose([Piece::array(0, count, &old)])?, made)
}

/// The bytes that a displacement of 1 stands for.
fn unit(combiner: c_int, old: &TypeMap) -> i128 {
    match combiner {
        COMBINER_VECTOR | COMBINER_INDEXED | COMBINER_INDEXED_BLOCK => old.extent as i128,
        _ => 1,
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
    let stride = recipe.number(stride) * unit(combiner, &old);
    let map = &TypeMap::compose([Piece::array(0, len, &old)])?.into();
    recipe.finish(TypeMap::compose([Piece { offset: 0, count, stride, map }])?, made)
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
    let piece =
        |(offset, len): (&i128, &usize)| Piece::array(offset * unit(combiner, &old), *len, &old);
    recipe.finish(TypeMap::compose(offsets.iter().zip(lengths.iter().cycle()).map(piece))?, made)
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
    let pieces = (0..count).map(|at| Piece::array(offsets[at], lengths[at], &maps[at]));
    recipe.finish(TypeMap::compose(pieces)?.padded()?, made)
}

pub(crate) fn type_create_resized<N: Integer>(old: Old, lower: N, extent: N, made: Made) -> Result {
    let mut recipe = Recipe::new(COMBINER_RESIZED);
    let (lower, extent) = (recipe.number(lower) as isize, recipe.number(extent) as isize);
    let map = TypeMap::clone(&*recipe.old(old)?).resized(lower, extent);
    recipe.finish(map, made)
}

pub(crate) fn type_dup(handle: Old, made: Made) -> Result {
    let (mut recipe, old) = (Recipe::new(COMBINER_DUP), handle.share()?);
    let map = TypeMap::clone(&*recipe.old(handle)?).made_by(recipe)?;
    let duplicate = Datatype { operand: old.operand, ..Datatype::new(map) };
    if old.committed().is_ok() {
        duplicate.commit();
    }
    old.attributes.copy_to(handle, &duplicate.attributes)?;
    made.create(duplicate)
}
