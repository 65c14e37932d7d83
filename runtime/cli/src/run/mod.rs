//! `scoll run`: starts ranks on this machine, and ends them together.

mod binding;
mod exchange;
mod job;
mod library;
mod output;
mod processes;
mod spawn;
mod supervise;

use std::ffi::OsString;

use anyhow::Result;
pub(crate) use binding::{Bind, Placement};
pub(crate) use job::Job;
pub(crate) use spawn::Program;
pub(crate) use supervise::JobFailed;

/// Starts a job on this machine.
///
/// The ranks' output is passed on line by line, and rank 0 gets the standard input. The first
/// rank to fail ends the job, and its status becomes this command's.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The number of ranks
    #[arg(short = 'n', long, value_parser = crate::ranks, allow_negative_numbers = true)]
    ranks: usize,
    /// What each rank is bound to, if there are enough CPUs
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    bind: Bind,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub(crate) fn main(Arguments { ranks, bind, command }: Arguments) -> Result<()> {
    Job::new(Program::new(ranks, command), bind).run_in_foreground()
}
