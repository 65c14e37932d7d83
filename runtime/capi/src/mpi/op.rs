//! Operators, and `MPI_Reduce_local`.
#![allow(unsafe_code)]

use scoll_mpi::buffer::Keep;
use scoll_mpi::op::{Op as Builtin, Reducer, UserFunction, UserOperator};

use super::comm::COMM_SELF;
use super::datatype::Datatype;
use super::failure::{abort, code_of};
use super::handle::{constant_handles, object};
use super::prelude::*;

type Callback<N> = extern "C" fn(Address, Address, Out<N>, Out<Handle<Datatype>>);

#[derive(Clone, Copy)]
pub(crate) enum Function {
    Small(Callback<c_int>),
    Large(Callback<i64>),
}

impl From<Callback<c_int>> for Function {
    fn from(function: Callback<c_int>) -> Self {
        Self::Small(function)
    }
}

impl From<Callback<i64>> for Function {
    fn from(function: Callback<i64>) -> Self {
        Self::Large(function)
    }
}

/// A program's function, with the datatype of one call.
pub(super) struct Applied {
    function: Function,
    handle: Handle<Datatype>,
    datatype: Arc<Datatype>,
}

impl UserFunction for Applied {
    fn datatype(&self) -> &scoll_mpi::datatype::Datatype {
        &self.datatype
    }

    unsafe fn call(&self, input: *const u8, inout: *mut u8, count: usize) -> Result {
        // A program may free the type while a non-blocking call is still using it.
        let is_freed = self.handle.find().is_none();
        let handle = if is_freed { Handle::insert(self.datatype.clone())? } else { self.handle };
        let (input, inout) = (Address::new(input), Address::new(inout));
        match self.function {
            Function::Small(function) => {
                function(input, inout, Out::new(&mut (count as c_int)), Out::new(&mut { handle }))
            }
            Function::Large(function) => {
                function(input, inout, Out::new(&mut (count as i64)), Out::new(&mut { handle }))
            }
        }
        if is_freed { handle.remove().map(drop) } else { Ok(()) }
    }

    fn give_up(&self, failure: Failure) -> ! {
        abort(code_of(&failure), format_args!("a reduction: {failure}"))
    }
}

/// Room for one of the program's operators, which a blocking call has on its stack.
pub(super) type Spare = Option<UserOperator<Applied>>;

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
constant_handles!("Op");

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

impl Op {
    /// It on `datatype`, if the vector kernels do that, as they do in most calls.
    #[inline(always)]
    pub(super) fn common(&self, datatype: &Datatype) -> Option<Reducer<'static>> {
        let Self::Builtin(op) = *self else { return None };
        Reducer::common(op, datatype)
    }

    /// It on any datatype. A program's operator goes into `spare` if there is one.
    #[inline]
    pub(super) fn reducer<'k>(
        &self,
        keep: &'k Keep,
        spare: Option<&'k mut Spare>,
        handle: Handle<Datatype>,
    ) -> Result<Reducer<'k>> {
        match *self {
            Self::Builtin(op) => Reducer::predefined(op, handle.get()?),
            Self::User { function, commutes } => {
                let applied = Applied { function, handle, datatype: handle.share()? };
                let operator = UserOperator::new(applied, commutes)?;
                Ok(Reducer::user(spare.unwrap_or_else(|| keep.hold(None)).insert(operator)))
            }
            Self::OneSided => Err(fail!(ERR_OP, "MPI_REPLACE and MPI_NO_OP are not reductions")),
        }
    }
}

pub(crate) fn op_create<N>(
    function: Option<Callback<N>>,
    commutes: c_int,
    made: Out<Handle<Op>>,
) -> Result
where
    Function: From<Callback<N>>,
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
    let (count, elements) = (count.count()?, datatype.get()?);
    match op.get()?.common(elements) {
        Some(reducer) => apply(reducer, &Keep::new(), [input, inout], count, elements),
        None => reduce_any([input, inout], count, datatype, op),
    }
}

#[inline(always)]
fn apply(
    reducer: Reducer<'_>,
    keep: &Keep,
    [input, inout]: [Address; 2],
    count: usize,
    datatype: &Datatype,
) -> Result {
    let input = keep.span(input.buffer(), count, datatype)?;
    let inout = keep.span(inout.buffer(), count, datatype)?;
    reducer.apply(COMM_SELF.get()?.team()?.kernels(), *input, inout)
}

#[inline(never)]
fn reduce_any(
    buffers: [Address; 2],
    count: usize,
    datatype: Handle<Datatype>,
    op: Handle<Op>,
) -> Result {
    let (keep, spare) = (Keep::new(), &mut None);
    apply(op.get()?.reducer(&keep, Some(spare), datatype)?, &keep, buffers, count, datatype.get()?)
}
