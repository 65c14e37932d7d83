//! `MINLOC` and `MAXLOC` on the pairs whose C structs have padding.
//!
//! The padding is no part of the type map: it may hold the program's own data, or lie beyond the
//! end of its buffer. So these pairs travel and are reduced packed, each a value and then an `int`.

use scoll_core_types::{ElementType, Op, Span, SpanMut};
use scoll_runtime::scoll::kernels::{
    Combine, Locatable, Located, LongDouble, MaxLoc, MinLoc, Operands, UserKernel, UserOp,
};

/// How many bytes of operands with gaps are packed at a time: whole pairs of every size.
const BATCH_BYTES: usize = 1200;

struct Packed {
    row: (Op, ElementType),
    /// It takes only contiguous operands.
    kernel: &'static dyn UserKernel,
}

fn combine<T: Locatable, O: Combine<Located<T>>, const N: usize>(
    left: [u8; N],
    right: [u8; N],
) -> [u8; N] {
    let unpack = |pair: &[u8; N]| {
        let pair = Span::new(pair);
        Located::<T>::new(pair.read(0), pair.clip(size_of::<T>()..N).read(0))
    };
    let (best, mut packed) = (O::combine(unpack(&left), unpack(&right)), [0; N]);
    let pair = SpanMut::new(&mut packed);
    pair.write(0, best.value);
    pair.clip(size_of::<T>()..N).write(0, best.index);
    packed
}

/// Whether `element` is a pair with padding.
pub(super) const fn is_padded(element: ElementType) -> bool {
    use ElementType::*;
    matches!(element, LocatedShort | LocatedInt64 | LocatedDouble | LocatedLongDouble)
}

/// The kernel of `op` on packed pairs, if `element` has padding and `op` takes pairs.
pub(super) fn kernel(op: Op, element: ElementType) -> Option<&'static dyn UserKernel> {
    macro_rules! table {
        ($($op:ident $element:ident $value:ty;)*) => {
            match (op, element) {
                $((Op::$op, ElementType::$element) => {
                    type Bytes = [u8; size_of::<$value>() + size_of::<i32>()];
                    const KERNEL: UserOp<Bytes, fn(Bytes, Bytes) -> Bytes> =
                        UserOp::commutative(combine::<$value, $op, _>);
                    Some(&Packed { row: (Op::$op, ElementType::$element), kernel: &KERNEL })
                })*
                _ => None,
            }
        };
    }
    table! {
        MinLoc LocatedShort i16;
        MaxLoc LocatedShort i16;
        MinLoc LocatedInt64 i64;
        MaxLoc LocatedInt64 i64;
        MinLoc LocatedDouble f64;
        MaxLoc LocatedDouble f64;
        MinLoc LocatedLongDouble LongDouble;
        MaxLoc LocatedLongDouble LongDouble;
    }
}

impl UserKernel for Packed {
    fn element_size(&self) -> usize {
        self.kernel.element_size()
    }

    fn is_commutative(&self) -> bool {
        true
    }

    fn apply(&self, operands: &Operands<'_>) {
        let (left, right, out) = (operands.left(), operands.right(), operands.out());
        if left.is_contiguous() && right.is_contiguous() && out.is_contiguous() {
            return self.kernel.apply(operands);
        }
        let mut batches = [[0u8; BATCH_BYTES]; 2];
        let [lefts, rights] = batches.each_mut().map(|batch| SpanMut::new(batch));
        for at in (0..out.len()).step_by(BATCH_BYTES) {
            let (piece, out) = (at..at + BATCH_BYTES, out.clip(at..at + BATCH_BYTES));
            lefts.copy_from(left.clip(piece.clone()));
            rights.copy_from(right.clip(piece));
            self.kernel.apply(&Operands::new(*lefts, *rights, rights.clip(0..out.len())));
            out.copy_from(*rights);
        }
    }

    fn stands_for(&self) -> Option<(Op, ElementType)> {
        Some(self.row)
    }
}
