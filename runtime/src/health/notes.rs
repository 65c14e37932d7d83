//! What ranks tell each other about themselves. Each is the payload of a note of its own kind.

use bytemuck::{Pod, Zeroable};
use scoll::Signature;

use super::journal::Page;

/// The longest note, which every link has room for.
pub(crate) const MOST_NOTE: usize = 256;

/// Something about the ranks themselves, from the rank `from`.
pub(crate) struct Note {
    pub(crate) from: usize,
    pub(crate) kind: u32,
    pub(crate) bytes: Box<[u8]>,
}

pub(super) trait Kind: Pod {
    const KIND: u32;

    fn from_note(note: &Note) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(&note.bytes).ok().filter(|_| note.kind == Self::KIND)
    }
}

macro_rules! kinds {
    ($($number:literal $type:ty,)*) => {$(
        impl Kind for $type {
            const KIND: u32 = $number;
        }

        static_assertions::const_assert!(size_of::<$type>() <= MOST_NOTE);
    )*};
}

// A page on its own is a part of the farewell of a rank that is leaving.
kinds! { 0 Question, 1 Answer, 2 Probe, 3 Page, 4 Loss, }

/// Asks for a page of a journal, and whether the rank is stuck.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Question {
    pub(super) serial: u64,
    pub(super) team: u64,
    /// The newest call of the page.
    pub(super) sequence: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Answer {
    pub(super) serial: u64,
    /// The serial number of the wait in which the rank is stuck, or 0.
    pub(super) wait: u64,
    /// All zero if it does not know the team.
    pub(super) page: Page,
}

/// Goes from each stuck rank to the one that it waits for. If it comes back, that is a deadlock.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Probe {
    /// The wait that sent it first.
    pub(super) origin: u64,
    /// The wait that the receiver must still be in.
    pub(super) wait: u64,
    /// Of all the waits that it has passed.
    pub(super) digest: u64,
    pub(super) hops: u32,
    /// Not zero if some rank on the way may have another thread that could end its wait.
    pub(super) is_doubtful: u32,
    pub(super) first_hops: [Waiting; 4],
}

/// That `rank` waits for `peer`, and in what.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Waiting {
    pub(super) rank: u32,
    pub(super) peer: u32,
    pub(super) team: u64,
    /// Zero for a send or a receive.
    pub(super) call: Signature,
    pub(super) is_send: u32,
    /// One more than the tag, or 0 for any.
    pub(super) tag: u32,
}

/// A rank that is lost to the job, and how: never zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Loss(pub(crate) u32);

/// Reads a note of any kind, and puts into words what would be shown of it.
#[cfg(any(test, fuzzing))]
pub(crate) fn describe(note: &Note) {
    let page = Answer::from_note(note).map(|answer| answer.page).or(Page::from_note(note));
    page.iter().flat_map(Page::calls).for_each(|call| _ = call.to_string());
    Probe::from_note(note)
        .iter()
        .flat_map(|probe| probe.first_hops)
        .for_each(|hop| _ = hop.to_string());
    _ = Loss::from_note(note).and_then(Loss::error).map(|error| error.to_string());
}
