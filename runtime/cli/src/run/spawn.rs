//! Finds a program, and starts its ranks.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::fs::Access;
use rustix::io::{Errno, FdFlags};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::pty::OpenptFlags;
use rustix::termios::{self, OptionalActions};
use rustix::thread::CpuSet;

use super::library;
use super::supervise::JobFailed;

/// One program of a job.
#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) ranks: usize,
    /// Its name and its arguments.
    pub(crate) command: Vec<OsString>,
    /// The whole environment of its ranks, but for what the launcher adds.
    pub(crate) environment: BTreeMap<OsString, OsString>,
    /// Where its ranks start, if not where the launcher has.
    pub(crate) folder: Option<PathBuf>,
    /// Where it is looked for. Relative paths start at `folder`.
    pub(crate) search: Vec<PathBuf>,
}

/// A program that has been found, with the environment in which it loads scoll's library.
pub(super) struct Prepared {
    program: Program,
    path: PathBuf,
}

/// What sets one rank apart from the others of its program.
pub(super) struct Rank {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) cpus: Vec<usize>,
    pub(super) reads_input: bool,
}

pub(super) struct Started {
    pub(super) pid: Pid,
    pub(super) socket: UnixStream,
    /// Its standard output and standard error.
    pub(super) output: [File; 2],
}

/// Raises the limit on open files as far as the job needs, if it can.
pub(super) fn allow_files(ranks: usize) {
    let (limit, needed) = (rustix::process::getrlimit(Resource::Nofile), 3 * ranks as u64 + 64);
    if limit.current.is_some_and(|current| current < needed) {
        // If this is refused, opening the files fails with the advice.
        _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit });
    }
}

impl Program {
    /// It has this process's environment, and is looked for on its `PATH`.
    pub(crate) fn new(ranks: usize, command: Vec<OsString>) -> Self {
        let path = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
        let (environment, search) =
            (std::env::vars_os().collect(), std::env::split_paths(&path).collect());
        Self { ranks, command, environment, folder: None, search }
    }

    pub(super) fn prepare(&self) -> Result<Prepared> {
        let (mut program, name) = (self.clone(), &self.command[0]);
        let mut folder = PathBuf::from(".");
        if let Some(given) = &self.folder {
            folder = given
                .join(".")
                .canonicalize()
                .with_context(|| format!("cannot work in {}", given.display()))?;
            program.environment.insert("PWD".into(), folder.clone().into());
        }
        let is_runnable =
            |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
        let places = || self.search.iter().map(|place| folder.join(place).join(name));
        let path = match name.as_encoded_bytes().contains(&b'/') {
            true => Some(PathBuf::from(name)),
            false => places().find(is_runnable).or_else(|| places().find(|path| path.is_file())),
        };
        let path = path.ok_or_else(|| cannot_run(name, &Errno::NOENT.into()))?;
        let files =
            [path.as_os_str()].into_iter().chain(self.command[1..].iter().map(AsRef::as_ref));
        library::add_to(&mut program.environment, files.map(|file| folder.join(file)))?;
        Ok(Prepared { program, path })
    }
}

/// Both ends of a pseudo-terminal that passes bytes unchanged, the rank's last.
fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&ours)?;
    let theirs = rustix::pty::ioctl_tiocgptpeer(&ours, flags)?;
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.make_raw();
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    if let Ok(size) = termios::tcgetwinsize(io::stdout()).or(termios::tcgetwinsize(io::stderr())) {
        termios::tcsetwinsize(&theirs, size)?;
    }
    Ok((ours, theirs))
}

/// Both ends of a stream of output. A system may have too few terminals, or none.
fn stream(wants_terminal: bool) -> io::Result<(OwnedFd, OwnedFd)> {
    let pipe = || io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()));
    if wants_terminal { terminal().or_else(|_| pipe()) } else { pipe() }
}

impl Prepared {
    pub(super) fn start(&self, Rank { rank, size, cpus, reads_input }: &Rank) -> Result<Started> {
        // Only to a terminal do C and Python write each line at once, so that it survives a crash.
        let open = || {
            io::Result::Ok((
                UnixStream::pair()?,
                stream(true)?,
                stream(io::stderr().is_terminal())?,
            ))
        };
        let ((socket, theirs), stdout, stderr) =
            open().context("opening pipes to a rank (is `ulimit -n` too low?)")?;
        let Program { command: words, environment, folder, .. } = &self.program;
        let mut command = Command::new(&self.path);
        command.arg0(&words[0]).args(&words[1..]).env_clear().envs(environment);
        if let Some(folder) = folder {
            command.current_dir(folder);
        }
        command
            .stdin(if *reads_input { Stdio::inherit() } else { Stdio::null() })
            .stdout(stdout.1)
            .stderr(stderr.1);
        command.env("PMI_FD", theirs.as_raw_fd().to_string());
        for prefix in ["PMI", "SCOLL"] {
            command
                .env(format!("{prefix}_RANK"), rank.to_string())
                .env(format!("{prefix}_SIZE"), size.to_string());
        }
        let (launcher, mut affinity) = (rustix::process::getpid(), CpuSet::new());
        cpus.iter().for_each(|&cpu| affinity.set(cpu));
        let prepare = move || {
            rustix::io::fcntl_setfd(&theirs, FdFlags::empty())?;
            // If the launcher is killed outright, so is the rank, even if that has happened already.
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if rustix::process::getppid() != Some(launcher) {
                return Err(ErrorKind::Interrupted.into());
            }
            Ok(rustix::thread::sched_setaffinity(None, &affinity)?)
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
        let child = unsafe { command.pre_exec(prepare) }
            .spawn()
            .map_err(|error| cannot_run(&words[0], &error))?;
        Ok(Started {
            pid: Pid::from_child(&child),
            socket,
            output: [stdout.0.into(), stderr.0.into()],
        })
    }
}

fn cannot_run(program: &OsStr, error: &io::Error) -> JobFailed {
    let program = program.to_string_lossy();
    let (status, advice) = match error.kind() {
        ErrorKind::NotFound if program.contains('/') => {
            (127, "check the path, and a script's first line")
        }
        ErrorKind::NotFound => (127, "it is not on PATH; write ./ before a program in this folder"),
        ErrorKind::PermissionDenied => (126, "it must be an executable file"),
        _ => (126, "check the file, and the limits on processes and memory"),
    };
    JobFailed::new(status, format!("cannot run {program}: {error}: {advice}"))
}
