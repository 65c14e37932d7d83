//! A queue of frames from one rank to another, for sends and receives.
//!
//! Each frame is one cache line that holds its own flag and a short payload. Longer payloads lie
//! in a ring of bytes, in the same order. The reader says how much of both it has used up, and the
//! writer looks at that only when it seems to have run out.
#![allow(unsafe_code, missing_docs)]

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::Arc;

use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{Pod, Zeroable};
use scoll::shared::prefetch;
use scoll::sync::{self, AtomicU32};
use scoll::{Header, Span, SpanMut};

use crate::{Copier, Segment};

const LINE: usize = 64;
const INLINE: usize = 16;
/// The reader's counters have a pair of lines to themselves.
const COUNTERS_BYTES: usize = 2 * LINE;
const MOST_FRAMES: usize = if cfg!(loom) { 4 } else { 64 };
const MOST_DATA: usize = if cfg!(loom) { 128 } else { 256 << 10 };
const MOST_PAYLOAD: usize = 16 << 10;
pub(crate) const LEAST_BYTES: usize = 2048;

/// What a frame says besides its payload. The pipe gives it no meaning.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub kind: u32,
    pub ticket: u32,
    pub header: Header,
}

#[repr(C, align(64))]
struct Line {
    /// The number of frames up to and including this one, stored last.
    flag: AtomicU32,
    len: UnsafeCell<u32>,
    frame: UnsafeCell<Frame>,
    payload: UnsafeCell<[u8; INLINE]>,
}

static_assertions::assert_eq_size!(Line, [u8; LINE]);

/// One end's view. Both ends count frames and bytes alike, so positions are never sent.
struct End {
    memory: NonNull<u8>,
    /// Both are powers of two.
    lines: u32,
    data_bytes: u32,
    frames: u32,
    bytes: u32,
    segment: Arc<Segment>,
}

// SAFETY: it points into the segment, which it keeps alive, and is tied to no thread.
unsafe impl Send for End {}

impl End {
    fn new(segment: &Arc<Segment>, from: usize, to: usize) -> Self {
        let memory = segment.pipe(from, to);
        let lines = (memory.len() / 4 / LINE).min(MOST_FRAMES) as u32;
        let data_bytes = (memory.len() / 2).min(MOST_DATA) as u32;
        Self {
            memory: memory.cast(),
            lines,
            data_bytes,
            frames: 0,
            bytes: 0,
            segment: segment.clone(),
        }
    }

    /// The frames and the bytes that the reader has used up.
    fn used(&self) -> &[AtomicU32; 2] {
        // SAFETY: they start the pipe's memory, which is aligned and mapped.
        unsafe { self.memory.cast().as_ref() }
    }

    fn line(&self) -> &Line {
        self.line_ahead(0)
    }

    fn line_ahead(&self, frames: u32) -> &Line {
        let index = (self.frames.wrapping_add(frames) & (self.lines - 1)) as usize;
        // SAFETY: the lines follow the counters within the pipe's first half, and allow sharing.
        unsafe { self.memory.add(COUNTERS_BYTES).cast::<Line>().add(index).as_ref() }
    }

    fn max_payload(&self) -> usize {
        (self.data_bytes as usize / 4).min(MOST_PAYLOAD)
    }

    /// Where the next frame's payload lies, and the count of bytes after it. It never wraps.
    #[inline(always)]
    fn payload(&self, len: usize) -> (*mut u8, u32) {
        assert!(len <= self.max_payload());
        if len <= INLINE {
            return (self.line().payload.get().cast(), self.bytes);
        }
        let (len, offset) = (len.next_multiple_of(LINE) as u32, self.bytes & (self.data_bytes - 1));
        let (skipped, offset) = if offset + len > self.data_bytes {
            (self.data_bytes - offset, 0)
        } else {
            (0, offset)
        };
        let start = COUNTERS_BYTES + self.lines as usize * LINE + offset as usize;
        (self.memory.as_ptr().wrapping_add(start), self.bytes.wrapping_add(skipped + len))
    }
}

pub struct Writer {
    end: End,
    used: [u32; 2],
    copier: Copier,
    /// The two ranks, until the first frame has been written.
    unannounced: Option<(usize, usize)>,
}

impl Writer {
    /// # Safety
    /// No other writer of this pipe is ever made.
    pub unsafe fn new(segment: &Arc<Segment>, from: usize, to: usize) -> Self {
        Self {
            end: End::new(segment, from, to),
            used: [0; 2],
            copier: Copier::default(),
            unannounced: Some((from, to)),
        }
    }

    pub fn max_payload(&self) -> usize {
        self.end.max_payload()
    }

    /// Appends a frame, if there is room.
    #[inline(always)]
    pub fn write(&mut self, frame: Frame, payload: Span<'_>) -> bool {
        let end = &mut self.end;
        let (start, bytes) = end.payload(payload.len());
        let frames = end.frames.wrapping_add(1);
        let fits = |used: [u32; 2]| {
            frames.wrapping_sub(used[0]) <= end.lines
                && bytes.wrapping_sub(used[1]) <= end.data_bytes
        };
        if !fits(self.used) {
            self.used = end.used().each_ref().map(|counter| counter.load(Acquire));
            if !fits(self.used) {
                return false;
            }
        }
        let line = end.line();
        sync::writes(line, LINE);
        sync::writes(start, payload.len());
        // SAFETY: the reader has finished with this line and these bytes, and waits for the flag.
        unsafe {
            self.copier.to_shared(SpanMut::from_raw(start, payload.len()), payload);
            line.len.get().write(payload.len() as u32);
            line.frame.get().write(frame);
        }
        line.flag.store(frames, Release);
        // The reader may look at the very next line, and so take it back.
        prefetch::to_write(std::ptr::from_ref(end.line_ahead(2)).cast());
        if let Some((from, to)) = self.unannounced.take() {
            end.segment.rank(to).add_sender(from);
        }
        (end.frames, end.bytes) = (frames, bytes);
        true
    }
}

pub struct Reader(End);

impl Reader {
    /// # Safety
    /// No other reader of this pipe is ever made.
    pub unsafe fn new(segment: &Arc<Segment>, from: usize, to: usize) -> Self {
        Self(End::new(segment, from, to))
    }

    /// The next frame and the length of its payload, if there is one.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Frame, usize)> {
        let line = self.0.line();
        if line.flag.load(Acquire) != self.0.frames.wrapping_add(1) {
            return None;
        }
        sync::reads(line, LINE);
        // SAFETY: the flag shows that they are written, and they stay until the counters move.
        Some(unsafe { (line.frame.get().read(), line.len.get().read() as usize) })
    }

    /// Passes the next frame to `take`, if there is one.
    #[inline(always)]
    pub fn read<R>(&mut self, take: impl FnOnce(Frame, Span<'_>) -> R) -> Option<R> {
        let (frame, len) = self.peek()?;
        let (frames, end) = (self.0.frames.wrapping_add(1), &mut self.0);
        let (start, bytes) = end.payload(len);
        sync::reads(start, len);
        // SAFETY: the same holds for the payload, which `payload` keeps within the pipe.
        let taken = take(frame, unsafe { Span::from_raw(start, len) });
        (end.frames, end.bytes) = (frames, bytes);
        end.used()[0].store(frames, Release);
        end.used()[1].store(bytes, Release);
        Some(taken)
    }
}
