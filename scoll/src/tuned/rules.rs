//! Rules that override the default choice of algorithm. All ranks must have the same ones.

use core::ops::RangeInclusive;

use heapless::Vec;

use super::{Algorithm, Plan};
use crate::{CallFacts, Collective, Error, Result, TeamFacts};

/// A team keeps the rules that apply to it as the bits of one word.
type RuleSet = u128;
const MAX_RULES: usize = RuleSet::BITS as usize;

/// Runs a plan for the calls that it covers, unless the plan cannot do the call.
#[derive(Clone)]
#[non_exhaustive]
pub struct Rule {
    /// The collective.
    pub collective: Collective,
    /// One of its algorithms.
    pub plan: Plan,
    /// The sizes of the teams.
    pub ranks: RangeInclusive<usize>,
    /// The bytes in a block.
    pub bytes: RangeInclusive<usize>,
    /// Only teams that do, or do not, share memory.
    pub shared_memory: Option<bool>,
    /// Whether to run it even if floats then round differently. A non-commutative operator is
    /// still combined in rank order.
    pub forced: bool,
}

impl Rule {
    /// A rule for all teams and sizes, which gives way where it would change the bits.
    pub const fn new(collective: Collective, plan: Plan) -> Self {
        Self {
            collective,
            plan,
            ranks: 0..=usize::MAX,
            bytes: 0..=usize::MAX,
            shared_memory: None,
            forced: false,
        }
    }
}

/// Up to 128 rules, of which the first that fits a call wins.
#[derive(Clone, Default)]
pub struct Rules(Vec<Rule, MAX_RULES>);

impl Rules {
    /// No rules.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Appends a rule.
    pub fn push(&mut self, rule: Rule) -> Result<()> {
        if !Algorithm::all(rule.collective)
            .iter()
            .any(|&one| core::ptr::eq(one, rule.plan.algorithm()))
        {
            return Err(Error::Invalid("the rule's algorithm belongs to another collective"));
        }
        self.0.push(rule).map_err(|_| Error::Capacity { what: "rules", limit: MAX_RULES })
    }

    /// The rules, in order.
    pub fn as_slice(&self) -> &[Rule] {
        &self.0
    }

    pub(crate) fn for_team(&self, team: &TeamFacts) -> TeamRules<'_> {
        let mut by_collective = [0; _];
        for (index, rule) in self.0.iter().enumerate() {
            let placed =
                rule.shared_memory.is_none_or(|shared| shared == team.chunk_bytes.is_some());
            if placed && team.size >= 2 && rule.ranks.contains(&team.size) {
                by_collective[rule.collective as usize] |= 1 << index;
            }
        }
        TeamRules { all: &self.0, by_collective }
    }
}

/// The rules that cover one team.
pub(crate) struct TeamRules<'a> {
    all: &'a [Rule],
    by_collective: [RuleSet; Collective::ALL.len()],
}

impl TeamRules<'_> {
    #[inline]
    pub(crate) fn cover(&self, collective: Collective) -> bool {
        self.by_collective[collective as usize] != 0
    }

    pub(crate) fn choose(
        &self,
        team: &TeamFacts,
        call: &CallFacts,
    ) -> Option<(Plan, &'static str)> {
        let mut left = self.by_collective[call.collective as usize];
        while let Some(rule) = self.all.get(left.trailing_zeros() as usize) {
            left &= left - 1;
            let (needed, reason) = match rule.forced {
                true => (call.correct_order(), "it is forced"),
                false => (call.same_bits_order(), "a tuning rule names it"),
            };
            let plan =
                rule.bytes.contains(&call.bytes).then(|| rule.plan.fitted(team, call, needed));
            if let Some(plan) = plan.flatten() {
                let stands_in = !core::ptr::eq(plan.algorithm(), rule.plan.algorithm());
                return Some((
                    plan,
                    if stands_in {
                        "it stands in for the one named, on this many ranks"
                    } else {
                        reason
                    },
                ));
            }
        }
        None
    }
}
