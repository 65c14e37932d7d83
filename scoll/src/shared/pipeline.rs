//! How a long call is cut into pieces, and how their posts and reads overlap.
//!
//! Each *round* moves one piece. A rank posts a few rounds ahead of the one that it reads, so that
//! what it reads is usually there already.

use core::ops::Range;

use super::form::Form;
use super::limits::{LINE, SHORTEST_PIECE};
use super::ring::Operation;

/// Where some ranks only write and others only read, both are busy only if there are several pieces.
const FEWEST_ONE_WAY_PIECES: usize = 8;
/// The rounds by which reading follows posting, with a core for each rank and without. More would
/// push fragments out of the cache, and fewer would cost ranks that share a core more turns.
const LAG: [usize; 2] = [1, if cfg!(loom) { 1 } else { 6 }];

/// A range of bytes in pieces of one length, but for the last. Even an empty range has one piece,
/// so that the call's signature travels.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    start: usize,
    end: usize,
    pub(super) len: usize,
    pub(super) count: usize,
}

impl Pieces {
    /// As few pieces of whole elements as can be, of at most `longest` bytes.
    #[inline(always)]
    pub(super) fn new<F: Form>(op: &Operation<'_, F>, bytes: Range<usize>, longest: usize) -> Self {
        let (start, end, len) = (bytes.start, bytes.end, bytes.len());
        match F::SHORT.is_some() || len <= longest {
            true => Self { start, end, len, count: 1 },
            false => Self::several(bytes, longest, op.args.element_size()),
        }
    }

    /// Pieces for a call in which some ranks only write or only read.
    #[inline(always)]
    pub(super) fn one_way<F: Form>(
        op: &Operation<'_, F>,
        bytes: Range<usize>,
        longest: usize,
    ) -> Self {
        // Ranks that take turns on a core get further in one turn with fewer pieces.
        let fewest = if op.is_oversubscribed() { 1 } else { FEWEST_ONE_WAY_PIECES };
        let wanted = match F::SHORT.is_some() || bytes.len() <= SHORTEST_PIECE {
            true => longest,
            false => (bytes.len() / fewest).max(SHORTEST_PIECE).max(op.args.element_size()),
        };
        Self::new(op, bytes, longest.min(wanted))
    }

    #[inline(never)]
    fn several(bytes: Range<usize>, longest: usize, element: usize) -> Self {
        let longest = longest / element * element;
        // A short last piece would cost a whole round.
        let even = bytes.len().div_ceil(bytes.len().div_ceil(longest));
        let len = longest.min(even.next_multiple_of(LINE).next_multiple_of(element));
        Self { start: bytes.start, end: bytes.end, len, count: bytes.len().div_ceil(len) }
    }

    /// The bytes of a piece.
    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Range<usize> {
        let start = self.start + index * self.len;
        start..if self.count == 1 { self.end } else { self.end.min(start + self.len) }
    }
}

/// Who reads the posts of a call in which all ranks write: its root, or with no root all. And the
/// pieces that suit that.
#[inline(always)]
pub(super) fn readers_and_pieces<F: Form>(
    op: &Operation<'_, F>,
    bytes: Range<usize>,
    longest: usize,
) -> (Range<usize>, Pieces) {
    if op.collective().has_root() {
        let root = op.args.root_rank();
        (root..root + 1, Pieces::one_way(op, bytes, longest))
    } else {
        (0..op.size(), Pieces::new(op, bytes, longest))
    }
}

/// The rounds of a call in which every round takes one step.
#[derive(Clone, Copy)]
pub(super) struct Pipeline {
    rounds: usize,
    lag: usize,
    tick: usize,
}

impl Pipeline {
    #[inline(always)]
    pub(super) fn new<F: Form>(op: &Operation<'_, F>, rounds: usize) -> Self {
        let lag = if F::SHORT.is_some() {
            0
        } else {
            (rounds - 1).min(LAG[usize::from(op.is_oversubscribed())])
        };
        Self { rounds, lag, tick: 0 }
    }

    /// The steps that any rank has acknowledged by the time that it posts `round`.
    #[inline(always)]
    pub(super) fn acknowledged_before(&self, round: usize) -> usize {
        round.saturating_sub(self.lag)
    }
}

impl Iterator for Pipeline {
    /// The round to post now, and the round to read after that.
    type Item = (Option<usize>, Option<usize>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let tick = self.tick;
        self.tick += 1;
        (tick < self.rounds + self.lag)
            .then_some(((tick < self.rounds).then_some(tick), tick.checked_sub(self.lag)))
    }
}

/// These columns, but for the caller's own.
#[inline(always)]
pub(super) fn others(columns: Range<usize>, own: usize) -> Others {
    Others { columns, own }
}

/// The compiler would not inline a `filter`.
pub(super) struct Others {
    columns: Range<usize>,
    own: usize,
}

impl Iterator for Others {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        self.columns.start += usize::from(self.columns.start == self.own);
        self.columns.next()
    }
}

/// The part of a post that is the `index`th of its cells of `len` bytes.
#[inline(always)]
pub(super) fn cell(index: usize, len: usize) -> Range<usize> {
    index * len..(index + 1) * len
}

/// The place of `rank` among the ranks other than `own`.
#[inline(always)]
pub(super) fn among_others(rank: usize, own: usize) -> usize {
    rank - usize::from(rank > own)
}
