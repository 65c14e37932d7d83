//! A queue of records from one rank to another, for sends and receives.
//!
//! A pipe is a ring of bytes. A record starts with its own flag, so a short one reaches the reader
//! in one cache line, and two of the shortest share a line. The writer clears the place of the next
//! flag before it sets this one, so the reader never takes old bytes for a record. The reader gives
//! *credit* for what it has used up, which the writer looks at only when it seems to have run out.
//!
//! The writer goes back to the start of the ring early for as long as the reader keeps up. So a
//! pipe touches only as much memory as its traffic needs.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use scoll::shared::prefetch;
use scoll::sync::{self, AtomicU32};
use scoll::{Result, Span, SpanMut};

use crate::{Copier, Segment, copy};

const LINE: u32 = 64;
/// Records start at multiples of this. The model checker tracks whole lines.
const GRAIN: u32 = if cfg!(loom) { LINE } else { LINE / 2 };
/// The bytes of the ring, a power of two.
const CAPACITY: u32 = if cfg!(loom) { 512 } else { 256 << 10 };
/// How much of the ring a new pipe uses.
const FIRST_LAP: u32 = if cfg!(loom) { 256 } else { 16 << 10 };
/// The reader gives credit for at least so many bytes at a time.
const CREDIT_STEP: u32 = if cfg!(loom) { LINE } else { 2 << 10 };
/// The longest payload of one record.
pub const FRAGMENT: usize = if cfg!(loom) { 96 } else { 16 << 10 };
/// A longer payload starts a cache line, which is what the copy routine is quickest with.
const PACKED_UP_TO: u32 = 256;
/// How far ahead of a record the writer asks for lines. A long payload has time to ask for its own.
const CLAIMED_AHEAD: u32 = 4 << 10;
const CLAIMED_BELOW: usize = 3 << 10;
/// The least and the most that a reader asks for after a record, if it expects more.
const READ_AHEAD: [u32; 2] = [3 * LINE, 1 << 10];
const PIPE_BYTES: usize = size_of::<Control>() + CAPACITY as usize;

// A flag is the payload's length plus these.
const IS_SET: u32 = 1 << 31;
const HAS_EXTENSION: u32 = 1 << 30;
/// No record: the next one is at the start of the ring.
const WRAPS: u32 = 1 << 29;
const LENGTH: u32 = WRAPS - 1;

/// What every record says besides its payload. The pipe gives it no meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub u32, pub u64);

/// More that a record may say, at the cost of half a cache line.
pub type Extension = [u64; 4];

/// What precedes the ring.
#[repr(C, align(128))]
struct Control {
    credit: Credit,
    /// The writer's index in the segment.
    writer: AtomicU64,
    /// The pipe that had been announced to the same port before, or 0.
    earlier: AtomicU64,
    is_revoked: AtomicBool,
}

/// The position up to which the reader is done with the ring, in a pair of lines of its own.
#[repr(C, align(128))]
struct Credit(AtomicU32);

#[repr(C)]
struct Head {
    flag: AtomicU32,
    word: u32,
    long: u64,
}

const HEAD: u32 = size_of::<Head>() as u32;

/// Where the payload of a record at `start` begins, and where the next record does.
#[inline(always)]
fn layout(start: u32, len: u32, has_extension: bool) -> (u32, u32) {
    let head = HEAD + if has_extension { size_of::<Extension>() as u32 } else { 0 };
    let payload = start.wrapping_add(head);
    if head + len <= GRAIN {
        return (payload, start.wrapping_add(GRAIN));
    }
    let payload = if len > PACKED_UP_TO { to_line(payload) } else { payload };
    (payload, to_line(payload.wrapping_add(len)))
}

/// Whether position `a` is not after `b`. Positions count bytes for ever, and wrap.
#[inline(always)]
fn is_within(a: u32, b: u32) -> bool {
    b.wrapping_sub(a) as i32 >= 0
}

#[inline(always)]
fn to_line(position: u32) -> u32 {
    position.wrapping_add(LINE - 1) & !(LINE - 1)
}

fn lap_of(position: u32) -> u32 {
    position & !(CAPACITY - 1)
}

/// The memory of a pipe.
struct Ring {
    control: NonNull<Control>,
    _mapping: Arc<Segment>,
}

// SAFETY: it points into the segment, which it keeps alive, and is tied to no thread.
unsafe impl Send for Ring {}

impl Ring {
    fn control(&self) -> &Control {
        // SAFETY: it starts the pipe's memory, and is all atomics.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    fn at(&self, position: u32) -> *mut u8 {
        // SAFETY: the ring follows the control block.
        unsafe { self.control.add(1).cast::<u8>().add((position % CAPACITY) as usize).as_ptr() }
    }

    #[inline(always)]
    fn flag(&self, position: u32) -> &AtomicU32 {
        // SAFETY: positions of records are aligned. Neither end uses this word as anything but a
        // flag while the other may load or store it.
        unsafe { &*self.at(position).cast() }
    }
}

/// The writing end of a pipe.
pub struct Writer {
    position: u32,
    /// Records may end here with no look at the credit. The flag after them has room too.
    bound: u32,
    ring: Ring,
    /// How much of the ring is in use.
    lap: u32,
    was_full: bool,
    copier: Copier,
}

impl Writer {
    /// Makes a pipe from the rank with index `from` to a `port` of the rank `to`, where
    /// [`Reader::accept`] finds it.
    pub fn open(segment: &Arc<Segment>, from: usize, to: usize, port: usize) -> Result<Self> {
        let offset = segment.allocate(PIPE_BYTES)?;
        let ring = Ring { control: segment.at(offset)?.cast(), _mapping: segment.clone() };
        ring.control().writer.store(from as u64, Relaxed);
        _ = segment.rank(to).new_pipes[port].fetch_update(Release, Relaxed, |earlier| {
            ring.control().earlier.store(earlier, Relaxed);
            Some(offset)
        });
        let (bound, copier) = (FIRST_LAP - GRAIN, Copier::new(segment.stores.get().copied()));
        Ok(Self { position: 0, bound, ring, lap: FIRST_LAP, was_full: false, copier })
    }

    /// Appends a record, if there is room.
    ///
    /// # Panics
    /// If the payload is longer than a [`FRAGMENT`].
    #[inline(always)]
    pub fn write(
        &mut self,
        label: Label,
        extension: Option<&Extension>,
        payload: Span<'_>,
    ) -> bool {
        assert!(payload.len() <= FRAGMENT);
        let (here, len) = (self.position, payload.len() as u32);
        let mut start = here;
        let (mut data, mut end) = layout(start, len, extension.is_some());
        if !is_within(end, self.bound) {
            let Some(place) = self.make_room(len, extension.is_some()) else { return false };
            (start, (data, end)) = (place, layout(place, len, extension.is_some()));
        }
        let head = self.ring.at(start).cast::<Head>();
        sync::writes(head, end.wrapping_sub(start) as usize);
        // SAFETY: the credit shows that the reader is done with these bytes, which lie within one
        // lap, and it reads none of them before the flag is set.
        unsafe {
            self.copier.to_shared(SpanMut::from_raw(self.ring.at(data), payload.len()), payload);
            self.ring.flag(end).store(0, Relaxed);
            ((*head).word, (*head).long) = (label.0, label.1);
            extension.inspect(|&&extension| head.add(1).cast::<Extension>().write(extension));
        }
        let flag = IS_SET | if extension.is_some() { HAS_EXTENSION } else { 0 } | len;
        self.ring.flag(start).store(flag, Release);
        if start != here {
            self.ring.flag(here).store(IS_SET | WRAPS, Release);
        }
        if payload.len() < CLAIMED_BELOW {
            (0..end.wrapping_sub(start))
                .step_by(LINE as usize)
                .for_each(|at| self.claim(start, at));
        }
        self.position = end;
        true
    }

    /// Appends a record with no extension, if its payload is [tiny](copy::TINY) and there is room
    /// without a look at the credit. It does what [`write`](Self::write) does, in fewer steps.
    #[inline(always)]
    pub fn write_tiny(&mut self, label: Label, payload: Span<'_>) -> bool {
        let (start, end) = (self.position, self.position.wrapping_add(GRAIN));
        if payload.len() > copy::TINY || !payload.is_contiguous() || !is_within(end, self.bound) {
            return false;
        }
        let head = self.ring.at(start).cast::<Head>();
        sync::writes(head, GRAIN as usize);
        // SAFETY: as in `write`. The next record's head is within the lap too.
        unsafe {
            copy::tiny(SpanMut::from_raw(head.add(1).cast(), copy::TINY), payload);
            (*head.byte_add(GRAIN as usize)).flag.store(0, Relaxed);
            ((*head).word, (*head).long) = (label.0, label.1);
            (*head).flag.store(IS_SET | payload.len() as u32, Release);
        }
        self.claim(start, 0);
        self.position = end;
        true
    }

    /// Takes a line from the reader long before it is written, so that the record there need not wait.
    #[inline(always)]
    fn claim(&self, start: u32, offset: u32) {
        let ahead = start.wrapping_add(offset + CLAIMED_AHEAD);
        prefetch::to_write(self.ring.at(ahead & (self.lap - 1)));
    }

    /// Where the next record can start, if anywhere. It lengthens the lap if the reader lags.
    #[inline(never)]
    fn make_room(&mut self, len: u32, has_extension: bool) -> Option<u32> {
        let credit = self.ring.control().credit.0.load(Acquire);
        let end_from = |start| layout(start, len, has_extension).1.wrapping_add(GRAIN);
        let (free_until, size) = (credit.wrapping_add(CAPACITY), end_from(0));
        let (mut start, next_lap) = (self.position, lap_of(self.position).wrapping_add(CAPACITY));
        while !is_within(end_from(start), lap_of(start).wrapping_add(self.lap)) {
            let backlog = self.position.wrapping_sub(credit) + size;
            if self.lap < CAPACITY && (self.was_full || backlog > self.lap / 2) {
                (self.lap, self.was_full) = (2 * self.lap, false);
            } else {
                start = next_lap;
            }
        }
        if !is_within(end_from(start), free_until) {
            self.was_full = true;
            return None;
        }
        let lap_end = lap_of(start).wrapping_add(self.lap);
        let bound = if is_within(lap_end, free_until) { lap_end } else { free_until };
        self.bound = bound.wrapping_sub(GRAIN);
        Some(start)
    }

    /// Takes back, for good, all addresses that records have offered the reader to copy from. Once
    /// it returns, the memory there may change.
    pub fn revoke(&self) {
        self.ring.control().is_revoked.store(true, Relaxed);
        fence(SeqCst);
    }
}

/// The next record of a pipe.
#[derive(Clone, Copy)]
pub struct Record<'r> {
    /// As it was written.
    pub label: Label,
    /// As it was written.
    pub extension: Option<&'r Extension>,
    /// It lies in the ring.
    pub payload: Span<'r>,
}

/// The reading end of a pipe.
pub struct Reader {
    position: u32,
    /// Where the record after the one that was last peeked at starts.
    next: u32,
    credited: u32,
    ring: Ring,
}

impl Reader {
    /// Whether [`accept`](Self::accept) would find a pipe.
    #[inline]
    pub fn has_callers(segment: &Segment, rank: usize, port: usize) -> bool {
        segment.rank(rank).new_pipes[port].load(Relaxed) != 0
    }

    /// The pipes that have been opened to a port since the last time, each with its writer's index.
    pub fn accept(segment: &Arc<Segment>, rank: usize, port: usize) -> Result<Vec<(usize, Self)>> {
        let (mut offset, mut found) = (segment.rank(rank).new_pipes[port].swap(0, Acquire), vec![]);
        while offset != 0 {
            let control = segment.at(offset)?.cast();
            let ring = Ring { control, _mapping: segment.clone() };
            offset = ring.control().earlier.load(Relaxed);
            let writer = ring.control().writer.load(Relaxed) as usize;
            found.push((writer, Self { position: 0, next: 0, credited: 0, ring }));
        }
        Ok(found)
    }

    /// Whether [`peek`](Self::peek) would find a record.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.ring.flag(self.position).load(Relaxed) != 0
    }

    /// Looks for a record, at most so many times.
    #[inline(always)]
    pub fn watch(&self, looks: u32) {
        let flag = self.ring.flag(self.position);
        _ = (0..looks).any(|_| flag.load(Relaxed) != 0);
    }

    /// The label and the payload of the next record, if it has no extension. It stays the next until
    /// it is [consumed](Self::consume).
    #[inline(always)]
    pub fn peek_plain(&mut self) -> Option<(Label, Span<'_>)> {
        let head = self.ring.at(self.position).cast::<Head>();
        let flag = self.ring.flag(self.position).load(Acquire);
        let len = flag ^ IS_SET;
        if len as usize > copy::TINY {
            let record = if flag == 0 { None } else { self.peek() }?;
            return record.extension.is_none().then_some((record.label, record.payload));
        }
        self.next = self.position.wrapping_add(GRAIN);
        sync::reads(head, GRAIN as usize);
        // SAFETY: as in `peek`.
        Some(unsafe {
            (Label((*head).word, (*head).long), Span::from_raw(head.add(1).cast(), len as usize))
        })
    }

    /// Asks for the lines after the next record, if there is one, so that their cache misses overlap
    /// with its own. A line that is asked for before it is written has to go back to the writer.
    #[inline(always)]
    pub fn read_ahead(&self) {
        let flag = self.ring.flag(self.position).load(Relaxed);
        if flag != 0 {
            let len = flag & LENGTH;
            let next = to_line(self.position.wrapping_add(HEAD + len));
            let lines = (0..len.clamp(READ_AHEAD[0], READ_AHEAD[1])).step_by(LINE as usize);
            lines.for_each(|at| prefetch::to_read(self.ring.at(next.wrapping_add(at))));
        }
    }

    /// The next record, which stays the next until it is [consumed](Self::consume).
    #[inline(always)]
    pub fn peek(&mut self) -> Option<Record<'_>> {
        let mut flag = self.ring.flag(self.position).load(Acquire);
        if flag == 0 {
            return None;
        }
        if flag & WRAPS != 0 {
            self.position = lap_of(self.position).wrapping_add(CAPACITY);
            flag = self.ring.flag(self.position).load(Acquire);
        }
        let (len, has_extension) = (flag & LENGTH, flag & HAS_EXTENSION != 0);
        let head = self.ring.at(self.position).cast::<Head>();
        let (data, end) = layout(self.position, len, has_extension);
        self.next = end;
        sync::reads(head, end.wrapping_sub(self.position) as usize);
        // SAFETY: the flag shows that the record is written, and it stays until credit is given for
        // it, which takes another borrow of the reader.
        Some(unsafe {
            Record {
                label: Label((*head).word, (*head).long),
                extension: has_extension.then(|| &*head.add(1).cast()),
                payload: Span::from_raw(self.ring.at(data), len as usize),
            }
        })
    }

    /// Goes past the record that was peeked at. Says whether the writer has been given more room,
    /// for which it may be waiting.
    #[inline(always)]
    pub fn consume(&mut self) -> bool {
        self.position = self.next;
        let is_due = self.position.wrapping_sub(self.credited) >= CREDIT_STEP;
        if is_due {
            self.credited = self.position;
            self.ring.control().credit.0.store(self.position, Release);
        }
        is_due
    }

    /// Whether the writer has [revoked](Writer::revoke) its offers. If not, all that has been copied
    /// from them so far is good.
    pub fn is_revoked(&self) -> bool {
        fence(SeqCst);
        self.ring.control().is_revoked.load(Relaxed)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    fn pipe() -> (Writer, Reader) {
        // SAFETY: the file is new, and nobody else has it.
        let segment = Arc::new(unsafe { Segment::map(Segment::create(2).unwrap(), 2) }.unwrap());
        let writer = Writer::open(&segment, 0, 1, 3).unwrap();
        assert!(Reader::has_callers(&segment, 1, 3) && !Reader::has_callers(&segment, 1, 2));
        let (from, reader) = Reader::accept(&segment, 1, 3).unwrap().remove(0);
        assert_eq!(from, 0);
        (writer, reader)
    }

    /// Every payload is all ones, which would pass for a flag if it were ever taken for one.
    #[test]
    fn records_come_as_from_a_plain_queue_and_an_empty_pipe_takes_any() {
        for seed in 0..12 {
            let (mut random, (mut writer, mut reader)) = (fastrand::Rng::with_seed(seed), pipe());
            let (longest, mut queue) = ([20, 400, FRAGMENT][seed as usize % 3], VecDeque::new());
            let (data, mut found) = ([0xffu8; FRAGMENT], [0u8; FRAGMENT]);
            for turn in 0..400u32 {
                for _ in 0..random.usize(..1 << (seed % 4 * 2 + 1)) {
                    let (label, len) = (Label(turn, random.u64(..)), random.usize(..=longest));
                    let extension = random.bool().then_some([label.1; 4]);
                    let payload = Span::new(&data[..len]);
                    if extension.is_none() && writer.write_tiny(label, payload)
                        || writer.write(label, extension.as_ref(), payload)
                    {
                        queue.push_back((label, extension, len));
                    } else {
                        assert!(!queue.is_empty(), "seed {seed}");
                    }
                }
                for _ in 0..random.usize(..=queue.len() + 2) {
                    let plain = reader.peek_plain().map(|(label, data)| (label, None, data.len()));
                    assert_eq!(plain, queue.front().copied().filter(|it| it.1.is_none()));
                    let record = reader.peek().map(|Record { label, extension, payload }| {
                        SpanMut::new(&mut found).copy_from(payload);
                        assert!(found[..payload.len()] == data[..payload.len()], "seed {seed}");
                        (label, extension.copied(), payload.len())
                    });
                    assert_eq!(record, queue.pop_front(), "seed {seed}");
                    reader.consume();
                }
            }
        }
    }

    #[test]
    fn short_messages_that_are_read_at_once_stay_within_the_first_lap() {
        let (mut writer, mut reader) = pipe();
        // The positions wrap in the course of this.
        for turn in 0..(1u64 << 32) / u64::from(CAPACITY) * 17 {
            assert!(writer.write(Label(0, turn), None, Span::new(&[0u8; 1000])));
            assert_eq!(reader.peek().unwrap().label, Label(0, turn));
            reader.consume();
            assert!(writer.position % CAPACITY < 16 << 10);
        }
    }
}
