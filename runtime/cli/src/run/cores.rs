//! Chooses a core for each rank.

use std::collections::HashMap;

use anyhow::{Context, Result};
use scoll_runtime::cpus::{self, Domain};

/// A CPU's node, cache and core, each named by its first CPU, and then the CPU itself.
type Position = [usize; 4];

/// A CPU for each of `ranks` among those that this process may use, unless there are too few.
pub(super) fn one_each(ranks: usize) -> Result<Option<Vec<usize>>> {
    let allowed = cpus::allowed().context("reading the CPU affinity")?;
    let mut firsts: [HashMap<usize, usize>; 3] = Default::default();
    let position = |cpu| {
        let mut position = [0, 0, cpu, cpu];
        for (level, domain) in [Domain::Node, Domain::Cache, Domain::Core].into_iter().enumerate() {
            if !firsts[level].contains_key(&cpu) {
                let sharers = domain.sharers(cpu).unwrap_or_default();
                firsts[level].extend(sharers.iter().map(|&sharer| (sharer, sharers[0])));
            }
            position[level] = *firsts[level].get(&cpu).unwrap_or(&position[level]);
        }
        position
    };
    Ok(spread(allowed.into_iter().map(position), ranks))
}

/// Takes one hardware thread of every core before a second of any. Neighbouring ranks get CPUs that
/// are close, since they are the first to meet in a reduction.
fn spread(cpus: impl Iterator<Item = Position>, ranks: usize) -> Option<Vec<usize>> {
    let mut seen = HashMap::new();
    let mut order: Vec<(usize, Position)> = cpus
        .map(|cpu @ [.., core, _]| (*seen.entry(core).and_modify(|n| *n += 1).or_default(), cpu))
        .collect();
    order.sort_unstable();
    let chosen = order.get_mut(..ranks)?;
    chosen.sort_unstable_by_key(|&(_, position)| position);
    Some(chosen.iter().map(|&(_, [.., cpu])| cpu).collect())
}

#[test]
fn ranks_fill_a_node_first_and_share_a_core_only_when_they_must() {
    // Two sockets whose numbers alternate, each with two cores of two threads.
    let cpus = || (0..8).map(|cpu| [cpu % 2, cpu % 2, cpu % 4, cpu]);
    assert_eq!(spread(cpus(), 2), Some(vec![0, 2]));
    assert_eq!(spread(cpus(), 4), Some(vec![0, 2, 1, 3]));
    assert_eq!(spread(cpus(), 8), Some(vec![0, 4, 2, 6, 1, 5, 3, 7]));
    assert_eq!(spread(cpus(), 9), None);
}
