//! The element types that built-in operators work on.

use core::ffi::c_long;

use crate::named::named_enum;

named_enum! {
    /// An element type of the operator table. `as u8` gives its number, which never changes.
    ElementType {
        Short "short",
        Int "int",
        Long "long",
        LongLong "long_long",
        Int16 "i16",
        Int32 "i32",
        Int64 "i64",
        Float "f32",
        Double "f64",
        /// (x87 extended precision on x86-64, IEEE binary128 elsewhere)
        LongDouble "long_double",
        FloatComplex "complex_f32",
        DoubleComplex "complex_f64",
        FortranInt2 "fint2",
        FortranInt4 "fint4",
        FortranInt8 "fint8",
        FortranReal4 "freal4",
        FortranReal8 "freal8",
        /// (IEEE binary128)
        FortranReal16 "freal16",
        Int8 "i8",
        Uint8 "u8",
        Uint16 "u16",
        Uint32 "u32",
        Uint64 "u64",
        Half "f16",
        Bfloat16 "bf16",
        LocatedShort "located_i16",
        LocatedInt "located_i32",
        LocatedInt64 "located_i64",
        LocatedFloat "located_f32",
        LocatedDouble "located_f64",
        LocatedLongDouble "located_long_double",
    }
}

/// A family of element types that take the same operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// Signed and unsigned integers.
    Integer,
    /// Real floating-point numbers.
    Real,
    /// Complex floating-point numbers.
    Complex,
    /// A value with an `i32` index, for MINLOC and MAXLOC.
    Located,
}

/// A value for each type. Every call looks these up, and a `match` would compile to a jump.
macro_rules! tabulate {
    ($filler:expr, |$element:ident| $value:expr) => {{
        let (mut table, mut at) = ([$filler; ElementType::ALL.len()], 0);
        while at < table.len() {
            let $element = ElementType::ALL[at];
            table[at] = $value;
            at += 1;
        }
        table
    }};
}

impl ElementType {
    /// Bytes per element, padding included.
    #[inline]
    pub const fn size(self) -> usize {
        const SIZES: [u8; ElementType::ALL.len()] =
            tabulate!(0, |element| element.work_out_size() as u8);
        SIZES[self as usize] as usize
    }

    const fn work_out_size(self) -> usize {
        use ElementType::*;
        match self {
            Int8 | Uint8 => 1,
            Short | Int16 | FortranInt2 | Uint16 | Half | Bfloat16 => 2,
            Int | Int32 | FortranInt4 | Uint32 | Float | FortranReal4 => 4,
            Long => size_of::<c_long>(),
            LongLong | Int64 | FortranInt8 | Uint64 | Double | FortranReal8 | FloatComplex => 8,
            LocatedShort | LocatedInt | LocatedFloat => 8,
            LongDouble | FortranReal16 | DoubleComplex | LocatedInt64 | LocatedDouble => 16,
            LocatedLongDouble => 32,
        }
    }

    /// The family that this type belongs to.
    #[inline]
    pub const fn class(self) -> Class {
        use ElementType::*;
        match self {
            Short | Int | Long | LongLong | Int8 | Int16 | Int32 | Int64 => Class::Integer,
            Uint8 | Uint16 | Uint32 | Uint64 => Class::Integer,
            FortranInt2 | FortranInt4 | FortranInt8 => Class::Integer,
            Half | Bfloat16 | Float | Double | LongDouble => Class::Real,
            FortranReal4 | FortranReal8 | FortranReal16 => Class::Real,
            FloatComplex | DoubleComplex => Class::Complex,
            LocatedShort | LocatedInt | LocatedInt64 => Class::Located,
            LocatedFloat | LocatedDouble | LocatedLongDouble => Class::Located,
        }
    }

    /// The fixed-width type that a C or Fortran name stands for: `Int32` for `Int`.
    #[inline]
    pub const fn canonical(self) -> Self {
        const CANONICAL: [ElementType; ElementType::ALL.len()] =
            tabulate!(ElementType::Int, |element| element.work_out_canonical());
        CANONICAL[self as usize]
    }

    const fn work_out_canonical(self) -> Self {
        use ElementType::*;
        match self {
            Short | FortranInt2 => Int16,
            Int | FortranInt4 => Int32,
            Long if size_of::<c_long>() == 4 => Int32,
            Long | LongLong | FortranInt8 => Int64,
            FortranReal4 => Float,
            FortranReal8 => Double,
            other => other,
        }
    }
}
