//! A team's shared memory, as the collectives ask for it.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use scoll::shared::{Board, Place, Region, Target};
use scoll::{Result, Span, SpanMut};

use crate::anchor::{AnchorId, Membership};
use crate::fragments::{FRAGMENT_BYTES, Loan};
use crate::{Copier, Node, copy};

/// One member's view of the memory that a team of one host shares.
pub struct TeamRegion {
    node: Arc<Node>,
    /// The members' world ranks.
    members: Arc<[u32]>,
    membership: Arc<Membership>,
    /// Only the call that the team is serving touches it.
    loan: RefCell<Option<Arc<Loan>>>,
    copier: Copier,
    is_oversubscribed: bool,
    awaits: fn(usize),
}

impl TeamRegion {
    /// The region of the team whose members have these world ranks, all of which are on `node`.
    /// `awaits` is told the world rank of each member that a call has to wait for.
    ///
    /// # Safety
    /// Each member makes one region with this offer of the anchor, and none withdraws it. All give the
    /// same `members` and `is_oversubscribed`.
    pub unsafe fn new(
        node: Arc<Node>,
        anchor: AnchorId,
        members: Arc<[u32]>,
        is_oversubscribed: bool,
        awaits: fn(usize),
    ) -> Self {
        // SAFETY: the caller's promise.
        let membership =
            unsafe { Membership::new(node.segment.clone(), anchor, members.len()) }.into();
        let (loan, copier) = (RefCell::default(), Copier::new(node.segment.stores.get().copied()));
        Self { node, members, membership, loan, copier, is_oversubscribed, awaits }
    }

    fn local_rank(&self, rank: usize) -> usize {
        self.node.index_of(self.members[rank] as usize).expect("all members are on the node")
    }
}

// SAFETY: by `new`, all members have the same anchor, and so the same board, which their memberships
// keep. A bundle is one rank's, and is lent to another team only once it has drained.
unsafe impl Region for TeamRegion {
    fn board(&self) -> Result<Board> {
        self.membership.board()
    }

    fn fragment_bytes(&self) -> usize {
        FRAGMENT_BYTES
    }

    fn borrow_fragments(&self) -> Result<u64> {
        let mut loan = self.loan.borrow_mut();
        Ok(match &*loan {
            Some(loan) if loan.renew() => loan.offset,
            _ => loan.insert(self.node.bundles.lend(&self.node.segment, &self.membership)?).offset,
        })
    }

    fn return_fragments(&self, steps: u32) {
        self.loan.borrow().iter().for_each(|loan| loan.pause(steps));
    }

    fn resolve(&self, offset: u64) -> Result<NonNull<u8>> {
        self.node.segment.at(offset)
    }

    fn place(&self, rank: usize) -> Place {
        self.node.places[self.local_rank(rank)]
    }

    fn is_oversubscribed(&self) -> bool {
        self.is_oversubscribed
    }

    fn sleepers(&self) -> &AtomicU32 {
        &self.node.segment.host().sleeper_count.0
    }

    fn wake(&self, ranks: Range<usize>) {
        self.node.doorbell.wake_each(ranks.map(|rank| self.local_rank(rank)));
    }

    fn awaits(&self, address: usize, has_advanced: bool) {
        if has_advanced {
            self.node.doorbell.count();
        }
        (self.awaits)(address);
    }

    fn copy(&self, to: SpanMut<'_>, from: Span<'_>, target: Target) {
        match target {
            Target::Output { total } => copy::from_shared(to, from, total),
            _ => self.copier.to_shared(to, from),
        }
    }
}

impl Drop for TeamRegion {
    fn drop(&mut self) {
        self.loan.get_mut().iter().for_each(|loan| loan.orphan());
    }
}
