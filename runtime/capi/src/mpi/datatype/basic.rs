//! The predefined datatypes.

use std::ffi::c_char;

use scoll_core_types::ElementType::{self, *};
use scoll_runtime::scoll::kernels::rare::Rare::*;

use super::map::{Piece, TypeMap};
use crate::mpi::op::Operand::{self, *};
use crate::mpi::prelude::*;

/// A basic element: one number, or the two of a complex one.
#[derive(Clone, Copy)]
pub(crate) struct Basic {
    pub(super) words: usize,
    /// The bytes of each number, here and in `external32`.
    pub(super) width: usize,
    pub(super) external_width: usize,
    pub(super) operand: Option<Operand>,
}

impl Basic {
    pub(super) fn size(self) -> usize {
        self.words * self.width
    }
}

const fn scalar(element: ElementType) -> Basic {
    let width = element.size();
    Basic { words: 1, width, external_width: width, operand: Some(Table(element)) }
}

const fn narrowed(element: ElementType, external_width: usize) -> Basic {
    Basic { external_width, ..scalar(element) }
}

const fn other(words: usize, width: usize, operand: Operand) -> Basic {
    Basic { words, width, external_width: width, operand: Some(operand) }
}

macro_rules! named {
    ($($($name:ident)+ => $value:expr,)*) => {
        &[$($(($name, concat!("MPI_", stringify!($name)), $value),)+)*]
    };
}

type Named<T> = &'static [(Handle<Datatype>, &'static str, T)];

/// Fortran's types have the sizes that its compilers give them by default.
const BASIC: Named<Basic> = named! {
    SIGNED_CHAR INT8_T INTEGER1 LOGICAL1 => scalar(Int8),
    UNSIGNED_CHAR UINT8_T BYTE C_BOOL CXX_BOOL => scalar(Uint8),
    CHAR CHARACTER => scalar(if c_char::MIN == 0 { Uint8 } else { Int8 }),
    PACKED => Basic { operand: None, ..scalar(Uint8) },
    SHORT => scalar(Short),
    INT16_T INTEGER2 LOGICAL2 => scalar(Int16),
    UNSIGNED_SHORT UINT16_T => scalar(Uint16),
    INT => scalar(Int),
    INT32_T INTEGER INTEGER4 LOGICAL LOGICAL4 => scalar(Int32),
    UNSIGNED UINT32_T => scalar(Uint32),
    WCHAR => narrowed(Uint32, 2),
    LONG => narrowed(Long, 4),
    UNSIGNED_LONG => narrowed(Uint64, 4),
    LONG_LONG => scalar(LongLong),
    INT64_T INTEGER8 LOGICAL8 AINT COUNT OFFSET => scalar(Int64),
    UNSIGNED_LONG_LONG UINT64_T => scalar(Uint64),
    INTEGER16 LOGICAL16 => other(1, 16, Rare(Int128)),
    REAL2 => scalar(Half),
    FLOAT REAL REAL4 => scalar(Float),
    DOUBLE DOUBLE_PRECISION REAL8 => scalar(Double),
    LONG_DOUBLE => scalar(LongDouble),
    REAL16 => scalar(FortranReal16),
    COMPLEX4 => other(2, 2, Rare(HalfComplex)),
    C_FLOAT_COMPLEX CXX_FLOAT_COMPLEX COMPLEX COMPLEX8 => other(2, 4, Table(FloatComplex)),
    C_DOUBLE_COMPLEX CXX_DOUBLE_COMPLEX DOUBLE_COMPLEX COMPLEX16 => other(2, 8, Table(DoubleComplex)),
    C_LONG_DOUBLE_COMPLEX CXX_LONG_DOUBLE_COMPLEX => other(2, 16, Rare(LongDoubleComplex)),
    COMPLEX32 => other(2, 16, Rare(QuadComplex)),
};

/// The type of the value, that of the index, and what the pair is to an operator.
type Pair = (Handle<Datatype>, Handle<Datatype>, Operand);

pub(super) const PAIRS: Named<Pair> = &[
    (SHORT_INT, "MPI_SHORT_INT", (SHORT, INT, Table(LocatedShort))),
    (_2INT, "MPI_2INT", (INT, INT, Table(LocatedInt))),
    (LONG_INT, "MPI_LONG_INT", (LONG, INT, Table(LocatedInt64))),
    (FLOAT_INT, "MPI_FLOAT_INT", (FLOAT, INT, Table(LocatedFloat))),
    (DOUBLE_INT, "MPI_DOUBLE_INT", (DOUBLE, INT, Table(LocatedDouble))),
    (LONG_DOUBLE_INT, "MPI_LONG_DOUBLE_INT", (LONG_DOUBLE, INT, Table(LocatedLongDouble))),
    (_2INTEGER, "MPI_2INTEGER", (INTEGER, INTEGER, Table(LocatedInt))),
    (_2REAL, "MPI_2REAL", (REAL, REAL, Rare(FloatPair))),
    (
        _2DOUBLE_PRECISION,
        "MPI_2DOUBLE_PRECISION",
        (DOUBLE_PRECISION, DOUBLE_PRECISION, Rare(DoublePair)),
    ),
];

pub(in crate::mpi) fn predefine() -> Result {
    for &(handle, name, basic) in BASIC {
        handle.define(Datatype::permanent(TypeMap::basic(basic), name, basic.operand));
    }
    for &(handle, name, (value, index, operand)) in PAIRS {
        let (value, index) = (&value.get()?.map, &index.get()?.map);
        let offset = value.size().max(index.size()) as i128;
        let map = TypeMap::compose([Piece::array(0, 1, value), Piece::array(offset, 1, index)])?;
        handle.define(Datatype::permanent(map.padded()?, name, Some(operand)));
    }
    Ok(())
}

/// The size of a basic type, which is known before `MPI_Init` too.
pub(in crate::mpi) fn size_of_named(handle: Handle<Datatype>) -> usize {
    BASIC.iter().find(|named| named.0 == handle).map_or(0, |named| named.2.size())
}
