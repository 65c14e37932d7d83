//! The data of a benchmark, and what a reduction must make of it. Values are small whole numbers,
//! so a result is exact in every type and in any order.

use anyhow::{Result, bail};
use scoll_runtime::scoll::kernels::ElementType::{self, *};
use scoll_runtime::scoll::kernels::Op;
use scoll_runtime::{bf16, f16};

/// This many values below `RANGE` add up to less than 256, up to which `bf16` counts exactly.
const MOST_TERMS: usize = 8;
const RANGE: usize = 31;

pub(super) struct Values {
    op: Op,
    element_size: usize,
    /// One rank in this many adds to an element of a sum or a product.
    stride: usize,
    /// The bytes of each number up to 256.
    encoded: Vec<Vec<u8>>,
}

fn encode(element: ElementType, number: u16) -> Result<Vec<u8>> {
    let (single, double) = (f32::from(number), f64::from(number));
    Ok(match element.canonical() {
        Int8 | Uint8 => vec![number as u8],
        Int16 | Uint16 => number.to_ne_bytes().into(),
        Int32 | Uint32 => u32::from(number).to_ne_bytes().into(),
        Int64 | Uint64 => u64::from(number).to_ne_bytes().into(),
        Half => f16::from_f32(single).to_ne_bytes().into(),
        Bfloat16 => bf16::from_f32(single).to_ne_bytes().into(),
        Float => single.to_ne_bytes().into(),
        Double => double.to_ne_bytes().into(),
        FloatComplex => [single.to_ne_bytes(), [0; 4]].concat(),
        DoubleComplex => [double.to_ne_bytes(), [0; 8]].concat(),
        _ => bail!("cannot measure {element}: use integers, or floats of up to 64 bits"),
    })
}

impl Values {
    pub(super) fn new(op: Op, element: ElementType, ranks: usize) -> Result<Self> {
        let encoded = (0..=256).map(|number| encode(element, number)).collect::<Result<_>>()?;
        Ok(Self { op, element_size: element.size(), stride: ranks.div_ceil(MOST_TERMS), encoded })
    }

    pub(super) fn element_size(&self) -> usize {
        self.element_size
    }

    pub(super) fn bytes(&self, number: usize) -> &[u8] {
        &self.encoded[number]
    }

    /// Element `at` of a rank's input. It has no period, so a misplaced piece shows.
    pub(super) fn input(&self, rank: usize, at: usize, salt: usize) -> usize {
        let seed = at as u64 + 0x1234_5677 * (3 * rank + salt) as u64;
        let mixed = seed.wrapping_mul(seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let (number, counts) = (mixed as usize % RANGE, (rank + at).is_multiple_of(self.stride));
        match self.op {
            Op::Sum => number * usize::from(counts),
            Op::Prod => 1 + number % 2 * usize::from(counts),
            Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor => number % 2,
            _ => number,
        }
    }

    /// Element `at` of the reduction of the first `ranks` inputs, if there are any.
    pub(super) fn reduced(&self, ranks: usize, at: usize, salt: usize) -> Option<usize> {
        (0..ranks).map(|rank| self.input(rank, at, salt)).reduce(|a, b| match self.op {
            Op::Sum => a + b,
            Op::Prod => a * b,
            Op::Max => a.max(b),
            Op::Min => a.min(b),
            Op::And | Op::LogicalAnd => a & b,
            Op::Or | Op::LogicalOr => a | b,
            _ => a ^ b,
        })
    }
}
