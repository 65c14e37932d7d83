//! Datatypes that select a part of a multidimensional array.

use std::sync::Arc;

use super::map::{Piece, TypeMap, fit};
use crate::Result;

/// Which end of an array's dimensions varies quickest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// One dimension of a subarray.
#[derive(Clone, Copy, Debug)]
pub struct Section {
    /// The length of the whole array.
    pub size: i64,
    /// The first element that is selected.
    pub start: i64,
    /// How many are selected.
    pub len: i64,
}

/// How one dimension of an array is dealt out. A length of `None` is the standard's default.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    /// It is not divided.
    Whole,
    /// Each process gets one block of this length.
    Block(Option<i32>),
    /// The processes get blocks of this length in turn.
    Cyclic(Option<i32>),
}

/// One dimension of an array that is distributed over a grid of processes.
#[derive(Clone, Copy, Debug)]
pub struct Distributed {
    /// The length of the whole array.
    pub size: i64,
    /// The length of the grid.
    pub processes: i32,
    /// How the one is dealt to the other.
    pub distribution: Distribution,
}

/// What is selected along one dimension: blocks of `block` elements, `period` apart, from `start`
/// on and cut off at `size`.
struct Selection {
    size: i128,
    start: i128,
    block: i128,
    period: i128,
}

fn select(old: &TypeMap, mut dimensions: Vec<Selection>, order: Order) -> Result<TypeMap> {
    ensure!(!dimensions.is_empty(), Dims, "an array has at least one dimension");
    if order == Order::C {
        dimensions.reverse();
    }
    let mut row = old.clone();
    for Selection { size, start, block, period } in dimensions {
        let (stride, row_map) = (row.extent() as i128, Arc::new(row));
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

impl TypeMap {
    /// A box within an array, with the extent of the whole array.
    pub fn subarray(dimensions: &[Section], order: Order, old: &Self) -> Result<Self> {
        let selection = |(at, section): (usize, &Section)| {
            let [size, start, block] = [section.size, section.start, section.len].map(i128::from);
            let fits = block >= 0 && start >= 0 && start + block <= size;
            ensure!(
                fits,
                Arg,
                "{block} elements from {start} on do not fit dimension {at} of {size}"
            );
            Ok(Selection { size, start, block, period: size })
        };
        select(old, dimensions.iter().enumerate().map(selection).collect::<Result<_>>()?, order)
    }

    /// The part of a distributed array that rank `process` of `processes` has, with the extent of
    /// the whole array.
    pub fn darray(
        processes: i32,
        process: i32,
        dimensions: &[Distributed],
        order: Order,
        old: &Self,
    ) -> Result<Self> {
        ensure!(
            (0..processes).contains(&process),
            Rank,
            "rank {process} is not one of {processes}"
        );
        let times =
            |all: i32, one: &Distributed| all.checked_mul(one.processes).filter(|&all| all > 0);
        let is_whole = dimensions.iter().try_fold(1, times) == Some(processes);
        ensure!(is_whole, Arg, "the grid does not have {processes} processes");
        let mut inner = i128::from(processes);
        let selection = |(at, dimension): (usize, &Distributed)| {
            let (size, parts) = (i128::from(dimension.size), i128::from(dimension.processes));
            // The grid is in C order whatever the array's is.
            inner /= parts;
            let block = match dimension.distribution {
                Distribution::Whole => size.max(1),
                Distribution::Block(None) => ((size + parts - 1) / parts).max(1),
                Distribution::Block(Some(len)) if i128::from(len) * parts < size => 0,
                Distribution::Cyclic(None) => 1,
                Distribution::Block(Some(len)) | Distribution::Cyclic(Some(len)) => len.into(),
            };
            ensure!(size >= 0 && block > 0, Arg, "dimension {at} cannot be distributed like that");
            let start = i128::from(process) / inner % parts * block;
            Ok(Selection { size, start, block, period: parts * block })
        };
        select(old, dimensions.iter().enumerate().map(selection).collect::<Result<_>>()?, order)
    }
}
