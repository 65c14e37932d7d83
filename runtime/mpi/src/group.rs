//! Groups.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use crate::Result;

/// An ordered set of processes, each named by its world rank.
#[derive(Debug, Default)]
pub struct Group {
    members: Vec<u32>,
    /// Each member's rank. It is made at the first look-up.
    ranks: OnceLock<HashMap<u32, u32>>,
}

/// How alike two groups or communicators are, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// Groups with the same members in the same order, or one and the same communicator.
    Identical,
    /// Two communicators whose groups are identical.
    Congruent,
    /// They have the same members, in another order.
    Similar,
    /// Their members differ.
    Unequal,
}

impl Group {
    /// The caller sees to it that the members differ.
    pub(crate) fn of(members: impl IntoIterator<Item = u32>) -> Self {
        Self { members: members.into_iter().collect(), ranks: OnceLock::new() }
    }

    /// The members' world ranks, in the order of their ranks here.
    pub fn members(&self) -> &[u32] {
        &self.members
    }

    /// The rank in this group of the process with this world rank, if it is a member.
    pub fn rank_of(&self, member: u32) -> Option<usize> {
        if self.members.get(member as usize) == Some(&member) {
            return Some(member as usize);
        }
        let ranks = self.ranks.get_or_init(|| self.members.iter().copied().zip(0..).collect());
        ranks.get(&member).map(|&rank| rank as usize)
    }

    /// The world rank of the member `rank`.
    pub fn member(&self, rank: i32) -> Result<u32> {
        let size = self.members.len();
        let outside = || fail!(Rank, "rank {rank} is not in a group of {size}");
        self.members.get(rank as usize).copied().ok_or_else(outside)
    }

    /// The members that are also in `other`, or those that are not.
    fn filter(&self, other: &Self, shared: bool) -> impl Iterator<Item = u32> {
        self.members
            .iter()
            .copied()
            .filter(move |&member| other.rank_of(member).is_some() == shared)
    }

    /// Whether all its members are in `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        self.filter(other, false).next().is_none()
    }

    /// How like `other` it is.
    pub fn compare(&self, other: &Self) -> Likeness {
        match self.members.len() == other.members.len() {
            true if self.members == other.members => Likeness::Identical,
            true if self.is_within(other) => Likeness::Similar,
            _ => Likeness::Unequal,
        }
    }

    /// Its members, and then the others of `other`.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self::of(self.members.iter().copied().chain(other.filter(self, false)))
    }

    /// Its members that are in `other` too.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        Self::of(self.filter(other, true))
    }

    /// Its members that are not in `other`.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        Self::of(self.filter(other, false))
    }

    /// The members at these ranks, which must differ.
    pub fn include(&self, ranks: impl IntoIterator<Item = i32>) -> Result<Self> {
        let mut seen = HashSet::new();
        let select = |rank| {
            ensure!(seen.insert(rank), Rank, "rank {rank} is listed twice");
            self.member(rank)
        };
        ranks.into_iter().map(select).collect::<Result<Vec<_>>>().map(Self::of)
    }

    /// The members at the ranks of these ranges, each a first rank, a last one and a stride.
    pub fn include_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        let ranges = ranges.iter().map(|range| range.map(i64::from));
        for [first, last, stride] in ranges.clone() {
            let leads_there = stride != 0 && (last - first) * stride.signum() >= 0;
            ensure!(leads_there, Arg, "a stride of {stride} does not lead from {first} to {last}");
        }
        self.include(ranges.flat_map(|[first, last, stride]| {
            (0..=(last - first) / stride).map(move |step| (first + step * stride) as i32)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    #[test]
    fn set_operations_keep_the_first_group_s_order() {
        let (first, second) = (Group::of([4, 1, 0, 2]), Group::of([2, 3, 4]));
        assert_eq!(first.union(&second).members(), [4, 1, 0, 2, 3]);
        assert_eq!(first.intersection(&second).members(), [4, 2]);
        assert_eq!(first.difference(&second).members(), [1, 0]);
        assert_eq!([0, 1, 3].map(|member| first.rank_of(member)), [Some(2), Some(1), None]);
        let others = [Group::of([4, 1, 0, 2]), Group::of([0, 1, 2, 4]), Group::of([4, 1, 0, 3])];
        let expected = [Likeness::Identical, Likeness::Similar, Likeness::Unequal];
        assert_eq!(others.map(|other| first.compare(&other)), expected);
    }

    #[test]
    fn ranges_run_either_way_and_name_no_rank_twice() -> Result {
        let group = Group::of(10..20);
        assert_eq!(group.include_ranges(&[[9, 2, -3], [0, 1, 5]])?.members(), [19, 16, 13, 10]);
        let refusals = [[0, 3, -1], [0, 0, 0], [0, i32::MAX, 1], [1, 1, 1]]
            .map(|range| group.include_ranges(&[[1, 1, 1], range]).unwrap_err().class());
        assert_eq!(refusals, [Class::Arg, Class::Arg, Class::Rank, Class::Rank]);
        Ok(())
    }
}
