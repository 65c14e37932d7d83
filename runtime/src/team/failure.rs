//! Which members of a team have failed.

use super::Team;

impl Team {
    /// The ranks of the caller's group that are known to have died or been lost, in ascending order.
    ///
    /// It communicates with nobody. The set only grows, and another member may learn of a failure a
    /// little later. A rank that has left in good order is not in it. Once any rank of the job has
    /// failed, calls on all teams give an error that names the first.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.failed_among(&self.parts().groups.members)
    }

    /// The [failed ranks](Self::failed_ranks) of the other group, if the team is between groups.
    pub fn failed_remote_ranks(&self) -> Vec<usize> {
        self.failed_among(self.parts().groups.remote.as_deref().unwrap_or_default())
    }

    fn failed_among(&self, world_ranks: &[u32]) -> Vec<usize> {
        let failures = &self.process().endpoint.failures;
        (0..world_ranks.len())
            .filter(|&rank| failures.is_lost(world_ranks[rank] as usize))
            .collect()
    }
}
