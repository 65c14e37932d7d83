//! Which ranks meet at each hop of the butterfly.
//!
//! The ranks stand in a row, at first each in a *run* of its own. A hop joins up to [`RADIX`]
//! neighbouring runs. Of the ways to do so, a team takes the one that spends the least time between
//! caches and between NUMA nodes.

use heapless::Vec;

use super::pipeline::MAX_HOPS;
use super::{MAX_RANKS, Place};

/// A rank waits for fewer peers than this at each hop.
pub(super) const RADIX: usize = 8;

/// About the time of a hop within a cache, within a node and between nodes.
const HOP_TIMES: [usize; 3] = [10, 25, 45];
/// What each peer of a hop adds to that.
const PEER_TIMES: [usize; 3] = [1, 2, 4];

/// One rank's part in one hop.
#[derive(Clone, Copy, Default)]
pub(super) struct Hop {
    /// For each of the runs that join, the rank whose post gives its total.
    pub(super) speakers: [u16; RADIX],
    pub(super) runs: u8,
    pub(super) own: u8,
    /// Whether the rank is the first of its run.
    pub(super) leads: bool,
}

/// Every rank has as many hops.
pub(super) type Hops = Vec<Hop, MAX_HOPS>;

/// Both are empty in a team that needs only one hop.
#[derive(Default)]
pub(super) struct Grouping {
    /// Every run is a subtree of the one tree.
    pub(super) in_order: Hops,
    /// For calls whose result does not depend on the order.
    pub(super) in_any_order: Hops,
}

impl Grouping {
    #[inline(never)]
    pub(super) fn new(size: usize, rank: usize, place: &dyn Fn(usize) -> Place) -> Self {
        if size <= RADIX || size > MAX_RANKS {
            return Self::default();
        }
        let mut ranks = Vec::from_iter(0..size as u16);
        let bits = || 1..=RADIX.ilog2();
        let widths = bits().flat_map(|first| bits().map(move |second| (first, second)));
        let trees = widths.filter_map(|widths| Row::new(ranks.clone(), place).into_tree(widths));
        let Some(tree) = trees.min_by_key(Row::time) else { return Self::default() };
        ranks.sort_unstable_by_key(|&rank| (place(rank.into()), rank));
        let sorted = (0..HOP_TIMES.len() as u8)
            .filter_map(|reach| Row::new(ranks.clone(), place).nearest_first(reach))
            .min_by_key(Row::time)
            .filter(|sorted| sorted.time() < tree.time());
        Self { in_order: tree.hops(rank), in_any_order: sorted.unwrap_or(tree).hops(rank) }
    }
}

/// What lies between two neighbours in the row.
#[derive(Clone, Copy)]
struct Gap {
    /// An index into [`HOP_TIMES`].
    distance: u8,
    /// The hop that closes it.
    hop: u8,
}

const OPEN: u8 = MAX_HOPS as u8;

struct Row {
    ranks: Vec<u16, MAX_RANKS>,
    /// The gap after each rank but the last.
    gaps: Vec<Gap, MAX_RANKS>,
}

impl Row {
    fn new(ranks: Vec<u16, MAX_RANKS>, place: &dyn Fn(usize) -> Place) -> Self {
        let gap = |pair: &[u16]| {
            let [left, right] = [0, 1].map(|at| place(pair[at].into()));
            Gap {
                distance: if left.node == right.node { (left != right).into() } else { 2 },
                hop: OPEN,
            }
        };
        Self { gaps: ranks.windows(2).map(gap).collect(), ranks }
    }

    fn closed(self) -> Option<Self> {
        self.gaps.iter().all(|gap| gap.hop < OPEN).then_some(self)
    }

    /// The first two hops join two to the power of these many runs.
    fn into_tree(mut self, (first, second): (u32, u32)) -> Option<Self> {
        let ends = [first, first + second, first + second + RADIX.ilog2()];
        for (gap, before) in self.gaps.iter_mut().zip(1u32..) {
            gap.hop = ends.iter().filter(|&&end| before.trailing_zeros() >= end).count() as u8;
        }
        self.closed()
    }

    /// Each hop but the last bridges only the shortest gaps that are open, or those up to `reach`.
    fn nearest_first(mut self, reach: u8) -> Option<Self> {
        for hop in 0..OPEN {
            let open = self.gaps.iter().filter(|gap| gap.hop == OPEN);
            let shortest = open.map(|gap| gap.distance).min().unwrap_or(0);
            let (reach, mut runs) =
                (if hop + 1 == OPEN { u8::MAX } else { reach.max(shortest) }, 1);
            for gap in self.gaps.iter_mut().filter(|gap| gap.hop == OPEN) {
                if gap.distance <= reach && runs < RADIX {
                    (gap.hop, runs) = (hop, runs + 1);
                } else {
                    runs = 1;
                }
            }
        }
        self.closed()
    }

    fn hop_count(&self) -> u8 {
        self.gaps.iter().map(|gap| gap.hop + 1).max().unwrap_or(0)
    }

    /// Each hop takes as long as its slowest group.
    fn time(&self) -> usize {
        let slowest = |hop| {
            let time = |group: &[Gap]| {
                let distance = group.iter().map(|gap| usize::from(gap.distance)).max().unwrap_or(0);
                let peers = group.iter().filter(|gap| gap.hop == hop).count();
                HOP_TIMES[distance] + peers * PEER_TIMES[distance]
            };
            self.gaps.split(|gap| gap.hop > hop).map(time).max()
        };
        (0..self.hop_count()).filter_map(slowest).sum()
    }

    fn hops(&self, rank: usize) -> Hops {
        let at = self.ranks.iter().take_while(|&&other| usize::from(other) != rank).count();
        // The ranks that met first listen to the same speakers, so each line crosses to them once.
        let circle = self.gaps[..at].iter().filter(|gap| gap.hop > 0).count();
        let part = |hop| {
            let first =
                self.gaps[..at].iter().rposition(|gap| gap.hop > hop).map_or(0, |gap| gap + 1);
            let group = self.gaps[first..].split(|gap| gap.hop > hop).next().unwrap_or_default();
            let (mut part, mut start) = (Hop::default(), first);
            for (index, run) in group.split(|gap| gap.hop == hop).enumerate() {
                let members = start..start + run.len() + 1;
                let speaker = if members.contains(&at) {
                    (part.own, part.leads) = (index as u8, at == start);
                    at
                } else {
                    start + circle % members.len()
                };
                (part.speakers[index], part.runs, start) =
                    (self.ranks[speaker], part.runs + 1, members.end);
            }
            part
        };
        (0..self.hop_count()).map(part).collect()
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    fn speakers(hops: &Hops) -> Vec<&[u16]> {
        hops.iter().map(|hop| &hop.speakers[..hop.runs.into()]).collect()
    }

    #[test]
    fn ranks_that_share_a_cache_meet_first_and_other_nodes_last() {
        let place = |rank| Place::new(rank as u32 / 32, rank as u32 / 8);
        let grouping = Grouping::new(128, 0, &place);
        let expected: [&[u16]; 3] = [&[0, 1, 2, 3, 4, 5, 6, 7], &[0, 8, 16, 24], &[0, 32, 64, 96]];
        assert_eq!(speakers(&grouping.in_order), expected);
        assert_eq!(speakers(&grouping.in_any_order), expected);
    }

    #[test]
    fn groups_that_are_no_subtrees_serve_only_calls_in_any_order() {
        let alternating = Grouping::new(12, 0, &|rank| Place::new(rank as u32 % 2, 0));
        assert_eq!(speakers(&alternating.in_any_order), [&[0, 2, 4, 6, 8, 10][..], &[0, 1]]);
        assert_eq!(speakers(&alternating.in_order), [&[0, 1, 2, 3][..], &[0, 4, 8]]);
        let sixes = Grouping::new(24, 0, &|rank| Place::new(0, rank as u32 / 6));
        assert_eq!(speakers(&sixes.in_any_order), [&[0, 1, 2, 3, 4, 5][..], &[0, 6, 12, 18]]);
    }

    #[test]
    fn every_rank_hears_each_other_exactly_once_wherever_they_are() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in (9..40).chain([64, 65, 128, 129]) {
            let (nodes, caches) = (random.u32(1..12), random.u32(1..12));
            let places = Vec::from_iter(
                (0..size).map(|_| Place::new(random.u32(..nodes), random.u32(..caches))),
            );
            let all = Vec::from_iter(
                (0..size).map(|rank| Grouping::new(size, rank, &|rank| places[rank])),
            );
            let mut heard = Vec::from_iter((0..size).map(|rank| std::vec![rank]));
            for hop in 0..all[0].in_any_order.len() {
                let hears = |own: &Grouping| {
                    let speakers = speakers(&own.in_any_order)[hop].iter();
                    speakers.flat_map(|&rank| heard[usize::from(rank)].clone()).collect()
                };
                heard = all.iter().map(hears).collect();
            }
            for mut ranks in heard {
                ranks.sort_unstable();
                assert_eq!(ranks, Vec::from_iter(0..size));
            }
        }
    }
}
