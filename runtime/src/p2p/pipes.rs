//! Frames to and from a rank of the same host, on a pipe in each direction.
//!
//! A *plain* record is a whole eager message, with only its channel and its tag. Any other frame is
//! a record with an extension, followed by as many fragments as its payload needs.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use scoll::{Delivery, Departure, Header, Signature, Span, SpanMut};
use scoll_shm::pipe::{FRAGMENT, Label, Reader, Record, Writer};
use scoll_shm::{Node, SingleCopy, copy};

use super::protocol::{EAGER, RTS, Rts, parse};
use crate::net::{Broken, Frame};

/// Up to here a rendezvous would cost more than a second copy of a message that comes early.
pub(super) const EAGER_LIMIT: usize = 64 << 10;
pub(super) const DATA_LIMIT: usize = 128 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Extension {
    signature: Signature,
    ticket: u32,
    /// The length of the frame's whole payload.
    len: u32,
}

#[repr(C)]
pub(super) struct Pipes {
    /// Each is there from its first frame on.
    writer: Option<Writer>,
    pub(super) reader: Option<Reader>,
    node: Arc<Node>,
    /// The peer's index in the node.
    pub(super) index: usize,
    port: usize,
    /// The bytes of the present frame's payload that have been written.
    written: usize,
    single_copies: SingleCopies,
}

/// Which long messages go by a single copy, with no stop in shared memory.
#[derive(Clone, Copy)]
pub(crate) struct SingleCopies {
    own: SingleCopy,
    shortest: usize,
}

impl SingleCopies {
    /// `forced` is the setting that turns them on or off.
    pub(crate) fn new(forced: Option<bool>, is_oversubscribed: bool) -> Self {
        // Ranks that take turns on a CPU would need a turn each for every pipeful.
        let shortest = if forced.unwrap_or(is_oversubscribed) { EAGER_LIMIT } else { usize::MAX };
        Self { own: SingleCopy::own(), shortest }
    }
}

/// The frame that a record begins, and the length of its payload.
#[inline(always)]
fn decode(
    Record { label: Label(word, channel), extension, payload }: Record<'_>,
) -> (Frame, usize) {
    let plain = Extension { signature: Signature::message(word), ticket: 0, len: 0 };
    let Extension { signature, ticket, len } = extension.map_or(plain, |&it| bytemuck::cast(it));
    let (kind, len) = extension.map_or((EAGER, payload.len()), |_| (word, len as usize));
    (Frame { kind, ticket, header: Header { channel, signature } }, len)
}

impl Pipes {
    pub(super) fn new(
        node: Arc<Node>,
        index: usize,
        port: usize,
        single_copies: SingleCopies,
    ) -> Self {
        Self { writer: None, reader: None, node, index, port, written: 0, single_copies }
    }

    /// How the peer left, if it has. All that it wrote before is then there to be read.
    #[inline(always)]
    pub(super) fn departure(&self) -> Option<Departure> {
        self.node.segment.rank(self.index).departure()
    }

    /// Writes a plain record, if that can be done at once.
    #[inline(always)]
    pub(super) fn write_plain(&mut self, channel: u64, tag: u32, data: Span<'_>) -> bool {
        data.len() <= FRAGMENT
            && self.writer.as_mut().is_some_and(
                #[inline(always)]
                |writer| {
                    writer.write_tiny(Label(tag, channel), data)
                        || writer.write(Label(tag, channel), None, data)
                },
            )
    }

    /// Writes what fits, and says whether that was the rest of the frame.
    pub(super) fn write(&mut self, frame: Frame, payload: Span<'_>) -> Result<bool, Broken> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(
                Writer::open(&self.node.segment, self.node.index, self.index, self.port)
                    .map_err(Broken::unreachable)?,
            ),
        };
        let (Header { channel, signature }, len) = (frame.header, payload.len());
        let tag = signature.sequence();
        let is_plain =
            frame.kind == EAGER && signature == Signature::message(tag) && len <= FRAGMENT;
        let label = Label(if is_plain { tag } else { frame.kind }, channel);
        let extension =
            bytemuck::cast(Extension { signature, ticket: frame.ticket, len: len as u32 });
        loop {
            let fragment = payload.clip(self.written..self.written + FRAGMENT);
            let extension = (self.written == 0 && !is_plain).then_some(&extension);
            if !writer.write(label, extension, fragment) {
                return Ok(false);
            }
            self.written += fragment.len();
            if self.written == len {
                self.written = 0;
                return Ok(true);
            }
        }
    }

    pub(super) fn written(&self) -> usize {
        self.written
    }

    #[inline(always)]
    pub(super) fn is_ready(&self) -> bool {
        self.reader.as_ref().is_some_and(Reader::is_ready)
    }

    /// Looks for a record, at most so many times.
    #[inline(always)]
    pub(super) fn watch(&self, looks: u32) {
        if let Some(reader) = &self.reader {
            reader.watch(looks);
        }
    }

    /// Offers plain records to `take`, as their channel, tag and data, of which so many are
    /// `expected`. If it takes one, it says how many more are. Returns whether it took any.
    #[inline(always)]
    pub(super) fn read_plain(
        &mut self,
        expected: usize,
        mut take: impl FnMut(u64, u32, Span<'_>) -> Option<usize>,
    ) -> bool {
        let (Some(reader), mut has_taken) = (&mut self.reader, false) else { return false };
        if expected > 1 {
            reader.read_ahead();
        }
        while let Some((Label(tag, channel), payload)) = reader.peek_plain()
            && let Some(more) = take(channel, tag, payload)
        {
            let is_long = payload.len() > 2 * copy::TINY;
            has_taken = true;
            if reader.consume() {
                self.node.doorbell.wake(self.index);
            }
            // A look at the next flag would take its line from a writer that needs it.
            if more == 0 {
                break;
            }
            if is_long && more > 1 {
                reader.read_ahead();
            }
        }
        has_taken
    }

    /// The next frame, the length of its payload, and the first fragment of that. It has to be
    /// [consumed](Self::consume) or [poured](Self::pour).
    #[inline]
    pub(super) fn peek(&mut self) -> Option<(Frame, usize, Span<'_>)> {
        let record = self.reader.as_mut()?.peek()?;
        let (frame, len) = decode(record);
        Some((frame, len, record.payload))
    }

    /// The message of the peer at `address` that the next frame begins, if it begins one.
    pub(super) fn peek_message(&mut self, address: usize) -> Option<Delivery> {
        let (Frame { kind, header, .. }, len, payload) = self.peek()?;
        let len = match kind {
            EAGER => len,
            RTS => parse::<Rts>(payload).ok()?.len as usize,
            _ => return None,
        };
        Some(Delivery { peer: address, header, len })
    }

    #[inline]
    pub(super) fn consume(&mut self) {
        if self.reader.as_mut().is_some_and(Reader::consume) {
            self.node.doorbell.wake(self.index);
        }
    }

    /// Moves the next fragment to `room`, or as much of it as fits. Returns its length.
    pub(super) fn pour(&mut self, room: SpanMut<'_>, total: usize) -> usize {
        let Some(record) = self.reader.as_mut().and_then(Reader::peek) else { return 0 };
        let len = record.payload.len();
        copy::from_shared(room, record.payload, total);
        self.consume();
        len
    }

    /// The RTS for `data`, with its address if a single copy may be quicker.
    pub(super) fn offer(&self, data: Span<'_>) -> Rts {
        let is_offered = data.len() >= self.single_copies.shortest && data.is_contiguous();
        let address = if is_offered { data.as_ptr().expose_provenance() } else { 0 };
        Rts { len: data.len() as u64, address: address as u64, process: self.single_copies.own }
    }

    /// Fills `room` by a single copy, if the sender has offered that and the system allows it.
    pub(super) fn copy(&mut self, rts: &Rts, room: SpanMut<'_>) -> bool {
        if rts.address == 0 || room.len() < self.single_copies.shortest || !room.is_contiguous() {
            return false;
        }
        let is_copied = rts.process.read(rts.address as usize, room)
            && self.reader.as_ref().is_some_and(|reader| !reader.is_revoked());
        if !is_copied {
            self.single_copies.shortest = usize::MAX;
        }
        is_copied
    }

    /// Has the peer distrust whatever it copies from now on, since a send is being abandoned.
    pub(super) fn revoke(&self) {
        self.writer.iter().for_each(Writer::revoke);
    }
}
