//! How the members of a team find their board, and when it goes back to the pool.
//!
//! A team's size and members are known only after the allgather that makes it, and many teams never
//! make a call. So the members agree only on an *anchor* of a few bytes. The first that needs the
//! board takes one from the pool and notes it there, and the last to leave gives both back.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use bytemuck::{Pod, Zeroable};
use scoll::Result;
use scoll::shared::Board;

use crate::free_list::FreeList;
use crate::header::AnchorWords;
use crate::segment::{Offset, Segment};

/// What a rank tells the others of its [`Anchor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct AnchorId(Offset);

impl AnchorId {
    /// The anchor that a new segment has for its first team, which so needs no allgather.
    pub const FIRST: Self = Self(0);
}

/// An anchor that this rank offers for a team that is being made. If the team takes another rank's,
/// [`withdraw`](Self::withdraw) it. One that is dropped stays out of the pool, since other ranks may
/// have made a team with it.
#[must_use]
pub struct Anchor {
    segment: Arc<Segment>,
    offset: Offset,
}

fn anchors(segment: &Segment) -> FreeList<'_> {
    FreeList { segment, head: &segment.host().pool.0.free_anchors }
}

impl Anchor {
    /// Takes one from the pool.
    pub fn new(segment: &Arc<Segment>) -> Result<Self> {
        let offset = anchors(segment).take(size_of::<AnchorWords>())?;
        Ok(Self { offset, segment: segment.clone() })
    }

    /// Its name for the other ranks of the host.
    pub fn id(&self) -> AnchorId {
        AnchorId(self.offset)
    }

    /// Gives it back to the pool, unless it is the one that the team has `chosen`.
    pub fn withdraw(self, chosen: Option<AnchorId>) {
        if chosen != Some(self.id()) {
            anchors(&self.segment).give(self.offset);
        }
    }
}

/// One member's hold on its team's anchor and board.
pub(crate) struct Membership {
    segment: Arc<Segment>,
    anchor: AnchorId,
    size: usize,
}

impl Membership {
    /// # Safety
    /// Exactly `size` memberships are ever made of this offer of the anchor, all with that size.
    pub(crate) unsafe fn new(segment: Arc<Segment>, anchor: AnchorId, size: usize) -> Self {
        Self { segment, anchor, size }
    }

    fn words(&self) -> Result<&AnchorWords> {
        match self.anchor {
            AnchorId::FIRST => Ok(&self.segment.host().pool.0.first_anchor),
            // SAFETY: an anchor's block holds these atomics, and stays mapped.
            AnchorId(offset) => Ok(unsafe { self.segment.at(offset)?.cast().as_ref() }),
        }
    }

    fn boards(&self) -> FreeList<'_> {
        FreeList {
            segment: &self.segment,
            head: &self.segment.host().pool.0.free_boards[self.size],
        }
    }

    /// The team's board, which is taken from the pool if no member has needed it yet.
    pub(crate) fn board(&self) -> Result<Board> {
        let noted = &self.words()?.board;
        let mut block = noted.load(Acquire);
        if block == 0 {
            block = self.boards().take(Board::ALIGN + Board::bytes(self.size))?;
            if let Err(theirs) = noted.compare_exchange(0, block, AcqRel, Acquire) {
                self.boards().give(std::mem::replace(&mut block, theirs));
            }
        }
        // SAFETY: the block has the list's link and then room for the board. It was new or cleared,
        // and goes back only when all members have left.
        Ok(unsafe { Board::new(self.segment.at(block)?.add(Board::ALIGN), self.size) })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let Ok(words) = self.words() else { return };
        if words.left.fetch_add(1, AcqRel) as usize + 1 < self.size {
            return;
        }
        if words.board.load(Relaxed) != 0 {
            let Ok(board) = self.board() else { return };
            // SAFETY: every member has dropped its team before its membership.
            unsafe { board.clear() };
            self.boards().give(words.board.swap(0, Relaxed));
        }
        words.left.store(0, Relaxed);
        if self.anchor != AnchorId::FIRST {
            anchors(&self.segment).give(self.anchor.0);
        }
    }
}
