//! Operators with their element type erased, which is how algorithms see them.

use core::marker::PhantomData;

use bytemuck::Pod;
use scoll_core_types::{ElementType, Error, Op, Result, Signature, Span, SpanMut, unlikely};

use crate::stack::Stacks;
use crate::{Form, Operands};

/// An operator that reduces elements of type `T`: a built-in one such as [`Sum`](crate::Sum), or
/// a reference to a [`UserOp`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce elements of type `{T}`",
    note = "the documentation of scoll-op-kernels lists the types that each operator fits"
)]
pub trait Operator<'a, T> {
    /// This operator, with its element type named at run time.
    fn reduction(self) -> Reduction<'a>;
}

/// An operator and an element type, named at run time.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Reduction<'a> {
    /// A pair of the operator table.
    Builtin(Op, ElementType),
    /// A user's operator.
    User(&'a dyn UserKernel),
}

/// A user's operator on untyped buffers. [`UserOp`] is the typed way to make one.
pub trait UserKernel: Sync {
    /// Bytes per element.
    fn element_size(&self) -> usize;

    /// Whether the operands may be swapped.
    fn is_commutative(&self) -> bool;

    /// `out = left op right`, where `out` may be either operand.
    fn apply(&self, operands: &Operands<'_>);

    /// The row of the operator table whose bits it gives, if any. Other ranks may then name that.
    fn stands_for(&self) -> Option<(Op, ElementType)> {
        None
    }
}

/// An associative function of two elements, as an operator. The lower ranks are on its left.
///
/// ```
/// # use scoll_op_kernels::UserOp;
/// // Composes the maps x -> a * x + b.
/// let compose = UserOp::ordered(|f: [i32; 2], g: [i32; 2]| [f[0] * g[0], f[0] * g[1] + f[1]]);
/// let mut maps = [[3, 1]];
/// compose.reduce(&[[2, 5]], &mut maps)?;
/// assert_eq!(maps, [[6, 7]]);
/// # Ok::<(), scoll_op_kernels::Error>(())
/// ```
pub struct UserOp<T, F> {
    combine: F,
    commutative: bool,
    element: PhantomData<fn(T)>,
}

impl<T: Pod, F: Fn(T, T) -> T + Sync> UserOp<T, F> {
    /// An operator whose operands are always combined in rank order.
    pub const fn ordered(combine: F) -> Self {
        Self { combine, commutative: false, element: PhantomData }
    }

    /// An operator whose operands may be combined in any order.
    pub const fn commutative(combine: F) -> Self {
        Self { combine, commutative: true, element: PhantomData }
    }

    /// The 2-buffer form: `inout[i] = combine(input[i], inout[i])`.
    pub fn reduce(&self, input: &[T], inout: &mut [T]) -> Result<()> {
        self.apply(&Operands::two(input, inout)?);
        Ok(())
    }

    /// The 3-buffer form: `out[i] = combine(left[i], right[i])`.
    pub fn reduce_into(&self, left: &[T], right: &[T], out: &mut [T]) -> Result<()> {
        self.apply(&Operands::three(left, right, out)?);
        Ok(())
    }
}

impl<T: Pod, F: Fn(T, T) -> T + Sync> UserKernel for UserOp<T, F> {
    fn element_size(&self) -> usize {
        size_of::<T>()
    }

    fn is_commutative(&self) -> bool {
        self.commutative
    }

    fn apply(&self, operands: &Operands<'_>) {
        operands.map(&self.combine);
    }
}

impl<'a, T: Pod, F: Fn(T, T) -> T + Sync> Operator<'a, T> for &'a UserOp<T, F> {
    fn reduction(self) -> Reduction<'a> {
        Reduction::User(self)
    }
}

/// A [`Reduction`] that is ready to run, from [`Kernels::kernel`](crate::Kernels::kernel).
#[derive(Clone, Copy)]
pub struct Kernel<'a> {
    source: Source<'a>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Builtin(&'a Stacks, Op, ElementType),
    User(&'a dyn UserKernel),
}

impl<'a> Kernel<'a> {
    #[inline]
    pub(crate) fn builtin(stacks: &'a Stacks, op: Op, element: ElementType) -> Self {
        Self { source: Source::Builtin(stacks, op, element) }
    }

    pub(crate) fn user(user: &'a dyn UserKernel) -> Result<Self> {
        match user.element_size() {
            0 => Err(Error::Invalid("a user op needs elements of at least one byte")),
            _ => Ok(Self { source: Source::User(user) }),
        }
    }

    /// Bytes per element.
    #[inline]
    pub fn element_size(&self) -> usize {
        match self.source {
            Source::Builtin(_, _, element) => element.size(),
            Source::User(user) => user.element_size(),
        }
    }

    /// Whether the operands may be swapped.
    #[inline]
    pub fn is_commutative(&self) -> bool {
        match self.source {
            Source::Builtin(_, op, _) => op != Op::Swap,
            Source::User(user) => user.is_commutative(),
        }
    }

    /// Whether every order and bracketing is known to give the same bits.
    #[inline]
    pub fn is_exact(&self) -> bool {
        self.row().is_some_and(|(op, element)| op.is_exact(element))
    }

    #[inline]
    fn row(&self) -> Option<(Op, ElementType)> {
        match self.source {
            Source::Builtin(_, op, element) => Some((op, element)),
            Source::User(user) => user.stands_for(),
        }
    }

    /// Adds the operator to a call's signature.
    #[inline(always)]
    pub fn sign(&self, signature: Signature) -> Signature {
        match self.source {
            Source::Builtin(_, op, element) => signature.with_op(op, element),
            Source::User(user) => match user.stands_for() {
                Some((op, element)) => signature.with_op(op, element),
                None => signature.with_user_op(user.is_commutative()),
            },
        }
    }

    /// `out = left op right`, over as many bytes as all three have. `out` is one of the operands
    /// or overlaps neither.
    #[inline(always)]
    pub fn apply(&self, left: Span<'_>, right: Span<'_>, out: SpanMut<'_>) {
        match self.source {
            Source::User(user) => user.apply(&Operands::new(left, right, out)),
            Source::Builtin(_, Op::Swap, _) if out.starts_at(left) => unlikely(),
            Source::Builtin(stacks, ..) => {
                // The others commute, so either operand can be the `inout` of the 2-buffer form.
                let (left, right) = if out.starts_at(left) { (right, left) } else { (left, right) };
                let form = if out.starts_at(right) { Form::TwoBuffer } else { Form::ThreeBuffer };
                stacks.run(form, &Operands::new(left, right, out));
            }
        }
    }
}
