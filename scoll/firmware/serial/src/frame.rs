//! What travels on the line. Both ends are little-endian.

use bytemuck::{Pod, Zeroable};
use crc::{CRC_32_ISCSI, Crc, NoTable};

pub(crate) const PAYLOAD: usize = 48;

/// The values of [`Frame::kind`].
pub(crate) mod kind {
    /// The payload is a message's header, and `len` its length.
    pub(crate) const OFFER: u16 = 1;
    /// The receiver wants `len` bytes.
    pub(crate) const ACCEPT: u16 = 2;
    /// The payload is the next bytes.
    pub(crate) const DATA: u16 = 3;
    /// The sender has cancelled.
    pub(crate) const WITHDRAW: u16 = 4;
    /// The receiver has cancelled.
    pub(crate) const REFUSE: u16 = 5;
    /// From the switch: the line of `from` has closed.
    pub(crate) const GONE: u16 = 6;
}

/// Every frame has 64 bytes, so a switch needs to understand only the address.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub(crate) to: u8,
    pub(crate) from: u8,
    pub(crate) kind: u16,
    /// The ticket of the message's sender.
    pub(crate) message: u32,
    pub(crate) len: u32,
    pub(crate) payload: [u8; PAYLOAD],
    checksum: u32,
}

impl Frame {
    /// Its size on the line.
    pub const BYTES: usize = size_of::<Self>();

    pub(crate) fn new(kind: u16, from: u8, to: u8, message: u32) -> Self {
        Self { to, from, kind, message, ..Self::zeroed() }
    }

    /// What a switch sends to `to` when the line of `from` closes.
    pub fn gone(from: u8, to: u8) -> Self {
        Self::new(kind::GONE, from, to, 0).sealed()
    }

    /// The address that it is for.
    pub fn to(&self) -> usize {
        self.to.into()
    }

    pub(crate) fn sealed(self) -> Self {
        let covered = &bytemuck::bytes_of(&self)[..core::mem::offset_of!(Self, checksum)];
        Self { checksum: Crc::<u32, NoTable>::new(&CRC_32_ISCSI).checksum(covered), ..self }
    }

    pub(crate) fn is_intact(&self) -> bool {
        self.sealed().checksum == self.checksum
    }
}
