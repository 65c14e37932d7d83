//! Operators, and how each meets a datatype.

mod pairs;
mod user;

pub use scoll_core_types::Op;
use scoll_core_types::{Span, SpanMut};
use scoll_runtime::scoll::kernels::{Kernels, Reduction, UserKernel};
pub use user::{UserFunction, UserOperator};

use crate::Result;
use crate::datatype::{Datatype, Operand};

/// An operator for one datatype, whose elements it takes packed.
#[derive(Clone, Copy)]
pub struct Reducer<'k> {
    pub(crate) reduction: Reduction<'k>,
    /// The bytes of an element, and at least 1.
    pub(crate) unit: usize,
}

impl<'k> Reducer<'k> {
    /// A predefined operator, if the vector kernels take `datatype`, as they do in most calls.
    #[inline(always)]
    pub fn common(op: Op, datatype: &Datatype) -> Option<Self> {
        let Some(Operand::Table(element)) = datatype.operand else { return None };
        let reducer = Self { reduction: Reduction::Builtin(op, element), unit: element.size() };
        (!pairs::is_padded(element)).then_some(reducer)
    }

    /// A predefined operator, which takes predefined types and duplicates of those.
    pub fn predefined(op: Op, datatype: &Datatype) -> Result<Self> {
        let kernel = || match datatype.operand? {
            Operand::Rare(rare) => rare.kernel(op),
            Operand::Table(element) => pairs::kernel(op, element),
        };
        Self::common(op, datatype).or_else(|| kernel().map(Self::of)).ok_or_else(|| {
            fail!(Op, "the operator {op} cannot reduce this datatype: make one with MPI_Op_create")
        })
    }

    /// One of the program's own operators.
    #[inline]
    pub fn user(operator: &'k UserOperator<impl UserFunction>) -> Self {
        Self::of(operator)
    }

    #[inline]
    fn of(kernel: &'k dyn UserKernel) -> Self {
        Self { reduction: Reduction::User(kernel), unit: kernel.element_size() }
    }

    /// Sets `inout[i] = input[i] op inout[i]`, as `MPI_Reduce_local` does.
    #[inline(always)]
    pub fn apply(self, kernels: &Kernels, input: Span<'_>, inout: SpanMut<'_>) -> Result {
        ensure!(!input.overlaps(*inout), Buffer, "inbuf and inoutbuf overlap");
        self.check_spans([input, *inout])?;
        kernels.kernel(self.reduction)?.apply(input, *inout, inout);
        Ok(())
    }

    /// The vector kernels take only contiguous data, which is all that their own types give.
    #[inline(always)]
    pub(crate) fn check_spans(self, spans: [Span<'_>; 2]) -> Result {
        let has_gaps = !(spans[0].is_contiguous() && spans[1].is_contiguous());
        let is_refused = has_gaps && matches!(self.reduction, Reduction::Builtin(..));
        ensure!(!is_refused, Op, "the operator was made for another datatype");
        Ok(())
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;
    use crate::buffer::{Buffer, Keep};
    use crate::datatype::TypeMap;
    use crate::{Class, Error};

    /// Reduces `count` elements, which must lie within both arrays.
    fn reduce<const N: usize>(
        reducer: Reducer<'_>,
        (count, datatype): (usize, &Datatype),
        mut both: [[i32; N]; 2],
    ) -> Result<[i32; N]> {
        let keep = Keep::new();
        // SAFETY: the elements lie within the arrays.
        let buffers = both.each_mut().map(|it| unsafe { Buffer::from_raw(it.as_mut_ptr().cast()) });
        let [input, inout] = buffers.map(|buffer| keep.span(buffer, count, datatype));
        let (kernels, input, inout) = (scoll_runtime::threads(1, Ok)?.remove(0), input?, inout?);
        reducer.apply(kernels.kernels(), *input, inout).map(|()| both[1])
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn maxloc_leaves_the_padding_of_a_pair_alone() -> Result {
        let pair = Datatype::named("MPI_LONG_INT").unwrap();
        let operands = [[5, 0, 3, -1, 2, 0, 8, -1], [4, 0, 1, 77, 2, 0, 9, 77]];
        let reduced = reduce(Reducer::predefined(Op::MaxLoc, &pair)?, (2, &pair), operands)?;
        assert_eq!(reduced, [5, 0, 3, 77, 2, 0, 8, 77]);
        assert_eq!(Reducer::predefined(Op::Sum, &pair).err().map(|it| it.class()), Some(Class::Op));
        Ok(())
    }

    /// Subtracts in elements that are the first and last of three `int`s.
    struct Subtract(Datatype);

    impl UserFunction for Subtract {
        fn datatype(&self) -> &Datatype {
            &self.0
        }

        unsafe fn call(&self, input: *const u8, inout: *mut u8, count: usize) -> Result {
            for at in (0..count).flat_map(|element| [3 * element, 3 * element + 2]) {
                let (input, inout) = (input.cast::<i32>(), inout.cast::<i32>());
                // SAFETY: both arrays have `count` elements.
                unsafe { *inout.add(at) = *input.add(at) - *inout.add(at) };
            }
            Ok(())
        }

        fn give_up(&self, error: Error) -> ! {
            panic!("{error}")
        }
    }

    #[test]
    fn a_program_s_function_sees_its_own_layout() -> Result {
        let ends =
            Datatype::new(TypeMap::vector(2, 1, 2, Datatype::named("MPI_INT").unwrap().map())?);
        ends.commit();
        let operator = UserOperator::new(Subtract(ends.duplicate()), false)?;
        let reduced = reduce(Reducer::user(&operator), (2, &ends), [[10; 6], [1, 2, 3, 4, 5, 6]])?;
        assert_eq!(reduced, [9, 2, 7, 6, 5, 4]);
        Ok(())
    }
}
