//! Built-in operators that bring their own kernel, so that no table is linked.

use core::marker::PhantomData;

use scoll_core_types::{ElementType, Op};

use crate::isa::run_widest;
use crate::{Combine, Element, Operands, Operator, Reduction, UserKernel};

/// A built-in operator that brings its own kernel, as in `Direct(Sum)`, so that a program links
/// only the kernels that it names. It gives the same bits as the plain operator, and ranks of one
/// call may use either. Operator components have no say in it.
///
/// ```
/// # use scoll_op_kernels::{Direct, Max, Operator, Span, SpanMut};
/// let kernel = Operator::<u8>::reduction(Direct(Max)).kernel(None)?;
/// let mut out = [0u8; 2];
/// kernel.apply(Span::new(&[1u8, 9]), Span::new(&[5u8, 5]), SpanMut::new(&mut out));
/// assert_eq!(out, [5, 9]);
/// # Ok::<(), scoll_op_kernels::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Direct<O>(pub O);

struct DirectKernel<T, O>(PhantomData<fn(T, O)>);

impl<T: Element, O: Combine<T>> UserKernel for DirectKernel<T, O> {
    fn element_size(&self) -> usize {
        size_of::<T>()
    }

    fn is_commutative(&self) -> bool {
        true
    }

    fn apply(&self, operands: &Operands<'_>) {
        run_widest::<T, O>(operands);
    }

    fn stands_for(&self) -> Option<(Op, ElementType)> {
        Some((O::OP, T::TYPE))
    }
}

#[diagnostic::do_not_recommend]
impl<'a, T: Element, O: Combine<T> + Operator<'a, T> + 'static> Operator<'a, T> for Direct<O> {
    #[inline]
    fn reduction(self) -> Reduction<'a> {
        Reduction::User(&DirectKernel::<T, O>(PhantomData))
    }
}
