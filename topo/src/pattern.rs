//! Who talks to whom, and about which blocks, in algorithms that are not trees.

use core::ops::Range;

/// 1, `radix`, `radix`², and so on while below `limit`. A radix below 2 gives 1 at most.
#[inline]
pub fn powers(radix: usize, limit: usize) -> impl Iterator<Item = usize> + Clone {
    let next = move |power: &usize| power.checked_mul(radix).filter(|_| radix > 1);
    core::iter::successors(Some(1), next).take_while(move |&power| power < limit)
}

/// 1, 2, 4, and so on while below `limit`: the distances in `ceil(log2 limit)` rounds.
#[inline]
pub fn doublings(
    limit: usize,
) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator + Clone {
    (0..usize::BITS - limit.saturating_sub(1).leading_zeros()).map(|round| 1 << round)
}

/// Where the reduction tree splits a run of `len` ranks: after the largest power of two below
/// `len`. The lower ranks are the left operand, so five ranks give `((0+1)+(2+3))+4`.
#[inline]
pub fn reduction_split(len: usize) -> usize {
    len.saturating_sub(1).checked_ilog2().map_or(0, |bit| 1 << bit)
}

/// The ranks under `rank` in an in-order binomial tree rooted at 0, itself included.
#[inline]
pub fn binomial_subtree(rank: usize, size: usize) -> Range<usize> {
    let span = if rank == 0 { size } else { 1 << rank.trailing_zeros() };
    rank..size.min(rank + span)
}

/// The parent of `rank` in the same tree, which rank 0 lacks.
#[inline]
pub fn binomial_parent(rank: usize) -> Option<usize> {
    rank.checked_sub(1).map(|below| rank & below)
}

/// The ranks `0..size` in a circle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring {
    size: usize,
}

impl Ring {
    /// A circle of `size` ranks.
    #[inline]
    pub const fn new(size: usize) -> Self {
        Self { size }
    }

    /// The rank `distance` after `rank`. The distance is at most the size.
    #[inline]
    pub const fn ahead(self, rank: usize, distance: usize) -> usize {
        let sum = rank + distance;
        if sum >= self.size { sum - self.size } else { sum }
    }

    /// The rank `distance` before `rank`. The distance is at most the size.
    #[inline]
    pub const fn behind(self, rank: usize, distance: usize) -> usize {
        if rank >= distance { rank - distance } else { rank + self.size - distance }
    }

    /// Every other rank, starting after `rank`, so that ranks do not all turn to one peer first.
    #[inline]
    pub fn others(self, rank: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (1..self.size).map(move |distance| self.ahead(rank, distance))
    }

    /// The `len` ranks from `first` on, as the runs before and after the circle closes.
    pub fn runs(self, first: usize, len: usize) -> [Range<usize>; 2] {
        let end = first + len;
        [first..end.min(self.size), 0..end.saturating_sub(self.size)]
    }
}

/// Any number of ranks as a hypercube: the first ranks pair up with their neighbours until a
/// power of two of *corners* is left. Corners are in rank order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hypercube {
    corners: usize,
    pairs: usize,
}

impl Hypercube {
    /// The hypercube of `size` ranks.
    pub fn new(size: usize) -> Self {
        let corners = reduction_split(size + 1);
        Self { corners, pairs: size - corners }
    }

    /// The number of corners: the largest power of two that is at most the size.
    pub fn corners(self) -> usize {
        self.corners
    }

    /// The corner that `rank` belongs to.
    pub fn corner_of(self, rank: usize) -> usize {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    /// The first rank of `corner`, which acts for it.
    pub fn leader(self, corner: usize) -> usize {
        corner + corner.min(self.pairs)
    }

    /// The other rank of the corner of `rank`, if it has two.
    pub fn partner(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }
}
