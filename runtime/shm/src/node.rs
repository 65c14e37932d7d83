//! The ranks that share one segment: those of a host, or a single rank if it is to use the network.

use std::sync::Arc;

use scoll::shared::Place;

use crate::fragments::Bundles;
use crate::{Doorbell, Segment};

/// One rank's view of the ranks that it shares memory with.
pub struct Node {
    /// Their memory.
    pub segment: Arc<Segment>,
    /// This rank's doorbell, by which it also wakes the others.
    pub doorbell: Doorbell,
    /// The world rank of each local rank, in ascending order.
    pub members: Vec<u32>,
    /// Where each local rank runs.
    pub places: Vec<Place>,
    /// This rank's local rank.
    pub index: usize,
    pub(crate) bundles: Bundles,
}

impl Node {
    /// The view of the rank that `doorbell` belongs to.
    pub fn new(doorbell: Doorbell, members: Vec<u32>, places: Vec<Place>) -> Self {
        let (segment, index) = (doorbell.segment.clone(), doorbell.rank);
        Self { segment, doorbell, members, places, index, bundles: Bundles::default() }
    }

    /// The local rank of a world rank, if that is on this node.
    #[inline]
    pub fn index_of(&self, world_rank: usize) -> Option<usize> {
        // A node usually has a run of world ranks.
        let guess = world_rank.wrapping_sub(*self.members.first()? as usize);
        match self.members.get(guess) {
            Some(&member) if member as usize == world_rank => Some(guess),
            _ => self.members.binary_search(&(world_rank as u32)).ok(),
        }
    }
}
