//! What a rank does while it waits: it spins briefly, then yields its core, then sleeps. All along
//! it advances its other requests, which a peer may need before it can answer this one.

use std::time::{Duration, Instant};

use crate::health::{Inquiry, Journal, Subject};
use crate::process::Process;

/// Polls between two looks at the clock and at the other requests.
const POLLS_PER_LOOK: u32 = 16;
const SPIN_FOR: Duration = Duration::from_micros(30);
/// Among ranks that take turns, a wait that has had fewer is short however long they took.
const FEW_LOOKS: u32 = 4;
pub(crate) const YIELD_FOR: Duration = Duration::from_millis(2);
/// The first sleep bounds the cost of a missed ring, and the longest how late an inquiry goes on.
const FIRST_SLEEP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// The state of one wait.
pub(crate) struct Waiter<'p> {
    process: &'p Process,
    /// That of the team on which it waits.
    journal: &'p Journal,
    subject: Subject<'p>,
    /// Polls that are still to be made at full speed.
    spins: u32,
    quiet: Option<Quiet<'p>>,
}

/// A time in which the rank has done nothing for its peers.
struct Quiet<'p> {
    since: Instant,
    activity: u32,
    looks: u32,
    /// Whether the last thing that it did was to take in what nobody waited for.
    follows_intake: bool,
    sleep: Duration,
    inquiry: Option<Box<Inquiry<'p>>>,
}

impl Quiet<'_> {
    /// Whether a peer may be held up by messages that this rank has no receive for.
    fn is_suspect(&self, waited: Duration) -> bool {
        self.follows_intake || waited >= if self.looks < FEW_LOOKS { YIELD_FOR } else { SPIN_FOR }
    }
}

impl<'p> Waiter<'p> {
    #[inline(always)]
    pub(crate) fn new(process: &'p Process, journal: &'p Journal, subject: Subject<'p>) -> Self {
        let spins = if process.is_crowded { 0 } else { POLLS_PER_LOOK };
        Self { process, journal, subject, spins, quiet: None }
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

    /// Says that the wait is over, if the waiter is to be kept.
    #[inline]
    pub(crate) fn rest(&mut self) {
        self.quiet = None;
    }

    /// Called in place of [`idle`](Self::idle) by a program that only tests, and may do anything
    /// before it tests again.
    pub(crate) fn glance(&mut self) -> scoll::Result<()> {
        self.advance(false).map(drop)
    }

    /// Advances the rank's other work, and returns for how long nothing has moved.
    fn advance(&mut self, is_blocked: bool) -> scoll::Result<Duration> {
        let (station, now) = (&*self.process.station, Instant::now());
        let waited = self.quiet.as_ref().map_or(Duration::ZERO, |quiet| now - quiet.since);
        self.process.requests.progress();
        let unchanged =
            self.quiet.as_ref().filter(|quiet| quiet.activity == station.node.bell.activity());
        let takes_in = !is_blocked || unchanged.is_some_and(|quiet| quiet.is_suspect(waited));
        match self.subject {
            _ if !takes_in => station.messages.advance(),
            // Ranks that all send before they receive go on only as fast as they take in.
            Subject::Send { .. } if is_blocked => station.serve(),
            _ => station.serve_briefly(),
        }
        let activity = station.node.bell.activity();
        let Some(quiet) = self.quiet.as_mut().filter(|quiet| quiet.activity == activity) else {
            if is_blocked && self.process.is_crowded {
                crate::crowd::count_wait(station.node.index, now);
            }
            self.quiet = Some(Quiet {
                since: now,
                activity,
                looks: 0,
                follows_intake: takes_in,
                sleep: FIRST_SLEEP,
                inquiry: None,
            });
            return Ok(Duration::ZERO);
        };
        quiet.looks = quiet.looks.saturating_add(1);
        if waited >= YIELD_FOR {
            station.fates.check()?;
        }
        if waited >= Inquiry::BEGINS {
            let inquiry =
                quiet.inquiry.get_or_insert_with(|| Box::new(Inquiry::new(station, activity)));
            inquiry.pursue(self.journal, self.subject, waited, is_blocked)?;
        }
        Ok(waited)
    }

    #[inline(never)]
    fn look(&mut self) -> scoll::Result<()> {
        let (waited, station) = (self.advance(true)?, &self.process.station);
        match &mut self.quiet {
            _ if waited < SPIN_FOR && !self.process.is_crowded => self.spins = POLLS_PER_LOOK,
            Some(quiet) if waited >= YIELD_FOR && station.node.bell.arm() => {
                station.sleep(quiet.sleep);
                quiet.sleep = LONGEST_SLEEP.min(4 * quiet.sleep);
            }
            // Newly armed, it must poll once more, and may yet miss a ring.
            Some(quiet) if waited >= YIELD_FOR => quiet.sleep = FIRST_SLEEP,
            _ => std::thread::yield_now(),
        }
        Ok(())
    }
}
