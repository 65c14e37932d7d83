#![doc = include_str!("../README.md")]
#![no_std]

pub mod builtin;
mod direct;
mod element;
mod exact;
mod float;
mod isa;
mod kernel;
#[cfg(target_feature = "sse2")]
mod max_avx2;
#[cfg(target_feature = "sse2")]
mod max_avx512;
mod number;
mod operands;
mod ops;
pub mod rare;
mod select;
#[cfg(target_feature = "sse2")]
mod short;
mod stack;
pub mod table;

pub use bytemuck::Pod;
pub use direct::Direct;
pub use element::{Element, Locatable, Located};
pub use exact::ExactSum;
pub use float::{F80, F128, LongDouble};
pub use half::{bf16, f16};
pub use isa::{reduce, reduce_into};
pub use kernel::{Kernel, Operator, Reduction, UserKernel, UserOp};
pub use num_complex::Complex;
pub use operands::Operands;
pub use ops::*;
pub use scoll_core_types::{ElementType, Error, Op, Span, SpanMut, component};
pub use select::Kernels;
pub use stack::{Fallback, Form, KernelFn, OpComponent, OpModule};
