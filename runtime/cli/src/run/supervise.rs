//! Watches the ranks, passes signals on, ends the job at its first failure, and leaves no process
//! behind.

use std::fmt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process};
use signal_hook::consts::*;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::{emulate_default_handler, signal_name};

use super::exchange::Exchange;
use super::processes::{self, Tree};

/// How long a rank that left before the first to fail may take to show that it failed too.
const CAUSE_GRACE: Duration = Duration::from_millis(500);
/// How long ranks have to tidy up after a failure, before they are killed.
const END_GRACE: Duration = Duration::from_secs(1);
/// How long they have after a signal, to which they may answer with a checkpoint.
const SIGNAL_GRACE: Duration = Duration::from_secs(5);
/// These are passed on, and end the job.
const STOPPING: [i32; 5] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE];
/// These are only passed on.
const PASSING: [i32; 5] = [SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT];
/// The `si_code` of a signal from the kernel, as that of a terminal's key is.
const FROM_KERNEL: i32 = 0x80;
/// The status of the `timeout` command.
const TIMED_OUT: u8 = 124;

/// A job that did not run to its end, with the status to exit with.
#[derive(Debug)]
pub(crate) struct JobFailed {
    pub(crate) status: u8,
    reason: String,
}

impl JobFailed {
    pub(crate) fn new(status: u8, reason: String) -> Self {
        Self { status, reason }
    }
}

impl fmt::Display for JobFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for JobFailed {}

pub(super) struct Supervisor {
    /// The process of each rank, or its status once it has been reaped.
    ranks: Vec<Result<Pid, WaitStatus>>,
    exchange: Exchange,
    signals: SignalDelivery<UnixStream, WithRawSiginfo>,
    /// The first signal that has asked for the end of the job.
    interruption: Option<i32>,
    /// Whether the user has pressed the key again since.
    is_urgent: bool,
    /// Children that came with this process, such as a shell's `>(tee log)`, and are not ours.
    inherited: Vec<Pid>,
}

impl Supervisor {
    pub(super) fn new() -> Result<Self> {
        // Under `nohup` SIGHUP stays ignored, in the ranks too.
        let ignored = processes::status("self", "SigIgn")
            .and_then(|mask| u64::from_str_radix(&mask, 16).ok());
        let is_heard =
            |&signal: &i32| signal != SIGHUP || ignored.unwrap_or(0) >> (SIGHUP - 1) & 1 == 0;
        let heard = STOPPING.into_iter().chain(PASSING).chain([SIGCHLD]).filter(is_heard);
        let (read, write) = UnixStream::pair()?;
        let signals = SignalDelivery::with_pipe(read, write, WithRawSiginfo, heard)?;
        // What the ranks leave running then becomes this process's child, and can be found.
        rustix::process::set_child_subreaper(Some(getpid())).context("becoming a subreaper")?;
        Ok(Self {
            ranks: Vec::new(),
            exchange: Exchange::default(),
            signals,
            interruption: None,
            is_urgent: false,
            inherited: Tree::read().take_children(getpid()),
        })
    }

    pub(super) fn add(&mut self, pid: Pid, socket: UnixStream, application: usize) {
        self.ranks.push(Ok(pid));
        self.exchange.add(socket, application);
    }

    /// Passes on the signals that have come, and says whether any so far has asked for the end.
    pub(super) fn was_interrupted(&mut self) -> bool {
        for info in self.signals.pending().filter(|info| info.si_signo != SIGCHLD) {
            let signal = info.si_signo;
            // A terminal's keys have reached the ranks already.
            let is_typed =
                info.si_code == FROM_KERNEL && [SIGINT, SIGQUIT, SIGTSTP].contains(&signal);
            self.is_urgent |= is_typed && signal != SIGTSTP && self.interruption.is_some();
            // A closed output is reported twice, and many programs ignore SIGPIPE.
            let passed = if signal == SIGPIPE {
                self.interruption.is_none().then_some(SIGTERM)
            } else {
                Some(signal)
            };
            if let Some(passed) = passed.filter(|_| !is_typed).and_then(Signal::from_named_raw) {
                self.signal_job(passed);
            }
            if signal == SIGTSTP {
                _ = emulate_default_handler(SIGTSTP);
            }
            self.interruption = self.interruption.or(STOPPING.contains(&signal).then_some(signal));
        }
        self.interruption.is_some()
    }

    /// Returns when the job has ended, or has had its time to.
    pub(super) fn watch(&mut self, timeout: Option<Duration>) -> Result<()> {
        let is_over =
            |job: &Self| job.interruption.is_some() || job.ranks.iter().all(Result::is_err);
        let is_in_time =
            self.serve_until(timeout, |job| is_over(job) || job.first_failure().is_some())?;
        // A rank that fails often makes others fail, and they may be quicker to exit.
        self.serve_until(Some(CAUSE_GRACE), |job| {
            let mut earlier =
                job.exchange.departed().iter().take_while(|&&rank| job.failure(rank).is_none());
            is_over(job) || earlier.all(|&rank| job.ranks[rank].is_err())
        })?;
        let (verdict, grace) = match (self.interruption, self.first_failure(), timeout) {
            (Some(signal), ..) => {
                let reason = format!("the job was stopped by {}", name(signal));
                (JobFailed::new(128 + signal as u8, reason), SIGNAL_GRACE)
            }
            (_, Some(failure), _) => (failure, END_GRACE),
            (.., Some(timeout)) if !is_in_time => (
                JobFailed::new(TIMED_OUT, format!("the job has had its time of {timeout:?}")),
                SIGNAL_GRACE,
            ),
            _ => return Ok(()),
        };
        if self.interruption.is_none() {
            self.signal_job(Signal::TERM);
        }
        // A rank's script may have gone while its program still tidies up.
        let is_empty = |job: &Self| {
            job.ranks.iter().all(Result::is_err) && job.children(&mut Tree::read()).is_empty()
        };
        self.serve_until(Some(grace), |job| job.is_urgent || is_empty(job))?;
        Err(verdict.into())
    }

    fn failure(&self, rank: usize) -> Option<JobFailed> {
        let (status, how) = match self.exchange.abort_status(rank) {
            Some(status) => (status.into(), format!("aborted with status {status}")),
            None => match self.ranks[rank]
                .err()
                .map(|end| (end.exit_status(), end.terminating_signal()))?
            {
                (Some(code @ 1..), _) => (code, format!("exited with status {code}")),
                (_, Some(signal)) => (128 + signal, format!("was killed by {}", name(signal))),
                _ => return None,
            },
        };
        Some(JobFailed::new(status as u8, format!("rank {rank} {how}, which ends the job")))
    }

    fn first_failure(&self) -> Option<JobFailed> {
        self.exchange.departed().iter().find_map(|&rank| self.failure(rank))
    }

    /// Serves the ranks until `done` or the time limit, and says whether it was the former.
    fn serve_until(
        &mut self,
        limit: Option<Duration>,
        done: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        let deadline = limit.map(|limit| Instant::now() + limit);
        loop {
            self.was_interrupted();
            self.reap();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let is_done = done(self);
            if is_done || left == Some(Duration::ZERO) {
                return Ok(is_done);
            }
            let (ranks, sockets): (Vec<_>, Vec<_>) = self.exchange.sockets().unzip();
            let sockets = sockets.into_iter().chain([self.signals.get_read()]);
            let mut watched: Vec<_> =
                sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
            let timeout = left.map(TryInto::try_into).transpose()?;
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, timeout.as_ref()))?;
            let ready: Vec<_> = ranks
                .into_iter()
                .zip(&watched)
                .filter(|(_, one)| !one.revents().is_empty())
                .map(|(rank, _)| rank)
                .collect();
            ready.into_iter().for_each(|rank| self.exchange.serve(rank));
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            self.note_end(pid, status);
        }
    }

    fn note_end(&mut self, pid: Pid, status: WaitStatus) {
        if let Some(rank) = self.ranks.iter().position(|rank| rank.ok() == Some(pid)) {
            self.ranks[rank] = Err(status);
            // Its last words may be an abort.
            self.exchange.serve(rank);
            self.exchange.close(rank);
        }
    }

    /// The ranks, and the orphans of theirs that this process has adopted.
    fn children(&self, tree: &mut Tree) -> Vec<Pid> {
        let mut children = tree.take_children(getpid());
        children.retain(|&pid| {
            !self.inherited.contains(&pid) && !self.ranks.iter().any(|rank| rank.ok() == Some(pid))
        });
        children.extend(self.ranks.iter().flatten());
        children
    }

    /// Signals the ranks and all that they have started, since a rank may be a script.
    fn signal_job(&self, signal: Signal) {
        let mut tree = Tree::read();
        let children = self.children(&mut tree);
        tree.with_descendants(children).into_iter().for_each(|pid| _ = kill_process(pid, signal));
    }

    /// Kills what is left of the ranks and of all that they started.
    pub(super) fn sweep(&mut self) {
        loop {
            let mut ours = self.children(&mut Tree::read());
            ours.retain(|&pid| kill_process(pid, Signal::KILL).is_ok());
            if ours.is_empty() {
                return;
            }
            for pid in ours {
                if let Ok(Some((_, status))) =
                    rustix::process::waitpid(Some(pid), WaitOptions::empty())
                {
                    self.note_end(pid, status);
                }
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.sweep();
    }
}

fn name(signal: i32) -> String {
    signal_name(signal)
        .map_or(format!("signal {signal}"), |name| format!("signal {signal} ({name})"))
}
