//! The operator table: every pair of operator and element type, with an id that never changes.
//!
//! Ids 0 to 97 are OpenSHMEM's reductions and 98 to 102 its swaps, operator by operator. The
//! further pairs follow, type by type.

use scoll_core_types::ElementType::{self, *};
use scoll_core_types::Op;

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its index in [`RECORDS`].
    pub id: usize,
    /// The operator.
    pub op: Op,
    /// The element type, which also gives the element size.
    pub element: ElementType,
}

/// Every row, in the order of the ids.
pub static RECORDS: &[Record] = &ROWS;

/// The row of a pair, if the operator fits the type.
#[inline]
pub fn find(op: Op, element: ElementType) -> Option<Record> {
    static IDS: [[u8; ElementType::ALL.len()]; Op::ALL.len()] = ids();
    let id = usize::from(IDS[op as usize][element as usize]);
    (id < PAIRS).then_some(Record { id, op, element })
}

const CLASSIC_OPS: usize = Op::Swap as usize + 1;
#[rustfmt::skip]
const CLASSIC_TYPES: [ElementType; 18] = [
    Short, Int, Long, LongLong, Float, Double, LongDouble, FloatComplex, DoubleComplex,
    FortranInt2, FortranInt4, FortranInt8, FortranReal4, FortranReal8, FortranReal16,
    Int16, Int32, Int64,
];

pub(crate) const PAIRS: usize = list(&mut [None; u8::MAX as usize]);

const ROWS: [Record; PAIRS] = {
    let mut listed = [None; PAIRS];
    list(&mut listed);
    let mut rows = [listed[0].unwrap(); PAIRS];
    let mut id = 0;
    while id < PAIRS {
        rows[id] = listed[id].unwrap();
        id += 1;
    }
    rows
};

/// Writes the rows in order, and counts them.
const fn list(rows: &mut [Option<Record>]) -> usize {
    let classic_cells = CLASSIC_OPS * CLASSIC_TYPES.len();
    let (mut cell, mut id) = (0, 0);
    while cell < classic_cells + Op::ALL.len() * ElementType::ALL.len() {
        let (op, element) = match cell.checked_sub(classic_cells) {
            None => {
                (Op::ALL[cell / CLASSIC_TYPES.len()], CLASSIC_TYPES[cell % CLASSIC_TYPES.len()])
            }
            Some(at) => (Op::ALL[at % Op::ALL.len()], ElementType::ALL[at / Op::ALL.len()]),
        };
        let classic = (op as usize) < CLASSIC_OPS && (element as usize) < CLASSIC_TYPES.len();
        if op.fits(element) && classic == (cell < classic_cells) {
            rows[id] = Some(Record { id, op, element });
            id += 1;
        }
        cell += 1;
    }
    id
}

const fn ids() -> [[u8; ElementType::ALL.len()]; Op::ALL.len()] {
    let mut ids = [[u8::MAX; ElementType::ALL.len()]; Op::ALL.len()];
    let mut id = 0;
    while id < PAIRS {
        ids[ROWS[id].op as usize][ROWS[id].element as usize] = id as u8;
        id += 1;
    }
    ids
}
