//! The kinds of collective among which a set chooses its modules.

/// An entry of a set's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each serves the calls of its name")]
#[non_exhaustive]
pub enum Slot {
    Barrier,
    Broadcast,
    /// With blocks of one size or of many.
    Collect,
    Reduce,
    Alltoall,
}

impl Slot {
    /// All of them.
    pub const ALL: &[Self] =
        &[Self::Barrier, Self::Broadcast, Self::Collect, Self::Reduce, Self::Alltoall];

    /// Its name in settings and logs.
    pub fn name(self) -> &'static str {
        ["barrier", "broadcast", "collect", "reduce", "alltoall"][self as usize]
    }

    /// The 64-bit words that its calls need in a sync array.
    #[inline]
    pub const fn sync_words(self) -> usize {
        [1, 2, 3, 3, 1][self as usize]
    }
}
