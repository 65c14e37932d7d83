//! Looks for cliffs: sizes at which a call is much slower than at the next size up or down.

use anyhow::Result;

use super::Row;

const STEPS_PER_DOUBLING: usize = 8;
/// How many times slower a call must be, beyond what its further bytes explain.
const STEEP: f64 = 1.3;
/// How often a suspect pair is measured again, one size straight after the other.
const REPEATS: usize = 5;

#[derive(serde::Serialize)]
pub(super) struct Cliff {
    pub(super) slower: Row,
    pub(super) faster: Row,
}

/// Sizes in whole elements from `first` to `last`. Where the algorithm changes, the last size of
/// the old one and the first of the new are among them.
pub(super) fn sizes<A: PartialEq>(
    [first, last]: [usize; 2],
    unit: usize,
    algorithm: impl Fn(usize) -> Result<A>,
) -> Result<Vec<usize>> {
    let (mut sizes, mut size) = (vec![first], first);
    while size < last {
        let step = ((1 << size.max(1).ilog2()) / STEPS_PER_DOUBLING).max(unit);
        let (mut old, mut new) = (size, (size / step + 1).saturating_mul(step).min(last));
        let current = algorithm(size)?;
        if algorithm(new)? != current {
            while new - old > unit {
                let middle = old.midpoint(new) / unit * unit;
                *(if algorithm(middle)? == current { &mut old } else { &mut new }) = middle;
            }
        }
        sizes.extend([old, new]);
        size = new;
    }
    sizes.dedup();
    Ok(sizes)
}

/// Above 1 if the longer call takes more time per byte, and below 1 if it takes less per call.
fn slope(shorter: &Row, longer: &Row) -> f64 {
    let growth = longer.microseconds / shorter.microseconds;
    // A few bytes more are no excuse while all of them fit in one cache line.
    let excused = longer.bytes.max(64) as f64 / shorter.bytes.max(64) as f64;
    growth / growth.clamp(1.0, excused.max(1.0))
}

fn is_steep(pair: &[Row]) -> bool {
    !(1.0 / STEEP..=STEEP).contains(&slope(&pair[0], &pair[1]))
}

/// A machine that changes pace makes steps too, so `measure` must confirm each one.
pub(super) fn cliffs(
    rows: &[Row],
    measure: impl FnOnce(&[Row]) -> Result<Vec<Row>>,
) -> Result<Vec<Cliff>> {
    let suspects =
        rows.windows(2).filter(|pair| pair[0].collective == pair[1].collective && is_steep(pair));
    let again = measure(&Vec::from_iter(suspects.flat_map(|pair| pair.repeat(REPEATS))))?;
    let confirm = |repeats: &[Row]| {
        let mut pairs = Vec::from_iter(repeats.chunks(2));
        pairs.sort_by(|a, b| slope(&a[0], &a[1]).total_cmp(&slope(&b[0], &b[1])));
        let pair = Some(pairs[REPEATS / 2]).filter(|pair| is_steep(pair))?;
        let slower = usize::from(pair[1].microseconds > pair[0].microseconds);
        Some(Cliff { slower: pair[slower], faster: pair[1 - slower] })
    };
    Ok(again.chunks(2 * REPEATS).filter_map(confirm).collect())
}

#[cfg(test)]
mod tests {
    use scoll_runtime::scoll::Collective;

    use super::*;

    #[test]
    fn sizes_are_close_and_stand_on_both_sides_of_a_handover() {
        let found = sizes([960, 1500], 4, |bytes| Ok(bytes > 1100)).unwrap();
        assert_eq!(found, [960, 1024, 1100, 1104, 1152, 1280, 1408, 1500]);
        assert_eq!(sizes([0, 24], 8, |_| Ok(())).unwrap(), [0, 8, 16, 24]);
    }

    #[test]
    fn steps_up_and_down_are_cliffs_but_growth_and_noise_are_not() {
        let row = |bytes, microseconds| Row {
            collective: Collective::Bcast,
            bytes,
            microseconds,
            megabytes_per_second: 0.0,
            component: "",
            algorithm: "",
        };
        let steady = [(1000, 1.0), (2000, 2.0), (2100, 4.0), (2200, 4.0), (2300, 4.1), (2400, 3.0)];
        let mut rows = steady.map(|(bytes, time)| row(bytes, time));
        rows[3].microseconds = 9.0;
        let calm =
            |old: &Row| row(old.bytes, steady.iter().find(|it| it.0 == old.bytes).unwrap().1);
        let found = cliffs(&rows, |rows| Ok(rows.iter().map(calm).collect())).unwrap();
        let found = Vec::from_iter(found.iter().map(|it| (it.slower.bytes, it.faster.bytes)));
        assert_eq!(found, [(2100, 2000), (2300, 2400)]);
    }
}
