//! The names of the `basic` component's algorithms.

use super::Slot;
use crate::component::same_name;

/// An algorithm of the `basic` component. Most serve several slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// All count themselves at one member, which does the work.
    CentralCounter,
    /// Neighbours pair up, and the lower goes on to the next round.
    Tournament,
    /// Exchanges along each dimension of a hypercube.
    RecursiveDoubling,
    /// Each round signals twice as far round a circle.
    Dissemination,
    /// Empty messages to and from index 0.
    Basic,
    /// `Basic` on one host or below 32 PEs, and else `RecursiveDoubling`.
    Adaptive,
    /// A binomial tree.
    Binomial,
    /// Blocks go round a circle.
    Ring,
    /// Index 0 takes the others in turn.
    Linear,
    /// Up a binomial tree whose subtrees are not runs.
    Log,
    /// Each member puts its blocks where they belong.
    Direct,
}

impl Algorithm {
    /// The algorithms of a slot, in the order of their ids from 0. Those of `Collect` are for
    /// blocks of one size.
    pub fn all(slot: Slot) -> &'static [Self] {
        use Algorithm::*;
        match slot {
            Slot::Barrier => {
                &[CentralCounter, Tournament, RecursiveDoubling, Dissemination, Basic, Adaptive]
            }
            Slot::Broadcast => &[CentralCounter, Binomial],
            Slot::Collect => &[CentralCounter, Tournament, RecursiveDoubling, Ring],
            Slot::Reduce => &[CentralCounter, Tournament, RecursiveDoubling, Linear, Log],
            Slot::Alltoall => &[Direct],
        }
    }

    /// The algorithm of `slot` that has this name.
    pub fn find(slot: Slot, name: &str) -> Option<Self> {
        Self::all(slot).iter().copied().find(|one| same_name(one.name(), name))
    }

    /// Its name in settings and logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::CentralCounter => "central_counter",
            Self::Tournament => "tournament",
            Self::RecursiveDoubling => "recursive_doubling",
            Self::Dissemination => "dissemination",
            Self::Basic => "basic",
            Self::Adaptive => "adaptive",
            Self::Binomial => "binomial",
            Self::Ring => "ring",
            Self::Linear => "linear",
            Self::Log => "log",
            Self::Direct => "direct",
        }
    }
}

/// The algorithms that the user has chosen. `shared` leaves their slots to `basic`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Forced([Option<Algorithm>; Slot::ALL.len()]);

impl Forced {
    /// Also forces `algorithm` for `slot`, if it is one of that slot's.
    pub fn with(mut self, slot: Slot, algorithm: Algorithm) -> Option<Self> {
        self.0[slot as usize] = Some(algorithm);
        Algorithm::all(slot).contains(&algorithm).then_some(self)
    }

    /// The choice for a slot.
    pub fn get(&self, slot: Slot) -> Option<Algorithm> {
        self.0[slot as usize]
    }
}
