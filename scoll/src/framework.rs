//! What a process selects once, for all its teams.

use scoll_core_types::component::{Available, Filter, Threading};
use scoll_op_kernels::{Kernels, OpComponent, builtin};

use crate::tuned::Rules;
use crate::{CollComponent, Error, Result, Slots, TeamFacts, basic, hier, shared, trace, tuned};

/// The collective components that come with the crate.
///
/// | Component | Priority | Takes |
/// |---|---|---|
/// | `basic` | 10 | every team, and every collective, simply |
/// | `tuned` | 30 | teams of two or more within a group; chooses by size |
/// | `hier` | 40 | teams that span hosts, with several ranks on some |
/// | `shared` | 50 | teams whose members all share memory |
/// | `trace` | 100 | every team, if the verbosity is 10 or more; logs each call and passes it on |
pub static COMPONENTS: &[&dyn CollComponent] =
    &[&basic::BASIC, &tuned::TUNED, &hier::HIER, &shared::SHARED, &trace::TRACE];

/// The available components, the kernels and the rules. Dropping it closes the components.
pub struct Framework {
    pub(crate) kernels: Kernels,
    pub(crate) rules: Rules,
    collectives: Available<dyn CollComponent>,
    operators: Available<dyn OpComponent>,
}

impl Framework {
    /// A framework of the given components. There must be at least one for collectives.
    pub fn new(
        collectives: Available<dyn CollComponent>,
        operators: Available<dyn OpComponent>,
        rules: Rules,
    ) -> Result<Self> {
        let mut framework = Self::empty();
        framework.rules = rules;
        framework.fill(collectives, operators)?;
        Ok(framework)
    }

    /// A framework that can make no team until it has been [filled](Self::fill). It takes some
    /// 45 KiB, so a host with a small stack puts this in its final place first.
    #[inline]
    pub const fn empty() -> Self {
        Self {
            kernels: Kernels::empty(),
            rules: Rules::new(),
            collectives: Available::NONE,
            operators: Available::NONE,
        }
    }

    /// Takes these components in the place of its own, and keeps its rules.
    pub fn fill(
        &mut self,
        collectives: Available<dyn CollComponent>,
        operators: Available<dyn OpComponent>,
    ) -> Result<()> {
        if collectives.components().is_empty() {
            return Err(Error::NoComponent { framework: "collective" });
        }
        self.kernels.reselect(&operators)?;
        (self.collectives, self.operators) = (collectives, operators);
        Ok(())
    }

    /// The built-in components with no rules, found on first use and never closed.
    pub fn builtin() -> Result<&'static Self> {
        static BUILTIN: spin::Once<Framework> = spin::Once::new();
        BUILTIN.try_call_once(|| {
            let (all, threading) = (Filter::default(), Threading::default());
            let collectives = Available::find(COMPONENTS, all, threading)?;
            Self::new(
                collectives,
                Available::find(builtin::COMPONENTS, all, threading)?,
                Rules::default(),
            )
        })
    }

    /// Chooses the modules for a team. A slot that stays empty is an error.
    pub fn select(&self, team: TeamFacts) -> Result<Slots> {
        Slots::select(&self.collectives, team)
    }

    /// The available collective components.
    pub fn collectives(&self) -> &[&'static dyn CollComponent] {
        self.collectives.components()
    }

    /// The available operator components.
    pub fn operators(&self) -> &[&'static dyn OpComponent] {
        self.operators.components()
    }

    /// The selected kernels.
    #[inline]
    pub fn kernels(&self) -> &Kernels {
        &self.kernels
    }

    /// The rules that override the choice of algorithm.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// The rules, to add to.
    pub fn rules_mut(&mut self) -> &mut Rules {
        &mut self.rules
    }
}
