//! The ranks that share one segment: those of a host, or a single rank if it is to use the network.

use std::sync::Arc;

use scoll::shared::Place;

use super::{Bell, Segment};

pub(crate) struct Node {
    pub(crate) segment: Arc<Segment>,
    pub(crate) bell: Bell,
    /// The address of the rank at each index of the segment, in ascending order.
    pub(crate) members: Vec<u32>,
    /// Where the rank at each index runs.
    pub(crate) places: Vec<Place>,
    /// This rank's index.
    pub(crate) index: usize,
}

impl Node {
    #[inline]
    pub(crate) fn index_of(&self, address: usize) -> Option<usize> {
        self.members.binary_search(&(address as u32)).ok()
    }

    /// The addresses of the ranks that have ever written to this one.
    pub(crate) fn senders(&self) -> impl Iterator<Item = usize> {
        let indices = self.segment.rank(self.index).senders(self.members.len());
        indices.map(|index| self.members[index] as usize)
    }
}
