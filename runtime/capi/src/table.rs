//! The constants of the standard ABI. `mpi.h` is generated from this file too.

use scoll_core_types::ElementType::{self, *};
use scoll_core_types::Op;

pub(crate) const COMM_WORLD: usize = 0x101;
pub(crate) const COMM_SELF: usize = 0x102;
pub(crate) const IN_PLACE: usize = 1;

/// Each datatype's name, its handle, and the element that it stands for.
pub(crate) const DATATYPES: &[(&str, usize, ElementType)] = &[
    ("MPI_AINT", 0x201, Long),
    ("MPI_COUNT", 0x202, Int64),
    ("MPI_OFFSET", 0x203, Int64),
    ("MPI_SHORT", 0x208, Short),
    ("MPI_INT", 0x209, Int),
    ("MPI_LONG", 0x20a, Long),
    ("MPI_LONG_LONG", 0x20b, LongLong),
    ("MPI_UNSIGNED_SHORT", 0x20c, Uint16),
    ("MPI_UNSIGNED", 0x20d, Uint32),
    ("MPI_UNSIGNED_LONG", 0x20e, if Long.size() == 8 { Uint64 } else { Uint32 }),
    ("MPI_UNSIGNED_LONG_LONG", 0x20f, Uint64),
    ("MPI_FLOAT", 0x210, Float),
    ("MPI_C_FLOAT_COMPLEX", 0x212, FloatComplex),
    ("MPI_DOUBLE", 0x214, Double),
    ("MPI_C_DOUBLE_COMPLEX", 0x216, DoubleComplex),
    ("MPI_LONG_DOUBLE", 0x220, LongDouble),
    ("MPI_FLOAT_INT", 0x228, LocatedFloat),
    ("MPI_DOUBLE_INT", 0x229, LocatedDouble),
    ("MPI_LONG_INT", 0x22a, if Long.size() == 8 { LocatedInt64 } else { LocatedInt }),
    ("MPI_2INT", 0x22b, LocatedInt),
    ("MPI_SHORT_INT", 0x22c, LocatedShort),
    ("MPI_LONG_DOUBLE_INT", 0x22d, LocatedLongDouble),
    ("MPI_C_BOOL", 0x238, Uint8),
    ("MPI_INT8_T", 0x240, Int8),
    ("MPI_UINT8_T", 0x241, Uint8),
    ("MPI_CHAR", 0x243, if std::ffi::c_char::MIN == 0 { Uint8 } else { Int8 }),
    ("MPI_SIGNED_CHAR", 0x244, Int8),
    ("MPI_UNSIGNED_CHAR", 0x245, Uint8),
    ("MPI_BYTE", 0x247, Uint8),
    ("MPI_INT16_T", 0x248, Int16),
    ("MPI_UINT16_T", 0x249, Uint16),
    ("MPI_INT32_T", 0x250, Int32),
    ("MPI_UINT32_T", 0x251, Uint32),
    ("MPI_INT64_T", 0x258, Int64),
    ("MPI_UINT64_T", 0x259, Uint64),
];

/// Each operator's name, its handle, and what it stands for.
pub(crate) const OPS: &[(&str, usize, Op)] = &[
    ("MPI_SUM", 0x21, Op::Sum),
    ("MPI_MIN", 0x22, Op::Min),
    ("MPI_MAX", 0x23, Op::Max),
    ("MPI_PROD", 0x24, Op::Prod),
    ("MPI_BAND", 0x28, Op::And),
    ("MPI_BOR", 0x29, Op::Or),
    ("MPI_BXOR", 0x2a, Op::Xor),
    ("MPI_LAND", 0x30, Op::LogicalAnd),
    ("MPI_LOR", 0x31, Op::LogicalOr),
    ("MPI_LXOR", 0x32, Op::LogicalXor),
    ("MPI_MINLOC", 0x38, Op::MinLoc),
    ("MPI_MAXLOC", 0x39, Op::MaxLoc),
];
