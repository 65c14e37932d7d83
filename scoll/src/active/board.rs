//! Short notes between PEs that map each other's memory.
//!
//! A PE's board has an inbox for each neighbour: a ring of slots that only the neighbour writes.
//! Notes are numbered for each pair of PEs, so any set can use a board with no set-up, as long as
//! each pair makes its calls in one order. A note's first 32 bytes share a cache line with its
//! number.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Result, SetContext, SetError, Writers};
use crate::{Signature, Span, SpanMut};

const SLOTS: u16 = 16;
/// The most bytes in a note.
pub(super) const NOTE_BYTES: usize = 480;

#[repr(C, align(64))]
struct Note {
    number: AtomicU16,
    /// The notes that its writer had read from its reader.
    read: AtomicU16,
    set: UnsafeCell<u32>,
    signature: UnsafeCell<Signature>,
    bytes: UnsafeCell<[u8; NOTE_BYTES]>,
}

/// Only the owner writes them. They have two cache lines, since CPUs fetch lines in pairs.
#[repr(C, align(64))]
struct Counts {
    read: AtomicU16,
    sent: AtomicU16,
    /// The notes that the neighbour is known to have read.
    cleared: AtomicU16,
    gap: UnsafeCell<[u8; 122]>,
}

#[repr(C)]
struct Inbox {
    counts: Counts,
    notes: [Note; SLOTS as usize],
}

static_assertions::const_assert_eq!(size_of::<Note>(), 512);

/// The size of a board on a host where `neighbours` PEs map each other's memory.
pub const fn board_bytes(neighbours: usize) -> usize {
    neighbours * size_of::<Inbox>()
}

/// The board as one call uses it.
pub(super) struct Board<'a, 'c> {
    pub(super) cx: &'c SetContext<'a>,
    at: usize,
    place: usize,
    signature: Signature,
}

/// Another member of the set.
pub(super) struct Neighbour<'a, 'b> {
    board: &'b Board<'a, 'b>,
    pe: usize,
    pub(super) memory: SpanMut<'a>,
    ours: &'a Inbox,
    theirs: &'a Inbox,
}

#[inline(always)]
fn inbox(memory: SpanMut<'_>, board: usize, place: usize) -> Result<&Inbox> {
    let start = board.saturating_add(board_bytes(place));
    let bytes = memory.clip(start..start.saturating_add(size_of::<Inbox>()));
    let inbox = bytes.as_mut_ptr().cast::<Inbox>();
    if bytes.len() < size_of::<Inbox>() || !inbox.is_aligned() {
        return Err(UNMAPPED);
    }
    // SAFETY: it is aligned, and lies within a span that can be written. Any bytes are valid, and
    // all that is used of it is atomic or in cells.
    Ok(unsafe { &*inbox })
}

const UNMAPPED: SetError = SetError::NotSymmetric { what: "the board" };

impl<'a, 'c> Board<'a, 'c> {
    #[inline(always)]
    pub(super) fn new(cx: &'c SetContext<'a>, signature: Signature) -> Result<Self> {
        let (at, (place, _)) =
            cx.facts.board.zip(cx.memory.mapped(cx.pe(cx.index))).ok_or(UNMAPPED)?;
        Ok(Self { cx, at, place, signature })
    }

    #[inline(always)]
    pub(super) fn neighbour(&self, index: usize) -> Result<Neighbour<'a, '_>> {
        let pe = self.cx.pe(index);
        let (place, memory) = self.cx.memory.mapped(pe).ok_or(UNMAPPED)?;
        let (ours, theirs) =
            (inbox(self.cx.own, self.at, place)?, inbox(memory, self.at, self.place)?);
        Ok(Neighbour { board: self, pe, memory, ours, theirs })
    }
}

impl<'a> Neighbour<'a, '_> {
    /// Sends at most [`NOTE_BYTES`]. It waits only if the neighbour is a whole ring behind.
    #[inline(always)]
    pub(super) fn send(&self, bytes: Span<'_>) -> Result<()> {
        let (Counts { read, sent, cleared, .. }, cx) = (&self.ours.counts, self.board.cx);
        let number = sent.load(Relaxed).wrapping_add(1);
        let has_room = || number.wrapping_sub(cleared.load(Relaxed)) <= SLOTS;
        if !has_room() {
            cx.memory.wait(Writers::One(self.pe), &mut || {
                cleared.store(self.theirs.counts.read.load(Acquire), Relaxed);
                has_room()
            })?;
        }
        let note = &self.theirs.notes[usize::from(number % SLOTS)];
        // SAFETY: the reader has finished with this slot, and looks again only at the new number.
        unsafe {
            let room = SpanMut::from_raw(note.bytes.get().cast(), NOTE_BYTES);
            // The reader polls the first line, so that is written last and all at once.
            if bytes.len() > 32 {
                cx.memory.copy(room.clip(32..NOTE_BYTES), bytes.clip(32..NOTE_BYTES));
            }
            if !bytes.is_empty() {
                cx.memory.copy(room, bytes.clip(0..32));
            }
            (*note.set.get(), *note.signature.get()) =
                (cx.facts.set.digest(), self.board.signature);
        }
        note.read.store(read.load(Relaxed), Release);
        note.number.store(number, Release);
        sent.store(number, Relaxed);
        cx.memory.wake(self.pe);
        Ok(())
    }

    /// Waits for the next note, which stays until it is [dismissed](Self::dismiss).
    #[inline(always)]
    pub(super) fn peek(&self) -> Result<Span<'a>> {
        let (Counts { read, cleared, .. }, cx) = (&self.ours.counts, self.board.cx);
        let number = read.load(Relaxed).wrapping_add(1);
        let note = &self.ours.notes[usize::from(number % SLOTS)];
        let mut has_come = || note.number.load(Acquire) == number;
        if !has_come() {
            cx.memory.wait(Writers::One(self.pe), &mut has_come)?;
        }
        // SAFETY: the writer has finished with this slot, and keeps off until it is dismissed.
        let (set, theirs, bytes) = unsafe {
            (
                *note.set.get(),
                *note.signature.get(),
                Span::from_raw(note.bytes.get().cast(), NOTE_BYTES),
            )
        };
        let (ours, is_same_set) = (self.board.signature, set == cx.facts.set.digest());
        if ours != theirs || !is_same_set {
            return Err(SetError::Mismatch {
                pe: cx.pe(cx.index),
                ours,
                peer: self.pe,
                theirs,
                is_same_set,
            });
        }
        let their_count = note.read.load(Acquire);
        if their_count.wrapping_sub(cleared.load(Relaxed)) <= SLOTS {
            cleared.store(their_count, Relaxed);
        }
        Ok(bytes)
    }

    #[inline(always)]
    pub(super) fn dismiss(&self) {
        let read = &self.ours.counts.read;
        let number = read.load(Relaxed).wrapping_add(1);
        read.store(number, Release);
        if number.is_multiple_of(SLOTS / 2) {
            // It may be waiting for room.
            self.board.cx.memory.wake(self.pe);
        }
    }

    /// Waits for a note whose coming is all that it says.
    #[inline(always)]
    pub(super) fn hear(&self) -> Result<()> {
        self.peek().map(|_| self.dismiss())
    }
}
