//! Evenly spaced PEs.

use super::{Result, SetError};
use crate::{Error, Group};

/// The PEs `start + index * stride`, for each index below the size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ActiveSet {
    start: usize,
    stride: isize,
    size: usize,
}

impl ActiveSet {
    /// OpenSHMEM's triple, in a job of `pes`: the stride is 2 to the power of `log_stride`.
    ///
    /// ```
    /// # use scoll::active::ActiveSet;
    /// assert!(ActiveSet::new(1, 1, 3, 6)?.members().eq([1, 3, 5]));
    /// assert!(ActiveSet::new(1, 0, 4, 4).is_err());
    /// # Ok::<(), scoll::active::SetError>(())
    /// ```
    #[inline]
    pub fn new(start: isize, log_stride: isize, size: isize, pes: usize) -> Result<Self> {
        if log_stride < 0 {
            return Err(Error::Invalid("the logarithm of a set's stride cannot be negative").into());
        }
        Self::strided(start, 1 << log_stride.min(isize::BITS as isize - 2), size, pes)
    }

    /// The `size` PEs `start + i * stride`, out of `pes`. A negative stride counts down.
    #[inline]
    pub fn strided(start: isize, stride: isize, size: isize, pes: usize) -> Result<Self> {
        let last = size.saturating_sub(1).saturating_mul(stride).saturating_add(start);
        let exists = |pe: isize| usize::try_from(pe).is_ok_and(|pe| pe < pes.min(Group::MAX_SIZE));
        match size {
            1 if exists(start) => Ok(Self { start: start as usize, stride: 1, size: 1 }),
            2.. if exists(start) && exists(last) && stride != 0 => {
                Ok(Self { start: start as usize, stride, size: size as usize })
            }
            _ => Err(SetError::Set { start, stride, size, pes }),
        }
    }

    /// The members whose indices are the PEs of `indices`, if it has none past the last.
    pub fn subset(self, indices: Self) -> Option<Self> {
        let start = self.pe(indices.start).filter(|_| indices.highest() < self.size)?;
        let stride = if indices.size == 1 { 1 } else { self.stride * indices.stride };
        Some(Self { start, stride, size: indices.size })
    }

    /// The number of members, at least 1.
    #[inline]
    pub fn size(self) -> usize {
        self.size
    }

    /// The member at `index`, if there is one.
    #[inline]
    pub fn pe(self, index: usize) -> Option<usize> {
        (index < self.size).then(|| self.member(index))
    }

    /// The index of `pe`, if it is a member.
    pub fn index_of(self, pe: usize) -> Option<usize> {
        let distance = isize::try_from(pe).ok()? - self.start as isize;
        let index = usize::try_from(distance / self.stride).ok()?;
        (distance % self.stride == 0 && index < self.size).then_some(index)
    }

    /// The members, in the order of their indices.
    pub fn members(self) -> impl Iterator<Item = usize> + Clone {
        (0..self.size).map(move |index| self.member(index))
    }

    #[inline]
    pub(super) fn member(self, index: usize) -> usize {
        self.start.wrapping_add_signed(index as isize * self.stride)
    }

    pub(super) fn highest(self) -> usize {
        self.start.max(self.member(self.size - 1))
    }

    /// The members in ascending order.
    pub(super) fn group(self) -> crate::Result<Group<'static>> {
        let lowest = self.start.min(self.member(self.size - 1));
        Group::strided(lowest, self.stride.unsigned_abs(), self.size)
    }

    /// Tells sets apart well enough to explain a mistake.
    #[inline]
    pub(super) fn digest(self) -> u32 {
        (self.start as u32)
            ^ (self.stride as u32).rotate_left(11)
            ^ (self.size as u32).rotate_left(22)
    }
}
