//! Holds each algorithm to the steps, bytes and order that the manual states for it.

use std::collections::BTreeMap;

use scoll::tuned::Algorithm;
use scoll::{CallFacts, Collective, Order, TeamFacts};

use crate::job::{Job, with_rule};
use crate::model::{Case, Integers, Matrices};
use crate::network::Links;

const MANUAL: &str = include_str!("../../../docs/algorithms.md");

/// The steps, bytes and order in the row of an algorithm.
fn stated(collective: Collective, algorithm: &Algorithm) -> [&'static str; 3] {
    let rows = MANUAL
        .lines()
        .map(|line| Vec::from_iter(line.split('|').map(|cell| cell.trim().trim_matches('`'))));
    let names = |cell: &str, name| cell.split(", ").any(|one| one.trim_matches('`') == name);
    let mut rows = rows.filter(|row| {
        row.len() > 6 && names(row[1], collective.name()) && row[2] == algorithm.name()
    });
    let row =
        rows.next().unwrap_or_else(|| panic!("the manual lacks {collective} {}", algorithm.name()));
    [row[3], row[4], row[5]]
}

fn evaluate(formula: &str, ranks: usize, bytes: usize) -> f64 {
    let (p, log) = (ranks as f64, (ranks as f64).log2());
    let quaternary = (log / 2.0).ceil();
    let values = [
        ("p", p),
        ("n", bytes as f64),
        ("L", log.ceil()),
        ("K", log.floor()),
        ("X", log.ceil() - log.floor()),
        ("Q", quaternary),
    ];
    fasteval::ez_eval(formula, &mut BTreeMap::from(values))
        .unwrap_or_else(|error| panic!("{formula}: {error}"))
}

/// Checks one size, and says whether the stated steps and bytes were reached.
fn check(collective: Collective, algorithm: &'static Algorithm, size: usize) -> Option<[bool; 2]> {
    let [steps, bytes, order] = stated(collective, algorithm);
    let stated_order = match order {
        "any" => Order::Any,
        "rank" if size > 2 => Order::Rank,
        "tree if p = 2^k, else rank" if !size.is_power_of_two() => Order::Rank,
        _ => Order::Tree,
    };
    assert_eq!(
        (algorithm.order(size), order.is_empty()),
        (stated_order, !collective.is_reduction()),
        "{}",
        algorithm.name()
    );

    // Lengths that divide evenly, and scratch memory that takes them in one piece.
    let divided =
        matches!(collective, Collective::Allreduce | Collective::Reduce | Collective::Bcast);
    let (len, scratch_bytes) = (
        if divided { 2 * size } else { 1 },
        if divided && size <= 33 { 64 * size * size } else { 128 * size },
    );
    let mut call = CallFacts::new(collective, 0);
    call.swaps_in_place = algorithm.name() == "swap";
    let plan = algorithm.with_defaults().fitted(
        &TeamFacts::new(0, size, scratch_bytes),
        &call,
        Order::Any,
    )?;
    if plan.algorithm().name() != algorithm.name() {
        return None;
    }
    let framework = with_rule(collective, plan, true);
    let job = Job { scratch_bytes, ..Job::new(&framework, size, Links::STEPS) };
    let case = Case {
        root: size / 2,
        even: true,
        in_place: call.swaps_in_place,
        ..Case::new(collective, len)
    };
    let (report, block) = match stated_order {
        Order::Any => (job.check::<Integers>([case], algorithm.name()), 2 * len),
        _ => (job.check::<Matrices>([case], algorithm.name()), 12 * len),
    };
    Some([(steps, report.time as f64), (bytes, report.most_bytes as f64)].map(
        |(formula, found)| {
            let bound = evaluate(formula, size, block);
            assert!(
                found <= bound + 1e-6,
                "{collective} {} on {size} ranks: {found} is above {formula} = {bound}",
                algorithm.name()
            );
            found >= bound - 1e-6
        },
    ))
}

fn algorithms() -> impl Iterator<Item = (Collective, &'static Algorithm)> {
    Collective::ALL.iter().flat_map(|&collective| {
        Algorithm::all(collective).iter().map(move |&algorithm| (collective, algorithm))
    })
}

#[test]
fn stated_costs_hold_at_2_to_33_ranks_and_are_reached() {
    let loose = algorithms().filter(|&(collective, algorithm)| {
        let reached = Vec::from_iter(
            (2..=33).filter_map(|size| Some((size, check(collective, algorithm, size)?))),
        );
        let telling = || reached.iter().filter(|(size, _)| *size >= 8 || reached.len() == 1);
        !(0..2).all(|column| telling().any(|(_, tight)| tight[column]))
    });
    let loose = Vec::from_iter(loose.map(|(collective, algorithm)| (collective, algorithm.name())));
    assert_eq!(loose, [], "their stated costs are too high");
}

#[test]
fn the_logarithmic_algorithms_at_1000_ranks() {
    let is_logarithmic = |&(collective, algorithm): &(_, _)| {
        let steps = stated(collective, algorithm)[0];
        steps.contains(['L', 'K', 'Q']) && !steps.contains('p')
    };
    // It would need p * p * n bytes of scratch memory to run in one piece.
    let fits = |(_, algorithm): &(_, &Algorithm)| algorithm.name() != "allgather_reduce";
    let checked = algorithms()
        .filter(is_logarithmic)
        .filter(fits)
        .filter_map(|(collective, algorithm)| check(collective, algorithm, 1000));
    assert!(checked.count() >= 30);
    let plan = Algorithm::find(Collective::Allreduce, "allgather_reduce").unwrap().with_defaults();
    let framework = with_rule(Collective::Allreduce, plan, true);
    let job = Job { scratch_bytes: 64 << 10, ..Job::new(&framework, 1000, Links::STEPS) };
    let report = job.check::<Matrices>([Case::new(Collective::Allreduce, 1)], "allgather_reduce");
    assert_eq!((report.time, report.most_bytes), (10, 999 * 12));
}
