//! Chooses a core for each rank.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rustix::thread::CpuSet;

/// A CPU for each of `ranks` among those that this process may use, unless there are too few.
pub(super) fn one_each(ranks: usize) -> Result<Option<Vec<usize>>> {
    let allowed = rustix::thread::sched_getaffinity(None).context("reading the CPU affinity")?;
    let siblings = |cpu| {
        std::fs::read_to_string(format!(
            "/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        ))
    };
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    Ok(spread(cpus.map(|cpu| (cpu, siblings(cpu).unwrap_or_else(|_| cpu.to_string()))), ranks))
}

/// Takes one hardware thread of every core before a second of any. `cpus` names each one's core.
fn spread(cpus: impl Iterator<Item = (usize, String)>, ranks: usize) -> Option<Vec<usize>> {
    let mut seen = HashMap::new();
    let mut order: Vec<(usize, usize)> = cpus
        .map(|(cpu, core)| (*seen.entry(core).and_modify(|n| *n += 1).or_default(), cpu))
        .collect();
    order.sort_unstable();
    Some(order.get(..ranks)?.iter().map(|&(_, cpu)| cpu).collect())
}

#[test]
fn ranks_share_a_core_only_when_they_must() {
    let cpus = || {
        [(2, "a"), (3, "a"), (6, "b"), (7, "b")]
            .map(|(cpu, core)| (cpu, core.to_owned()))
            .into_iter()
    };
    assert_eq!(spread(cpus(), 2), Some(vec![2, 6]));
    assert_eq!(spread(cpus(), 4), Some(vec![2, 6, 3, 7]));
    assert_eq!(spread(cpus(), 5), None);
}
