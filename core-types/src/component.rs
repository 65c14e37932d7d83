//! The rules by which components are found and ranked, for collectives and operators alike.

use core::cmp::Reverse;
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};

use heapless::Vec;

use crate::logging::SELECTION;
pub use crate::named::same_name;
use crate::{Error, Result, verbose};

/// The most components of one framework that can be available at once.
pub const MAX_COMPONENTS: usize = 8;

/// Higher priorities count as this one.
const MAX_PRIORITY: i32 = 100;

/// How the program uses threads. A component may withdraw if it cannot cope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Threading {
    /// A thread other than the caller's may advance a call.
    pub progress_threads: bool,
    /// Several threads may make calls at once.
    pub multiple: bool,
}

/// What collective and operator components have in common.
pub trait Component: Sync {
    /// Its name in lists, logs and settings: lower-case letters, digits and `_`.
    fn name(&self) -> &'static str;

    /// Its settings, which the host fills in before [`init`](Self::init).
    fn settings(&self) -> &[Setting] {
        &[]
    }

    /// Asked once, at start-up. `false` withdraws the component.
    fn init(&self, _threading: Threading) -> bool {
        true
    }

    /// Called once for each `init`: at once if it withdrew, and else when the framework closes.
    fn close(&self) {}
}

/// What a [`Setting`] holds, and so how a host parses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingKind {
    /// 0 or 1.
    Flag,
    /// A whole number.
    Number,
    /// A size in bytes.
    Bytes,
}

/// A named value of a component.
#[derive(Debug)]
pub struct Setting {
    /// Its name within the component.
    pub name: &'static str,
    /// What it holds.
    pub kind: SettingKind,
    /// One line for the user.
    pub help: &'static str,
    value: AtomicI32,
}

impl Setting {
    /// A setting that starts at `default`.
    pub const fn new(
        name: &'static str,
        kind: SettingKind,
        default: i32,
        help: &'static str,
    ) -> Self {
        Self { name, kind, help, value: AtomicI32::new(default) }
    }

    /// The usual `priority` setting.
    pub const fn priority(default: i32) -> Self {
        let help = "the higher goes first; a negative one drops out";
        Self::new("priority", SettingKind::Number, default, help)
    }

    /// The current value.
    #[inline]
    pub fn get(&self) -> i32 {
        self.value.load(Relaxed)
    }

    /// Replaces the value.
    pub fn set(&self, value: i32) {
        self.value.store(value, Relaxed);
    }
}

/// A list of components to include (`basic,shared`) or to exclude (`^tuned,trace`).
/// An empty one includes all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    excludes: bool,
    list: &'a str,
}

impl<'a> Filter<'a> {
    /// Reads a list. Names are separated by commas or spaces.
    pub fn new(text: &'a str) -> Self {
        match text.trim_start().strip_prefix('^') {
            Some(list) => Self { excludes: true, list },
            None => Self { excludes: false, list: text },
        }
    }

    /// The names in the list.
    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let excludes = self.excludes;
        let separates = move |c: char| c == ',' || c.is_whitespace() || (excludes && c == '^');
        self.list.split(separates).filter(|name| !name.is_empty())
    }

    /// Whether the component `name` passes.
    pub fn admits(&self, name: &str) -> bool {
        self.names().next().is_none() || self.names().any(|n| same_name(n, name)) != self.excludes
    }
}

/// A component's answer to a query.
#[derive(Clone, Copy, Debug)]
pub struct Offer<M> {
    /// What would do the work.
    pub module: M,
    /// The higher goes first; a negative one drops out, and one above 100 counts as 100.
    pub priority: i32,
}

/// The components of one framework that passed the filter and their own `init`.
/// Dropping it closes them.
pub struct Available<C: Component + ?Sized + 'static>(Vec<&'static C, MAX_COMPONENTS>);

impl<C: Component + ?Sized> Available<C> {
    /// No components.
    pub const NONE: Self = Self(Vec::new());

    /// Initialises each of `known` that `filter` admits, and keeps those that agree to run.
    pub fn find(known: &[&'static C], filter: Filter<'_>, threading: Threading) -> Result<Self> {
        let mut found = Self(Vec::new());
        for &component in known {
            let name = component.name();
            if !filter.admits(name) {
                verbose!(SELECTION, "{name} is left out by the list");
            } else if !component.init(threading) {
                verbose!(SELECTION, "{name} withdraws");
                component.close();
            } else if found.0.push(component).is_ok() {
                verbose!(SELECTION, "{name} is available");
            } else {
                component.close();
                return Err(Error::Capacity { what: "components", limit: MAX_COMPONENTS });
            }
        }
        Ok(found)
    }

    /// The components, in the order given.
    pub fn components(&self) -> &[&'static C] {
        &self.0
    }

    /// Queries each component, and returns the names and offers from the lowest priority to the
    /// highest. Of two with one priority, the name that comes first in the alphabet is higher.
    pub fn rank<M>(
        &self,
        mut query: impl FnMut(&'static C) -> Option<Offer<M>>,
    ) -> Vec<(&'static str, Offer<M>), MAX_COMPONENTS> {
        let offer = |&component: &&'static C| {
            let name = component.name();
            let Some(offer) = query(component).filter(|offer| offer.priority >= 0) else {
                verbose!(SELECTION, "{name} declines");
                return None;
            };
            let priority = offer.priority.min(MAX_PRIORITY);
            verbose!(SELECTION, "{name} offers priority {priority}");
            Some((name, Offer { priority, ..offer }))
        };
        // The library's sort has panic paths, and is large for a microcontroller.
        let key = |(name, offer): &(&'static str, Offer<M>)| (offer.priority, Reverse(*name));
        let mut offers: Vec<_, MAX_COMPONENTS> = Vec::new();
        for new in self.0.iter().filter_map(offer) {
            let lower = offers.iter().position(|old| key(old) > key(&new)).unwrap_or(offers.len());
            // There is room for an offer from every component.
            _ = offers.insert(lower, new);
        }
        offers
    }
}

impl<C: Component + ?Sized> Drop for Available<C> {
    fn drop(&mut self) {
        self.0.iter().for_each(|component| component.close());
    }
}
