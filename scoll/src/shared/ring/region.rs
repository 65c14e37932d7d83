//! The trait through which a host lends a team its shared memory.

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

use super::Board;
use crate::shared::domains::Place;
use crate::{Result, Span, SpanMut};

/// The number of fragments that a member [borrows](Region::borrow_fragments) at a time.
pub const FRAGMENTS: usize = if cfg!(loom) { 4 } else { 16 };

/// Where a [copy](Region::copy) goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Into a fragment, which other cores have read and will read again.
    Fragment,
    /// Into a part of a call's output.
    Output {
        /// The bytes of the whole output, which show whether it can stay in the caches.
        total: usize,
    },
}

/// One member's view of the memory that its team shares, and the host's help in using it.
/// [`Team::with_region`](crate::Team::with_region) attaches it.
///
/// A team needs one [`Board`] for its flags and short data. Longer data travels in *fragments*,
/// which a member borrows only for the length of a call, so that many teams can share a few.
///
/// # Safety
/// All members' regions give the same board, fragment size, places and oversubscription, always.
/// The board stays valid while any member's region lives. Fragments are initialised and coherent
/// among the members, and a member that has borrowed some is their only writer until it has
/// returned them and the board [has drained](Board::has_drained).
pub unsafe trait Region {
    /// The team's board. It is first asked for when the member makes a call or leaves, and may be
    /// asked for by two of the member's threads at once.
    fn board(&self) -> Result<Board>;

    /// The bytes in a fragment: a multiple of 64.
    fn fragment_bytes(&self) -> usize;

    /// Lends this member [`FRAGMENTS`] fragments that lie side by side, and returns the offset of
    /// the first. Those that it returned last need not have drained to be lent to it again.
    fn borrow_fragments(&self) -> Result<u64>;

    /// Takes the fragments back. Members may be reading them until the board has drained up to
    /// `steps`.
    fn return_fragments(&self, _steps: u32) {}

    /// This member's address of an offset within any member's fragments.
    fn resolve(&self, offset: u64) -> Result<NonNull<u8>>;

    /// Where the member `rank` runs.
    fn place(&self, _rank: usize) -> Place {
        Place::default()
    }

    /// Whether ranks take turns on the cores, so that each should do all it can before it waits.
    fn is_oversubscribed(&self) -> bool {
        false
    }

    /// A word that is not zero while any member may be asleep. It is read with no fence, so a
    /// member must go on polling for a moment after it has raised it.
    fn sleepers(&self) -> &AtomicU32 {
        static NONE: AtomicU32 = AtomicU32::new(0);
        &NONE
    }

    /// Wakes those of these members that sleep.
    fn wake(&self, _ranks: Range<usize>) {}

    /// Says that a call can go no further until the process at `address` does, and whether the call
    /// has advanced since it last had to wait.
    fn awaits(&self, _address: usize, _has_advanced: bool) {}

    /// Does what [`SpanMut::copy_from`] does, for data that is too long for a slot. When it
    /// returns, a releasing store must be enough to publish the bytes.
    fn copy(&self, to: SpanMut<'_>, from: Span<'_>, _target: Target) {
        to.copy_from(from);
    }
}
