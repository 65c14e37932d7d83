//! Frames on a TCP connection. A long payload goes between the kernel and the caller's buffer.
#![allow(unsafe_code)]

use std::io::IoSlice;
use std::mem::{MaybeUninit, replace, take};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::ioctl::{Getter, Opcode};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, sockopt};
use scoll::{Departure, Span, SpanMut};

use super::zero_copy::Lender;
use super::{Broken, Frame};

/// The longest payload of one frame.
pub(crate) const MOST_PAYLOAD: usize = 1 << 20;
/// Copying this much costs less than a second part in a system call, or a second call.
const COPIED_OUT: usize = 2 << 10;
/// The longest payload that is copied so that it can share a packet, and the most that share one call.
const LONGEST_STAGED: usize = 32 << 10;
const MOST_STAGED: usize = 128 << 10;
const BUFFER_BYTES: usize = 16 << 10;
const LOCAL_SEND_BUFFER: usize = 512 << 10;
const HEAD_BYTES: usize = size_of::<Head>();
/// With its padding, before a payload that is not copied out. On Zen 3 the kernel's copy is twelve
/// times slower if it moves bytes up to 31 places forward within a page. A frame often starts a
/// page, and a long buffer often starts in a page's first three lines.
const LONG_HEAD_BYTES: usize = 192;

/// What precedes each payload. All ranks of a job have one byte order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    frame: Frame,
    len: u32,
    /// Not zero if the frames after this one may be [gathered](Socket::gather).
    gathers: u32,
}

static_assertions::assert_eq_size!(Head, [u8; 48]);

/// Where a payload of this length starts in its frame.
#[inline(always)]
fn payload_start(len: usize) -> usize {
    if len > COPIED_OUT { LONG_HEAD_BYTES } else { HEAD_BYTES }
}

/// The bytes of a payload that is not copied out before the kernel gets it.
#[inline(always)]
fn uncopied(payload: Span<'_>) -> Option<&[u8]> {
    // SAFETY: it is contiguous, and a posted buffer does not change.
    (payload.len() > COPIED_OUT && payload.is_contiguous())
        .then(|| unsafe { std::slice::from_raw_parts(payload.as_ptr(), payload.len()) })
}

/// What a read found.
pub(crate) enum Arrived<'a> {
    Nothing,
    Whole(Frame, Span<'a>),
    /// A payload of this length follows, for [`Socket::pour`].
    Long(Frame, usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Gathering {
    Off,
    /// The next frame still goes at once, and tells the peer.
    Due,
    On,
}

pub(crate) struct Socket {
    stream: OwnedFd,
    gathering: Gathering,
    peer_gathers: bool,
    /// Whether bytes have been read since the kernel was last told to acknowledge them.
    owes_acknowledgement: bool,
    lender: Option<Lender>,
    /// The bytes of the present frame that have been written.
    written: usize,
    /// The staged frames, or the present frame if it is short or its payload is not contiguous.
    copy: Vec<u8>,
    has_staged: bool,
    buffer: Box<[u8]>,
    /// What has been read into the buffer, but not used.
    unread: std::ops::Range<usize>,
}

/// The bytes moved, which are none if the call would have blocked.
#[inline(always)]
fn moved(result: Result<usize, Errno>) -> Result<usize, Broken> {
    match result {
        Ok(0) => Err(Departure::Died.into()),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => Ok(result?),
    }
}

/// Within one host nothing is lost or delayed. There the pacing of a congestion control such as BBR
/// only slows long messages down, and more bytes in flight only push each other out of the caches.
pub(crate) fn fit_to_path(stream: &TcpStream) {
    if let (Ok(own), Ok(peer)) = (stream.local_addr(), stream.peer_addr())
        && own.ip() == peer.ip()
    {
        // The system may forbid either, which costs only time.
        _ = sockopt::set_tcp_congestion(stream, "reno");
        _ = sockopt::set_socket_send_buffer_size(stream, LOCAL_SEND_BUFFER);
    }
}

impl Socket {
    /// `stream` does not block.
    pub(crate) fn new(stream: impl Into<OwnedFd>) -> Self {
        Self {
            stream: stream.into(),
            gathering: Gathering::Off,
            peer_gathers: false,
            owes_acknowledgement: false,
            lender: None,
            written: 0,
            copy: Vec::new(),
            has_staged: false,
            buffer: vec![0; BUFFER_BYTES].into(),
            unread: 0..0,
        }
    }

    /// Lets frames wait in the kernel, to share a packet, until the peer has acknowledged those
    /// before: Nagle's algorithm. The peer does so as soon as it finds nothing more to read.
    pub(crate) fn gather(&mut self) {
        self.gathering = Gathering::Due;
    }

    /// The frames that were waiting go at once.
    pub(crate) fn stop_gathering(&mut self) {
        if replace(&mut self.gathering, Gathering::Off) == Gathering::On {
            _ = sockopt::set_tcp_nodelay(&self.stream, true);
        }
    }

    /// A head with the padding that a long payload needs.
    #[inline(always)]
    fn head(&self, frame: Frame, len: usize) -> [u8; LONG_HEAD_BYTES] {
        let head =
            Head { frame, len: len as u32, gathers: (self.gathering != Gathering::Off).into() };
        let mut padded = [0; LONG_HEAD_BYTES];
        padded[..HEAD_BYTES].copy_from_slice(bytemuck::bytes_of(&head));
        padded
    }

    /// Writes what fits, and says whether that was the rest of the frame. Until it is, the caller
    /// passes the same frame and bytes again.
    #[inline(always)]
    pub(crate) fn write(&mut self, frame: Frame, payload: Span<'_>) -> Result<bool, Broken> {
        let (head, start) = (self.head(frame, payload.len()), payload_start(payload.len()));
        let total = start + payload.len();
        self.written += moved(match uncopied(payload) {
            Some(bytes) => {
                let parts = [
                    &head[self.written.min(start)..],
                    &bytes[self.written.saturating_sub(start)..],
                ];
                rustix::net::sendmsg(
                    &self.stream,
                    &parts.map(IoSlice::new),
                    &mut SendAncillaryBuffer::default(),
                    SendFlags::NOSIGNAL,
                )
            }
            None => {
                if self.copy.is_empty() {
                    self.append(frame, payload);
                }
                rustix::net::send(&self.stream, &self.copy[self.written..], SendFlags::NOSIGNAL)
            }
        })?;
        let is_whole = self.written == total;
        if is_whole {
            self.end_frame();
        }
        Ok(is_whole)
    }

    #[inline(always)]
    fn append(&mut self, frame: Frame, payload: Span<'_>) {
        let (head, start) = (self.head(frame, payload.len()), self.copy.len());
        let start = start + payload_start(payload.len());
        self.copy.extend_from_slice(&head[..HEAD_BYTES]);
        self.copy.resize(start + payload.len(), 0);
        SpanMut::new(&mut self.copy[start..]).copy_from(payload);
    }

    /// Keeps a short frame for the next [`flush`](Self::flush), and says whether it could.
    pub(crate) fn stage(&mut self, frame: Frame, payload: Span<'_>) -> bool {
        let has_room = match self.has_staged {
            true => self.copy.len() + payload.len() <= MOST_STAGED,
            false => self.written == 0 && self.copy.is_empty(),
        };
        if !has_room || payload.len() > LONGEST_STAGED {
            return false;
        }
        self.append(frame, payload);
        self.has_staged = true;
        true
    }

    /// Whether frames are staged. They are flushed before any other is written.
    pub(crate) fn has_staged(&self) -> bool {
        self.has_staged
    }

    /// Writes what fits of the staged frames, and says whether that was the rest of them.
    pub(crate) fn flush(&mut self) -> Result<bool, Broken> {
        let rest = &self.copy[self.written..];
        self.written += moved(rustix::net::send(&self.stream, rest, SendFlags::NOSIGNAL))?;
        self.has_staged = self.written < self.copy.len();
        if !self.has_staged {
            self.end_frame();
        }
        Ok(!self.has_staged)
    }

    /// Begins to [lend](Self::lend), and says whether the system allows it.
    pub(crate) fn start_lending(&mut self) -> bool {
        self.lender = Lender::new().ok();
        self.lender.is_some()
    }

    /// Like [`write`](Self::write), but the payload has to stay unchanged until the peer has read
    /// it. A frame may be finished by `write`, if lending stops before the next.
    pub(crate) fn lend(&mut self, frame: Frame, payload: Span<'_>) -> Result<bool, Broken> {
        let head = self.head(frame, payload.len());
        while let (Some(lender), Some(bytes)) = (&mut self.lender, uncopied(payload)) {
            let sent = match self.written.checked_sub(head.len()) {
                None => {
                    let flags = SendFlags::NOSIGNAL | SendFlags::MORE;
                    Some(rustix::net::send(&self.stream, &head[self.written..], flags))
                }
                Some(done) if done == bytes.len() => {
                    self.end_frame();
                    return Ok(true);
                }
                Some(done) => lender.send(self.stream.as_fd(), &bytes[done..]),
            };
            match sent.map(moved).transpose()? {
                Some(0) => return Ok(false),
                Some(len) => self.written += len,
                None => self.stop_lending(),
            }
        }
        self.write(frame, payload)
    }

    pub(crate) fn stop_lending(&mut self) {
        self.lender = None;
    }

    #[inline(always)]
    fn end_frame(&mut self) {
        self.written = 0;
        self.copy.clear();
        if self.gathering == Gathering::Due {
            self.gathering = Gathering::On;
            _ = sockopt::set_tcp_nodelay(&self.stream, false);
        }
    }

    /// The bytes of a frame that is not yet whole which have been written.
    pub(crate) fn written(&self) -> usize {
        self.written
    }

    /// The bytes that a `recv` has read.
    #[inline(always)]
    fn received(&mut self, result: Result<usize, Errno>) -> Result<usize, Broken> {
        let len = moved(result)?;
        if len > 0 {
            self.owes_acknowledgement = true;
        } else if self.peer_gathers && take(&mut self.owes_acknowledgement) {
            // Left alone, the kernel may put it off for 40 ms.
            _ = sockopt::set_tcp_quickack(&self.stream, true);
            // The next ones it should put off, so that more frames share a packet.
            _ = sockopt::set_tcp_quickack(&self.stream, false);
        }
        Ok(len)
    }

    /// Reads until the buffer holds at most `most` unused bytes, and says whether any came.
    #[inline(always)]
    fn fill(&mut self, most: usize) -> Result<bool, Broken> {
        if !self.unread.is_empty() {
            self.buffer.copy_within(self.unread.clone(), 0);
        }
        self.unread = 0..self.unread.len();
        let room = &mut self.buffer[self.unread.end..most.min(BUFFER_BYTES)];
        let read = rustix::net::recv(&self.stream, room, RecvFlags::empty());
        let len = self.received(read.map(|read| read.0))?;
        self.unread.end += len;
        Ok(len > 0)
    }

    /// The next frame. If a long one is `expected`, none of its payload is read ahead.
    #[inline(always)]
    pub(crate) fn read(&mut self, expected: bool) -> Result<Arrived<'_>, Broken> {
        loop {
            let mut needed = LONG_HEAD_BYTES;
            if let Some(head) = self.buffer[self.unread.clone()].get(..HEAD_BYTES) {
                let Head { frame, len, gathers } = bytemuck::pod_read_unaligned(head);
                self.peer_gathers = gathers != 0;
                if len as usize > MOST_PAYLOAD {
                    return Err(Broken::unreachable(format_args!(
                        "it sent a frame of {len} bytes"
                    )));
                }
                let start = payload_start(len as usize);
                needed = start + len as usize;
                if needed <= self.unread.len() {
                    let payload = self.unread.start + start..self.unread.start + needed;
                    self.unread.start = payload.end;
                    return Ok(Arrived::Whole(frame, Span::new(&self.buffer[payload])));
                }
                if len as usize > COPIED_OUT {
                    if start <= self.unread.len() {
                        self.unread.start += start;
                        return Ok(Arrived::Long(frame, len as usize));
                    }
                    needed = start;
                }
            }
            if !self.fill(if expected { needed } else { BUFFER_BYTES })? {
                return Ok(Arrived::Nothing);
            }
        }
    }

    /// Moves some of the `left` bytes of a long payload to `room`, or drops them if it is empty.
    /// Returns their number.
    pub(crate) fn pour(&mut self, room: SpanMut<'_>, left: usize) -> Result<usize, Broken> {
        let most = if room.is_empty() { left } else { left.min(room.len()) };
        if self.unread.is_empty() {
            if !room.is_empty() && room.is_contiguous() {
                // SAFETY: it is contiguous, and only the transport uses a posted buffer.
                let room = unsafe {
                    std::slice::from_raw_parts_mut(
                        room.as_mut_ptr().cast::<MaybeUninit<u8>>(),
                        most,
                    )
                };
                let read = rustix::net::recv(&self.stream, room, RecvFlags::empty());
                return self.received(read.map(|read| read.1));
            }
            self.fill(most)?;
        }
        let len = most.min(self.unread.len());
        room.copy_from(Span::new(&self.buffer[self.unread.start..][..len]));
        self.unread.start += len;
        Ok(len)
    }

    /// Whether the other host has acknowledged every byte. Closing any earlier could lose some.
    pub(crate) fn is_drained(&self) -> bool {
        // SAFETY: on a socket this request stores one `int`.
        let queued = unsafe {
            rustix::ioctl::ioctl(&self.stream, Getter::<{ libc::TIOCOUTQ as Opcode }, i32>::new())
        };
        queued.is_ok_and(|bytes| bytes == 0)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn pair() -> (Socket, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        (Socket::new(ours), theirs)
    }

    /// On loopback a packet has nearly always arrived when the call that sends it returns.
    #[test]
    fn gathered_frames_wait_only_until_the_reader_finds_none_or_gathering_stops() {
        let attempt = || {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let [mut writer, mut reader] = [dialled, listener.accept().unwrap().0].map(|stream| {
                stream.set_nodelay(true).and(stream.set_nonblocking(true)).unwrap();
                sockopt::set_tcp_quickack(&stream, false).unwrap();
                Socket::new(stream)
            });
            let write = |writer: &mut Socket, frames| {
                (0..frames)
                    .for_each(|_| assert!(writer.write(Frame::zeroed(), Span::EMPTY).unwrap()))
            };
            let mut finds = || matches!(reader.read(false).unwrap(), Arrived::Whole(..));
            writer.gather();
            write(&mut writer, 3);
            let asked = [(); 4].map(|()| finds());
            write(&mut writer, 1);
            writer.stop_gathering();
            (asked, finds())
        };
        assert!((0..20).any(|_| attempt() == ([true, false, true, true], true)), "{:?}", attempt());
    }

    #[test]
    fn payloads_arrive_whole_however_the_stream_is_cut() {
        let lengths = [COPIED_OUT + 1, 0, COPIED_OUT, BUFFER_BYTES + 1, 1, 3000];
        let payloads = lengths.map(|len| Vec::from_iter((0..len).map(|at| (at % 251 + 1) as u8)));
        let ((mut writer, mut tap), mut stream) = (pair(), Vec::new());
        for payload in &payloads {
            assert!(writer.write(Frame::zeroed(), Span::new(payload)).unwrap());
        }
        drop(writer);
        tap.read_to_end(&mut stream).unwrap();
        for (cut, expected) in
            [1, 47, 100, 5000].into_iter().flat_map(|cut| [(cut, false), (cut, true)])
        {
            let ((mut reader, mut feed), mut found, mut left) = (pair(), Vec::<Vec<u8>>::new(), 0);
            for part in stream.chunks(cut) {
                feed.write_all(part).unwrap();
                loop {
                    if let Some(last) = found.last_mut().filter(|_| left > 0) {
                        let room = SpanMut::new(last);
                        match reader.pour(room.clip(room.len() - left..usize::MAX), left).unwrap() {
                            0 => break,
                            poured => left -= poured,
                        }
                        continue;
                    }
                    match reader.read(expected).unwrap() {
                        Arrived::Nothing => break,
                        Arrived::Whole(_, data) => {
                            found.push(Vec::from_iter((0..data.len()).map(|at| data.read(at))))
                        }
                        Arrived::Long(_, len) => {
                            found.push(vec![0; len]);
                            left = len;
                        }
                    }
                }
            }
            assert!(found == payloads, "in parts of {cut}");
        }
    }
}
