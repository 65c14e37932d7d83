//! Jobs of real processes: on each transport, across hosts, under each launcher, and with faults.

mod faults;
mod guest;
mod hosts;
mod job;
mod launchers;
mod manners;
mod measure;
mod suite;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use launchers::Launcher;
use xshell::{Shell, cmd};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What to check
    #[arg(value_enum, default_value_t = Part::Suite)]
    part: Part,
    /// The numbers of ranks to try [default: 1 to 9 in shared memory, else a few]
    #[arg(short = 'n', long, value_delimiter = ',')]
    ranks: Vec<usize>,
    /// How ranks reach each other; on several hosts, how the hosts do
    #[arg(long, value_enum)]
    transport: Option<Transport>,
    /// The number of hosts, which are network namespaces with unequal numbers of ranks
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=16))]
    hosts: u8,
    /// What starts the ranks [default: scoll on one host, else address]
    #[arg(long, value_enum)]
    launcher: Option<Launcher>,
    /// How long a soak lasts at least
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// Uses an optimised build instead of the tests', as `measure` needs for true figures
    #[arg(long)]
    release: bool,
    /// The folder of the built programs, for a run inside a namespace or a guest
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Every collective against a serial model
    Suite,
    /// The shared-memory code of a large host, with a pretended core for each of up to 64 ranks
    LargeHost,
    /// Deaths, disagreements, deadlocks, stopped ranks and broken networks
    Faults,
    /// Random programs for a long time
    Soak,
    /// Start-up, memory and files at 64 ranks, and an allreduce on links of 1 Gbit/s
    Measure,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Transport {
    Shm,
    Tcp,
    Verbs,
}

/// How a value is written on the command line.
fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl Arguments {
    fn launcher(&self) -> Launcher {
        self.launcher.unwrap_or(if self.hosts == 1 { Launcher::Scoll } else { Launcher::Address })
    }

    fn is_verbs(&self) -> bool {
        self.transport == Some(Transport::Verbs)
    }

    /// Only `scoll run` and loopback are safe to use on the machine's own network.
    fn needs_own_network(&self) -> bool {
        !self.is_verbs()
            && (self.launcher() != Launcher::Scoll
                || matches!(self.part, Part::Faults | Part::Measure))
    }
}

pub(crate) fn suite(sh: &Shell, arguments: &Arguments) -> Result<()> {
    if let Some(built) = &arguments.inside {
        return run(sh, built, arguments);
    }
    let programs = [
        "--bin=scoll",
        "--bin=cluster-rank",
        "--example=conjugate_gradient",
        "--features=scoll-xtask/rank",
    ];
    let verbs = arguments.is_verbs().then_some("--features=scoll-cli/verbs");
    let mut again = vec![std::env::current_exe()?.into_os_string()];
    let (release, folder) =
        if arguments.release { (Some("--release"), "release") } else { (None, "debug") };
    cmd!(sh, "cargo build --locked {release...} {programs...} {verbs...}").run()?;
    let built = crate::target_dir(sh).join(folder);
    again.extend(std::env::args_os().skip(1).chain(["--inside".into(), built.clone().into()]));
    if arguments.is_verbs() {
        guest::run_with_device(sh, &built, &again)
    } else if arguments.needs_own_network() {
        hosts::isolate(sh, &again)
    } else {
        run(sh, &built, arguments)
    }
}

fn run(sh: &Shell, built: &std::path::Path, arguments: &Arguments) -> Result<()> {
    if arguments.needs_own_network() {
        hosts::prepare(sh)?;
    }
    let mut tally = job::Tally::default();
    match arguments.part {
        Part::Suite => suite::check(sh, built, arguments, &mut tally)?,
        Part::LargeHost => suite::large_host(sh, built, arguments, &mut tally)?,
        Part::Soak => suite::soak(sh, built, arguments, &mut tally)?,
        Part::Faults => faults::check(sh, built, arguments, &mut tally)?,
        Part::Measure => measure::run(sh, built, &mut tally)?,
    }
    tally.conclude()
}
