//! The basic elements that all datatypes are made of.

use scoll_core_types::ElementType;
use scoll_runtime::scoll::kernels::rare::Rare;

/// What an element is to the predefined operators.
#[derive(Clone, Copy)]
pub(crate) enum Operand {
    Table(ElementType),
    Rare(Rare),
}

/// A basic element: one number, or the two of a complex one.
#[derive(Clone, Copy)]
pub(super) struct Basic {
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
