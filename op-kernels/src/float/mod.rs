//! Floating-point formats that the CPU or the compiler lacks.

pub(crate) mod half;
pub(crate) mod soft;
mod wide;

pub use wide::{F80, F128, LongDouble};
