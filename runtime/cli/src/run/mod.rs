//! `scoll run`: starts ranks on this machine, and ends them together.

mod cores;
mod exchange;
mod library;
mod output;
mod spawn;
mod supervise;

use std::ffi::OsString;
use std::fmt;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Starts a job on this machine.
///
/// The ranks' output is passed on in whole lines, and rank 0 gets the standard input. The first
/// rank to fail ends the job, and its status becomes this command's.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The number of ranks
    #[arg(short = 'n', long, value_parser = crate::ranks, allow_negative_numbers = true)]
    ranks: usize,
    /// Whether each rank gets a core of its own, if there are enough
    #[arg(long, value_enum, default_value_t = Bind::Core, ignore_case = true)]
    bind: Bind,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Bind {
    Core,
    None,
}

pub(crate) struct Job {
    pub(crate) ranks: usize,
    pub(crate) bind: Bind,
    pub(crate) command: Vec<OsString>,
    pub(crate) environment: Vec<(&'static str, String)>,
}

/// A job that did not succeed, with the status to exit with.
#[derive(Debug)]
pub(crate) struct JobFailed {
    pub(crate) status: u8,
    reason: String,
}

impl fmt::Display for JobFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for JobFailed {}

pub(crate) fn main(Arguments { ranks, bind, command }: Arguments) -> Result<()> {
    Job { ranks, bind, command, environment: Vec::new() }.run(std::io::stdout())
}

impl Job {
    /// Runs the job to its end. The ranks' standard output goes to `stdout`.
    pub(crate) fn run(&self, stdout: impl Write + Send + 'static) -> Result<()> {
        let mut supervisor = supervise::Supervisor::new()?;
        let mut pipes = Vec::new();
        let cores = if self.bind == Bind::Core { cores::one_each(self.ranks)? } else { None };
        let library = library::environment(&self.command)?;
        spawn::allow_files(self.ranks);
        for rank in 0..self.ranks {
            let started =
                spawn::rank(self, &library, rank, cores.as_ref().map(|cores| cores[rank]))?;
            supervisor.add(started.pid, started.socket);
            pipes.push(started.output);
        }
        // A thread of its own, so that a reader who stalls cannot keep a signal from being served.
        let copier =
            std::thread::spawn(move || output::copy_lines(pipes, stdout, std::io::stderr()));
        let verdict = supervisor.watch();
        supervisor.sweep();
        let mut interrupted: Option<Instant> = None;
        while !copier.is_finished()
            && interrupted.is_none_or(|at| at.elapsed() < Duration::from_secs(1))
        {
            interrupted = interrupted.or(supervisor.was_interrupted().then(Instant::now));
            std::thread::sleep(Duration::from_micros(200));
        }
        verdict?;
        match copier.is_finished().then(|| copier.join()) {
            Some(Ok(copied)) => copied,
            _ => anyhow::bail!("some of the ranks' output could not be passed on"),
        }
    }
}
