//! `scoll explain`: asks the same code that a call would.

use std::io::Write;

use anyhow::{Context, Result};
use scoll_runtime::Config;
use scoll_runtime::scoll::kernels::{ElementType, Op, Reduction};
use scoll_runtime::scoll::{CallFacts, Choice, Collective, Group};
use scoll_runtime::settings::{Settings, parse_bytes, parse_collective};

/// Says which component and algorithm a call would use on this machine, and why.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The collective, such as allreduce
    #[arg(value_parser = parse_collective)]
    collective: Collective,
    /// The number of ranks
    #[arg(short = 'n', long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=Group::MAX_SIZE as i64))]
    ranks: u32,
    /// The size of one rank's block, such as 4096 or 1MiB
    #[arg(long, default_value = "8", value_parser = parse_bytes)]
    bytes: usize,
    #[command(flatten)]
    operator: Operator,
    /// The call is in place
    #[arg(long)]
    in_place: bool,
}

fn named<T: ToString>(found: Option<T>, known: &[T]) -> Result<T, String> {
    found
        .ok_or_else(|| format!("use {}", Vec::from_iter(known.iter().map(T::to_string)).join(", ")))
}

/// A built-in operator and its element type.
#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Operator {
    /// The element type
    #[arg(long = "type", value_name = "TYPE", default_value_t = Self::default().element, value_parser = |text: &str| named(ElementType::from_name(text), ElementType::ALL))]
    pub(crate) element: ElementType,
    /// The operator of a reduction
    #[arg(long, default_value_t = Self::default().op, value_parser = |text: &str| named(Op::from_name(text), Op::ALL))]
    pub(crate) op: Op,
}

impl Default for Operator {
    fn default() -> Self {
        Self { element: ElementType::Float, op: Op::Sum }
    }
}

impl Operator {
    /// What all ranks would know of a call with it.
    pub(crate) fn facts(
        self,
        settings: &Settings,
        collective: Collective,
        bytes: usize,
        in_place: bool,
    ) -> Result<CallFacts> {
        let has_size = collective != Collective::Barrier && !collective.is_sized_by_pair();
        let kernel = || {
            Reduction::Builtin(self.op, self.element).kernel(Some(settings.framework().kernels()))
        };
        let kernel = collective.is_reduction().then(kernel).transpose()?;
        Ok(CallFacts::of(collective, if has_size { bytes } else { 0 }, kernel, in_place))
    }
}

/// Each module that fills the call's slot, from the top down, with its priority and what it would do.
pub(crate) fn stack(
    settings: &Settings,
    ranks: usize,
    call: &CallFacts,
) -> Result<Vec<(&'static str, i32, Option<Choice>)>> {
    let (framework, team) = (settings.framework(), settings.world_facts(ranks));
    let slots = framework.select(team)?;
    let modules = slots.stack(call.collective);
    Ok(modules
        .map(|(name, offer)| {
            (name, offer.priority, offer.module.explain(&team, call, framework.rules()))
        })
        .collect())
}

/// The component that would run the call, and its choice.
pub(crate) fn choice(
    settings: &Settings,
    ranks: usize,
    call: &CallFacts,
) -> Result<(&'static str, Choice)> {
    let found = stack(settings, ranks, call)?
        .into_iter()
        .find_map(|(name, _, choice)| Some((name, choice?)));
    found.context("no selected component can run this call: include basic in SCOLL_COLL")
}

pub(crate) fn main(
    &Arguments { collective, ranks, bytes, operator, in_place }: &Arguments,
) -> Result<()> {
    let (settings, ranks, out) =
        (Config::from_env().resolve()?, ranks as usize, &mut std::io::stdout().lock());
    let call = operator.facts(&settings, collective, bytes, in_place)?;
    let (chosen, Choice { algorithm, reason, .. }) = choice(&settings, ranks, &call)?;
    let Operator { op, element } = operator;
    let operator =
        if collective.is_reduction() { format!(", {op} of {element}") } else { String::new() };
    writeln!(out, "{collective} on {ranks} ranks, {bytes} bytes per block{operator}")?;
    writeln!(out, "runs {algorithm} of the {chosen} component: {reason}.\n")?;

    let stack = stack(&settings, ranks, &call)?;
    for &(name, priority, choice) in &stack {
        let verdict = match choice {
            None => "passes the call on".into(),
            Some(_) if name == chosen => "is the highest that takes the call".into(),
            Some(Choice { algorithm, reason, .. }) => {
                format!("is not reached; it would run {algorithm}: {reason}")
            }
        };
        writeln!(out, "  {name:<7} priority {priority:<4}{verdict}")?;
    }
    for name in settings.framework().collectives().iter().map(|component| component.name()) {
        if stack.iter().all(|(listed, ..)| *listed != name) {
            writeln!(out, "  {name:<21}declines this team, or leaves this slot empty")?;
        }
    }
    let forced = settings
        .framework()
        .rules()
        .as_slice()
        .iter()
        .find(|rule| rule.forced && rule.collective == collective);
    if let Some(rule) =
        forced.filter(|rule| rule.plan.algorithm().name() != algorithm || chosen != "tuned")
    {
        writeln!(
            out,
            "\nSCOLL_ALGO names {}, which cannot run this call on {ranks} ranks.",
            rule.plan
        )?;
    }
    Ok(())
}
