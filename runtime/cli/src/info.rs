//! `scoll info`: what this build has, and what the environment makes of it.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use scoll_runtime::Config;
use scoll_runtime::scoll::kernels::{Form, builtin, table};
use scoll_runtime::scoll::tuned::Algorithm;
use scoll_runtime::scoll::{COMPONENTS, Collective};

pub(crate) fn main() -> Result<()> {
    let settings = Config::from_env().resolve()?;
    let (framework, out) = (settings.framework(), &mut std::io::stdout().lock());
    writeln!(out, "scoll {}", env!("CARGO_PKG_VERSION"))?;

    writeln!(out, "\nCollective components")?;
    for name in COMPONENTS.iter().map(|component| component.name()) {
        let available = framework.collectives().iter().any(|component| component.name() == name);
        writeln!(
            out,
            "  {name:<8}{}",
            if available { "available" } else { "left out by SCOLL_COLL" }
        )?;
    }

    let mut served = BTreeMap::new();
    for row in table::RECORDS {
        *served
            .entry(framework.kernels().provider(row.op, row.element, Form::TwoBuffer))
            .or_insert(0) += 1;
    }
    writeln!(out, "\nKernels, for {} pairs of operator and type", table::RECORDS.len())?;
    for name in builtin::COMPONENTS.iter().map(|component| component.name()) {
        match (
            served.get(&Some(name)),
            framework.operators().iter().any(|component| component.name() == name),
        ) {
            (Some(pairs), _) => writeln!(out, "  {name:<8}serves {pairs}")?,
            (None, true) => writeln!(out, "  {name:<8}available")?,
            (None, false) => writeln!(out, "  {name:<8}not for this CPU, or left out by SCOLL_OP")?,
        }
    }

    writeln!(out, "\nTransports\n  shm     shared memory, between the ranks of one host")?;
    let verbs = settings.verbs_device().unwrap_or_else(|cause| format!("not available: {cause}"));
    writeln!(out, "  verbs   {verbs}\n  tcp     between any ranks")?;

    writeln!(out, "\nAlgorithms of tuned, for SCOLL_ALGO")?;
    for &collective in
        Collective::ALL.iter().filter(|&&collective| !Algorithm::all(collective).is_empty())
    {
        let names =
            Vec::from_iter(Algorithm::all(collective).iter().map(|algorithm| algorithm.name()));
        writeln!(out, "  {collective:<22}{}", names.join(" "))?;
    }
    for rule in framework.rules().as_slice().iter().filter(|rule| rule.forced) {
        writeln!(out, "  forced: {} runs {}", rule.collective, rule.plan)?;
    }
    if let tuned @ 1.. = framework.rules().as_slice().iter().filter(|rule| !rule.forced).count() {
        writeln!(out, "  rules from the tuning file: {tuned}")?;
    }

    writeln!(out, "\nSettings")?;
    for setting in settings.list() {
        writeln!(out, "  {:<33} {}", format!("{}={}", setting.name, setting.value), setting.help)?;
    }
    Ok(())
}
