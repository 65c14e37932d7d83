//! Spreads ranks that outnumber their CPUs, while they do little but wait for each other.
//!
//! A call then takes as long as the fullest CPU needs to give each of its ranks a turn, and the
//! scheduler is slow to move threads that keep yielding. So each rank has a CPU that it returns to.
//! It is not bound there, since ranks that compute unevenly need the scheduler's help.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// How long a wait yields its core before it sleeps.
pub(crate) const YIELD_FOR: Duration = Duration::from_millis(2);
/// No rank falls asleep even if going home doubles such a gap. To the scheduler all ranks then look
/// busy, so it knows no better place for them.
const LONGEST_GAP: Duration = YIELD_FOR.checked_div(2).unwrap();
/// A short burst of calls between times of computing is not worth a move.
const SHORTEST_RUN: Duration = Duration::from_millis(2);

thread_local! {
    static RUN: Cell<Option<Run>> = const { Cell::new(None) };
}

/// Waits of one thread that follow each other closely.
#[derive(Clone, Copy)]
struct Run {
    first: Instant,
    last: Instant,
}

impl Run {
    /// The run after one more wait, and whether the rank is due to go home.
    fn with_wait(run: Option<Self>, now: Instant) -> (Self, bool) {
        let first = run.filter(|run| now - run.last < LONGEST_GAP).map_or(now, |run| run.first);
        let is_due = now - first >= SHORTEST_RUN;
        (Self { first: if is_due { now } else { first }, last: now }, is_due)
    }
}

/// Counts a wait of the rank with this index on its host.
pub(crate) fn count_wait(index: usize, now: Instant) {
    let (run, is_due) = Run::with_wait(RUN.get(), now);
    RUN.set(Some(run));
    if is_due {
        // Only speed depends on it.
        _ = return_home(index);
    }
}

/// Neighbours in rank order get different CPUs, since one of them often waits for the other.
fn return_home(index: usize) -> rustix::io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let home = cpus.nth(index % allowed.count().max(1) as usize);
    if let Some(home) = home.filter(|&home| home != sched_getcpu()) {
        let mut only = CpuSet::new();
        only.set(home);
        sched_setaffinity(None, &only)?;
        sched_setaffinity(None, &allowed)?;
    }
    Ok(())
}

#[test]
fn a_rank_that_keeps_waiting_goes_to_its_cpu_and_stays_free_to_leave() {
    let (allowed, mut now) = (crate::cpus::allowed().unwrap(), Instant::now());
    for index in 0..4 {
        // The scheduler may take it away again at once.
        let gets_there = (0..100).any(|_| {
            for _ in 0..5 {
                now += SHORTEST_RUN / 4;
                count_wait(index, now);
            }
            sched_getcpu() == allowed[index % allowed.len()]
        });
        assert!(gets_there, "rank {index}");
        assert_eq!(crate::cpus::allowed().unwrap(), allowed);
    }
}

#[test]
fn only_a_long_run_of_close_waits_sends_a_rank_home() {
    let due_among = |micros: &[u64]| {
        let (start, mut run) = (Instant::now(), None);
        let is_due = |&micros: &u64| {
            let (next, is_due) = Run::with_wait(run, start + Duration::from_micros(micros));
            run = Some(next);
            is_due
        };
        micros.iter().copied().filter(is_due).collect::<Vec<_>>()
    };
    assert_eq!(due_among(&[0, 900, 1800, 2700, 3600, 4500, 5400]), [2700, 5400]);
    assert_eq!(due_among(&[0, 10, 900, 1800, 2900, 2910, 3900, 5000, 6100]), [0; 0]);
}
