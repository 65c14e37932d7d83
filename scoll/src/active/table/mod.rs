//! Components for active sets, and how their modules are stacked into a set's five slots.

mod context;

pub use context::SetContext;
use heapless::Vec;

use super::{ActiveSet, Forced, OneSided, Result, SetCall, SetError, Slot, SyncArray};
use crate::component::{Available, Component, MAX_COMPONENTS, Offer};
use crate::logging::SELECTION;
use crate::{Error, SpanMut, verbose};

/// What all members of a set know about it, so that all choose alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetFacts {
    /// The members.
    pub set: ActiveSet,
    /// Whether they are all on one host.
    pub is_on_one_host: bool,
    /// If all members map each other's memory: the offset of [`board_bytes`](super::board_bytes)
    /// bytes that began as zeros, on a cache line. Sets may share a board if no PE is ever in
    /// calls on two of them at once.
    pub board: Option<usize>,
    /// The algorithms that the user has chosen.
    pub forced: Forced,
}

impl SetFacts {
    /// A set that spans hosts, with no algorithm chosen.
    pub fn new(set: ActiveSet) -> Self {
        Self { set, is_on_one_host: false, board: None, forced: Forced::default() }
    }
}

/// A source of collectives for active sets.
pub trait SetComponent: Component {
    /// The module for a set of which the caller is a member, or `None` to decline.
    fn query(&'static self, facts: &SetFacts) -> Option<Offer<&'static dyn SetModule>>;
}

/// A component's five optional slots.
///
/// # Safety
/// Other PEs may use symmetric memory at any time. So a module reaches it only through the methods
/// of [`OneSided`] and the call's kernel, and never by a span's own reads, writes and copies.
#[allow(unsafe_code)]
pub unsafe trait SetModule: Sync {
    /// Whether the slot is filled. An empty one falls through to the next module down.
    fn provides(&self, facts: &SetFacts, slot: Slot) -> bool;

    /// Called once the module is chosen, with the slots filled so far. An error skips this module
    /// alone.
    fn enable(&self, _facts: &SetFacts, _below: &Table) -> Result<()> {
        Ok(())
    }

    /// Makes a call whose slot it fills. It returns the bytes that a `Collect` has joined, and
    /// else 0.
    fn run(&self, cx: &SetContext<'_>, call: &SetCall<'_>) -> Result<usize>;
}

/// The modules chosen for a set. On a PE outside the set there are none, and calls do nothing.
pub struct Table {
    facts: SetFacts,
    index: Option<usize>,
    /// From the lowest priority up, each with a bit for each slot that it fills.
    modules: Vec<(&'static str, &'static dyn SetModule, u8), MAX_COMPONENTS>,
}

impl Table {
    /// Chooses the modules for the PE `pe`, with no communication. A slot that stays empty is an
    /// error.
    pub fn select(
        components: &Available<dyn SetComponent>,
        facts: SetFacts,
        pe: usize,
    ) -> Result<Self> {
        let mut table = Self { facts, index: facts.set.index_of(pe), modules: Vec::new() };
        if table.index.is_none() {
            return Ok(table);
        }
        verbose!(SELECTION, "selecting for {:?}", facts.set);
        for (name, Offer { module, .. }) in components.rank(|component| component.query(&facts)) {
            if let Err(error) = module.enable(&facts, &table) {
                verbose!(SELECTION, "{name} is skipped: {error}");
                continue;
            }
            verbose!(SELECTION, "{name} is enabled");
            let filled = Slot::ALL.iter().copied().filter(|&slot| module.provides(&facts, slot));
            // There is room for a module from every component.
            _ = table.modules.push((name, module, filled.map(|slot| 1 << slot as u8).sum()));
        }
        if table.modules.is_empty() {
            return Err(Error::NoComponent { framework: "active-set" }.into());
        }
        Slot::ALL
            .iter()
            .copied()
            .try_for_each(|slot| table.under(MAX_COMPONENTS, slot).map(drop))?;
        Ok(table)
    }

    /// The set.
    #[inline]
    pub fn set(&self) -> ActiveSet {
        self.facts.set
    }

    /// The caller's index, if it is a member.
    #[inline]
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// The name of the component that has a slot.
    pub fn provider(&self, slot: Slot) -> Option<&'static str> {
        self.under(MAX_COMPONENTS, slot).ok().map(|(level, _)| self.modules[level].0)
    }

    #[inline]
    pub(super) fn under(
        &self,
        level: usize,
        slot: Slot,
    ) -> Result<(usize, &'static dyn SetModule)> {
        let lower = &self.modules[..level.min(self.modules.len())];
        let level = lower.iter().rposition(|module| module.2 >> slot as u8 & 1 == 1);
        level.map(|level| (level, lower[level].1)).ok_or(SetError::EmptySlot(slot))
    }

    /// Makes a call, and returns the bytes that a `Collect` has joined, or else 0. A reduction goes
    /// through `scratch` in pieces; all members lend as much.
    #[inline]
    pub fn run(
        &self,
        memory: &dyn OneSided,
        call: &SetCall<'_>,
        sync: SyncArray,
        scratch: SpanMut<'_>,
    ) -> Result<usize> {
        let Some(index) = self.index else { return Ok(0) };
        let own = memory.mapped(self.facts.set.member(index)).map_or(SpanMut::EMPTY, |own| own.1);
        let (at, words) = match sync {
            SyncArray::Given(at) => (at, call.slot().sync_words()),
            SyncArray::Own(at) => (at, SyncArray::OWN_WORDS),
        };
        if at.saturating_add(8 * words) > own.len() {
            return Err(SetError::NotSymmetric { what: "the sync array" });
        }
        if !call.check(self.facts.set.size(), own.len())? {
            return Ok(0);
        }
        if let SetCall::Barrier = call {
            memory.quiet()?;
        }
        let (facts, level) = (&self.facts, MAX_COMPONENTS);
        SetContext { memory, facts, index, sync, scratch, own, table: self, level }.pass_down(call)
    }
}

/// Declares a built-in component, which is its own module and has its priority as a setting.
macro_rules! set_component {
    ($static:ident: $type:ident, $name:literal, $priority:literal, |$facts:pat_param| $takes:expr) => {
        pub(super) struct $type([$crate::component::Setting; 1]);

        pub(super) static $static: $type = $type([$crate::component::Setting::priority($priority)]);

        impl $crate::component::Component for $type {
            fn name(&self) -> &'static str {
                $name
            }

            fn settings(&self) -> &[$crate::component::Setting] {
                &self.0
            }
        }

        impl super::SetComponent for $type {
            fn query(
                &'static self,
                $facts: &super::SetFacts,
            ) -> Option<$crate::component::Offer<&'static dyn super::SetModule>> {
                $takes.then(|| $crate::component::Offer {
                    module: self as _,
                    priority: self.0[0].get(),
                })
            }
        }
    };
}

pub(super) use set_component;
