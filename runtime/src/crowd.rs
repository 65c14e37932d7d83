//! Spreads ranks that outnumber their CPUs, while they do little but wait for each other.
//!
//! A call then takes as long as the fullest CPU needs to give each of its ranks a turn, and the
//! scheduler is slow to move threads that keep yielding. So each rank has a CPU that it returns to.
//! It is not bound there, since ranks that compute unevenly need the scheduler's help.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// So many waits within so long a time leave little of it for computing.
const WAITS: u32 = 64;
const PERIOD: Duration = Duration::from_millis(20);

thread_local! {
    /// When this thread began to count its waits, and their number.
    static COUNT: Cell<Option<(Instant, u32)>> = const { Cell::new(None) };
}

/// Counts a wait of the rank with this index on its host.
pub(crate) fn count_wait(index: usize, now: Instant) {
    let (since, waits) = COUNT.get().unwrap_or((now, 0));
    COUNT.set((waits < WAITS).then_some((since, waits + 1)));
    if waits == WAITS && now - since < PERIOD {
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
    let (allowed, now) = (crate::cpus::allowed().unwrap(), Instant::now());
    for index in 0..4 {
        // The scheduler may take it away again at once.
        let gets_there = (0..100).any(|_| {
            (0..=WAITS).for_each(|_| count_wait(index, now));
            sched_getcpu() == allowed[index % allowed.len()]
        });
        assert!(gets_there, "rank {index}");
        assert_eq!(crate::cpus::allowed().unwrap(), allowed);
    }
}
