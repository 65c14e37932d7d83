//! Seeded random programs, on each path and across hosts.

use scoll_runtime::{Config, Result, Team};

use crate::programs::{self, Fault};
use crate::{on_hosts, paths};

/// Each way to run, with the host of each rank.
fn placements(seed: u64) -> impl Iterator<Item = (Config, Vec<usize>)> {
    let size = 2 + seed as usize / 7 % 4;
    let unequal = [0, 1, 0, 2, 1, 0][..size + 1].to_vec();
    paths().map(|config| (config, vec![0; size])).into_iter().chain([(Config::new(), unequal)])
}

fn run(world: Team, seed: u64, fault: Option<Fault>) -> Result<bool> {
    let has_stayed =
        programs::run(&world, seed, fault, || std::panic::resume_unwind(Box::new("on purpose")))?;
    if has_stayed { world.finalize().map(|()| true) } else { Ok(false) }
}

/// More can be asked for, as in `SEEDS=1000`.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(default, |seeds| seeds.parse().unwrap())
}

#[test]
fn random_programs_match_the_model() {
    for seed in seeds(10).map(|seed| 3 * seed) {
        for (config, hosts) in placements(seed) {
            let results = on_hosts(&config, &hosts, |world| run(world, seed, None));
            assert_eq!(results, vec![Some(Ok(true)); hosts.len()], "seed {seed} on {hosts:?}");
        }
    }
}

#[test]
fn one_random_fault_ends_in_the_right_error() {
    for seed in seeds(28) {
        for (path, (config, hosts)) in placements(seed).enumerate() {
            let fault = Fault::new(seed, hosts.len());
            let results = on_hosts(&config, &hosts, |world| run(world, seed, Some(fault)));
            let is_lost = |rank| {
                rank == fault.rank
                    && matches!(
                        fault.mistake,
                        programs::Mistake::Death | programs::Mistake::EarlyLeave
                    )
            };
            let errors = results.iter().enumerate().filter(|&(rank, _)| !is_lost(rank)).map(|(rank, result)| match result {
                Some(Err(error)) => format!("{error} (seed {seed}, path {path})"),
                _ => panic!("rank {rank} has {result:?} with {fault:?}, seed {seed}, path {path}: {results:#?}"),
            });
            fault.check(&Vec::from_iter(errors));
        }
    }
}
