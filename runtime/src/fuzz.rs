//! The bodies of the fuzz targets in `runtime/fuzz`. Each takes any bytes, and must not panic.

pub use crate::bootstrap::fuzz::launcher;
pub use crate::net::handshake::fuzz::handshake;
pub use crate::p2p::fuzz::wire;
pub use crate::settings::fuzz::settings;

#[test]
fn random_bytes_break_no_parser() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        // Mostly zeros and small numbers, as real fields are.
        let bytes = Vec::from_iter(
            (0..rng.usize(..400))
                .map(|_| [0, 0, 0, 0, 0, 0, rng.u8(..8), rng.u8(..)][rng.usize(..8)]),
        );
        [wire, handshake, launcher, settings].iter().for_each(|target| target(&bytes));
    }
}
