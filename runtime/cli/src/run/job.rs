//! A job from its start to its end.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::binding::{Bind, Placement};
use super::output::{self, Source};
use super::spawn::{self, Program, Rank};
use super::supervise::{JobFailed, Supervisor};

/// How long output may still take once a signal has asked for the end.
const OUTPUT_GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Job {
    /// Their ranks follow each other in this order.
    pub(crate) programs: Vec<Program>,
    pub(crate) placement: Placement,
    /// What leads each line of output. `%r` is the rank, and `%s` the name of the stream.
    pub(crate) label: String,
    /// The rank that gets the standard input, if any does.
    pub(crate) reader: Option<usize>,
    pub(crate) merges_stderr: bool,
    pub(crate) reports_bindings: bool,
    pub(crate) timeout: Option<Duration>,
}

impl Job {
    pub(crate) fn new(program: Program, bind: Bind) -> Self {
        let placement = Placement { bind, ..Placement::default() };
        Self { programs: vec![program], placement, reader: Some(0), ..Self::default() }
    }

    /// Runs the job to its end, with this process's own output as the ranks'.
    pub(crate) fn run_in_foreground(mut self) -> Result<()> {
        if !std::io::stdout().is_terminal() {
            // Ranks always write to a terminal, and must not fill a log with its escape codes.
            for program in &mut self.programs {
                program.environment.entry("TERM".into()).and_modify(|term| *term = "dumb".into());
            }
        }
        let file = |stream: &dyn std::os::fd::AsFd| {
            rustix::fs::fstat(stream.as_fd()).map(|file| (file.st_dev, file.st_ino))
        };
        let is_one_file = file(&std::io::stdout()) == file(&std::io::stderr());
        self.merges_stderr |= is_one_file;
        self.run(std::io::stdout())
    }

    /// Runs the job to its end. The ranks' standard output goes to `stdout`.
    pub(crate) fn run(self, stdout: impl Write + Send + 'static) -> Result<()> {
        let mut supervisor = Supervisor::new()?;
        let sources = self.start(&mut supervisor)?;
        // A thread of its own, so that a reader who stalls cannot keep a signal from being served.
        let copier = std::thread::spawn(move || output::copy(sources, stdout, std::io::stderr()));
        let verdict = supervisor.watch(self.timeout);
        supervisor.sweep();
        let mut interrupted: Option<Instant> = None;
        while !copier.is_finished() && interrupted.is_none_or(|at| at.elapsed() < OUTPUT_GRACE) {
            interrupted = interrupted.or(supervisor.was_interrupted().then(Instant::now));
            std::thread::sleep(Duration::from_micros(200));
        }
        match copier.is_finished().then(|| copier.join()) {
            Some(Ok(Err(error))) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(JobFailed::new(1, format!("cannot pass on the ranks' output: {error}")).into())
            }
            Some(Ok(copied)) => verdict.and_then(|()| Ok(copied?)),
            _ => verdict
                .and(Err(anyhow::anyhow!("some of the ranks' output could not be passed on"))),
        }
    }

    fn start(&self, supervisor: &mut Supervisor) -> Result<Vec<Source>> {
        let size = self.programs.iter().map(|program| program.ranks).sum();
        // No rank starts unless every program is there.
        let prepared = self.programs.iter().map(Program::prepare).collect::<Result<Vec<_>>>()?;
        let applications = self.programs.iter().enumerate();
        let applications = applications.flat_map(|(number, program)| vec![number; program.ranks]);
        let mut sources = Vec::new();
        spawn::allow_files(size);
        for (rank, (application, cpus)) in
            applications.zip(self.placement.choose(size)?).enumerate()
        {
            if self.reports_bindings {
                let list = Vec::from_iter(cpus.iter().map(usize::to_string)).join(",");
                _ = writeln!(std::io::stderr(), "scoll: rank {rank} may run on CPUs {list}");
            }
            let reads_input = self.reader == Some(rank);
            let started = prepared[application].start(&Rank { rank, size, cpus, reads_input })?;
            supervisor.add(started.pid, started.socket, application);
            let streams = [("stdout", 0), ("stderr", usize::from(!self.merges_stderr))];
            for (file, (name, sink)) in started.output.into_iter().zip(streams) {
                let label = self.label.replace("%r", &rank.to_string()).replace("%s", name);
                sources.push(Source::new(file, rank, sink, label));
            }
        }
        Ok(sources)
    }
}
