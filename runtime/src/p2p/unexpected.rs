//! What is kept of a message that came before its receive.

use scoll::{Delivery, Header, Span, SpanMut};

use super::protocol::{MOST_EAGER, Rts};

const SMALLEST: usize = 64;
const CLASSES: usize = (MOST_EAGER / SMALLEST).ilog2() as usize + 1;
/// The most memory that is kept for later messages.
const MOST_SPARE: usize = 1 << 20;
/// About what the queue itself needs for each message.
const OVERHEAD: usize = 192;

pub(crate) struct Message {
    pub(super) source: usize,
    pub(super) header: Header,
    pub(super) body: Body,
}

pub(super) enum Body {
    Eager(Buffer),
    /// With the sender's ticket.
    Rendezvous(Rts, u32),
}

impl Message {
    /// The memory that it takes.
    pub(super) fn weight(&self) -> usize {
        OVERHEAD + if let Body::Eager(buffer) = &self.body { buffer.bytes.len() } else { 0 }
    }

    pub(super) fn delivery(&self) -> Delivery {
        let len = match &self.body {
            Body::Eager(buffer) => buffer.len,
            Body::Rendezvous(rts, _) => rts.len as usize,
        };
        Delivery { peer: self.source, header: self.header, len }
    }
}

/// Room for one eager message.
pub(super) struct Buffer {
    bytes: Box<[u8]>,
    len: usize,
}

impl Buffer {
    pub(super) fn data(&self) -> Span<'_> {
        Span::new(&self.bytes[..self.len])
    }

    pub(super) fn room(&mut self) -> SpanMut<'_> {
        SpanMut::new(&mut self.bytes[..self.len])
    }
}

/// Buffers that have been used, so that a steady stream of unexpected messages allocates nothing.
#[derive(Default)]
pub(super) struct Pool {
    /// By the power of two of their length.
    spare: [Vec<Box<[u8]>>; CLASSES],
    spare_bytes: usize,
}

fn class(len: usize) -> usize {
    (len.max(SMALLEST).next_power_of_two() / SMALLEST).ilog2() as usize
}

impl Pool {
    /// `len` is at most [`MOST_EAGER`].
    pub(super) fn take(&mut self, len: usize) -> Buffer {
        let spare = self.spare[class(len)].pop().inspect(|bytes| self.spare_bytes -= bytes.len());
        Buffer { bytes: spare.unwrap_or_else(|| vec![0; SMALLEST << class(len)].into()), len }
    }

    pub(super) fn give_back(&mut self, Buffer { bytes, len }: Buffer) {
        if self.spare_bytes + bytes.len() <= MOST_SPARE {
            self.spare_bytes += bytes.len();
            self.spare[class(len)].push(bytes);
        }
    }
}
