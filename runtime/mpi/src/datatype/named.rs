//! The predefined datatypes.

use std::ffi::c_char;
use std::sync::Arc;

use scoll_core_types::ElementType::{self, *};
use scoll_runtime::scoll::kernels::rare::Rare::*;

use super::basic::Basic;
use super::basic::Operand::{self, *};
use super::map::TypeMap;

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
        &[$($((concat!("MPI_", stringify!($name)), $value),)+)*]
    };
}

/// Fortran's types have the sizes that its compilers give them by default.
const BASIC: &[(&str, Basic)] = named! {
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

/// Each pair's name, the types of its value and of its index, and what it is to an operator.
const PAIRS: [(&str, [&str; 2], Operand); 9] = [
    ("MPI_SHORT_INT", ["MPI_SHORT", "MPI_INT"], Table(LocatedShort)),
    ("MPI_2INT", ["MPI_INT"; 2], Table(LocatedInt)),
    ("MPI_LONG_INT", ["MPI_LONG", "MPI_INT"], Table(LocatedInt64)),
    ("MPI_FLOAT_INT", ["MPI_FLOAT", "MPI_INT"], Table(LocatedFloat)),
    ("MPI_DOUBLE_INT", ["MPI_DOUBLE", "MPI_INT"], Table(LocatedDouble)),
    ("MPI_LONG_DOUBLE_INT", ["MPI_LONG_DOUBLE", "MPI_INT"], Table(LocatedLongDouble)),
    ("MPI_2INTEGER", ["MPI_INTEGER"; 2], Table(LocatedInt)),
    ("MPI_2REAL", ["MPI_REAL"; 2], Rare(FloatPair)),
    ("MPI_2DOUBLE_PRECISION", ["MPI_DOUBLE_PRECISION"; 2], Rare(DoublePair)),
];

/// The map of the type with this name, and what the type is to an operator.
pub(super) fn find(name: &str) -> Option<(TypeMap, Option<Operand>)> {
    if let Some(&(_, basic)) = BASIC.iter().find(|named| named.0 == name) {
        return Some((TypeMap::basic(basic), basic.operand));
    }
    let &(_, [value, index], operand) = PAIRS.iter().find(|pair| pair.0 == name)?;
    let (value, index) = (Arc::new(find(value)?.0), Arc::new(find(index)?.0));
    let offset = value.size().max(index.size()) as i64;
    Some((TypeMap::structure([(0, 1, &value), (offset, 1, &index)]).ok()?, Some(operand)))
}

/// The name of the predefined pair of a value and an index of the types with these names.
pub fn pair_of(value: &str, index: &str) -> Option<&'static str> {
    PAIRS.iter().find(|pair| pair.1 == [value, index]).map(|pair| pair.0)
}
