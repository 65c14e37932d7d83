//! Collective components, and how their modules are stacked into a team's slots.
#![allow(unsafe_code)]

use heapless::Vec;
use scoll_core_types::component::{Available, Component, MAX_COMPONENTS, Offer};
use scoll_core_types::logging::SELECTION;
use scoll_op_kernels::Kernel;

use crate::tuned::Rules;
use crate::{Arena, Collective, Context, Error, Result, Task, verbose};

/// What all members of a team know about it. A choice that rests only on this is the same
/// on every rank, as it must be: nothing is negotiated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TeamFacts {
    /// Differs from that of any other team with which it shares a member.
    pub id: u64,
    /// The number of ranks in the caller's group.
    pub size: usize,
    /// The number of ranks in the other group, if the team is between groups.
    pub remote_size: Option<usize>,
    /// The bytes in a chunk of shared memory, if all members share some.
    pub chunk_bytes: Option<usize>,
    /// Whether those members take turns on the cores.
    pub is_crowded: bool,
    /// The scratch memory that each call is lent.
    pub scratch_bytes: usize,
    /// The number of hosts, if the team works in two levels, and else 1.
    pub hosts: usize,
    /// The most members on one of those hosts.
    pub most_on_host: usize,
}

impl TeamFacts {
    /// A team within one group that shares no memory.
    pub const fn new(id: u64, size: usize, scratch_bytes: usize) -> Self {
        Self {
            id,
            size,
            remote_size: None,
            chunk_bytes: None,
            is_crowded: false,
            scratch_bytes,
            hosts: 1,
            most_on_host: size,
        }
    }
}

/// The order in which ranks' values are combined: what an operator needs, or what an algorithm
/// gives. Each one satisfies those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Order {
    /// Any order.
    Any,
    /// Rank order, bracketed in any way.
    Rank,
    /// The one tree that gives the same bits everywhere: `((0+1)+(2+3))+4`.
    Tree,
}

/// What all ranks know about a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallFacts {
    /// Which collective it is.
    pub collective: Collective,
    /// One rank's block: the mean if they vary, and 0 if only pairs of ranks know.
    pub bytes: usize,
    /// Bytes per element of a reduction, else 1.
    pub element_size: usize,
    /// Whether the operands may be swapped.
    pub commutative: bool,
    /// Whether every order gives the same bits, as with integers or no operator at all.
    pub exact: bool,
    /// Whether it is an all-to-all in place.
    pub swaps_in_place: bool,
}

impl CallFacts {
    /// A call that is not in place and has no operator.
    pub const fn new(collective: Collective, bytes: usize) -> Self {
        Self {
            collective,
            bytes,
            element_size: 1,
            commutative: true,
            exact: true,
            swaps_in_place: false,
        }
    }

    /// A call with this operator, if any.
    #[inline]
    pub fn of(
        collective: Collective,
        bytes: usize,
        kernel: Option<Kernel<'_>>,
        in_place: bool,
    ) -> Self {
        use Collective::{Alltoall, Alltoallv, Alltoallw};
        let mut facts = Self::new(collective, bytes);
        if let Some(kernel) = kernel {
            facts.element_size = kernel.element_size();
            facts.commutative = kernel.is_commutative();
            facts.exact = kernel.is_exact();
        }
        facts.swaps_in_place = in_place && matches!(collective, Alltoall | Alltoallv | Alltoallw);
        facts
    }

    /// The order that gives the same bits whichever algorithm runs.
    pub const fn same_bits_order(&self) -> Order {
        if self.exact { Order::Any } else { Order::Tree }
    }

    /// The order that gives the right result, rounding apart.
    pub const fn correct_order(&self) -> Order {
        if self.commutative { Order::Any } else { Order::Rank }
    }
}

/// What a module would do with a call, for people to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// The algorithm's name.
    pub algorithm: &'static str,
    /// Why that one.
    pub reason: &'static str,
}

impl Choice {
    /// An algorithm, and a clause that says why.
    pub const fn new(algorithm: &'static str, reason: &'static str) -> Self {
        Self { algorithm, reason }
    }
}

/// A source of collective algorithms.
pub trait CollComponent: Component {
    /// The module for a new team, or `None` to decline.
    fn query(&'static self, team: &TeamFacts) -> Option<Offer<&'static dyn Module>>;
}

/// A component's table of collectives, with a slot for each.
///
/// # Safety
/// The transport writes to posted buffers until it is told to stop, so a module never leaks a
/// [`Task`], a [`Transfer`](crate::Transfer) or a future that holds one, and leaves the buffer of
/// a transfer alone until that has ended. Another thread may poll a task, so its future holds
/// nothing that is tied to one thread, apart from what its [`Context`] gave it.
pub unsafe trait Module: Sync {
    /// Whether the slot is filled. An empty one falls through to the next module down.
    fn provides(&self, collective: Collective) -> bool;

    /// Called once the module is chosen, with the slots filled so far. It may hand back another
    /// module to use instead. An error skips this module alone.
    fn enable(&self, _team: &TeamFacts, _below: &Slots) -> Result<Option<&'static dyn Module>> {
        Ok(None)
    }

    /// Called once for each module in use, when the team is freed.
    fn disable(&self, _team: &TeamFacts) {}

    /// Builds the future of a call whose slot the module fills.
    fn start<'a>(&self, cx: Context<'a>, arena: Arena<'a>) -> Result<Task<'a>>;

    /// What [`start`](Self::start) would run, or `None` if it would pass the call on.
    fn explain(&self, _team: &TeamFacts, _call: &CallFacts, _rules: &Rules) -> Option<Choice> {
        Some(Choice { algorithm: "its own", reason: "the component does not say" })
    }
}

/// The modules chosen for a team. Dropping it disables them.
pub struct Slots {
    team: TeamFacts,
    /// From the lowest priority up.
    modules: Vec<(&'static str, Offer<&'static dyn Module>), MAX_COMPONENTS>,
    /// For each collective, a bit for each module that fills its slot.
    filled: [u8; Collective::ALL.len()],
}

static_assertions::const_assert!(MAX_COMPONENTS <= u8::BITS as usize);

impl Slots {
    pub(crate) fn select(
        components: &Available<dyn CollComponent>,
        team: TeamFacts,
    ) -> Result<Self> {
        verbose!(SELECTION, "selecting for team {:x} of {} ranks", team.id, team.size);
        let mut slots = Self { team, modules: Vec::new(), filled: [0; _] };
        for (name, offer) in components.rank(|component| component.query(&team)) {
            match offer.module.enable(&team, &slots) {
                Ok(other) => {
                    slots.push(name, Offer { module: other.unwrap_or(offer.module), ..offer })
                }
                Err(error) => verbose!(SELECTION, "{name} is skipped: {error}"),
            }
        }
        if slots.modules.is_empty() {
            return Err(Error::NoComponent { framework: "collective" });
        }
        slots.check_filled()?;
        Ok(slots)
    }

    fn push(&mut self, name: &'static str, offer: Offer<&'static dyn Module>) {
        verbose!(SELECTION, "{name} is enabled");
        for &collective in Collective::ALL.iter().filter(|&&one| offer.module.provides(one)) {
            self.filled[collective as usize] |= 1 << self.modules.len();
        }
        // There is room for a module from every component.
        _ = self.modules.push((name, offer));
    }

    /// An error that names the first slot which the team needs and no module fills.
    pub fn check_filled(&self) -> Result<()> {
        let scan = |one| matches!(one, Collective::Scan | Collective::Exscan);
        let needed =
            Collective::ALL.iter().filter(|&&one| self.team.remote_size.is_none() || !scan(one));
        needed
            .copied()
            .find(|&one| !self.is_filled(one))
            .map_or(Ok(()), |one| Err(Error::EmptySlot(one)))
    }

    /// Whether some module fills the slot.
    pub fn is_filled(&self, collective: Collective) -> bool {
        self.filled[collective as usize] != 0
    }

    /// The modules that fill a slot, from the top down, each with its component's name.
    pub fn stack(
        &self,
        collective: Collective,
    ) -> impl Iterator<Item = (&'static str, Offer<&'static dyn Module>)> {
        let filled = self.filled[collective as usize];
        let modules = self.modules.iter().enumerate().rev();
        modules.filter(move |(level, _)| filled >> level & 1 == 1).map(|(_, module)| *module)
    }

    /// The highest module under `level` that fills a slot, and its own level.
    #[inline(always)]
    pub(crate) fn under(
        &self,
        level: u8,
        collective: Collective,
    ) -> Result<(u8, &'static dyn Module)> {
        let lower = u32::from(self.filled[collective as usize]) & ((1 << level) - 1);
        let level = lower.checked_ilog2().ok_or(Error::EmptySlot(collective))?;
        Ok((level as u8, self.modules[level as usize].1.module))
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.modules.iter().rev().for_each(|(_, offer)| offer.module.disable(&self.team));
    }
}

/// Declares a built-in component with its priority and any further setting.
macro_rules! builtin_component {
    ($static:ident: $type:ident, $name:literal, $priority:literal, $([$more:expr],)? |$team:ident| $module:expr) => {
        pub(crate) struct $type([$crate::component::Setting; ["" $(, stringify!($more))?].len()]);

        pub(crate) static $static: $type = $type([$crate::component::Setting::priority($priority) $(, $more)?]);

        impl $crate::component::Component for $type {
            fn name(&self) -> &'static str {
                $name
            }

            fn settings(&self) -> &[$crate::component::Setting] {
                &self.0
            }
        }

        impl $crate::CollComponent for $type {
            fn query(
                &'static self,
                $team: &$crate::TeamFacts,
            ) -> Option<$crate::component::Offer<&'static dyn $crate::Module>> {
                let module: Option<&'static dyn $crate::Module> = $module;
                module.map(|module| $crate::component::Offer { module, priority: self.0[0].get() })
            }
        }
    };
}

pub(crate) use builtin_component;
