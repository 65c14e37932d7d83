//! The types that only the C library has.

use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};
use scoll_op_kernels::rare::{self, Rare};
use scoll_op_kernels::{F128, LongDouble, Op, Operands, Pod, Span, SpanMut, f16};

fn apply<T: Pod>(element: Rare, op: Op, left: T, right: T) -> T {
    let (kernel, mut inout) = (element.kernel(op).unwrap(), [right]);
    assert_eq!(kernel.element_size(), size_of::<T>());
    kernel.apply(&Operands::new(Span::new(&[left]), Span::new(&[right]), SpanMut::new(&mut inout)));
    inout[0]
}

#[test]
fn complex_numbers_are_added_and_multiplied() {
    for (op, expected) in [(Op::Sum, [4.0, 1.0]), (Op::Prod, [5.0, 5.0])] {
        let [a, b] = [[1.0, 2.0], [3.0, -1.0]];
        let half = apply(Rare::HalfComplex, op, a.map(f16::from_f64), b.map(f16::from_f64));
        let quad = apply(Rare::QuadComplex, op, a.map(F128::from), b.map(F128::from));
        let long = apply(Rare::LongDoubleComplex, op, a.map(Into::into), b.map(Into::into));
        let found = [half.map(f16::to_f64), quad.map(F128::to_f64), long.map(LongDouble::to_f64)];
        assert_eq!(found, [expected; 3]);
    }
    assert!(Rare::QuadComplex.kernel(Op::Max).is_none());
}

#[test]
fn of_equal_values_the_pair_with_the_lower_index_wins() {
    for (left, right, least, greatest) in [
        ([1.0, 7.0], [2.0, 3.0], [1.0, 7.0], [2.0, 3.0]),
        ([1.0, 7.0], [1.0, 3.0], [1.0, 3.0], [1.0, 3.0]),
        ([1.0, 3.0], [1.0, 7.0], [1.0, 3.0], [1.0, 3.0]),
    ] {
        assert_eq!(apply::<[f32; 2]>(Rare::FloatPair, Op::MinLoc, left, right), least);
        let [left, right, greatest] = [left, right, greatest].map(|pair| pair.map(f64::from));
        assert_eq!(apply(Rare::DoublePair, Op::MaxLoc, left, right), greatest);
    }
}

#[test]
fn integers_of_128_bits_wrap() {
    let big = 1i128 << 100;
    for (op, expected) in [
        (Op::Sum, 0),
        (Op::Prod, 0),
        (Op::Min, -big),
        (Op::Max, big),
        (Op::And, big),
        (Op::Or, -big),
        (Op::Xor, -2 * big),
        (Op::LogicalAnd, 1),
        (Op::LogicalOr, 1),
        (Op::LogicalXor, 0),
    ] {
        assert_eq!(apply(Rare::Int128, op, big, -big), expected, "{op}");
    }
}

#[test]
fn x87_numbers_are_widened_exactly_and_rounded_to_even() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..10_000 {
        // The ends of the range, and fractions that are ties or carry far.
        let exponent = [0, 1, 0x7ffe, rng.u128(..0x7fff)][rng.usize(..4)];
        let fraction = [rng.u128(..), rng.u128(..) << 48, u128::MAX][rng.usize(..3)];
        let quad = u128::from(rng.bool()) << 127 | exponent << 112 | fraction << 16 >> 16;
        let narrow: X87DoubleExtended = Quad::from_bits(quad).convert(&mut false).value;
        let wide: Quad = narrow.convert(&mut false).value;
        assert_eq!(rare::quad_to_x87(quad), narrow.to_bits(), "{quad:#x}");
        assert_eq!(rare::x87_to_quad(narrow.to_bits()), wide.to_bits(), "{quad:#x}");
    }
}
