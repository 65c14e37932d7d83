//! The two forms in which an algorithm is compiled.
//!
//! A short call takes little more than the journey of its cache lines, so every instruction counts.
//! Told that a call is short, the compiler folds the same algorithm into straight code, with no loop
//! over rounds and no state in memory. For that, such an algorithm is an `async` block that is always
//! inlined, and holds no reference to a variable of its own across an `await`.

use crate::Collective;

pub(super) trait Form: 'static {
    /// The collective, if the call is known to be short.
    const SHORT: Option<Collective>;
}

/// Any call.
pub(super) struct General;

/// A blocking call of `Collective::ALL[SLOT]` that takes one round and needs no domain's total. If
/// only pairs of ranks know its lengths, that is said of its first step.
pub(super) struct Short<const SLOT: u8>;

impl Form for General {
    const SHORT: Option<Collective> = None;
}

impl<const SLOT: u8> Form for Short<SLOT> {
    const SHORT: Option<Collective> = Some(Collective::ALL[SLOT as usize]);
}
