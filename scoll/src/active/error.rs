//! What can go wrong on an active set. It stands apart so that other programs link none of it.

use core::fmt;

use super::Slot;
use crate::{Error, Signature};

/// A failed call on an active set. Bad arguments are refused before anything is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum SetError {
    /// What could go wrong in any call.
    Call(Error),
    /// The `size` PEs from `start`, `stride` apart, are not distinct PEs below `pes`.
    Set { start: isize, stride: isize, size: isize, pes: usize },
    /// The argument `what` does not lie within symmetric memory.
    NotSymmetric { what: &'static str },
    /// No selected component fills this slot.
    EmptySlot(Slot),
    /// This PE, `pe`, and `peer` made different calls, or named different sets.
    Mismatch { pe: usize, ours: Signature, peer: usize, theirs: Signature, is_same_set: bool },
}

impl From<Error> for SetError {
    #[inline]
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

impl fmt::Display for SetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Call(error) => error.fmt(f),
            Self::Set { start, stride, size, pes } => {
                write!(f, "the set of {size} PEs from PE {start}, {stride} apart, ")?;
                match start as i128 + (size as i128 - 1) * stride as i128 {
                    _ if size < 1 => f.write_str("is empty: it needs at least one"),
                    _ if stride == 0 && size > 1 => f.write_str("has one PE several times"),
                    last => write!(f, "ends at PE {last}, but the PEs are 0 to {}", pes - 1),
                }
            }
            Self::NotSymmetric { what } => write!(f, "{what} does not lie within symmetric memory"),
            Self::EmptySlot(slot) => write!(
                f,
                "no selected component provides {} on this set: include one that does, such as basic",
                slot.name()
            ),
            Self::Mismatch { pe, ours, peer, theirs, is_same_set } => write!(
                f,
                "mismatched calls: PE {pe} called {ours}, but PE {peer} called {theirs}{}; all PEs \
                 of a set must make the same calls in the same order",
                if is_same_set { "" } else { " on another set" }
            ),
        }
    }
}

impl core::error::Error for SetError {}
