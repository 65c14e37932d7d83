//! Finds the reason for a wait that does not end: a rank that is gone, ranks that disagree, or
//! ranks that wait for each other. None of it is on the path of a call that succeeds.
//!
//! It owns no transport: it reaches other ranks through [`Peers`], which the endpoint implements.

mod answers;
mod failures;
mod inquiry;
mod journal;
mod monitor;
mod notes;
mod queries;

use std::cell::Cell;

pub(crate) use failures::{Alarms, Failures};
pub(crate) use inquiry::{Inquiry, Subject};
pub(crate) use journal::{Journal, Member};
pub(crate) use monitor::{Health, Monitor, Peers};
#[cfg(any(test, fuzzing))]
pub(crate) use notes::describe;
pub(crate) use notes::{Loss, MOST_NOTE, Note};

/// The peers that this thread's polls have found themselves waiting for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Awaited {
    peers: [u32; 4],
    len: u8,
    /// Whether there are others, or any rank would do.
    has_more: bool,
}

thread_local!(static AWAITED: Cell<Option<Awaited>> = const { Cell::new(None) });

/// Called by a poll that can go no further until `peer` does, or until any rank does.
#[inline]
pub(crate) fn awaits(peer: Option<usize>) {
    if let Some(mut awaited) = AWAITED.get() {
        match (peer, awaited.peers.len() > awaited.len.into()) {
            (Some(peer), _) if awaited.peers().any(|known| known == peer) => {}
            (Some(peer), true) => {
                (awaited.peers[usize::from(awaited.len)], awaited.len) =
                    (peer as u32, awaited.len + 1)
            }
            _ => awaited.has_more = true,
        }
        AWAITED.set(Some(awaited));
    }
}

impl Awaited {
    /// What has been collected since the last time. Collecting goes on only if asked.
    fn take(goes_on: bool) -> Self {
        AWAITED.replace(goes_on.then(Self::default)).unwrap_or_default()
    }

    fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        self.peers.into_iter().take(self.len.into()).map(|peer| peer as usize)
    }

    /// The one peer on which all depends.
    fn only(&self) -> Option<usize> {
        (self.len == 1 && !self.has_more).then_some(self.peers[0] as usize)
    }
}
