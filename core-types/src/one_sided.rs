//! Reading and writing the memory of other processes, which take no part in it.

use crate::{Group, Result, Span, SpanMut};

/// What an atomic operation does to a word. A 32-bit word takes the low halves of the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Leaves it as it is.
    Fetch,
    /// Replaces it.
    Swap(u64),
    /// Replaces it by the second value if it equals the first.
    CompareSwap(u64, u64),
    /// Adds to it, and wraps.
    Add(u64),
    /// Bitwise AND.
    And(u64),
    /// Bitwise OR.
    Or(u64),
    /// Bitwise XOR.
    Xor(u64),
}

impl Atomic {
    /// What it makes of a word that holds `old`.
    #[inline]
    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::Fetch => old,
            Self::Swap(new) => new,
            Self::CompareSwap(expected, new) if old == expected => new,
            Self::CompareSwap(..) => old,
            Self::Add(value) => old.wrapping_add(value),
            Self::And(value) => old & value,
            Self::Or(value) => old | value,
            Self::Xor(value) => old ^ value,
        }
    }
}

/// The offset of a word of symmetric memory, which is a multiple of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// Of 32 bits.
    Narrow(usize),
    /// Of 64 bits.
    Wide(usize),
}

/// Elements that lie evenly apart on both sides of a copy. All distances are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// The size of an element.
    pub element: usize,
    /// From the start of one element to that of the next, where they are read.
    pub source: usize,
    /// From the start of one element to that of the next, where they are written.
    pub target: usize,
}

impl Strides {
    /// From the first byte to the last of `count` elements that are `stride` apart, or
    /// `usize::MAX` if that is too far.
    #[inline]
    pub fn extent(self, stride: usize, count: usize) -> usize {
        let gaps = count.checked_sub(1);
        gaps.map_or(0, |gaps| gaps.saturating_mul(stride).saturating_add(self.element))
    }

    /// The place of each of `count` elements in both spans, as far as they reach.
    #[inline]
    pub fn elements<'t, 's>(
        self,
        target: SpanMut<'t>,
        source: Span<'s>,
        count: usize,
    ) -> impl Iterator<Item = (SpanMut<'t>, Span<'s>)> {
        (0..count).map(move |index| {
            let (to, from) = (index * self.target, index * self.source);
            (target.clip(to..to + self.element), source.clip(from..usize::MAX))
        })
    }

    /// Copies `count` elements, as far as both spans reach.
    pub fn copy(self, target: SpanMut<'_>, source: Span<'_>, count: usize) {
        self.elements(target, source, count).for_each(|(to, from)| to.copy_from(from));
    }
}

/// Whose writes a wait is for. With it, a wait that cannot end can say why.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Writers<'a> {
    /// The writes of the PE with this number.
    One(usize),
    /// The writes of any of these PEs, none of which can leave before the wait has ended.
    Among(Group<'a>),
    /// The writes of any PE or thread.
    Anyone,
}

/// The symmetric memory of a job, as one PE (a process) sees it.
///
/// Every PE has as many bytes, and an object lies at the same offset in each. Bytes outside them, or
/// a PE outside the job, are an error.
pub trait OneSided {
    /// The caller's number.
    fn pe(&self) -> usize;

    /// The number of PEs.
    fn pes(&self) -> usize;

    /// If loads and stores reach `pe`: its number among the PEs that they reach, and its memory.
    /// They always reach the caller.
    fn mapped(&self, pe: usize) -> Option<(usize, SpanMut<'_>)>;

    /// Writes `data` at `to` on `pe`. On return `data` is free, but may not have arrived.
    fn put(&self, pe: usize, to: usize, data: Span<'_>) -> Result<()>;

    /// Fills `buffer` from `from` on `pe`.
    fn get(&self, pe: usize, from: usize, buffer: SpanMut<'_>) -> Result<()>;

    /// [`put`](Self::put) for `count` elements that lie apart.
    fn put_strided(
        &self,
        pe: usize,
        to: usize,
        data: Span<'_>,
        by: Strides,
        count: usize,
    ) -> Result<()> {
        (0..count).try_for_each(|index| {
            let from = index * by.source;
            self.put(pe, to + index * by.target, data.clip(from..from + by.element))
        })
    }

    /// Changes a word on `pe`, and returns what it held. It is atomic with all other atomic
    /// operations of that width on that word, whichever PE makes them.
    fn atomic(&self, pe: usize, word: Word, operation: Atomic) -> Result<u64>;

    /// [`atomic`](Self::atomic) with no result, so that it may return before the word has changed.
    fn post(&self, pe: usize, word: Word, operation: Atomic) -> Result<()> {
        self.atomic(pe, word, operation).map(drop)
    }

    /// Reads a word of the caller's, and with it all that its writer put before a fence.
    fn load(&self, word: Word) -> Result<u64>;

    /// Makes what the caller has sent to each PE arrive before what it sends there later.
    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    /// Returns once all that the caller has sent has arrived.
    fn quiet(&self) -> Result<()>;

    /// Returns once `is_over`, which looks at the caller's memory, says so.
    fn wait(&self, writers: Writers<'_>, is_over: &mut dyn FnMut() -> bool) -> Result<()>;

    /// Tells `pe`, which may be asleep in a wait, that the caller has stored to its memory.
    fn wake(&self, _pe: usize) {}

    /// Copies between spans, which may overlap. Collectives reach symmetric memory through this, since
    /// another PE may be using either span, or have it in its cache.
    fn copy(&self, target: SpanMut<'_>, source: Span<'_>) {
        target.copy_from(source);
    }
}
