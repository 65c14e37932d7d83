//! Every algorithm that sends and receives, against the model.

use scoll::Collective::{self, *};
use scoll::tuned::{Algorithm, Plan};
use scoll::{Call, Order};

use crate::job::{Job, framework, with_rule};
use crate::model::{Brackets, Case, Floats, Integers, Matrices};
use crate::network::Links;

/// Every algorithm with its default parameters, and with small odd ones.
fn plans(collective: Collective) -> Vec<Plan> {
    let defaults = Algorithm::all(collective).iter().map(|algorithm| algorithm.with_defaults());
    let changed =
        defaults.clone().flat_map(|plan| [plan.with_fanout(3), plan.with_segment(50)]).flatten();
    defaults.chain(changed).collect()
}

/// Nothing, one element, and enough for the scratch memory to be filled several times.
fn cases(collective: Collective, size: usize) -> impl Iterator<Item = Case> {
    Case::all(size, &[0, 1, 1 + 2000 / (size + 2)])
        .into_iter()
        .filter(move |case| case.collective == collective)
}

#[test]
fn every_algorithm_at_1_to_33_ranks() {
    for &collective in Collective::ALL {
        for plan in plans(collective) {
            let (framework, name) = (with_rule(collective, plan, true), plan.to_string());
            for size in 1..=33 {
                let job =
                    Job { scratch_bytes: 1500, ..Job::new(&framework, size, Links::seeded(size)) };
                // One that cannot keep rank order must give way to one that can.
                job.check::<Matrices>(cases(collective, size), &name);
                match plan.algorithm().order(size) {
                    _ if !collective.is_reduction() => continue,
                    Order::Tree => job.check::<Brackets>(cases(collective, size), &name),
                    _ => job.check::<Integers>(cases(collective, size), &name),
                };
            }
        }
    }
}

#[test]
fn the_default_choice_keeps_the_same_bits() {
    for list in ["basic", "basic,tuned"] {
        let framework = framework(list);
        for size in (1..=9).chain([12, 16, 33, 70]) {
            let job =
                Job { scratch_bytes: 64 << 10, ..Job::new(&framework, size, Links::seeded(size)) };
            let lengths: &[usize] = if size <= 9 { &[0, 3, 300, 5000] } else { &[0, 3, 70] };
            job.check::<Floats>(Case::all(size, lengths), list);
            job.check::<Integers>(Case::all(size, lengths), list);
            job.check::<Brackets>(Case::all(size, &[2]), list);
        }
        for size in [4, 6] {
            let long = [Allreduce, Reduce, Bcast].map(|collective| Case::new(collective, 600_000));
            Job::new(&framework, size, Links::seeded(1)).check::<Floats>(long, list);
        }
    }
}

#[test]
fn a_tuning_rule_gives_way_where_it_would_change_the_bits() {
    for collective in Collective::ALL.iter().copied().filter(|collective| collective.is_reduction())
    {
        for plan in plans(collective) {
            let framework = with_rule(collective, plan, false);
            for size in 1..=9 {
                Job::new(&framework, size, Links::seeded(size))
                    .check::<Floats>(cases(collective, size), &plan.to_string());
            }
        }
    }
}

#[test]
fn every_collective_between_groups() {
    let framework = framework("");
    for (first, second) in [(1, 1), (1, 4), (4, 1), (2, 3), (5, 3), (4, 4), (40, 19)] {
        let links = Links::seeded(first);
        let job = Job {
            second_group: Some(first),
            scratch_bytes: 1024,
            ..Job::new(&framework, first + second, links)
        };
        let mut cases = Case::all(first, if first < 40 { &[0, 1, 90] } else { &[2] });
        cases.retain(|case| !case.in_place && !matches!(case.collective, Scan | Exscan));
        job.check::<Brackets>(cases.clone(), "between groups");
        job.check::<Matrices>(cases, "between groups");
    }
}

#[test]
fn no_barrier_lets_a_rank_out_before_all_are_in() {
    let framework = framework("");
    let forced =
        Vec::from_iter(plans(Barrier).into_iter().map(|plan| with_rule(Barrier, plan, true)));
    for size in 2..=17 {
        let within = forced.iter().map(|framework| Job::new(framework, size, Links::seeded(size)));
        let between =
            Job { second_group: Some(size / 2), ..Job::new(&framework, size, Links::seeded(size)) };
        for (job, late) in
            within.chain([between]).flat_map(|job| (0..size).map(move |late| (job, late)))
        {
            let calls = (0..size).map(|rank| (rank != late).then(Call::barrier));
            let results = job.with_teams(|teams, network| job.drive(teams, network, calls));
            let must_wait = |rank: &usize| {
                job.second_group.is_none_or(|first| (*rank < first) != (late < first))
            };
            assert!(
                (0..size).filter(must_wait).all(|rank| results[rank].is_none()),
                "{late} of {size} is late"
            );
        }
    }
}

#[test]
fn allreduce_bcast_and_barrier_at_16384_ranks() {
    let framework = framework("");
    for collective in [Allreduce, Bcast, Barrier] {
        let job = Job { scratch_bytes: 256, ..Job::new(&framework, 16384, Links::STEPS) };
        let report = job
            .check::<Matrices>([Case { root: 12345, ..Case::new(collective, 1) }], "16384 ranks");
        assert_eq!(report.time, 14, "{collective}");
    }
}

#[test]
fn the_link_model_shows_why_long_broadcasts_are_pipelined() {
    let time = |name| {
        let plan =
            Algorithm::find(Bcast, name).unwrap().with_defaults().with_segment(1000).unwrap();
        let links = Links { latency: 100, per_byte: 1, seed: None };
        Job::new(&with_rule(Bcast, plan, true), 8, links)
            .check::<Integers>([Case::new(Bcast, 50_000)], name)
            .time
    };
    // The last of 100 segments leaves the root, and then crosses six more links.
    assert_eq!(time("pipeline"), 100_000 + 100 + 6 * 1100);
    // The root sends everything three times.
    assert!(time("binomial") > 300_000);
}
