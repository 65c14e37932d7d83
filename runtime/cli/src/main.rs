//! The `scoll` command.

mod bench;
mod explain;
mod info;
mod mpiexec;
mod run;
mod topo;
mod tune;

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

/// Collective communication: starts jobs, and shows, measures and tunes what runs in them.
#[derive(Parser)]
#[command(name = "scoll", version)]
enum Command {
    Run(run::Arguments),
    /// Starts a job with the options of MPI's launchers, as it does under the name mpiexec
    #[command(disable_help_flag = true)]
    Mpiexec {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        words: Vec<OsString>,
    },
    /// Lists the components, kernels, transports, algorithms and settings
    Info,
    Explain(explain::Arguments),
    Topo(topo::Arguments),
    Bench(bench::Arguments),
    Tune(tune::Arguments),
    #[command(hide = true)]
    BenchRank(bench::rank::Arguments),
}

fn ranks(text: &str) -> Result<usize, String> {
    let most = scoll_runtime::MAX_RANKS_ON_HOST;
    text.trim()
        .parse()
        .ok()
        .filter(|ranks| (1..=most).contains(ranks))
        .ok_or(format!("a job has 1 to {most} ranks"))
}

/// Fails at once if `path` could not be written after a long measurement.
fn check_writable(path: &Path) -> anyhow::Result<()> {
    anyhow::ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let opened = if path.exists() {
        File::options().append(true).open(path)
    } else {
        tempfile::tempfile_in(folder)
    };
    opened.map(drop).with_context(|| format!("cannot write {}", path.display()))
}

fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let command = match words.next().is_some_and(|name| mpiexec::is_name(&name)) {
        true => Command::Mpiexec { words: words.collect() },
        false => Command::parse(),
    };
    let result = match command {
        Command::Mpiexec { words } => mpiexec::main(words),
        Command::Run(arguments) => run::main(arguments),
        Command::Info => info::main(),
        Command::Explain(arguments) => explain::main(&arguments),
        Command::Topo(arguments) => topo::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments),
        Command::Tune(arguments) => tune::main(&arguments),
        Command::BenchRank(arguments) => bench::rank::main(&arguments),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader that has seen enough, such as `head`, is not worth a message.
    if error
        .downcast_ref::<std::io::Error>()
        .is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
    {
        _ = writeln!(std::io::stderr(), "scoll: {error:#}");
    }
    ExitCode::from(error.downcast_ref::<run::JobFailed>().map_or(1, |failed| failed.status))
}
