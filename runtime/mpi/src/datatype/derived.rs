//! The constructors of derived datatypes, but for those of arrays.

use std::sync::Arc;

use super::map::{Piece, TypeMap};
use crate::Result;

/// What a constructor's strides and displacements count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Extents of the old type.
    Elements,
    /// Bytes, as in the constructors whose names have an `h`.
    Bytes,
}

impl Unit {
    fn bytes(self, number: i64, old: &TypeMap) -> i128 {
        i128::from(number) * if self == Self::Elements { old.extent() as i128 } else { 1 }
    }
}

impl TypeMap {
    /// `count` elements in a row.
    pub fn contiguous(count: usize, old: &Arc<Self>) -> Result<Self> {
        Self::compose([Piece::array(0, count, old)])
    }

    /// `count` blocks of `len` elements, whose starts are `stride` elements apart.
    pub fn vector(count: usize, len: usize, stride: i64, old: &Arc<Self>) -> Result<Self> {
        Self::strided(count, len, stride, Unit::Elements, old)
    }

    /// `count` blocks of `len` elements, whose starts are `stride` units apart.
    pub fn strided(
        count: usize,
        len: usize,
        stride: i64,
        unit: Unit,
        old: &Arc<Self>,
    ) -> Result<Self> {
        let map = &Self::contiguous(len, old)?.into();
        Self::compose([Piece { offset: 0, count, stride: unit.bytes(stride, old), map }])
    }

    /// Blocks of one type, each given as its displacement in units and its length.
    pub fn indexed(
        blocks: impl IntoIterator<Item = (i64, usize)>,
        unit: Unit,
        old: &Arc<Self>,
    ) -> Result<Self> {
        Self::compose(
            blocks.into_iter().map(|(at, len)| Piece::array(unit.bytes(at, old), len, old)),
        )
    }

    /// Blocks of any types, each given as its displacement in bytes, its length and its type. The
    /// extent is padded as that of a C struct is.
    pub fn structure<'a>(
        blocks: impl IntoIterator<Item = (i64, usize, &'a Arc<Self>)>,
    ) -> Result<Self> {
        let pieces = blocks.into_iter().map(|(at, len, map)| Piece::array(at.into(), len, map));
        Self::compose(pieces)?.padded()
    }
}
