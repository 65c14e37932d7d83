//! Watches the ranks, ends the job at its first failure, and leaves no process behind.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use signal_hook::low_level::signal_name;

use super::JobFailed;
use super::exchange::Exchange;

/// How long a rank that left before the first to fail may take to show that it failed too.
const CAUSE_GRACE: Duration = Duration::from_millis(500);
/// How long ranks have to tidy up before they are killed.
const END_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Supervisor {
    /// The process of each rank, or its status once it has been reaped.
    ranks: Vec<Result<Pid, WaitStatus>>,
    exchange: Exchange,
    signals: SignalDelivery<UnixStream, SignalOnly>,
    interruption: Option<i32>,
    /// Children that came with this process, such as a shell's `>(tee log)`, and are not ours.
    inherited: Vec<Pid>,
}

impl Supervisor {
    pub(super) fn new() -> Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let signals =
            SignalDelivery::with_pipe(read, write, SignalOnly, [SIGCHLD, SIGINT, SIGTERM])?;
        // What the ranks leave running then becomes this process's child, and can be found.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .context("becoming a subreaper")?;
        Ok(Self {
            ranks: Vec::new(),
            exchange: Exchange::default(),
            signals,
            interruption: None,
            inherited: children(),
        })
    }

    pub(super) fn add(&mut self, pid: Pid, socket: UnixStream) {
        self.ranks.push(Ok(pid));
        self.exchange.add(socket);
    }

    pub(super) fn was_interrupted(&mut self) -> bool {
        let interruption = self.signals.pending().filter(|&signal| signal != SIGCHLD).last();
        self.interruption = self.interruption.or(interruption);
        self.interruption.is_some()
    }

    /// Returns when no rank is left.
    pub(super) fn watch(&mut self) -> Result<()> {
        self.serve_until(None, |job| job.interruption.is_some() || job.first_failure().is_some())?;
        // A rank that fails often makes others fail, and they may be quicker to exit.
        self.serve_until(Some(CAUSE_GRACE), |job| {
            let mut earlier =
                job.exchange.departed().iter().take_while(|&&rank| job.failure(rank).is_none());
            job.interruption.is_some() || earlier.all(|&rank| job.ranks[rank].is_err())
        })?;
        let stopped = self.interruption.map(|signal| JobFailed {
            status: 128 + signal as u8,
            reason: format!("the job was stopped by {}", name(signal)),
        });
        let verdict = stopped.or_else(|| self.first_failure());
        self.signal_ranks(Signal::TERM);
        self.serve_until(Some(END_GRACE), |_| false)?;
        verdict.map_or(Ok(()), |failed| Err(failed.into()))
    }

    fn failure(&self, rank: usize) -> Option<JobFailed> {
        let status = self.ranks[rank].err()?;
        let (status, how) = match (status.exit_status(), status.terminating_signal()) {
            (Some(code @ 1..), _) => (code, format!("exited with status {code}")),
            (_, Some(signal)) => (128 + signal, format!("was killed by {}", name(signal))),
            _ => return None,
        };
        Some(JobFailed {
            status: status as u8,
            reason: format!("rank {rank} {how}, which ends the job"),
        })
    }

    fn first_failure(&self) -> Option<JobFailed> {
        self.exchange.departed().iter().find_map(|&rank| self.failure(rank))
    }

    /// Serves the ranks until `done`, the time limit, or the end of the last.
    fn serve_until(&mut self, limit: Option<Duration>, done: impl Fn(&Self) -> bool) -> Result<()> {
        let deadline = limit.map(|limit| Instant::now() + limit);
        loop {
            self.was_interrupted();
            self.reap();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if done(self) || left == Some(Duration::ZERO) || self.ranks.iter().all(Result::is_err) {
                return Ok(());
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
            if let Some(rank) = self.ranks.iter().position(|rank| rank.ok() == Some(pid)) {
                self.ranks[rank] = Err(status);
                self.exchange.depart(rank);
            }
        }
    }

    fn signal_ranks(&self, signal: Signal) {
        // A child that has not been reaped keeps its id, so these are the right processes.
        self.ranks.iter().flatten().for_each(|&pid| _ = rustix::process::kill_process(pid, signal));
    }

    /// Kills what is left of the ranks and of all that they started.
    pub(super) fn sweep(&mut self) {
        loop {
            let mut ours = children();
            ours.retain(|&pid| {
                !self.inherited.contains(&pid)
                    && rustix::process::kill_process(pid, Signal::KILL).is_ok()
            });
            if ours.is_empty() {
                return;
            }
            ours.into_iter()
                .for_each(|pid| _ = rustix::process::waitpid(Some(pid), WaitOptions::empty()));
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

fn children() -> Vec<Pid> {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if rustix::process::waitid(WaitId::All, peek).is_err() {
        return Vec::new();
    }
    let own = format!("\nPPid:\t{}\n", std::process::id());
    let is_child = |pid: &Pid| {
        let status = std::fs::read(format!("/proc/{}/status", pid.as_raw_nonzero()));
        status.is_ok_and(|status| String::from_utf8_lossy(&status).contains(&own))
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(is_child)
        .collect()
}
