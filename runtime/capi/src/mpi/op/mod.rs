//! Operators, and `MPI_Reduce_local`.

mod pairs;
mod user;

use scoll_core_types::{ElementType, Op as Builtin, SpanMut};
use scoll_runtime::scoll::kernels::Reduction;
use scoll_runtime::scoll::kernels::rare::Rare;

use super::buffer::{Keep, bytes};
use super::handle::object;
use super::prelude::*;
use user::{Applied, Function, UserFunction};

#[derive(Clone, Copy)]
pub(crate) enum Op {
    Builtin(Builtin),
    User {
        function: Function,
        commutes: bool,
    },
    /// `MPI_REPLACE` and `MPI_NO_OP`.
    OneSided,
}

object!(Op, "operator", ERR_OP, OP_NULL);

/// What an element is to the predefined operators.
#[derive(Clone, Copy)]
pub(crate) enum Operand {
    Table(ElementType),
    Rare(Rare),
}

pub(super) fn predefine() {
    use Builtin::*;
    let builtin = [
        (SUM, Sum),
        (MIN, Min),
        (MAX, Max),
        (PROD, Prod),
        (BAND, And),
        (BOR, Or),
        (BXOR, Xor),
        (LAND, LogicalAnd),
        (LOR, LogicalOr),
        (LXOR, LogicalXor),
        (MINLOC, MinLoc),
        (MAXLOC, MaxLoc),
    ];
    builtin.into_iter().for_each(|(handle, op)| handle.define(Op::Builtin(op)));
    [REPLACE, NO_OP].into_iter().for_each(|handle| handle.define(Op::OneSided));
}

/// An operator with its datatype.
#[derive(Clone, Copy)]
pub(super) struct Reducer<'k> {
    pub(super) reduction: Reduction<'k>,
    /// The bytes of an element as it travels.
    pub(super) unit: usize,
    /// The type, if elements may have gaps, and so travel packed.
    packed: Option<&'k Datatype>,
}

impl<'k> Reducer<'k> {
    /// A predefined operator on a type of the operator table, which is what most calls have.
    #[inline(always)]
    pub(super) fn common(datatype: &Datatype, op: &Op) -> Option<Self> {
        let (Some(Operand::Table(element)), &Op::Builtin(op)) = (datatype.operand, op) else {
            return None;
        };
        (!pairs::is_padded(element)).then_some(Self {
            reduction: Reduction::Builtin(op, element),
            unit: element.size(),
            packed: None,
        })
    }

    pub(super) fn new(keep: &'k Keep, op: Handle<Op>, handle: Handle<Datatype>) -> Result<Self> {
        if let Some(common) = Self::common(handle.get()?, op.get()?) {
            return Ok(common);
        }
        let datatype = handle.share()?;
        match *op.get()? {
            Op::User { function, commutes } => {
                let applied = keep.hold(Applied::new(function, commutes, handle, datatype)?);
                let (unit, packed) = (applied.datatype.map.size().max(1), Some(&*applied.datatype));
                Ok(Self { reduction: Reduction::User(applied), unit, packed })
            }
            Op::Builtin(op) => {
                let kernel = match datatype.operand {
                    Some(Operand::Rare(rare)) => rare.kernel(op),
                    Some(Operand::Table(element)) => pairs::kernel(op, element),
                    None => None,
                };
                let kernel = kernel.ok_or_else(|| {
                    fail!(
                        ERR_OP,
                        "the operator {op} cannot reduce this datatype: make one with MPI_Op_create"
                    )
                })?;
                Ok(Self {
                    reduction: Reduction::User(kernel),
                    unit: kernel.element_size(),
                    packed: Some(keep.hold::<Arc<Datatype>>(datatype)),
                })
            }
            Op::OneSided => Err(fail!(ERR_OP, "MPI_REPLACE and MPI_NO_OP are not reductions")),
        }
    }

    #[inline(always)]
    pub(super) fn span(
        &self,
        keep: &'k Keep,
        address: Address,
        count: usize,
    ) -> Result<SpanMut<'k>> {
        match self.packed {
            None => bytes(address, count, self.unit),
            Some(datatype) => keep.span(address, count, datatype),
        }
    }

    #[inline(always)]
    fn apply(self, keep: &'k Keep, input: Address, inout: Address, count: usize) -> Result {
        let (input, inout) = (self.span(keep, input, count)?, self.span(keep, inout, count)?);
        ensure!(!input.overlaps(*inout), ERR_BUFFER, "inbuf and inoutbuf overlap");
        COMM_SELF.get()?.team()?.kernels().kernel(self.reduction)?.apply(*input, *inout, inout);
        Ok(())
    }

    /// Whether its elements have no bytes.
    pub(super) fn is_empty(&self) -> bool {
        self.packed.is_some_and(|datatype| datatype.map.size() == 0)
    }
}

pub(crate) fn op_create<N>(
    function: Option<UserFunction<N>>,
    commutes: c_int,
    made: Out<Handle<Op>>,
) -> Result
where
    Function: From<UserFunction<N>>,
{
    let function = function.ok_or_else(|| fail!(ERR_ARG, "the function is null"))?.into();
    made.create(Op::User { function, commutes: commutes != 0 })
}

pub(crate) fn op_free(op: Out<Handle<Op>>) -> Result {
    op.free().map(drop)
}

pub(crate) fn op_commutative(op: Handle<Op>, commutes: Out<c_int>) -> Result {
    commutes.flag(matches!(op.get()?, Op::Builtin(_) | Op::User { commutes: true, .. }))
}

#[inline(always)]
pub(crate) fn reduce_local(
    input: Address,
    inout: Address,
    count: impl Integer,
    datatype: Handle<Datatype>,
    op: Handle<Op>,
) -> Result {
    let count = count.count()?;
    match Reducer::common(datatype.get()?, op.get()?) {
        Some(reducer) => reducer.apply(&Keep::new(), input, inout, count),
        None => reduce_any(input, inout, count, datatype, op),
    }
}

#[cold]
#[inline(never)]
fn reduce_any(
    input: Address,
    inout: Address,
    count: usize,
    datatype: Handle<Datatype>,
    op: Handle<Op>,
) -> Result {
    let keep = Keep::new();
    Reducer::new(&keep, op, datatype)?.apply(&keep, input, inout, count)
}
