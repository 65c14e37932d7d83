//! Started processes, whose time is bounded and who are ended with their job.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal};

/// Far more than any job needs, even emulated on a busy machine.
pub(super) const PATIENCE: Duration = Duration::from_secs(300);

pub(super) struct Process {
    child: Child,
    /// Its standard output and standard error.
    files: [File; 2],
}

/// A launcher, or each rank.
pub(super) struct Job(pub(super) Vec<Process>);

impl Process {
    pub(super) fn start(command: &mut Command) -> Result<Self> {
        let files = [tempfile::tempfile()?, tempfile::tempfile()?];
        let command = command
            .stdin(Stdio::null())
            .stdout(files[0].try_clone()?)
            .stderr(files[1].try_clone()?);
        let child = command.spawn().with_context(|| {
            format!("running {}, which must be installed", command.get_program().display())
        })?;
        Ok(Self { child, files })
    }

    fn text(&self, which: usize) -> String {
        let mut bytes = vec![0; 1 << 16];
        let len = self.files[which].read_at(&mut bytes, 0).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..len]).trim().into()
    }

    pub(super) fn stdout(&self) -> String {
        self.text(0)
    }

    pub(super) fn stderr(&self) -> String {
        self.text(1)
    }

    pub(super) fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        // One that has not been reaped keeps its id.
        if self.status().is_none() {
            _ = rustix::process::kill_process(Pid::from_child(&self.child), signal);
        }
    }
}

impl Drop for Process {
    /// A launcher gets the time to end its ranks.
    fn drop(&mut self) {
        self.signal(Signal::TERM);
        _ = wait_for(Duration::from_secs(3), || self.status().is_some());
        self.signal(Signal::KILL);
        _ = self.child.wait();
    }
}

pub(super) fn wait_for(limit: Duration, mut holds: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(start.elapsed() < limit, "it still waits after {limit:?}");
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

impl Job {
    pub(super) fn stderr(&self) -> String {
        Vec::from_iter(self.0.iter().map(Process::stderr).filter(|text| !text.is_empty()))
            .join("\n")
    }

    pub(super) fn end_within(&mut self, limit: Duration) -> Result<()> {
        wait_for(limit, || self.0.iter_mut().all(|process| process.status().is_some()))
            .with_context(|| self.stderr())
    }

    /// The output of a job that must succeed.
    pub(super) fn succeed_within(&mut self, limit: Duration) -> Result<String> {
        self.end_within(limit)?;
        let output = self.0.iter().map(Process::stdout).collect();
        if let Some(status) =
            self.0.iter_mut().filter_map(Process::status).find(|status| !status.success())
        {
            bail!("{status} {output}\n{}", self.stderr());
        }
        Ok(output)
    }

    /// The messages of a job that must fail, with each of `texts` among them.
    pub(super) fn fail_with(&mut self, texts: &[&str]) -> Result<String> {
        self.end_within(PATIENCE)?;
        let (said, has_failed) = (
            self.stderr(),
            self.0.iter_mut().filter_map(Process::status).any(|status| !status.success()),
        );
        ensure!(
            has_failed && texts.iter().all(|text| said.contains(text)),
            "it should fail with {texts:?}, but said:\n{said}"
        );
        Ok(said)
    }
}

#[derive(Default)]
pub(super) struct Tally {
    passed: usize,
    failed: Vec<String>,
}

impl Tally {
    /// Runs one check, which returns a remark, and prints a line on it.
    pub(super) fn check(&mut self, title: &str, check: impl FnOnce() -> Result<String>) {
        let start = Instant::now();
        let (result, seconds) = (check(), start.elapsed().as_secs_f64());
        self.passed += usize::from(result.is_ok());
        self.failed.extend(result.is_err().then(|| title.into()));
        match result {
            Ok(remark) => {
                println!("{}", format!("ok     {title:<44} {seconds:6.2} s  {remark}").trim_end())
            }
            Err(error) => println!("FAILED {title:<44} {seconds:6.2} s  {error:#}"),
        }
    }

    pub(super) fn conclude(self) -> Result<()> {
        println!("{} passed, {} failed", self.passed, self.failed.len());
        ensure!(self.failed.is_empty(), "these failed: {}", self.failed.join("; "));
        Ok(())
    }
}
