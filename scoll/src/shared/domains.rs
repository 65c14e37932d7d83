//! How a large team is divided, so that no rank reads from every other in a reduction.
//!
//! A *domain* is a run of ranks whose length is a power of two, and which starts at a multiple of
//! that. So it is a subtree of the one tree, and reducing domain by domain keeps the bits. Where
//! the ranks of a cache are neighbours, a domain lies within one cache.

use core::ops::Range;

/// A team of up to so many ranks is one domain. It is also the usual width of a larger team's.
pub(super) const USUAL_WIDTH: usize = if cfg!(loom) { 2 } else { 8 };
/// A narrower domain would save too little, and its total would need too many columns of the board.
pub(super) const LEAST_WIDTH: usize = if cfg!(loom) { 2 } else { 4 };
/// The most domains of a team, and the most ranks of a domain.
pub(super) const MOST: usize = 32;

/// Where a member runs. Members with equal numbers share that part of the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    node: u32,
    cache: u32,
}

impl Place {
    /// On this NUMA node, behind this cache of the last level.
    pub const fn new(node: u32, cache: u32) -> Self {
        Self { node, cache }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Domains {
    pub(super) size: usize,
    /// The ranks in a domain. The last domain may have fewer.
    pub(super) width: usize,
    pub(super) count: usize,
}

impl Domains {
    /// The division of a team whose places are not known.
    pub(super) fn usual(size: usize) -> Self {
        Self::of_width(size, size.div_ceil(MOST).next_power_of_two().max(USUAL_WIDTH).min(size))
    }

    pub(super) fn new(size: usize, place: impl Fn(usize) -> Place) -> Self {
        let usual = Self::usual(size);
        let splits_no_cache = |width: usize| {
            (1..size).all(|rank| rank.is_multiple_of(width) || place(rank) == place(rank - 1))
        };
        let narrow = Self::of_width(size, LEAST_WIDTH);
        let is_better = usual.count > 1
            && narrow.count <= MOST
            && !splits_no_cache(usual.width)
            && splits_no_cache(narrow.width);
        if is_better { narrow } else { usual }
    }

    fn of_width(size: usize, width: usize) -> Self {
        Self { size, width, count: size.div_ceil(width) }
    }

    /// The domain that `rank` is in.
    pub(super) fn of(&self, rank: usize) -> usize {
        rank / self.width
    }

    /// The ranks of a domain.
    pub(super) fn members(&self, domain: usize) -> Range<usize> {
        domain * self.width..self.size.min((domain + 1) * self.width)
    }

    /// The number of domains that have the whole width.
    pub(super) fn whole(&self) -> usize {
        self.size / self.width
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn width(size: usize, per_cache: usize) -> usize {
        Domains::new(size, |rank| Place::new(0, (rank / per_cache) as u32)).width
    }

    #[test]
    fn a_domain_lies_within_a_cache_where_it_can() {
        assert_eq!([4, 8, 12, 16, 64].map(|per_cache| width(96, per_cache)), [4, 8, 4, 8, 8]);
        assert_eq!([width(96, 1), width(96, 6), width(7, 4)], [8, 8, 7]);
    }

    #[test]
    fn no_team_has_too_many_domains_or_too_wide_ones() {
        for size in 1..=MOST * MOST {
            let domains = Domains::new(size, |rank| Place::new(0, rank as u32 / 4));
            assert!(domains.count <= MOST && domains.width <= MOST, "{size} ranks");
            assert_eq!(domains.members(domains.count - 1).end, size);
        }
    }
}
