//! `scoll tune`: measures every algorithm, and writes rules for those that beat the default.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use scoll_runtime::Config;
use scoll_runtime::scoll::tuned::{Algorithm, Plan, Rule};
use scoll_runtime::scoll::{CallFacts, Collective, Order, TeamFacts};
use scoll_runtime::settings::{parse_bytes, tuning};

use crate::bench::{self, Cell, Load, Work};

/// Each size stands for those within this factor of it.
const REACH: usize = 4;
const SIZES: [usize; 6] = [8, 128, 2 << 10, 32 << 10, 512 << 10, 8 << 20];
/// An algorithm must take at most this share of the default's time, so that noise writes no rule.
const MARGIN: f64 = 0.85;

/// Measures the algorithms on this machine, and writes a file for SCOLL_TUNING.
///
/// The file has a rule wherever an algorithm clearly beat the default, for this number of ranks
/// only. No rule changes the bits of a result.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    load: Load,
    /// The largest block to measure
    #[arg(long, value_parser = parse_bytes, default_value = "8MiB")]
    max_bytes: usize,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = "scoll-tuning.toml")]
    output: PathBuf,
}

/// One algorithm's time in one cell, as a share of the default's.
#[derive(Clone, Copy)]
struct Sample {
    cell: Cell,
    plan: Plan,
    share: f64,
}

/// The `index`th algorithm of a collective, if it can run on the team.
fn candidate(team: &TeamFacts, collective: Collective, index: usize) -> Option<Plan> {
    let algorithm = *Algorithm::all(collective).get(index)?;
    let mut call = CallFacts::new(collective, 0);
    call.element_size = size_of::<f32>();
    algorithm
        .with_defaults()
        .fitted(team, &call, Order::Any)
        .filter(|plan| plan.algorithm().name() == algorithm.name())
}

/// For each cell, the fastest algorithm. If that serves only exact operators, the fastest that
/// keeps the bits follows it. Neighbouring cells with the same winner share a rule.
fn rules(team: &TeamFacts, cells: &[Cell], samples: &[Sample]) -> Vec<Rule> {
    let winner = |cell, order| {
        let of_cell = samples.iter().filter(|sample| sample.cell == cell && sample.share <= MARGIN);
        let fit = of_cell.filter(|sample| sample.plan.algorithm().order(team.size) >= order);
        fit.min_by(|a, b| a.share.total_cmp(&b.share)).map(|sample| sample.plan)
    };
    let mut rules: Vec<Rule> = Vec::new();
    for for_all_operators in [false, true] {
        for &(collective, bytes) in cells {
            let Some(plan) = winner(
                (collective, bytes),
                if for_all_operators { Order::Tree } else { Order::Any },
            ) else {
                continue;
            };
            if for_all_operators != (plan.algorithm().order(team.size) == Order::Tree) {
                continue;
            }
            let sizes = if bytes <= SIZES[0] { 0 } else { bytes / REACH + 1 }..=bytes * REACH;
            match rules.last_mut() {
                Some(last)
                    if (last.collective, last.plan.algorithm().name(), last.bytes.end() + 1)
                        == (collective, plan.algorithm().name(), *sizes.start()) =>
                {
                    last.bytes = *last.bytes.start()..=*sizes.end();
                }
                _ => {
                    let mut rule = Rule::new(collective, plan);
                    (rule.ranks, rule.bytes, rule.shared_memory) =
                        (team.size..=team.size, sizes, Some(team.chunk_bytes.is_some()));
                    rules.push(rule);
                }
            }
        }
    }
    rules
}

pub(crate) fn main(Arguments { load, max_bytes, output }: &Arguments) -> Result<()> {
    ensure!(load.ranks >= 2, "one rank has no algorithms to choose from: use -n 2 or more");
    ensure!(*max_bytes >= SIZES[0], "--max-bytes must be at least {}", SIZES[0]);
    // Earlier rules must not colour the default's times. Naming an algorithm checks for `tuned`.
    let settings =
        Config::from_env().set("SCOLL_TUNING", "").set("SCOLL_ALGO", "barrier:linear").resolve()?;
    let team = settings.world_facts(load.ranks);
    crate::check_writable(output)?;

    // Ranks know no size for alltoallv that they could all choose by.
    let tunable = |collective: &Collective| {
        !Algorithm::all(*collective).is_empty() && *collective != Collective::Alltoallv
    };
    let collectives = Vec::from_iter(Collective::ALL.iter().copied().filter(tunable));
    let cells = bench::cells(
        &collectives,
        &Vec::from_iter(SIZES.into_iter().filter(|bytes| bytes <= max_bytes)),
    );
    // One job measures the n-th algorithm of every collective.
    let most =
        collectives.iter().map(|&collective| Algorithm::all(collective).len()).max().unwrap_or(0);
    let with_plan = |index| {
        Vec::from_iter(
            cells.iter().filter_map(|&cell| Some((cell, candidate(&team, cell.0, index)?))),
        )
    };
    let jobs = Vec::from_iter((0..most).map(with_plan).filter(|job| !job.is_empty()));

    let bar = bench::progress_bar(2 * cells.len() + jobs.iter().map(Vec::len).sum::<usize>())?;
    let measure = |cells: &[Cell], forced: String| {
        let environment = vec![("SCOLL_ALGO", forced), ("SCOLL_TUNING", String::new())];
        load.measure(cells, Work::default(), environment, &bar)
    };
    let (before, mut samples) = (measure(&cells, String::new())?, Vec::new());
    for job in jobs {
        let mut forced = Vec::from_iter(
            job.iter().map(|((collective, _), plan)| format!("{collective}:{plan}")),
        );
        forced.dedup();
        let times = measure(&Vec::from_iter(job.iter().map(|(cell, _)| *cell)), forced.join(","))?;
        samples.extend(job.into_iter().zip(times).map(|((cell, plan), share)| Sample {
            cell,
            plan,
            share,
        }));
    }
    // The machine may have changed pace meanwhile, so the default has two tries.
    for ((cell, before), after) in cells.iter().zip(before).zip(measure(&cells, String::new())?) {
        samples
            .iter_mut()
            .filter(|sample| sample.cell == *cell)
            .for_each(|sample| sample.share /= before.min(after));
    }
    bar.finish_and_clear();

    let rules = rules(&team, &cells, &samples);
    crate::write_file(output, &tuning::render(&rules))?;
    let (measured, kept, path) = (samples.len(), rules.len(), output.display());
    Ok(writeln!(
        std::io::stdout(),
        "{measured} measurements gave {kept} rules that beat the default; set SCOLL_TUNING to {path} to use them"
    )?)
}

#[test]
fn winners_become_rules_and_one_that_changes_bits_gets_a_stand_in() {
    let cells = bench::cells(&[Collective::Allreduce], &SIZES[..4]);
    let sample = |cell: usize, name, share| Sample {
        cell: cells[cell],
        plan: Algorithm::find(Collective::Allreduce, name).unwrap().with_defaults(),
        share,
    };
    let samples = [
        sample(0, "pairwise", 0.5),
        sample(1, "pairwise", 0.8),
        sample(1, "ring", 0.4),
        sample(2, "pairwise", 0.9),
        sample(3, "pairwise", 0.2),
    ];
    let rules = rules(&TeamFacts::new(0, 3, 4096), &cells, &samples);
    let found =
        Vec::from_iter(rules.iter().map(|rule| (rule.plan.algorithm().name(), rule.bytes.clone())));
    assert_eq!(found, [("ring", 33..=512), ("pairwise", 0..=512), ("pairwise", 8193..=131072)]);
}
