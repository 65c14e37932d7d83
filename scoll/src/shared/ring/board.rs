//! The layout of a team's flags and short posts in shared memory.
//!
//! The slots form a ring of rows, one row for each step. A row has a column for each member, and
//! then one for each domain's total. So a call touches few pages however large the team is, and a
//! team that has made few calls touches few rows.

use core::cell::UnsafeCell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::Signature;
use crate::shared::domains::{LEAST_WIDTH, USUAL_WIDTH};
use crate::shared::limits::LINE;
use crate::sync::AtomicU32;

/// A post lies in the row whose number is its step's, modulo this.
pub(super) const ROWS: usize = if cfg!(loom) { 4 } else { 32 };
/// The bytes of a slot before its data.
pub(super) const HEADER: usize = core::mem::offset_of!(Slot, data);
/// Data up to this length lies in the slot.
pub(super) const INLINE: usize = 352;

/// In [`Member::closed`]: a call of the member has failed, so it may never post again.
pub(super) const FAILED: u32 = 1;
/// In [`Member::closed`]: the member has freed the team, and reads no more.
pub(super) const GONE: u32 = 2;

/// One post: a flag, and the data or the offset of the fragment that holds it.
#[repr(C, align(128))]
pub(super) struct Slot {
    /// The low bits of the step, plus one. It is stored last.
    pub(super) flag: AtomicU32,
    pub(super) len: UnsafeCell<u32>,
    pub(super) signature: UnsafeCell<Signature>,
    pub(super) data: UnsafeCell<[u8; INLINE]>,
}

/// What a member tells the others. CPUs fetch cache lines in pairs, so it takes two.
#[repr(C, align(128))]
pub(super) struct Member {
    /// The member has finished reading the posts of this many steps. It may lag a little.
    pub(super) acknowledged: AtomicU32,
    pub(super) closed: AtomicU32,
}

#[repr(C, align(128))]
pub(super) struct Common {
    /// Not zero if a member may be asleep until others acknowledge.
    pub(super) wants_credit: AtomicU32,
}

/// For each row, how many members of one domain have posted there.
#[repr(C, align(128))]
struct Arrivals([AtomicU32; ROWS]);

const CELL: usize = 2 * LINE;

static_assertions::assert_eq_size!(Slot, [u8; 6 * LINE]);
static_assertions::assert_eq_size!(Member, Common, Arrivals, [u8; CELL]);
static_assertions::const_assert_eq!(HEADER, LINE / 2);

/// The memory in which the members of one team post their flags and short data.
#[derive(Clone, Copy, Debug)]
pub struct Board {
    start: NonNull<u8>,
    slots: NonNull<Slot>,
    size: usize,
    columns: usize,
}

impl Board {
    /// The alignment that its memory needs.
    pub const ALIGN: usize = CELL;

    const fn columns(size: usize) -> usize {
        size + if size > USUAL_WIDTH { size.div_ceil(LEAST_WIDTH) } else { 0 }
    }

    /// The bytes that a team of `size` members needs. Few are touched until it has made many calls.
    pub const fn bytes(size: usize) -> usize {
        CELL + Self::columns(size) * (CELL + ROWS * size_of::<Slot>())
    }

    /// The board of a team of `size` members.
    ///
    /// # Safety
    /// `start` has [`bytes`](Self::bytes) bytes at an alignment of [`ALIGN`](Self::ALIGN), which
    /// stay valid while the board is used and serve nothing else. Before the first member used them
    /// they were zero, or [cleared](Self::clear) as a board of this size.
    pub unsafe fn new(start: NonNull<u8>, size: usize) -> Self {
        let columns = Self::columns(size);
        // SAFETY: the slots follow the common cell and a cell for each column.
        let slots = unsafe { start.add(CELL + columns * CELL) }.cast();
        Self { start, slots, size, columns }
    }

    /// Whether every member has finished reading the posts of this many steps, or of all steps if
    /// no number is given.
    pub fn has_drained(&self, steps: Option<u32>) -> bool {
        (0..self.size).map(|rank| self.member(rank)).all(|member| {
            let ahead = |steps| member.acknowledged.load(Acquire).wrapping_sub(steps) as i32;
            steps.is_some_and(|steps| ahead(steps) >= 0) || member.closed.load(Acquire) & GONE != 0
        })
    }

    /// Makes it ready for another team of its size, without touching rows that were never used.
    ///
    /// # Safety
    /// Every member has dropped its team.
    pub unsafe fn clear(self) {
        let rows = (0..self.size).map(|rank| self.member(rank)).map(|member| {
            let is_exact = member.closed.load(Relaxed) == GONE;
            if is_exact { ROWS.min(member.acknowledged.load(Relaxed) as usize) } else { ROWS }
        });
        for row in 0..rows.max().unwrap_or(0) {
            (0..self.columns)
                .for_each(|column| self.slot(column, row as u64).flag.store(0, Relaxed));
        }
        // SAFETY: these are the cells before the slots, which nobody uses any more.
        unsafe { self.start.write_bytes(0, CELL + self.columns * CELL) }
    }

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    pub(super) fn common(&self) -> &Common {
        // SAFETY: it is the first cell, and holds only atomics.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline(always)]
    pub(super) fn member(&self, rank: usize) -> &Member {
        assert!(rank < self.size);
        // SAFETY: a cell for each member follows the common one, and holds only atomics.
        unsafe { self.start.add(CELL + rank * CELL).cast().as_ref() }
    }

    /// The count of the members that have posted in `step`, of the domain whose total has `column`.
    pub(super) fn arrivals(&self, column: usize, step: u64) -> &AtomicU32 {
        assert!((self.size..self.columns).contains(&column));
        // SAFETY: a cell for each further column follows the members', and holds only atomics.
        let counts: &Arrivals = unsafe { self.start.add(CELL + column * CELL).cast().as_ref() };
        &counts.0[step as usize % ROWS]
    }

    #[inline(always)]
    pub(super) fn slot(&self, column: usize, step: u64) -> &Slot {
        assert!(column < self.columns);
        // SAFETY: it lies within the rows, and all its fields allow shared mutation.
        unsafe { self.slots.add(step as usize % ROWS * self.columns + column).as_ref() }
    }
}
