//! Operations that nobody will wait for: those of freed requests, and buffered sends.

use std::sync::Mutex;

use scoll_runtime::raw::SharedTeam;

use crate::Result;
use crate::sync::lock;

/// An operation in flight, with all that it borrows. Its outcome goes to nobody.
pub(crate) trait Orphan: Send {
    fn is_pending(&self) -> bool;

    /// Waits for its receive if a message has matched that, and else withdraws it.
    fn settle_receive(&self) {}
}

/// A process's orphans. The runtime advances them; they are kept here only until they are over.
#[derive(Default)]
pub(crate) struct Orphans(Mutex<List>);

#[derive(Default)]
struct List {
    orphans: Vec<Box<dyn Orphan>>,
    /// How many there may be before they are looked at again. It doubles, so that is linear.
    limit: usize,
}

impl Orphans {
    pub(crate) fn adopt(&self, orphan: Box<dyn Orphan>) {
        let mut list = lock(&self.0);
        list.orphans.push(orphan);
        if list.orphans.len() > list.limit {
            drop(list);
            self.reap();
        }
    }

    /// Drops those that are over.
    pub(crate) fn reap(&self) {
        // Polling one may run an operator of the program's, so the lock is not held.
        let mut pending = std::mem::take(&mut lock(&self.0).orphans);
        pending.retain(|orphan| orphan.is_pending());
        let mut list = lock(&self.0);
        list.orphans.append(&mut pending);
        list.limit = 2 * list.orphans.len();
    }

    /// Meets the other ranks for the last time, and lets every orphan end that can.
    pub(crate) fn finalize(&self, world: &SharedTeam) -> Result {
        world.meet_to_finalize()?;
        // Every send has now been started, but its message may not have arrived.
        self.reap();
        let pending = std::mem::take(&mut lock(&self.0).orphans);
        // Once every rank has settled its receives, a send that is still pending has no receiver.
        let settle = || pending.iter().for_each(|orphan| orphan.settle_receive());
        Ok(world.flush_messages(!pending.is_empty(), settle)?)
    }
}
