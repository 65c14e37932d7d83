//! The kinds of frame, and what each carries as its ticket and its payload.

use bytemuck::{Pod, Zeroable};

/// No ticket; the message.
pub(super) const WHOLE: u32 = 0;
/// The sender's ticket; the length.
pub(super) const OFFER: u32 = 1;
/// The sender's ticket; an [`Acceptance`].
pub(super) const ACCEPT: u32 = 2;
/// The receiver's ticket; the next bytes.
pub(super) const DATA: u32 = 3;
/// The receiver's ticket; nothing. All bytes have been written by RDMA.
pub(super) const WRITTEN: u32 = 4;
/// The receiver's ticket; nothing. The sender has cancelled.
pub(super) const ABORT: u32 = 5;
/// The kind of note; the note. It is about the ranks, and belongs to no transfer.
pub(super) const NOTE: u32 = 6;
/// No ticket; nothing. The rank is leaving in good order, and this is its last frame.
pub(super) const GOODBYE: u32 = 7;
/// The receiver's ticket; the sender's. The data so far was lent, and the rest follows a second
/// acceptance, which shows that it has been read.
pub(super) const RECALL: u32 = 8;

/// The longest message that any link sends without asking first.
pub(super) const MOST_WHOLE: usize = 128 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Acceptance {
    /// Where to write by RDMA, and the key for that. With no address, the bytes come in frames, and
    /// the key is where in a page their room starts.
    pub(super) address: u64,
    pub(super) key: u32,
    /// The receiver's.
    pub(super) ticket: u32,
}
