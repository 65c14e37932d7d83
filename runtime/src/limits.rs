//! The limits on a job's size.

/// The most ranks in a job.
pub const MAX_RANKS: usize = 1 << 16;
/// The most ranks on one host.
pub const MAX_RANKS_ON_HOST: usize = scoll_shm::MAX_RANKS;
