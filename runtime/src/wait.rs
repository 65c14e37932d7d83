//! What a rank does while it waits: it spins briefly, then yields its core, then sleeps. All along
//! it advances its other requests, which a peer may need before it can answer this one.

use std::task::Poll;
use std::time::{Duration, Instant};

use crate::process::Process;

/// Polls between two looks at the clock and at the other requests.
const POLLS_PER_LOOK: u32 = 16;
const SPIN_FOR: Duration = Duration::from_micros(30);
const YIELD_FOR: Duration = Duration::from_millis(2);
/// The first sleep bounds the cost of a missed ring, and the longest how late a death is seen.
const FIRST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// The state of one wait.
pub(crate) struct Waiter<'p> {
    process: &'p Process,
    /// Polls that are still to be made at full speed.
    spins: u32,
    quiet: Option<Quiet>,
}

/// A time in which the rank has done nothing for its peers.
struct Quiet {
    since: Instant,
    activity: u32,
    sleep: Duration,
}

impl<'p> Waiter<'p> {
    #[inline(always)]
    pub(crate) fn new(process: &'p Process) -> Self {
        Self { process, spins: if process.is_crowded() { 0 } else { POLLS_PER_LOOK }, quiet: None }
    }

    /// Called after each poll that found nothing to do.
    #[inline(always)]
    pub(crate) fn idle(&mut self) -> scoll::Result<()> {
        if self.spins == 0 {
            return self.look();
        }
        self.spins -= 1;
        Ok(())
    }

    /// Polls until there is a result.
    pub(crate) fn until<T>(
        mut self,
        mut poll: impl FnMut() -> Poll<scoll::Result<T>>,
    ) -> scoll::Result<T> {
        loop {
            if let Poll::Ready(result) = poll() {
                return result;
            }
            self.idle()?;
        }
    }

    #[inline(never)]
    fn look(&mut self) -> scoll::Result<()> {
        let (process, now) = (self.process, Instant::now());
        let waited = self.quiet.as_ref().map_or(Duration::ZERO, |quiet| now - quiet.since);
        process.requests.progress();
        process.messages.progress(waited >= SPIN_FOR);

        let activity = process.bell.activity();
        let Some(quiet) = self.quiet.as_mut().filter(|quiet| quiet.activity == activity) else {
            self.quiet = Some(Quiet { since: now, activity, sleep: FIRST_SLEEP });
            self.pause(Duration::ZERO);
            return Ok(());
        };
        if waited < YIELD_FOR {
            self.pause(waited);
        } else if !process.bell.arm() {
            quiet.sleep = FIRST_SLEEP;
        } else {
            if quiet.sleep == LONGEST_SLEEP {
                process.check_peers()?;
            }
            process.bell.sleep(quiet.sleep);
            quiet.sleep = LONGEST_SLEEP.min(4 * quiet.sleep);
        }
        Ok(())
    }

    fn pause(&mut self, waited: Duration) {
        if waited < SPIN_FOR && !self.process.is_crowded() {
            self.spins = POLLS_PER_LOOK;
        } else {
            std::thread::yield_now();
        }
    }
}
