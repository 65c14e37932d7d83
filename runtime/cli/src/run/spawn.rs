//! Starts one rank.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io::{ErrorKind, PipeReader};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::io::FdFlags;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::thread::CpuSet;

use super::{Job, JobFailed};

pub(super) struct Started {
    pub(super) pid: Pid,
    pub(super) socket: UnixStream,
    /// Its standard output and standard error.
    pub(super) output: [PipeReader; 2],
}

/// Raises the limit on open files as far as the job needs, if it can.
pub(super) fn allow_files(ranks: usize) {
    let (limit, needed) = (rustix::process::getrlimit(Resource::Nofile), 3 * ranks as u64 + 64);
    if limit.current.is_some_and(|current| current < needed) {
        // If this is refused, opening the files fails with the advice.
        _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit });
    }
}

pub(super) fn rank(
    job: &Job,
    variables: &[(&str, OsString)],
    rank: usize,
    cpu: Option<usize>,
) -> Result<Started> {
    let open = || std::io::Result::Ok((UnixStream::pair()?, std::io::pipe()?, std::io::pipe()?));
    let ((socket, theirs), stdout, stderr) =
        open().context("opening pipes to a rank (is `ulimit -n` too low?)")?;
    let mut command = Command::new(&job.command[0]);
    command
        .args(&job.command[1..])
        .envs(job.environment.iter().cloned())
        .envs(variables.iter().cloned());
    command
        .stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() })
        .stdout(stdout.1)
        .stderr(stderr.1);
    command.env("PMI_FD", theirs.as_raw_fd().to_string());
    for prefix in ["PMI", "SCOLL"] {
        command
            .env(format!("{prefix}_RANK"), rank.to_string())
            .env(format!("{prefix}_SIZE"), job.ranks.to_string());
    }
    let launcher = rustix::process::getpid();
    let prepare = move || {
        rustix::io::fcntl_setfd(&theirs, FdFlags::empty())?;
        // If the launcher is killed outright, so is the rank, even if that has happened already.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() != Some(launcher) {
            return Err(ErrorKind::Interrupted.into());
        }
        if let Some(cpu) = cpu {
            let mut cpus = CpuSet::new();
            cpus.set(cpu);
            rustix::thread::sched_setaffinity(None, &cpus)?;
        }
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
    let child = unsafe { command.pre_exec(prepare) }.spawn().map_err(|error| {
        let program = job.command[0].to_string_lossy();
        let (status, advice) = match error.kind() {
            ErrorKind::NotFound if program.contains('/') => {
                (127, "check the path, and a script's first line")
            }
            ErrorKind::NotFound => {
                (127, "it is not on PATH; write ./ before a program in this folder")
            }
            ErrorKind::PermissionDenied => (126, "it must be an executable file"),
            _ => (126, "check the file, and the limits on processes and memory"),
        };
        JobFailed { status, reason: format!("cannot run {program}: {error}: {advice}") }
    })?;
    Ok(Started { pid: Pid::from_child(&child), socket, output: [stdout.0, stderr.0] })
}
