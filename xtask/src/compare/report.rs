//! The results as text and as Markdown.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{Cell, Samples};

pub(super) struct Outcome {
    pub(super) row: &'static str,
    pub(super) bytes: u64,
    /// Microseconds per call, scoll's first.
    times: Vec<f64>,
}

pub(super) struct Report {
    /// scoll's first.
    pub(super) names: Vec<String>,
    pub(super) outcomes: Vec<Outcome>,
    pub(super) conditions: String,
    left_out: usize,
}

impl Outcome {
    /// How many times longer the fastest peer took.
    pub(super) fn ratio(&self) -> f64 {
        self.times[1..].iter().copied().fold(f64::INFINITY, f64::min) / self.times[0]
    }
}

/// The geometric mean of the ratios.
pub(super) fn mean(outcomes: &[Outcome]) -> f64 {
    (outcomes.iter().map(|outcome| outcome.ratio().ln()).sum::<f64>() / outcomes.len() as f64).exp()
}

pub(super) fn size(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() / 10).min(3) };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power as usize])
}

/// At least three digits.
fn time(microseconds: f64) -> String {
    let decimals = (2.0 - microseconds.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{microseconds:.decimals$}")
}

impl Report {
    pub(super) fn new(
        names: &[&str],
        cells: &[Cell],
        samples: &Samples,
        mut conditions: String,
    ) -> Result<Self> {
        let distance = samples.common_distance();
        let outcome = |(index, &Cell { row, bytes, .. }): (usize, &Cell)| {
            Some(Outcome { row, bytes, times: samples.times(index, distance)? })
        };
        let outcomes = Vec::from_iter(cells.iter().enumerate().filter_map(outcome));
        ensure!(
            !outcomes.is_empty(),
            "the cores were never at one distance for all libraries: run it again"
        );
        if distance > 0.0 {
            conditions += &format!(", cores {:.0} ns apart", samples.typical(distance));
        }
        let (names, left_out) =
            (names.iter().map(|&name| name.into()).collect(), cells.len() - outcomes.len());
        Ok(Self { names, outcomes, conditions, left_out })
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &[Outcome]> {
        self.outcomes.chunk_by(|a, b| a.row == b.row)
    }

    pub(super) fn sizes(&self) -> Vec<u64> {
        let sizes = self.outcomes.iter().map(|outcome| outcome.bytes).filter(|&bytes| bytes > 0);
        BTreeSet::from_iter(sizes).into_iter().collect()
    }

    fn summary(&self) -> String {
        let mut text = format!("{}: geometric mean {:.2}x", self.conditions, mean(&self.outcomes));
        if let Some(worst) = self.outcomes.iter().min_by(|a, b| a.ratio().total_cmp(&b.ratio())) {
            text +=
                &format!(", worst {:.2}x ({}, {})", worst.ratio(), worst.row, size(worst.bytes));
        }
        if self.left_out > 0 {
            text += &format!("; the cores moved too often to compare {} more cells", self.left_out);
        }
        text + "\n"
    }

    pub(super) fn text(&self) -> String {
        let width = self.names.iter().map(|name| name.chars().count() + 2).fold(10, usize::max);
        let line = |row: &str, bytes: &str, times: &[String], ratio: &str| {
            let times = String::from_iter(times.iter().map(|time| format!("{time:>width$}")));
            format!("{row:<21}{bytes:>10}{times}{ratio:>9}\n")
        };
        let mut text = line("microseconds", "bytes", &self.names, "ratio");
        for outcome in &self.outcomes {
            let times = Vec::from_iter(outcome.times.iter().copied().map(time));
            text += &line(
                outcome.row,
                &outcome.bytes.to_string(),
                &times,
                &format!("{:.2}x", outcome.ratio()),
            );
        }
        text + &self.summary()
    }

    /// A cell has scoll's time and the ratio. A barrier stands in the first column.
    pub(super) fn markdown(&self) -> String {
        let sizes = Some(self.sizes()).filter(|sizes| !sizes.is_empty()).unwrap_or(vec![0]);
        let mut text = String::from("| Block |");
        text.extend(sizes.iter().map(|&bytes| format!(" {} |", size(bytes))));
        text += &format!("\n|{}\n", "---|".repeat(1 + sizes.len()));
        for row in self.rows() {
            text += &format!("| {} |", row[0].row);
            for &bytes in &sizes {
                text += &match row.iter().find(|outcome| outcome.bytes.max(sizes[0]) == bytes) {
                    Some(outcome) => {
                        format!(" {} ({:.2}x) |", time(outcome.times[0]), outcome.ratio())
                    }
                    None => " |".into(),
                };
            }
            text += "\n";
        }
        text + "\n" + &self.summary()
    }
}

#[test]
fn ratios_are_to_the_fastest_peer_of_each_cell() {
    let outcome = |row, bytes, times: [f64; 3]| Outcome { row, bytes, times: times.into() };
    let outcomes = vec![
        outcome("barrier", 0, [0.25, 1.0, 3.0]),
        outcome("bcast", 3000, [12.0, 9.0, 6.0]),
        outcome("bcast", 1 << 20, [1500.0, 6000.0, 7000.0]),
    ];
    let names = ["scoll", "a", "b"].map(String::from).into();
    let report = Report { names, outcomes, conditions: "2 ranks".into(), left_out: 0 };
    let expected = "| Block | 3000 B | 1 MiB |
|---|---|---|
| barrier | 0.250 (4.00x) | |
| bcast | 12.0 (0.50x) | 1500 (4.00x) |

2 ranks: geometric mean 2.00x, worst 0.50x (bcast, 3000 B)
";
    assert_eq!(report.markdown(), expected);
    let words =
        report.text().lines().nth(2).map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    assert_eq!(words.as_deref(), Some("bcast 3000 12.0 9.00 6.00 0.50x"));
}
