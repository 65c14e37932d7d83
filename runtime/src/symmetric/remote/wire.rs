//! What passes between a PE and the server of another.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use scoll::active::{Atomic, Strides, Word};
use scoll::{Span, SpanMut};

use crate::symmetric::copy::copy;

/// Followed by `values[0]` bytes.
pub(super) const PUT: u32 = 0;
/// Answered by `values[0]` bytes.
pub(super) const GET: u32 = 1;
/// A put and a get of `values[0]` elements of `detail` bytes, `values[1]` apart on the server.
pub(super) const SCATTER: u32 = 2;
pub(super) const GATHER: u32 = 3;
/// Answered by the old value.
pub(super) const ATOMIC: u32 = 4;
/// An atomic operation with no answer.
pub(super) const POST: u32 = 5;
/// Answered by a word once all before it has been done.
pub(super) const FLUSH: u32 = 6;
/// Both ends of an RDMA connection describe themselves.
pub(super) const CONNECT: u32 = 7;

/// The most bytes of elements in one `SCATTER` or `GATHER`.
pub(super) const PACKED_BYTES: usize = 64 << 10;
/// How often a blocked read or write looks whether it should go on.
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Request {
    pub(super) kind: u32,
    pub(super) detail: u32,
    pub(super) at: u64,
    pub(super) values: [u64; 2],
}

static_assertions::assert_eq_size!(Request, [u8; 32]);

impl Request {
    pub(super) fn new(kind: u32, at: usize, len: usize) -> Self {
        Self { kind, detail: 0, at: at as u64, values: [len as u64, 0] }
    }

    pub(super) fn strided(
        kind: u32,
        at: usize,
        element: usize,
        stride: usize,
        count: usize,
    ) -> Self {
        Self { kind, detail: element as u32, at: at as u64, values: [count as u64, stride as u64] }
    }

    /// From the server's memory to packed elements, and their number.
    pub(super) fn strides(&self) -> Option<(Strides, usize)> {
        let (element, [count, source]) =
            (self.detail as usize, self.values.map(|value| value as usize));
        (1..=PACKED_BYTES)
            .contains(&count.saturating_mul(element))
            .then_some((Strides { element, source, target: element }, count))
    }

    pub(super) fn atomic(kind: u32, word: Word, operation: Atomic) -> Self {
        let (code, values) = match operation {
            Atomic::Fetch => (0, [0; 2]),
            Atomic::Swap(value) => (1, [value, 0]),
            Atomic::CompareSwap(old, new) => (2, [old, new]),
            Atomic::Add(value) => (3, [value, 0]),
            Atomic::And(value) => (4, [value, 0]),
            Atomic::Or(value) => (5, [value, 0]),
            Atomic::Xor(value) => (6, [value, 0]),
        };
        let (Word::Narrow(at) | Word::Wide(at)) = word;
        Self { kind, detail: code << 1 | u32::from(word == Word::Wide(at)), at: at as u64, values }
    }

    pub(super) fn operation(&self) -> Option<(Word, Atomic)> {
        use Atomic::*;
        let ([a, b], word) = (self.values, [Word::Narrow, Word::Wide][self.detail as usize & 1]);
        let known = [Fetch, Swap(a), CompareSwap(a, b), Add(a), And(a), Or(a), Xor(a)];
        Some((word(self.at as usize), *known.get(self.detail as usize >> 1)?))
    }
}

/// A connection that blocks, for as long as `is_hopeless` allows.
pub(super) struct Line {
    pub(super) stream: TcpStream,
    is_hopeless: Box<dyn Fn() -> bool + Send>,
}

impl Line {
    pub(super) fn new(
        stream: TcpStream,
        is_hopeless: impl Fn() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(TICK))?;
        stream.set_write_timeout(Some(TICK))?;
        Ok(Self { stream, is_hopeless: Box::new(is_hopeless) })
    }

    fn persist(
        &self,
        mut attempt: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match attempt(&self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !(self.is_hopeless)() => {}
                outcome => return outcome,
            }
        }
    }

    /// Repeats a system call until it has moved `len` bytes. `call` is given those done so far.
    fn complete(&self, len: usize, call: impl Fn(RawFd, usize) -> isize) -> io::Result<()> {
        let mut done = 0;
        while done < len {
            let attempt = |stream: &TcpStream| {
                let moved = call(stream.as_raw_fd(), done);
                usize::try_from(moved).map_err(|_| io::Error::last_os_error())
            };
            match self.persist(attempt) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(moved) => done += moved,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Sends `head` and then `data`, in one packet if they are short.
    #[allow(unsafe_code)]
    pub(super) fn send(&mut self, head: &[u8], data: Span<'_>) -> io::Result<()> {
        let mut packet = [0; 1024];
        if let Some(packet) = packet.get_mut(..head.len() + data.len()) {
            packet[..head.len()].copy_from_slice(head);
            copy(SpanMut::new(&mut packet[head.len()..]), data);
            return self.write_all(packet);
        }
        self.write_all(head)?;
        self.complete(data.len(), |socket, done| {
            let rest = data.clip(done..usize::MAX);
            // SAFETY: the span can be read. No reference is made, since a PE may be writing it.
            unsafe { libc::send(socket, rest.as_ptr().cast(), rest.len(), libc::MSG_NOSIGNAL) }
        })
    }

    /// Fills `room`. A word is stored whole.
    #[allow(unsafe_code)]
    pub(super) fn receive(&mut self, room: SpanMut<'_>) -> io::Result<()> {
        if room.len() <= size_of::<u64>() {
            return receive_word(self, room);
        }
        self.complete(room.len(), |socket, done| {
            let rest = room.clip(done..usize::MAX);
            // SAFETY: the span can be written. No reference is made, since a PE may be reading it.
            unsafe { libc::recv(socket, rest.as_mut_ptr().cast(), rest.len(), 0) }
        })
    }
}

/// [`Line::receive`] for a line of which some bytes may have been read ahead.
pub(super) fn receive_buffered(reader: &mut BufReader<Line>, room: SpanMut<'_>) -> io::Result<()> {
    if room.len() <= size_of::<u64>() {
        return receive_word(reader, room);
    }
    let ahead = reader.buffer().len().min(room.len());
    copy(room, Span::new(reader.buffer()));
    reader.consume(ahead);
    reader.get_mut().receive(room.clip(ahead..usize::MAX))
}

fn receive_word(reader: &mut impl Read, room: SpanMut<'_>) -> io::Result<()> {
    let mut word = 0u64;
    let bytes = &mut bytemuck::bytes_of_mut(&mut word)[..room.len()];
    reader.read_exact(bytes).map(|()| copy(room, Span::new(bytes)))
}

pub(super) fn receive_value<T: Pod>(reader: &mut impl Read) -> io::Result<T> {
    let mut value = T::zeroed();
    reader.read_exact(bytemuck::bytes_of_mut(&mut value)).map(|()| value)
}

impl Read for Line {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.persist(|mut stream| stream.read(buffer))
    }
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.persist(|mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
