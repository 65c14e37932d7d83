//! An algorithm's entry in the table: its name, its parameters and its limits.

use core::fmt;

use scoll_core_types::component::same_name;
use scoll_topo::{MAXTREEFANOUT, Node, Shape};

use super::table;
use crate::{Arena, CallFacts, Collective, Context, Error, Order, Result, Task, TeamFacts};

pub(super) type Start = for<'a> fn(Context<'a>, Arena<'a>, Plan) -> Result<Task<'a>>;

/// What an algorithm needs of a team or a call. The selector knows these, so that the choice
/// that it reports is the one that runs.
#[derive(Clone, Copy)]
pub(super) enum Needs {
    Nothing,
    TwoRanks,
    /// And else this other algorithm stands in.
    PowerOfTwo(&'static Algorithm),
    /// And else this other algorithm stands in.
    Even(&'static Algorithm),
    /// Scratch memory for a few elements per rank.
    Packing,
    /// A k-nomial root with no more children than a node can have.
    NarrowRoot,
}

/// One way to carry out a collective with sends and receives.
pub struct Algorithm {
    pub(super) name: &'static str,
    pub(super) serves: &'static [Collective],
    /// On a power of two of ranks, and on other sizes.
    pub(super) order: [Order; 2],
    pub(super) needs: Needs,
    /// Whether it can do an all-to-all in place, and whether it can do one that is not.
    pub(super) placing: [bool; 2],
    pub(super) fanout: Option<usize>,
    pub(super) segment: Option<usize>,
    pub(super) start: Start,
}

impl Algorithm {
    /// The algorithms of a collective. Gatherv, scatterv and alltoallw have none to choose from.
    pub fn all(collective: Collective) -> &'static [&'static Self] {
        table::all(collective)
    }

    /// The algorithm of that name, in any letter case. Open MPI's spellings are known too.
    pub fn find(collective: Collective, name: &str) -> Option<&'static Self> {
        let name = match collective {
            Collective::Allgather if same_name(name, "bruck_k_fanout") => "bruck",
            Collective::Allgatherv if same_name(name, "default") => "linear",
            _ => name,
        };
        Self::all(collective).iter().copied().find(|algorithm| same_name(algorithm.name, name))
    }

    pub(crate) fn simplest(call: &CallFacts) -> &'static Self {
        table::simplest(call)
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The order in which it combines the values of `size` ranks.
    pub fn order(&self, size: usize) -> Order {
        match self.order[usize::from(!size.is_power_of_two())] {
            // Two ranks can be bracketed in only one way.
            Order::Rank if size <= 2 => Order::Tree,
            order => order,
        }
    }

    /// The algorithm with its default parameters.
    pub const fn with_defaults(&'static self) -> Plan {
        Plan {
            algorithm: self,
            fanout: if let Some(fanout) = self.fanout { fanout } else { 0 },
            segment: if let Some(bytes) = self.segment { bytes } else { usize::MAX },
        }
    }
}

/// An algorithm with its parameters. It is shown as in `chain:fanout=2`, without those that have
/// their default.
#[derive(Clone, Copy)]
pub struct Plan {
    algorithm: &'static Algorithm,
    pub(super) fanout: usize,
    pub(super) segment: usize,
}

impl Plan {
    /// The algorithm.
    pub fn algorithm(&self) -> &'static Algorithm {
        self.algorithm
    }

    /// Sets the radix, the number of chains or the number of peers in flight.
    pub fn with_fanout(self, fanout: usize) -> Result<Self> {
        self.algorithm.fanout.ok_or(Error::Invalid("this algorithm has no fanout to set"))?;
        let least = if let Needs::NarrowRoot = self.algorithm.needs { 2 } else { 1 };
        if !(least..=MAXTREEFANOUT).contains(&fanout) {
            return Err(Error::Fanout { fanout, least, most: MAXTREEFANOUT });
        }
        Ok(Self { fanout, ..self })
    }

    /// Sets the bytes that are passed on at a time; 0 means as many as possible.
    pub fn with_segment(self, bytes: usize) -> Result<Self> {
        self.algorithm
            .segment
            .ok_or(Error::Invalid("this algorithm has no segment size to set"))?;
        Ok(Self { segment: if bytes == 0 { usize::MAX } else { bytes }, ..self })
    }

    /// This plan or its stand-in, if either can run the call and keep the order `needed`.
    pub fn fitted(self, team: &TeamFacts, call: &CallFacts, needed: Order) -> Option<Self> {
        let (algorithm, size) = (self.algorithm, team.size);
        let fits = match algorithm.needs {
            Needs::PowerOfTwo(other) if !size.is_power_of_two() => {
                return other.with_defaults().fitted(team, call, needed);
            }
            Needs::Even(other) if size % 2 == 1 => {
                return other.with_defaults().fitted(team, call, needed);
            }
            Needs::TwoRanks => size == 2,
            Needs::Packing => (3 * size).saturating_mul(call.element_size) <= team.scratch_bytes,
            Needs::NarrowRoot => {
                Node::new(Shape::Knomial { radix: self.fanout }, size, 0, 0).is_ok()
            }
            _ => true,
        };
        let placed = algorithm.placing[usize::from(!call.swaps_in_place)];
        (fits && placed && algorithm.order(size) >= needed).then_some(self)
    }

    /// What runs when a caller names this plan.
    #[inline]
    pub(crate) fn named_for(self, team: &TeamFacts, call: &CallFacts) -> Result<Self> {
        if team.remote_size.is_some() || !self.algorithm.serves.contains(&call.collective) {
            return Err(Error::Invalid(
                "the algorithm is for another collective, within one group",
            ));
        }
        let unfit =
            "the algorithm does not fit the team, the operator's order or the scratch memory";
        self.fitted(team, call, call.correct_order()).ok_or(Error::Invalid(unfit))
    }

    pub(crate) fn start<'a>(self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>> {
        (self.algorithm.start)(cx, arena, self)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let defaults = self.algorithm.with_defaults();
        f.write_str(self.algorithm.name)?;
        if self.fanout != defaults.fanout {
            write!(f, ":fanout={}", self.fanout)?;
        }
        match self.segment {
            same if same == defaults.segment => Ok(()),
            usize::MAX => f.write_str(":segment=0"),
            bytes => write!(f, ":segment={bytes}"),
        }
    }
}
