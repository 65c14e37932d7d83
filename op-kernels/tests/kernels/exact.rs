//! `ExactSum` against big integers and a correctly rounding decimal parser.

use fastrand::Rng;
use num_bigint::BigInt;
use scoll_op_kernels::ExactSum;

/// The exact sum in decimal. Every `f64` is a whole multiple of 10^-1074.
fn decimal(terms: impl Iterator<Item = f64>) -> String {
    let scaled = |term: f64| format!("{term:.1074}").replace('.', "").parse::<BigInt>().unwrap();
    format!("{}e-1074", terms.map(scaled).sum::<BigInt>())
}

#[test]
fn sums_round_once_however_they_are_divided() {
    let mut rng = Rng::with_seed(7);
    for round in 0..300 {
        let (count, spread) =
            (if round % 50 == 0 { 2500 } else { rng.usize(1..12) }, 1 << rng.u32(..11));
        let least = [0, 1000, 2047 - spread][round % 3];
        let mut term = || {
            let fraction = rng.u64(..1 << 52) >> rng.u32(..53) << rng.u32(..53) & ((1 << 52) - 1);
            f64::from_bits(rng.u64(..2) << 63 | (least + rng.u64(..spread)) << 52 | fraction)
        };
        let terms: Vec<f64> = (0..count).map(|_| term()).collect();
        let (front, back) = terms.split_at(rng.usize(..=count));
        let mut sum: ExactSum<f64> = back.iter().copied().collect();
        sum.merge(&front.iter().copied().collect());
        assert_eq!(
            sum.value(),
            decimal(terms.iter().copied()).parse::<f64>().unwrap(),
            "{terms:?}"
        );

        let singles: Vec<f32> =
            (0..count).map(|_| f32::from_bits(rng.u32(..) & !(1 << 23))).collect();
        let expected: f32 = decimal(singles.iter().map(|&term| term.into())).parse().unwrap();
        assert_eq!(ExactSum::from_iter(singles).value(), expected);
    }
}

#[test]
fn long_sums_are_exact_too() {
    let mut rng = Rng::with_seed(8);
    for exponents in [0..2, 1022..1024, 2020..2022, 900..1100] {
        let mut term = || {
            f64::from_bits(
                u64::from(rng.u8(..4) == 0) << 63
                    | rng.u64(exponents.clone()) << 52
                    | rng.u64(..1 << 52),
            )
        };
        let terms = Vec::from_iter((0..100).map(|_| term()).chain([0.0, -0.0]));
        // Scaling a term by a power of two is exact.
        let expected = decimal(terms.iter().map(|term| term * 1024.0)).parse::<f64>().unwrap();
        assert_eq!(ExactSum::from_iter(terms.repeat(1024)).value(), expected, "{exponents:?}");
    }
    assert_eq!(ExactSum::from_iter(vec![-0.0f64; 20_000]).value().to_bits(), 1 << 63);
    assert_eq!(
        ExactSum::from_iter([f64::MAX, f64::MAX, -f64::MAX].repeat(20_000)).value(),
        f64::INFINITY
    );
    assert_eq!(ExactSum::from_iter([f64::MAX, -f64::MAX, 0.5].repeat(20_000)).value(), 1e4);
    assert!(ExactSum::from_iter([1.0, f32::NAN].repeat(20_000)).value().is_nan());
}

#[test]
fn special_values_and_ties() {
    let sum = |terms: &[f64]| ExactSum::from_iter(terms.iter().copied()).value();
    assert_eq!(sum(&[f64::MAX, f64::MAX, -f64::MAX]), f64::MAX);
    assert_eq!(sum(&[f64::MAX; 5000]), f64::INFINITY);
    assert_eq!(sum(&[1.0, f64::NEG_INFINITY]), f64::NEG_INFINITY);
    assert!(sum(&[f64::INFINITY, f64::NEG_INFINITY]).is_nan() && sum(&[1.0, f64::NAN]).is_nan());
    let zeros = [&[][..], &[-0.0, 0.0], &[-1.0, 1.0, -0.0], &[-0.0, -0.0]];
    assert_eq!(zeros.map(|terms| sum(terms).to_bits()), [0, 0, 0, 1 << 63]);
    let half_ulp = f64::EPSILON / 2.0;
    assert_eq!(sum(&[1.0, half_ulp]), 1.0);
    assert_eq!(sum(&[1.0, half_ulp, 5e-324]), 1.0 + f64::EPSILON);
    // Rounding to f64 first would make this a tie, and give 1.
    assert_eq!(ExactSum::from_iter([1.0, f32::EPSILON / 2.0, 1e-30]).value(), 1.0 + f32::EPSILON);
}
