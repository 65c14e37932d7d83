//! What each operator should give, worked out on 128-bit integers and with LLVM's software floats.

use std::ops::Range;

use fastrand::Rng;
use rustc_apfloat::Float;
use rustc_apfloat::ieee::{BFloat, Double, Half, Quad, Single, X87DoubleExtended};
use scoll_op_kernels::{ElementType, Op};

#[derive(Clone, Copy)]
enum Scalar {
    Integer { signed: bool },
    Real(fn(Op, u128, u128) -> Option<u128>, u32),
}

/// How to read one element. Padding is zero.
#[derive(Clone, Copy)]
pub(crate) struct Model {
    scalar: Scalar,
    /// Bytes in the number, or in each part of a complex one.
    width: usize,
    complex: bool,
    index_at: Option<usize>,
    pub(crate) size: usize,
}

/// `None` stands for a NaN.
fn real<F: Float>(op: Op, a: u128, b: u128) -> Option<u128> {
    let (a, b) = (F::from_bits(a), F::from_bits(b));
    let result = match op {
        Op::Sum => (a + b).value,
        Op::Prod => (a * b).value,
        Op::Max => a.maximum(b),
        Op::Min => a.minimum(b),
        _ => unreachable!(),
    };
    (!result.is_nan()).then(|| result.to_bits())
}

fn load(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u128::from(byte))
}

impl Model {
    pub(crate) fn of(element: ElementType) -> Self {
        Self::new(element, cfg!(target_arch = "x86_64"))
    }

    pub(crate) fn new(element: ElementType, has_x87: bool) -> Self {
        use ElementType::*;
        let (signed, unsigned) =
            (Scalar::Integer { signed: true }, Scalar::Integer { signed: false });
        let quad = (Scalar::Real(real::<Quad>, 15), 16);
        let x87 = (Scalar::Real(real::<X87DoubleExtended>, 15), 10);
        let (scalar, width) = match element {
            Int8 => (signed, 1),
            Short | Int16 | FortranInt2 | LocatedShort => (signed, 2),
            Int | Int32 | FortranInt4 | LocatedInt => (signed, 4),
            Long | LongLong | Int64 | FortranInt8 | LocatedInt64 => (signed, 8),
            Uint8 => (unsigned, 1),
            Uint16 => (unsigned, 2),
            Uint32 => (unsigned, 4),
            Uint64 => (unsigned, 8),
            Half => (Scalar::Real(real::<self::Half>, 5), 2),
            Bfloat16 => (Scalar::Real(real::<BFloat>, 8), 2),
            Float | FortranReal4 | FloatComplex | LocatedFloat => {
                (Scalar::Real(real::<Single>, 8), 4)
            }
            Double | FortranReal8 | DoubleComplex | LocatedDouble => {
                (Scalar::Real(real::<self::Double>, 11), 8)
            }
            LongDouble | LocatedLongDouble if has_x87 => x87,
            LongDouble | LocatedLongDouble | FortranReal16 => quad,
            _ => unreachable!("{element} has no reference"),
        };
        let stored = usize::next_power_of_two(width);
        let complex = element.name().starts_with("complex");
        let index_at = element.name().starts_with("located").then_some(stored.max(4));
        let size = index_at.map_or(stored * (1 + usize::from(complex)), |at| 2 * at);
        Self { scalar, width, complex, index_at, size }
    }

    /// The bytes of each part of a [`view`](Self::view).
    #[allow(dead_code, reason = "the firmware's build script uses it")]
    pub(crate) fn fields(&self) -> Vec<Range<usize>> {
        let imaginary = self.complex.then_some(self.width..2 * self.width);
        [Some(0..self.width), imaginary, self.index_at.map(|at| at..at + 4)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Of an IEEE format. Any greater magnitude is a NaN.
    #[allow(dead_code, reason = "the firmware's build script uses it")]
    pub(crate) fn infinity(&self) -> u128 {
        let Scalar::Real(_, exponent_bits) = self.scalar else { unreachable!() };
        ((1 << exponent_bits) - 1) << (8 * self.width as u32 - 1 - exponent_bits)
    }

    /// Mostly values at which rounding, overflow, cancellation and ties happen.
    fn random_scalar(&self, rng: &mut Rng) -> u128 {
        let bits = 8 * self.width as u32;
        let digits = match rng.u8(..6) {
            0 => 0,
            1 => u128::MAX << rng.u32(..3),
            2 => 1 << rng.u32(..bits) | rng.u128(..2),
            _ => rng.u128(..),
        };
        let Scalar::Real(_, exponent_bits) = self.scalar else { return digits };
        let (top, stored) = ((1 << exponent_bits) - 1, bits - 1 - exponent_bits);
        let near = top / 2 - rng.u128(..u128::from(stored + 3));
        let exponent =
            [0, 1, top, top - 1, top / 2, top / 2, near, rng.u128(..top)][rng.usize(..8)];
        let digits = match self.width {
            10 => digits & (u128::MAX >> 65) | u128::from(exponent != 0) << 63,
            _ => digits & ((1 << stored) - 1),
        };
        (rng.u128(..2) << exponent_bits | exponent) << stored | digits
    }

    pub(crate) fn random(&self, rng: &mut Rng) -> Vec<u8> {
        let mut element = vec![0; self.size];
        for part in element.chunks_mut(self.width).take(1 + usize::from(self.complex)) {
            part.copy_from_slice(&self.random_scalar(rng).to_le_bytes()[..self.width]);
        }
        if let Some(at) = self.index_at {
            element[at..at + 4].copy_from_slice(&rng.i32(-3..3).to_le_bytes());
        }
        element
    }

    fn scalars(&self, op: Op, a: u128, b: u128) -> Option<u128> {
        let signed = match self.scalar {
            Scalar::Real(real, _) => return real(op, a, b),
            Scalar::Integer { signed } => signed,
        };
        let spare = 128 - 8 * self.width;
        let [a, b] = [a, b].map(|x| if signed { (x as i128) << spare >> spare } else { x as i128 });
        let result = match op {
            Op::And => a & b,
            Op::Or => a | b,
            Op::Xor => a ^ b,
            Op::Max => a.max(b),
            Op::Min => a.min(b),
            Op::Sum => a + b,
            Op::Prod => a.wrapping_mul(b),
            Op::Swap => a,
            Op::LogicalAnd => i128::from(a != 0 && b != 0),
            Op::LogicalOr => i128::from(a != 0 || b != 0),
            Op::LogicalXor => i128::from((a == 0) != (b == 0)),
            _ => unreachable!(),
        };
        Some((result as u128) << spare >> spare)
    }

    /// The number, then the imaginary part or the index. All NaNs look alike.
    pub(crate) fn view(&self, element: &[u8]) -> [Option<u128>; 2] {
        let part = |at: usize| {
            let bits = load(&element[at..at + self.width]);
            self.scalars(Op::Max, bits, bits)
        };
        let index = self.index_at.map(|at| load(&element[at..at + 4]));
        [part(0), if self.complex { part(self.width) } else { index }]
    }

    /// The view of `left op right`.
    pub(crate) fn expected(&self, op: Op, left: &[u8], right: &[u8]) -> [Option<u128>; 2] {
        let ([a, ai], [b, bi]) = (self.view(left), self.view(right));
        let apply = |op, x: Option<u128>, y: Option<u128>| self.scalars(op, x?, y?);
        match op {
            Op::MinLoc | Op::MaxLoc => {
                let best = apply(if op == Op::MinLoc { Op::Min } else { Op::Max }, a, b);
                let holders = [(a, ai), (b, bi)].into_iter().filter(|(value, _)| *value == best);
                [best, holders.filter_map(|(_, index)| index).min_by_key(|&index| index as i32)]
            }
            Op::Prod if self.complex => {
                let minus = apply(op, ai, bi).map(|bits| bits ^ 1 << (8 * self.width - 1));
                let real = apply(Op::Sum, apply(op, a, b), minus);
                [real, apply(Op::Sum, apply(op, a, bi), apply(op, ai, b))]
            }
            _ => [apply(op, a, b), apply(op, ai, bi)],
        }
    }
}
