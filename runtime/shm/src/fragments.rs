//! The fragments that a rank lends to its teams, so that an idle team holds none.
//!
//! They come in *bundles*, each enough for one call. A team that has returned its bundle usually
//! finds it still there at its next call, and gets it back with one atomic instruction. Another team
//! may take it meanwhile, once all of the first team have finished reading it. If none is to be had,
//! the rank allocates one more, so a stalled call never holds up another team.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use scoll::Result;
use scoll::shared::FRAGMENTS;

use crate::anchor::Membership;
use crate::lock;
use crate::segment::{Offset, Segment};

/// The bytes in a fragment, whatever the number of ranks.
pub const FRAGMENT_BYTES: usize = 64 << 10;

/// Fragments start in the middle of a page. Long buffers start just after a page's beginning, and a
/// copy is slow if its loads and stores are at nearly the same places of their pages.
const STAGGER: usize = 2 << 10;

/// So many teams can take turns before they take bundles from each other, which costs a look at
/// every member.
const SPARED: usize = 4;

/// In [`Loan::state`]: a call is using the bundle, or was dropped while it did.
const BUSY: u64 = 1 << 32;
/// In [`Loan::state`]: another team has taken the bundle.
const TAKEN: u64 = 2 << 32;

/// One team's use of a bundle.
pub(crate) struct Loan {
    pub(crate) offset: Offset,
    /// `BUSY`, `TAKEN`, or the steps up to which the team's board must drain.
    state: AtomicU64,
    /// Whether this member has freed the team.
    is_orphan: AtomicBool,
    team: Arc<Membership>,
}

impl Loan {
    /// Takes the bundle up again, unless another team has it by now.
    #[inline]
    pub(crate) fn renew(&self) -> bool {
        let state = self.state.load(Relaxed);
        state != TAKEN && self.state.compare_exchange(state, BUSY, Acquire, Relaxed).is_ok()
    }

    #[inline]
    pub(crate) fn pause(&self, steps: u32) {
        self.state.store(steps.into(), Release);
    }

    pub(crate) fn orphan(&self) {
        self.is_orphan.store(true, Release);
    }

    /// Ends the loan, if nobody uses the bundle any more.
    fn recall(&self) -> bool {
        let state = self.state.load(Acquire);
        (state != BUSY || self.is_orphan.load(Acquire))
            && self.team.board().is_ok_and(|board| board.has_drained(state.try_into().ok()))
            && self.state.compare_exchange(state, TAKEN, Acquire, Relaxed).is_ok()
    }
}

/// All bundles of one rank, the one that was lent longest ago first.
#[derive(Default)]
pub(crate) struct Bundles(Mutex<VecDeque<Arc<Loan>>>);

impl Bundles {
    pub(crate) fn lend(&self, segment: &Segment, team: &Arc<Membership>) -> Result<Arc<Loan>> {
        let mut loans = lock(&self.0);
        let is_plenty = loans.len() >= SPARED;
        // Only a few are tried, so that many stalled teams do not make this slow.
        let recalled = (0..loans.len().min(SPARED)).find_map(|_| {
            let loan = loans.pop_front()?;
            if (is_plenty || loan.is_orphan.load(Relaxed)) && loan.recall() {
                return Some(loan.offset);
            }
            loans.push_back(loan);
            None
        });
        let offset = match recalled {
            Some(offset) => offset,
            None => segment.allocate(STAGGER + FRAGMENTS * FRAGMENT_BYTES)? + STAGGER as u64,
        };
        let (state, team) = (AtomicU64::new(BUSY), team.clone());
        let loan = Arc::new(Loan { offset, state, is_orphan: false.into(), team });
        loans.push_back(loan.clone());
        Ok(loan)
    }
}
