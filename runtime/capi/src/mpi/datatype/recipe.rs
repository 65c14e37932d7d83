//! The arguments that a datatype was made with, as `MPI_Type_get_contents` reports them.

use scoll_mpi::datatype::{Datatype as Core, MAX_DEPTH, TypeMap};

use crate::mpi::datatype::Datatype;
use crate::mpi::prelude::*;

/// A constructor reads each argument through one of its methods, in the standard's order, which
/// records it.
pub(super) struct Recipe {
    pub(super) combiner: c_int,
    /// The `int`, `MPI_Aint` and `MPI_Count` arguments.
    pub(super) numbers: [Vec<i64>; 3],
    pub(super) types: Vec<Ingredient>,
    /// How many recipes lie below it, through which dropping it recurses.
    depth: usize,
}

pub(super) enum Ingredient {
    Permanent(Handle<Datatype>),
    /// Its handle may be freed, so it is kept without one.
    Derived(Core, Arc<Recipe>),
}

impl Recipe {
    pub(super) fn new(combiner: c_int) -> Self {
        Self { combiner, numbers: Default::default(), types: Vec::new(), depth: 0 }
    }

    pub(super) fn number<N: Integer>(&mut self, number: N) -> i64 {
        self.numbers[N::KIND].push(number.wide());
        number.wide()
    }

    pub(super) fn count(&mut self, count: impl Integer) -> Result<usize> {
        self.number(count).count()
    }

    pub(super) fn list(&mut self, list: In<impl Integer>, len: usize) -> Result<Vec<i64>> {
        Ok(list.slice(len)?.iter().map(|&number| self.number(number)).collect())
    }

    pub(super) fn counts(&mut self, counts: In<impl Integer>, len: usize) -> Result<Vec<usize>> {
        counts.slice(len)?.iter().map(|&count| self.count(count)).collect()
    }

    pub(super) fn old(&mut self, handle: Handle<Datatype>) -> Result<Arc<TypeMap>> {
        let old = handle.get()?;
        self.depth = self.depth.max(old.recipe.depth + 1);
        ensure!(self.depth <= MAX_DEPTH, ERR_TYPE, "datatypes nest at most {MAX_DEPTH} deep");
        self.types.push(match old.is_permanent {
            true => Ingredient::Permanent(handle),
            false => Ingredient::Derived(old.duplicate(), old.recipe.clone()),
        });
        Ok(old.map().clone())
    }

    /// Gives the caller the datatype that was made by it.
    pub(super) fn finish(self, map: TypeMap, made: Out<Handle<Datatype>>) -> Result {
        made.create(Datatype::new(Core::new(map), self))
    }
}
