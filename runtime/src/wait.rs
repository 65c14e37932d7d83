//! What a rank does while it waits: it spins briefly, then yields its core, then sleeps. All along
//! it advances its other requests, which a peer may need before it can answer this one.

use std::time::{Duration, Instant};

use crate::health::{Inquiry, Journal, Subject};
use crate::oversubscribed::YIELD_FOR;
use crate::process::Process;
use crate::sync::BiasedLock;

/// Polls between two looks at the clock and at the other requests.
const POLLS_PER_LOOK: u32 = 16;
const SPIN_FOR: Duration = Duration::from_micros(30);
/// Among ranks that take turns on a CPU, a wait with fewer looks is short however long they took.
const FEW_LOOKS: u32 = 4;
/// Writers look for sleepers with no fence. So a rank that has armed its doorbell goes on polling
/// for this long, in which any store that came before such a look becomes visible.
const ARMING: Duration = Duration::from_micros(5);
/// It bounds how late an inquiry goes on, and the cost of a ring that is missed all the same.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A wait gets to the transfers of other threads, which may be busy computing, so often.
const HELP_EVERY: Duration = Duration::from_millis(1);
/// After so long a stall a rank takes in more unexpected messages than it has room for: if it is
/// blocked, and if it only tests, and so may be computing in between.
const ADMIT_AFTER: [Duration; 2] = [Duration::from_millis(15), Duration::from_millis(200)];

/// The state of one blocking wait.
pub(crate) struct Waiter<'p> {
    wait: Wait<'p>,
    /// Polls that are still to be made at full speed.
    spins: u32,
    stall: Option<Stall>,
}

/// What a team's fruitless tests and probes have in common, so that a loop of them is one wait.
pub(crate) struct Polling(BiasedLock<Option<Stall>>);

/// Who waits, and for what.
#[derive(Clone, Copy)]
struct Wait<'p> {
    process: &'p Process,
    /// The journal of the team on which it waits.
    journal: &'p Journal,
    subject: Subject<'p>,
    /// Whether the thread does nothing else until the wait is over.
    is_blocked: bool,
}

/// A time in which the rank has done nothing for its peers.
struct Stall {
    since: Instant,
    /// When the wait last got to other threads' transfers.
    helped: Instant,
    activity: u32,
    looks: u32,
    /// Whether the last thing that the rank did was to take in unexpected messages.
    follows_intake: bool,
    /// How long it had lasted when the doorbell was last armed.
    armed_after: Duration,
    inquiry: Option<Box<Inquiry>>,
}

impl Stall {
    /// Whether a peer may be held up by messages that this rank has no receive for.
    fn is_suspect(&self, waited: Duration) -> bool {
        self.follows_intake || waited >= if self.looks < FEW_LOOKS { YIELD_FOR } else { SPIN_FOR }
    }
}

impl Wait<'_> {
    /// Advances the rank's other work, and returns for how long nothing has moved.
    fn advance(&self, stall: &mut Option<Stall>) -> scoll::Result<Duration> {
        let Self { process, journal, subject, is_blocked } = *self;
        let (endpoint, now) = (&process.endpoint, Instant::now());
        let waited = stall.as_ref().map_or(Duration::ZERO, |stall| now - stall.since);
        if is_blocked {
            process.requests.progress_all()
        } else {
            process.requests.progress()
        }
        let unchanged =
            stall.as_ref().filter(|stall| stall.activity == endpoint.node.doorbell.activity());
        let takes_in = !is_blocked || unchanged.is_some_and(|stall| stall.is_suspect(waited));
        if let (Subject::Receive { from, .. }, true) = (subject, is_blocked && takes_in) {
            endpoint.messages.admit_from(from);
        }
        if unchanged.is_some() && waited >= ADMIT_AFTER[usize::from(!is_blocked)] {
            endpoint.messages.admit_more();
        }
        let mut helped = stall.as_ref().map_or(now, |stall| stall.helped);
        match subject {
            _ if now - helped >= HELP_EVERY => {
                helped = now;
                endpoint.serve();
            }
            _ if !takes_in => endpoint.messages.advance(),
            // Ranks that all send before they receive go on only as fast as they take in.
            Subject::Send { .. } if is_blocked => endpoint.serve(),
            _ => endpoint.serve_briefly(),
        }
        let activity = endpoint.node.doorbell.activity();
        let Some(stall) = stall.as_mut().filter(|stall| stall.activity == activity) else {
            if is_blocked && process.is_oversubscribed {
                crate::oversubscribed::count_wait(endpoint.node.index, now);
            }
            *stall = Some(Stall {
                since: now,
                helped,
                activity,
                looks: 0,
                follows_intake: takes_in,
                armed_after: Duration::ZERO,
                inquiry: None,
            });
            return Ok(Duration::ZERO);
        };
        (stall.looks, stall.helped) = (stall.looks.saturating_add(1), helped);
        if waited >= YIELD_FOR {
            endpoint.failures.check()?;
        }
        if waited >= Inquiry::BEGINS {
            let new = || Box::new(Inquiry::new(endpoint.clone(), activity));
            stall.inquiry.get_or_insert_with(new).pursue(journal, subject, waited, is_blocked)?;
        }
        Ok(waited)
    }
}

impl<'p> Waiter<'p> {
    #[inline(always)]
    pub(crate) fn new(process: &'p Process, journal: &'p Journal, subject: Subject<'p>) -> Self {
        let spins = if process.is_oversubscribed { 0 } else { POLLS_PER_LOOK };
        Self { wait: Wait { process, journal, subject, is_blocked: true }, spins, stall: None }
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

    #[inline(never)]
    fn look(&mut self) -> scoll::Result<()> {
        let (waited, process) = (self.wait.advance(&mut self.stall)?, self.wait.process);
        match &mut self.stall {
            _ if waited < SPIN_FOR && !process.is_oversubscribed => self.spins = POLLS_PER_LOOK,
            Some(stall) if waited >= YIELD_FOR => {
                if !process.endpoint.node.doorbell.arm() {
                    stall.armed_after = waited;
                } else if waited >= stall.armed_after + ARMING {
                    let until_inquiry = Inquiry::BEGINS.checked_sub(waited);
                    process.endpoint.sleep(until_inquiry.unwrap_or(waited.min(LONGEST_SLEEP)));
                }
            }
            _ => std::thread::yield_now(),
        }
        Ok(())
    }
}

impl Polling {
    pub(crate) fn new() -> Self {
        Self(BiasedLock::new(None))
    }

    /// Called after a test or a probe that found nothing. It advances the rank's other work, and
    /// lets other ranks have the CPU if they need it.
    pub(crate) fn idle(
        &self,
        process: &Process,
        journal: &Journal,
        subject: Subject<'_>,
    ) -> scoll::Result<()> {
        let wait = Wait { process, journal, subject, is_blocked: false };
        let advanced = match self.0.try_lock() {
            Some(mut stall) => wait.advance(&mut stall),
            None => wait.advance(&mut None),
        };
        if process.is_oversubscribed {
            std::thread::yield_now();
        }
        advanced.map(drop)
    }
}
