//! What the ranks of the offload's job agree on.
//!
//! The board is rank 0, and has no data of its own. Rank 1 broadcasts a [`Request`], and then all
//! ranks call that allreduce with the linear algorithm, in which rank 0 does all the combining.

use bytemuck::{Pod, Zeroable};
use scoll_core_types::{ElementType, Op};

/// The board's rank and address.
pub const BOARD: u8 = 0;
/// The rank that announces each call.
pub const ANNOUNCER: usize = 1;
/// The number of ranks, the board included.
pub const RANKS: usize = 6;
/// The scratch memory of every rank. A longer vector goes through it in pieces.
pub const SCRATCH_BYTES: usize = 768;
/// The longest vector that the board takes.
pub const MAX_BYTES: usize = 4096;

/// The next call.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    op: u8,
    element: u8,
    count: u16,
}

impl Request {
    /// There is none, and the job ends.
    pub const STOP: Self = Self { op: u8::MAX, element: u8::MAX, count: 0 };

    /// An allreduce of `count` elements.
    pub fn allreduce(op: Op, element: ElementType, count: u16) -> Self {
        Self { op: op as u8, element: element as u8, count }
    }

    /// The operator, the element type and the count, unless the job ends.
    pub fn call(self) -> Option<(Op, ElementType, usize)> {
        Some((
            Op::from_number(self.op)?,
            ElementType::from_number(self.element)?,
            self.count.into(),
        ))
    }
}
