//! The Rust types that stand for the table's element types.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use num_complex::Complex;
use scoll_core_types::ElementType;

use crate::{F128, LongDouble};

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// A type that some built-in operator works on.
pub trait Element: Pod + sealed::Sealed {
    /// Its place in the operator table.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident,)*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const TYPE: ElementType = ElementType::$variant;
        }

        static_assertions::const_assert_eq!(size_of::<$rust>(), ElementType::$variant.size());
    )*};
}

elements! {
    i8 => Int8,
    i16 => Int16,
    i32 => Int32,
    i64 => Int64,
    u8 => Uint8,
    u16 => Uint16,
    u32 => Uint32,
    u64 => Uint64,
    f16 => Half,
    bf16 => Bfloat16,
    f32 => Float,
    f64 => Double,
    F128 => FortranReal16,
    Complex<f32> => FloatComplex,
    Complex<f64> => DoubleComplex,
    Located<i16> => LocatedShort,
    Located<i32> => LocatedInt,
    Located<i64> => LocatedInt64,
    Located<f32> => LocatedFloat,
    Located<f64> => LocatedDouble,
    Located<LongDouble> => LocatedLongDouble,
}

#[cfg(target_arch = "x86_64")]
elements! {
    LongDouble => LongDouble,
}

/// A value and where it came from, for [`MinLoc`](crate::MinLoc) and [`MaxLoc`](crate::MaxLoc).
/// It has the layout of C's `struct { T value; int index; }`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Located<T: Locatable> {
    /// What is compared.
    pub value: T,
    gap: T::Gap,
    /// Of equal values, the lowest index wins.
    pub index: i32,
    tail: T::Tail,
}

impl<T: Locatable> Located<T> {
    /// `value`, found at `index`.
    pub fn new(value: T, index: i32) -> Self {
        Self { value, index, ..Self::zeroed() }
    }
}

impl<T: Locatable + PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value && self.index == other.index
    }
}

/// A type that [`Located`] can hold.
pub trait Locatable: Element {
    /// The bytes that C leaves between the value and the index.
    type Gap: Pod + core::fmt::Debug;
    /// The bytes that C leaves after the index.
    type Tail: Pod + core::fmt::Debug;
}

macro_rules! locatable {
    ($($rust:ty: $gap:literal $tail:literal,)*) => {$(
        impl Locatable for $rust {
            type Gap = [u8; $gap];
            type Tail = [u8; $tail];
        }

        static_assertions::assert_eq_size!(Located<$rust>, [u8; size_of::<$rust>() + $gap + 4 + $tail]);
    )*};
}

locatable! {
    i16: 2 0,
    i32: 0 0,
    i64: 0 4,
    f32: 0 0,
    f64: 0 4,
    LongDouble: 0 12,
}

// SAFETY: every field is `Zeroable`.
#[allow(unsafe_code)]
unsafe impl<T: Locatable> Zeroable for Located<T> {}

// SAFETY: every field is `Pod`, and the sizes asserted for each `Locatable` leave no padding.
#[allow(unsafe_code)]
unsafe impl<T: Locatable> Pod for Located<T> {}
