//! Handles, counts and pointers, checked and turned into scoll's types.

use std::ffi::{c_int, c_void};

use scoll_core_types::{ElementType, Op, Span, SpanMut};
use scoll_runtime::scoll::kernels::Reduction;

use crate::failure::{Class, Failure, Result};
use crate::table::{DATATYPES, IN_PLACE, OPS};

/// Every handle of the ABI is a pointer, and the predefined ones are small numbers.
pub(crate) type Handle = usize;

/// A table's rows, by their handles.
const fn by_handle<T: Copy, const N: usize>(rows: &[(&str, usize, T)]) -> [Option<T>; N] {
    let (mut found, mut row) = ([None; N], 0);
    while row < rows.len() {
        found[rows[row].1] = Some(rows[row].2);
        row += 1;
    }
    found
}

#[inline(always)]
pub(crate) fn element(datatype: Handle) -> Result<ElementType> {
    static ELEMENTS: [Option<ElementType>; 0x300] = by_handle(DATATYPES);
    let unknown = || {
        Failure::new(
            Class::Type,
            format_args!("{:#x} is not a datatype that scoll has", { datatype }),
        )
    };
    ELEMENTS.get(datatype).copied().flatten().ok_or_else(unknown)
}

#[inline(always)]
pub(crate) fn reduction(op: Handle, element: ElementType) -> Result<Reduction<'static>> {
    static OPERATORS: [Option<Op>; 0x40] = by_handle(OPS);
    let unknown =
        || Failure::new(Class::Op, format_args!("{:#x} is not an operator that scoll has", { op }));
    Ok(Reduction::Builtin(OPERATORS.get(op).copied().flatten().ok_or_else(unknown)?, element))
}

#[inline(always)]
pub(crate) fn root(root: c_int) -> Result<usize> {
    root.try_into()
        .map_err(|_| Failure::new(Class::Root, format_args!("root {} is negative", { root })))
}

/// A buffer as C describes it.
#[derive(Clone, Copy)]
pub(crate) struct Buffer(pub(crate) *const c_void, pub(crate) c_int, pub(crate) Handle);

impl Buffer {
    #[inline(always)]
    pub(crate) fn is_in_place(self) -> bool {
        self.0.addr() == IN_PLACE
    }

    /// The bytes of `blocks` times the count, to be written.
    ///
    /// # Safety
    /// Unless the pointer is null or `MPI_IN_PLACE`, they are the caller's for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn output<'a>(self, blocks: usize) -> Result<SpanMut<'a>> {
        let Self(start, count, datatype) = self;
        let size = element(datatype)?.size();
        let len = usize::try_from(count).ok().and_then(|count| count.checked_mul(size * blocks));
        let len = len.ok_or_else(|| {
            Failure::new(
                Class::Count,
                format_args!("the count {} is negative or too large", { count }),
            )
        })?;
        if start.addr() <= IN_PLACE && len > 0 {
            let what = if start.is_null() { "a null pointer" } else { "MPI_IN_PLACE" };
            return Err(Failure::new(
                Class::Buffer,
                format_args!("{what} stands where a buffer is needed"),
            ));
        }
        // SAFETY: the caller promises it. Padding may be uninitialised, but is only ever copied.
        Ok(unsafe { SpanMut::from_raw(start.cast_mut().cast(), len) })
    }

    /// The same, to be read.
    ///
    /// # Safety
    /// As for [`output`](Self::output).
    #[inline(always)]
    pub(crate) unsafe fn input<'a>(self, blocks: usize) -> Result<Span<'a>> {
        // SAFETY: the caller promises it, and nothing writes through the result.
        Ok(*unsafe { self.output(blocks) }?)
    }
}

/// Stores a result.
///
/// # Safety
/// `place` is null or can be written.
pub(crate) unsafe fn store(place: *mut c_int, value: c_int) -> Result {
    // SAFETY: the caller promises it.
    let place = unsafe { place.as_mut() };
    *place.ok_or_else(|| {
        Failure::new(Class::Argument, format_args!("the pointer for the result is null"))
    })? = value;
    Ok(())
}
