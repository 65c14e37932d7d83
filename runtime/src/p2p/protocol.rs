//! The kinds of frame, and what each carries as its ticket and its payload.
//!
//! A short message is *eager*: it is sent at once. A longer or a synchronous one goes by
//! *rendezvous*: a request to send (RTS), and once a receive has matched that, a clear to send (CTS)
//! and the data. So no long message is ever held for a missing receive.

use bytemuck::{Pod, Zeroable};
use scoll::Span;
use scoll_shm::SingleCopy;

use crate::net::Broken;

/// No ticket; the message.
pub(super) const EAGER: u32 = 0;
/// The sender's ticket; an [`Rts`].
pub(super) const RTS: u32 = 1;
/// The sender's ticket; a [`Cts`].
pub(super) const CTS: u32 = 2;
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
/// The receiver's ticket; the sender's. The data so far was lent to the kernel, and the rest follows
/// a second CTS, which shows that it has been read.
pub(super) const RECALL: u32 = 8;
/// The sender's ticket; nothing. In place of a CTS: the receiver has taken the data by a single copy.
pub(super) const COPIED: u32 = 9;

/// The highest eager limit of any link.
pub(super) const MOST_EAGER: usize = 128 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Rts {
    pub(super) len: u64,
    /// Where a rank of the same host may copy the data from, or 0.
    pub(super) address: u64,
    /// The process that has that address.
    pub(super) process: SingleCopy,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Cts {
    /// Where to write by RDMA, and the key for that. With no address, the bytes come in frames, and
    /// the key is where in a page their room starts.
    pub(super) address: u64,
    pub(super) key: u32,
    /// The receiver's ticket.
    pub(super) ticket: u32,
}

pub(super) fn violation(what: &str) -> Broken {
    Broken::unreachable(format_args!("it sent {what}, which breaks the protocol"))
}

pub(super) fn parse<T: Pod>(payload: Span<'_>) -> Result<T, Broken> {
    let is_whole = payload.len() == size_of::<T>();
    is_whole.then(|| payload.read(0)).ok_or_else(|| violation("a frame of the wrong length"))
}
