//! Ordered sets of processes.

use bitvec::slice::BitSlice;

use crate::{Error, Result};

/// An ordered set of processes.
///
/// A process has one *address*, its number in the whole job, by which a
/// [`Transport`](crate::Transport) knows it. Its *rank* is its position in a group.
#[derive(Clone, Copy, Debug)]
pub struct Group<'a>(Members<'a>);

#[derive(Clone, Copy, Debug)]
enum Members<'a> {
    Strided { start: usize, stride: usize, size: usize },
    Listed(&'a [u32]),
}

impl<'a> Group<'a> {
    /// The most processes in a job. Ranks travel as 32-bit numbers, with a few values reserved.
    pub const MAX_SIZE: usize = 1 << 24;

    /// The addresses `0..size`.
    pub fn all(size: usize) -> Result<Self> {
        Self::strided(0, 1, size)
    }

    /// The `size` addresses `start`, `start + stride`, and so on.
    pub fn strided(start: usize, stride: usize, size: usize) -> Result<Self> {
        let steps = size.checked_sub(1).ok_or(Error::EmptyGroup)?;
        if stride == 0 && steps > 0 {
            return Err(Error::RepeatedMember { address: start });
        }
        if start.saturating_add(steps.saturating_mul(stride)) >= Self::MAX_SIZE {
            return Err(Error::Capacity { what: "processes in a job", limit: Self::MAX_SIZE });
        }
        Ok(Self(Members::Strided { start, stride: stride.max(1), size }))
    }

    /// The given addresses, in that order. `membership` has one bit per process of the job and
    /// receives those of the members; one that is already set, or past its end, is an error.
    /// Passing the same bits for two groups thus proves them disjoint.
    pub fn listed(addresses: &'a [u32], membership: &mut BitSlice<u32>) -> Result<Self> {
        if addresses.is_empty() {
            return Err(Error::EmptyGroup);
        }
        let size = membership.len().min(Self::MAX_SIZE);
        for address in addresses.iter().map(|&address| address as usize) {
            if address >= size {
                return Err(Error::RankOutOfRange { rank: address, size });
            }
            if membership.replace(address, true) {
                return Err(Error::RepeatedMember { address });
            }
        }
        Ok(Self(Members::Listed(addresses)))
    }

    /// The number of members, at least 1.
    #[inline]
    pub fn size(&self) -> usize {
        match self.0 {
            Members::Strided { size, .. } => size,
            Members::Listed(addresses) => addresses.len(),
        }
    }

    /// The address of the member `rank`.
    ///
    /// # Panics
    /// If `rank` is not below [`size`](Self::size).
    #[inline(always)]
    pub fn address(&self, rank: usize) -> usize {
        assert!(rank < self.size(), "rank outside the group");
        match self.0 {
            Members::Strided { start, stride, .. } => start + rank * stride,
            Members::Listed(addresses) => addresses[rank] as usize,
        }
    }

    /// The rank of the process at `address`, if it is a member.
    pub fn rank_of(&self, address: usize) -> Option<usize> {
        match self.0 {
            Members::Strided { start, stride, size } => {
                let distance = address.checked_sub(start)?;
                (distance % stride == 0 && distance / stride < size).then_some(distance / stride)
            }
            Members::Listed(addresses) => addresses.iter().position(|&a| a as usize == address),
        }
    }
}

#[cfg(test)]
mod tests {
    use bitvec::view::BitView;

    use super::*;

    #[test]
    fn a_strided_group_holds_only_its_members() {
        let group = Group::strided(1, 2, 3).unwrap();
        let ranks = [0, 1, 2, 3, 4, 5, 6, 7].map(|address| group.rank_of(address));
        assert_eq!(ranks, [None, Some(0), None, Some(1), None, Some(2), None, None]);
        assert_eq!(Group::strided(2, 0, 1).unwrap().rank_of(2), Some(0));
        assert_eq!(Group::strided(2, 0, 2).err(), Some(Error::RepeatedMember { address: 2 }));
        assert_eq!(Group::all(0).err(), Some(Error::EmptyGroup));
        assert!(matches!(Group::strided(1, usize::MAX, 3), Err(Error::Capacity { .. })));
    }

    #[test]
    fn listed_groups_that_share_bits_must_be_disjoint() {
        let mut bits = 0u32;
        let bits = &mut bits.view_bits_mut()[..6];
        let group = Group::listed(&[4, 0, 2], bits).unwrap();
        assert_eq!((group.address(0), group.rank_of(2), group.rank_of(1)), (4, Some(2), None));
        assert_eq!(Group::listed(&[1, 2], bits).err(), Some(Error::RepeatedMember { address: 2 }));
        let outside = Error::RankOutOfRange { rank: 6, size: 6 };
        assert_eq!(Group::listed(&[6], bits).err(), Some(outside));
    }
}
