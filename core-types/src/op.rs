//! The built-in operators.

use crate::named::named_enum;
use crate::{Class, ElementType};

named_enum! {
    /// A built-in operator. `as u8` gives its number, which never changes.
    Op {
        /// (bitwise)
        And "and",
        /// (bitwise)
        Or "or",
        /// (bitwise)
        Xor "xor",
        Max "max",
        Min "min",
        Sum "sum",
        Prod "prod",
        /// (stores the input; it serves atomics, never reductions)
        Swap "swap",
        LogicalAnd "logical_and",
        LogicalOr "logical_or",
        LogicalXor "logical_xor",
        MinLoc "minloc",
        MaxLoc "maxloc",
    }
}

impl Op {
    /// Whether the operator table has this operator for `element`.
    pub const fn fits(self, element: ElementType) -> bool {
        use ElementType::{Int, Int32, Int64, Long, LongLong};
        use Op::*;
        let class = element.class();
        match self {
            And | Or | Xor | LogicalAnd | LogicalOr | LogicalXor => matches!(class, Class::Integer),
            Max | Min => matches!(class, Class::Integer | Class::Real),
            Sum | Prod => !matches!(class, Class::Located),
            MinLoc | MaxLoc => matches!(class, Class::Located),
            Swap => matches!(element, Int | Long | LongLong | Int32 | Int64),
        }
    }

    /// Whether every order and bracketing of the operands gives the same bits.
    pub const fn is_exact(self, element: ElementType) -> bool {
        match self {
            Op::Sum | Op::Prod => matches!(element.class(), Class::Integer),
            Op::Swap => false,
            _ => true,
        }
    }
}
