//! The ways in which a collective's arguments describe one of its two buffers.

use scoll_mpi::buffer::Block;
use scoll_mpi::collective::{Elements, Side, Spacing};

use crate::mpi::datatype::{BYTE, DATATYPE_NULL, Datatype};
use crate::mpi::prelude::*;

/// One count and one type for all blocks.
#[derive(Clone, Copy)]
pub(super) struct Equal(pub(super) i64, pub(super) Handle<Datatype>);

pub(super) const UNUSED: (Address, Equal) = (Address::NULL, Equal(0, DATATYPE_NULL));

impl Side for Equal {
    const SPACING: Spacing = Spacing::Equal;

    #[inline(always)]
    fn blocks<'s>(&'s self) -> Result<impl Fn(usize) -> Result<Block<'s>>> {
        let elements = Elements(self.0.count()?, self.1.get()?);
        Ok(
            #[inline(always)]
            move |index| Ok(elements.at(index)),
        )
    }
}

/// One block, which every neighbour gets.
#[derive(Clone, Copy)]
pub(super) struct Same(pub(super) Equal);

impl Side for Same {
    const SPACING: Spacing = Spacing::Same;

    #[inline(always)]
    fn blocks<'s>(&'s self) -> Result<impl Fn(usize) -> Result<Block<'s>>> {
        let block = self.0.blocks()?;
        Ok(
            #[inline(always)]
            move |_| block(0),
        )
    }
}

/// The `v` forms: a count and a displacement in elements for each block.
#[derive(Clone, Copy)]
pub(super) struct Varied<N, D>(pub(super) In<N>, pub(super) In<D>, pub(super) Handle<Datatype>);

impl<N: Integer, D: Integer> Side for Varied<N, D> {
    const SPACING: Spacing = Spacing::Listed;

    #[inline(always)]
    fn blocks<'s>(&'s self) -> Result<impl Fn(usize) -> Result<Block<'s>>> {
        let datatype = self.2.get()?;
        let extent = datatype.map().extent();
        Ok(
            #[inline(always)]
            move |index| {
                let offset = extent.wrapping_mul(self.1.element(index)?.wide() as isize);
                Ok(Block { offset, count: self.0.element(index)?.count()?, datatype })
            },
        )
    }
}

/// The `w` forms: a count, a displacement in bytes and a type for each block.
#[derive(Clone, Copy)]
pub(super) struct Typed<N, D>(pub(super) In<N>, pub(super) In<D>, pub(super) In<Handle<Datatype>>);

impl<N: Integer, D: Integer> Side for Typed<N, D> {
    const SPACING: Spacing = Spacing::Listed;

    #[inline(always)]
    fn blocks<'s>(&'s self) -> Result<impl Fn(usize) -> Result<Block<'s>>> {
        Ok(
            #[inline(always)]
            |index| {
                let (count, offset) =
                    (self.0.element(index)?.count()?, self.1.element(index)?.wide() as isize);
                // Programs pass null types for the ranks that they have nothing for.
                let datatype = if count == 0 { &BYTE } else { self.2.element(index)? };
                Ok(Block { offset, count, datatype: datatype.get()? })
            },
        )
    }
}

/// The input of a reduce-scatter: a count for each block, one after the other.
#[derive(Clone, Copy)]
pub(super) struct Shares<'t, N>(pub(super) In<N>, pub(super) &'t Datatype);

impl<N: Integer> Side for Shares<'_, N> {
    const SPACING: Spacing = Spacing::Consecutive;

    #[inline(always)]
    fn blocks<'s>(&'s self) -> Result<impl Fn(usize) -> Result<Block<'s>>> {
        Ok(
            #[inline(always)]
            |index| {
                Ok(Block { offset: 0, count: self.0.element(index)?.count()?, datatype: self.1 })
            },
        )
    }
}
