//! Teams, and the blocking collectives.

mod assemble;
mod create;
mod derive;
mod failure;
mod finalize;
mod nonblocking;
mod operation;
mod owned;
mod persistent;
mod placement;
mod point_to_point;
pub mod raw;
mod transfers;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use assemble::{Core, Parts};
pub use nonblocking::{Request, Scope};
pub use owned::{Failed, OwnedRequest};
pub use persistent::{InFlight, Persistent};
use scoll::kernels::{ExactSum, Operator, Pod, Sum};
use scoll::{Call, Root};
pub use transfers::Received;

use crate::health::{Alarms, Journal, Subject};
use crate::process::Process;
use crate::requests::{Memory, TeamCalls};
use crate::sync::lock;
use crate::wait::Waiter;
use crate::{Error, Result, Traffic};

/// Ranks that make collective calls together. Dropping it frees it, without waiting for them.
///
/// All members make the same collective calls in the same order; [`Call`] has the details. A call
/// returns when this rank's buffers are free again, which does not mean that others have finished.
/// A team can move to another thread, and different teams can be used by different threads at once.
pub struct Team {
    core: Core,
    alarms: Alarms,
    mailbox: transfers::Mailbox,
    calls: TeamCalls,
}

// SAFETY: what it points to is shared memory, or belongs to the process, which is `Sync`. It is
// not `Sync` itself, so one thread at a time starts calls on it.
#[allow(unsafe_code)]
unsafe impl Send for Team {}

static_assertions::assert_impl_all!(Process: Send, Sync);
static_assertions::assert_not_impl_any!(Team: Sync);

macro_rules! blocking_methods {
    ($a:lifetime; $(
        $(#[$doc:meta])* $name:ident $(<$t:ident>)? ($($argument:ident: $type:ty),*)
            = $collective:ident($($buffer:ident)?) $($setter:ident($value:ident))*;
    )*) => {
        /// The blocking collectives.
        #[allow(clippy::extra_unused_lifetimes, reason = "the barrier borrows nothing")]
        impl Team {$(
            $(#[$doc])*
            pub fn $name<$a $(, $t: Pod)?>(&self, $($argument: $type),*) -> Result<()> {
                self.run(Call::$name($($argument),*))
            }
        )*}
    };
}

scoll::typed_collectives!(blocking_methods);

impl Team {
    #[inline(always)]
    fn inner(&self) -> &scoll::Team<'_> {
        self.core.borrow_dependent()
    }

    #[inline(always)]
    pub(crate) fn process(&self) -> &Arc<Process> {
        &self.parts().process
    }

    #[inline(always)]
    fn parts(&self) -> &Parts {
        self.core.borrow_owner().borrow_owner()
    }

    #[inline(always)]
    pub(crate) fn journal(&self) -> &Journal {
        &self.parts().journal
    }

    /// Fails the team if a rank is gone that its next collective needs.
    #[inline(always)]
    fn heed(&self) -> Result<()> {
        if self.alarms.are_quiet() {
            return Ok(());
        }
        let next = self.inner().next_sequence();
        let verdict = self.process().endpoint.health().heed(&self.alarms, self.journal(), next);
        verdict.map_err(|error| self.trace(self.inner().fail(error)))
    }

    /// The cause of a collective's error.
    #[cold]
    fn trace(&self, error: scoll::Error) -> Error {
        match self.inner().failure() {
            Some(first) if first == error => {
                self.process().endpoint.health().trace_failure(self.journal(), error)
            }
            _ => error.into(),
        }
    }

    /// The caller's rank in its group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.inner().spec().rank
    }

    /// The number of ranks in the caller's group.
    #[inline]
    pub fn size(&self) -> usize {
        self.inner().spec().group.size()
    }

    /// The number of ranks in the other group, if the team is [between groups](Self::split_between).
    pub fn remote_size(&self) -> Option<usize> {
        self.inner().spec().remote.map(|remote| remote.size())
    }

    /// The host of the member `rank`. The job's hosts are numbered in the order of their lowest ranks.
    ///
    /// # Panics
    /// If `rank` is not below [`size`](Self::size).
    pub fn host_of(&self, rank: usize) -> usize {
        self.process().hosts[self.inner().spec().group.address(rank)] as usize
    }

    /// What this rank has sent so far, on all its teams.
    pub fn traffic(&self) -> Traffic {
        self.process().messages().traffic()
    }

    /// The kernels that its reductions use.
    #[inline]
    pub fn kernels(&self) -> &scoll::kernels::Kernels {
        self.process().settings().framework().kernels()
    }

    /// Makes any call, and returns when this rank's part is done.
    #[inline(always)]
    pub fn run(&self, call: Call<'_>) -> Result<()> {
        let _not_nested = self.calls.enter()?;
        self.heed()?;
        if self.calls.may_have_backlog() {
            self.wait_behind(|| self.process().requests.advance_backlog(&self.calls))?;
        }
        self.advance_in_flight();
        // Most short calls never get as far as waiting.
        let mut waiter = None;
        let idle = move || {
            let new = || Waiter::new(self.process(), self.journal(), Subject::Latest);
            waiter.get_or_insert_with(new).idle()
        };
        let mut memory = Memory::of_thread(self.inner().spec().scratch_bytes);
        self.inner().run(call, memory.workspace(), idle).map_err(|error| self.trace(error))
    }

    /// Adds up the terms of all ranks exactly. [`value`](ExactSum::value) then rounds once, so the
    /// bits do not depend on the number of ranks or on which rank had which term.
    ///
    /// ```
    /// # scoll_runtime::threads(3, |world| {
    /// let (x, y) = ([1e16, 1.0, -1e16], [1.0, 0.5, 1.0]);
    /// let dot = world.exact_sum::<f64>(x.iter().zip(y).map(|(x, y)| x * y))?.value();
    /// assert_eq!(dot, 0.5 * world.size() as f64);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn exact_sum<T>(&self, terms: impl IntoIterator<Item = T>) -> Result<ExactSum<T>>
    where
        ExactSum<T>: FromIterator<T>,
    {
        let mut sum: ExactSum<T> = terms.into_iter().collect();
        sum.merge_with(|words| self.allreduce(words, Sum))?;
        Ok(sum)
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        let process = self.process();
        // Peers must hear of a panic before they hear that the team is freed.
        if std::thread::panicking() {
            process.depart();
        } else {
            self.finish_owned();
        }
        process.requests.remove_team(&self.calls);
        lock(&process.endpoint.monitor.journals).close(self.journal());
        if process.live_teams.load(Relaxed) == 1 && process.sessions.load(Relaxed) == 0 {
            process.depart();
        }
    }
}

impl std::fmt::Debug for Team {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Team");
        fields
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("remote_size", &self.remote_size())
            .finish()
    }
}
