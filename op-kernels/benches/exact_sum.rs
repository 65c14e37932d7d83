//! Times `ExactSum` against a plain sequential sum of a million elements.

use std::hint::black_box;
use std::time::Instant;

use scoll_op_kernels::ExactSum;

const LEN: usize = 1_000_000;

/// Runs the two in turn, so that both see the same machine, and takes the median of each.
fn compare<T>(name: &str, plain: impl Fn() -> T, exact: impl Fn() -> T) {
    let time = |sum: &dyn Fn() -> T| {
        let start = Instant::now();
        black_box(sum());
        start.elapsed()
    };
    let (mut plain, mut exact): (Vec<_>, Vec<_>) =
        (0..31).map(|_| (time(&plain), time(&exact))).unzip();
    let [plain, exact] = [&mut plain, &mut exact].map(|times| *times.select_nth_unstable(15).1);
    println!(
        "{name:<22} plain {plain:>9.2?}  exact {exact:>9.2?}  {:.2}x",
        exact.div_duration_f64(plain)
    );
}

fn main() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random =
        |term: fn(f64, f64) -> f64| Vec::from_iter((0..LEN).map(|_| term(rng.f64(), rng.f64())));
    let inputs = [
        ("from 1 to 2", random(|x, _| 1.0 + x)),
        ("either sign", random(|x, _| x - 0.5)),
        ("wide range", random(|x, y| (x - 0.5) * 1e30f64.powf(2.0 * y - 1.0))),
        ("half zeros", random(|x, y| if y < 0.5 { 0.0 } else { x })),
    ];
    for (name, doubles) in inputs {
        let singles = Vec::from_iter(doubles.iter().map(|&term| term as f32));
        let (doubles, singles) =
            (|| black_box(&doubles).iter().copied(), || black_box(&singles).iter().copied());
        compare(
            &format!("f64, {name}"),
            || doubles().sum(),
            || ExactSum::from_iter(doubles()).value(),
        );
        compare(
            &format!("f32, {name}"),
            || singles().sum(),
            || ExactSum::from_iter(singles()).value(),
        );
    }
}
