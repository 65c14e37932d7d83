//! Names each access to shared memory, for the model checker and for the tests that count cache lines.
//! In any other build these are empty.

#[cfg(test)]
use super::counts::{Access, note};
use crate::sync;

#[inline(always)]
pub(super) fn reads(start: *const u8, len: usize) {
    sync::reads(start, len);
    #[cfg(test)]
    note(Access::Read, start.addr(), len);
}

#[inline(always)]
pub(super) fn writes(start: *const u8, len: usize) {
    sync::writes(start, len);
    #[cfg(test)]
    note(Access::Write, start.addr(), len);
}

/// The caller loads a peer's acknowledgement, or a flag that is set.
#[inline(always)]
pub(super) fn polls(_word: &sync::AtomicU32) {
    #[cfg(test)]
    note(Access::Poll, core::ptr::from_ref(_word).addr(), size_of::<u32>());
}

/// The caller is about to store a word of its own.
#[inline(always)]
pub(super) fn signals(_word: &sync::AtomicU32) {
    #[cfg(test)]
    note(Access::Write, core::ptr::from_ref(_word).addr(), size_of::<u32>());
}
