//! Conversions between `f16` and `f32` without branches, so that kernels around them vectorise.

use half::f16;

const INFINITY: u32 = 0x7f80_0000;
/// The difference between the two exponent biases, in place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;
const SMALLEST_NORMAL: u32 = REBIAS + (1 << 23);
const DROPPED_BITS: u32 = 13;
/// An `f32` whose last place is worth the smallest `f16`, 2^-24. Adding it lines the digits of a
/// subnormal `f16` up with its own, and has the CPU do the rounding.
const SUBNORMAL_SCALE: f32 = 0.5;

#[inline(always)]
pub(crate) fn widen(value: f16) -> f32 {
    let bits = u32::from(value.to_bits());
    let magnitude = bits & 0x7fff;
    let subnormal = f32::from_bits(SUBNORMAL_SCALE.to_bits() | magnitude) - SUBNORMAL_SCALE;
    let normal = (magnitude << DROPPED_BITS) + REBIAS;
    let normal = if magnitude >= 0x7c00 { normal | INFINITY } else { normal };
    let wide = if magnitude < 0x400 { subnormal.to_bits() } else { normal };
    f32::from_bits(wide | (bits & 0x8000) << 16)
}

#[inline(always)]
pub(crate) fn narrow(value: f32) -> f16 {
    let magnitude = value.abs().to_bits();
    let subnormal =
        (value.abs() + SUBNORMAL_SCALE).to_bits().wrapping_sub(SUBNORMAL_SCALE.to_bits());
    let to_even = (1 << (DROPPED_BITS - 1)) - 1 + (magnitude >> DROPPED_BITS & 1);
    let normal = (magnitude.wrapping_sub(REBIAS).wrapping_add(to_even) >> DROPPED_BITS).min(0x7c00);
    let normal = if magnitude > INFINITY { 0x7e00 } else { normal };
    let narrow = if magnitude < SMALLEST_NORMAL { subnormal } else { normal };
    f16::from_bits((narrow | value.to_bits() >> 16 & 0x8000) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_half_crate_at_and_between_all_values() {
        for value in (0..=u16::MAX).map(f16::from_bits) {
            let wide = value.to_f32();
            assert!(
                widen(value).to_bits() == wide.to_bits() || wide.is_nan() && widen(value).is_nan()
            );
        }
        for high in 0..1u32 << 20 {
            for low in [0, 1, 0xfff] {
                let value = f32::from_bits(high << 12 | low);
                let (ours, theirs) = (narrow(value), f16::from_f32(value));
                assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan());
            }
        }
    }
}
