//! Kernels, each of which can fall back on those below it, and the components that offer them.

use heapless::Vec;
use scoll_core_types::component::{Component, Offer};
use scoll_core_types::{ElementType, Op};

use crate::Operands;

/// The most kernels stacked for one operator, type and form, the base included.
pub(crate) const DEPTH: usize = 7;

/// A kernel. It computes all of `operands`, or hands them to the fall-back.
pub type KernelFn = fn(operands: &Operands<'_>, below: Fallback<'_>);

/// The two forms in which a kernel is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `inout = in op inout`: the output is the right operand.
    TwoBuffer,
    /// `out = in1 op in2`: the output overlaps neither.
    ThreeBuffer,
}

/// The kernels that a kernel displaced, any of which can do its work.
#[derive(Clone, Copy)]
pub struct Fallback<'a>(&'a [KernelFn]);

impl Fallback<'_> {
    /// Runs the kernel of the next module down.
    #[inline]
    pub fn run(self, operands: &Operands<'_>) {
        if let Some((next, rest)) = self.0.split_last() {
            next(operands, Fallback(rest));
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0.is_empty()
    }
}

/// The kernels of one operator and type, for each form.
pub(crate) struct Stacks(pub(crate) [Vec<KernelFn, DEPTH>; 2]);

impl Stacks {
    #[inline]
    pub(crate) fn run(&self, form: Form, operands: &Operands<'_>) {
        Fallback(&self.0[form as usize]).run(operands);
    }
}

/// A source of kernels, such as an instruction set or an accelerator.
pub trait OpComponent: Component {
    /// The module for one operator, or `None` to decline.
    fn query(&'static self, op: Op) -> Option<Offer<&'static dyn OpModule>>;
}

/// A component's kernels for an operator.
pub trait OpModule: Sync {
    /// Asked before the module is applied. `false` skips it.
    fn enable(&self, _op: Op) -> bool {
        true
    }

    /// The kernel for one type and form, or `None` to keep that of the next module down.
    /// It must give the same bits as the base kernel.
    fn kernel(&self, op: Op, element: ElementType, form: Form) -> Option<KernelFn>;
}
