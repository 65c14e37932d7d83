//! The batches that were timed, and which of them may be compared.
//!
//! The host of a virtual machine moves its cores, and with them every time severalfold. So only
//! batches count that began and ended with the cores at one distance, the same for all libraries.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

/// Distances within this factor of each other are the same.
const TOLERANCE: f64 = 1.5;
/// A time is the median of at least this many batches.
const ENOUGH: usize = 5;

#[derive(Clone, Copy)]
struct Batch {
    microseconds: f64,
    /// In nanoseconds, before and after; 0 if they were not measured.
    distances: [f64; 2],
}

impl Batch {
    fn is_at(&self, distance: f64) -> bool {
        self.distances.iter().all(|it| (distance / TOLERANCE..=distance * TOLERANCE).contains(it))
    }
}

/// By cell, and then by library.
pub(super) struct Samples(Vec<Vec<Vec<Batch>>>);

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

impl Samples {
    pub(super) fn new(cells: usize, libraries: usize) -> Self {
        Self(vec![vec![Vec::new(); libraries]; cells])
    }

    /// Takes in the output of a job that was given `cells`. A library may print lines of its own.
    pub(super) fn add(&mut self, library: usize, cells: &[usize], output: &str) -> Result<()> {
        let mut seen = BTreeSet::new();
        for line in output.lines().filter_map(|line| line.strip_prefix("batch ")) {
            let parse = || {
                let (index, rest) = line.split_once(' ')?;
                let numbers = rest.split(' ').map(|word| word.parse().ok());
                let [microseconds, before, after] =
                    numbers.collect::<Option<Vec<f64>>>()?.try_into().ok()?;
                Some((
                    *cells.get(index.parse::<usize>().ok()?)?,
                    Batch { microseconds, distances: [before, after] },
                ))
            };
            let (cell, batch) =
                parse().with_context(|| format!("cannot read the batch {line:?}"))?;
            seen.insert(cell);
            self.0[cell][library].push(batch);
        }
        ensure!(seen.len() == cells.len(), "it timed {} of {} cells", seen.len(), cells.len());
        Ok(())
    }

    pub(super) fn time(&self, cell: usize, library: usize, distance: f64) -> Option<f64> {
        let batches = self.0[cell][library].iter().filter(|batch| batch.is_at(distance));
        let times = Vec::from_iter(batches.map(|batch| batch.microseconds));
        if times.len() < ENOUGH { None } else { median(times) }
    }

    /// Each library's time, if all have one.
    pub(super) fn times(&self, cell: usize, distance: f64) -> Option<Vec<f64>> {
        (0..self.0[cell].len()).map(|library| self.time(cell, library, distance)).collect()
    }

    /// The distance at which the most cells can be compared, and then the most batches lie.
    pub(super) fn common_distance(&self) -> f64 {
        let batches = || self.0.iter().flatten().flatten();
        let near = |distance| batches().filter(move |batch| batch.is_at(distance));
        let complete =
            |distance| (0..self.0.len()).filter_map(|cell| self.times(cell, distance)).count();
        let candidates = BTreeSet::from_iter(batches().map(|batch| batch.distances[0] as u32));
        let best = candidates
            .into_iter()
            .map(f64::from)
            .max_by_key(|&it| (complete(it), near(it).count()));
        best.unwrap_or(0.0)
    }

    /// The median of the distances that count as `distance`.
    pub(super) fn typical(&self, distance: f64) -> f64 {
        let near = self.0.iter().flatten().flatten().filter(|batch| batch.is_at(distance));
        median(near.map(|batch| batch.distances[0]).collect()).unwrap_or(0.0)
    }
}

#[test]
fn only_batches_at_a_distance_that_all_libraries_had_are_compared() -> Result<()> {
    let mut samples = Samples::new(2, 2);
    let far = |times: &[u32]| {
        String::from_iter(times.iter().map(|time| format!("batch 0 {time} 220 210\n")))
    };
    samples.add(0, &[1], &("batch 0 1 40 41\n".repeat(30) + &far(&[5, 9, 4, 6, 7, 8])))?;
    samples.add(1, &[1], &format!("a warning\nbatch 0 1 220 40\n{}", far(&[10, 30, 20, 40])))?;
    assert_eq!(samples.times(1, samples.common_distance()), None);
    samples.add(1, &[1], &far(&[50]))?;
    let distance = samples.common_distance();
    assert_eq!(
        (samples.typical(distance), samples.times(1, distance)),
        (220.0, Some(vec![6.5, 30.0]))
    );
    assert_eq!(samples.times(0, distance), None);

    for output in ["", "batch 0 1 2", "batch 1 1 2 3", "batch 0 x 2 3"] {
        assert!(samples.add(0, &[0], output).is_err(), "{output}");
    }
    Ok(())
}
