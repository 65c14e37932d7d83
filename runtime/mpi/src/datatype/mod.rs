//! Datatypes.
//!
//! A [`TypeMap`] says which bytes a type names, and has the standard's constructors. A [`Datatype`]
//! adds what communication needs: whether it is committed, and what it is to the operators.

mod array;
mod basic;
mod derived;
pub mod external;
pub mod fortran;
mod map;
mod named;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

pub use array::{Distributed, Distribution, Order, Section};
pub(crate) use basic::Operand;
pub use derived::Unit;
pub use map::{MAX_DEPTH, TypeMap};
pub use named::pair_of;
pub use scoll_core_types::layout::Runs;

use crate::Result;

/// A datatype, which can move data once it is committed.
pub struct Datatype {
    /// Its size once it is committed, if it is dense, and else 0: all that most calls need.
    /// With 32 bits, its product with an `int` needs no check for overflow.
    dense_size: AtomicU32,
    /// What an element is to the predefined operators, if they take it.
    pub(crate) operand: Option<Operand>,
    map: Arc<TypeMap>,
    is_committed: AtomicBool,
}

impl Datatype {
    /// A derived datatype, not yet committed.
    pub fn new(map: impl Into<Arc<TypeMap>>) -> Self {
        Self { dense_size: 0.into(), operand: None, map: map.into(), is_committed: false.into() }
    }

    /// The predefined datatype with the standard's name, such as `MPI_INT`. Of two names for one
    /// type it knows `MPI_LONG_LONG` and `MPI_C_FLOAT_COMPLEX`.
    pub fn named(name: &str) -> Option<Self> {
        let (map, operand) = named::find(name)?;
        let datatype = Self { operand, ..Self::new(map) };
        datatype.commit();
        Some(datatype)
    }

    /// Another datatype with the same map, which is committed if this is, and which the same
    /// operators take.
    #[must_use]
    pub fn duplicate(&self) -> Self {
        let duplicate = Self { operand: self.operand, ..Self::new(self.map.clone()) };
        if self.is_committed.load(Relaxed) {
            duplicate.commit();
        }
        duplicate
    }

    /// Lets it move data.
    pub fn commit(&self) {
        self.is_committed.store(true, Relaxed);
        let size = u32::try_from(self.map.size()).ok().filter(|_| self.map.is_dense());
        self.dense_size.store(size.unwrap_or(0), Relaxed);
    }

    /// Its map.
    #[inline(always)]
    pub fn map(&self) -> &Arc<TypeMap> {
        &self.map
    }

    /// Its map, for a call that moves data.
    pub fn committed(&self) -> Result<&Arc<TypeMap>> {
        ensure!(self.is_committed.load(Relaxed), Type, "the datatype needs MPI_Type_commit");
        Ok(&self.map)
    }

    /// Its size, if it is committed, not empty, under 4 GiB, and an array of it has no gaps.
    #[inline(always)]
    pub fn dense_size(&self) -> Option<usize> {
        Some(self.dense_size.load(Relaxed) as usize).filter(|&size| size != 0)
    }
}

#[cfg(test)]
mod tests;
