//! Builds one C benchmark for scoll and for other libraries, and runs them in turn.

mod library;
mod plot;
mod report;
mod samples;
mod suite;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::library::Library;
use self::report::Report;
use self::samples::Samples;
use self::suite::{Cell, Suite};

/// The most further rounds, of only those cells that lack batches at the common distance.
const MOST_RETRIES: u16 = 12;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Each is one argument, "[NAME=]PREFIX [VARIABLE=VALUE]... [LAUNCHER FLAG]...". The prefix has
    /// bin/mpicc and bin/mpiexec, or bin/oshcc and bin/oshrun
    #[arg(required = true, value_name = "PEER", value_parser = Library::parse)]
    peers: Vec<Library>,
    /// scoll's prefix [default: what `dist` lays out]
    #[arg(long, value_name = "PREFIX")]
    scoll: Option<PathBuf>,
    /// What to measure
    #[arg(long, value_enum, default_value_t = Suite::Collectives)]
    suite: Suite,
    /// Only these rows of the suite
    #[arg(long, value_delimiter = ',', value_name = "ROW")]
    only: Vec<String>,
    /// The sizes of one rank's block, as in 24,3000,1m [default: the suite's]
    #[arg(long, value_delimiter = ',', value_parser = suite::parse_bytes)]
    bytes: Vec<u64>,
    /// The number of ranks; kernels run on one
    #[arg(short = 'n', long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    ranks: u16,
    /// The element type of MPI's collectives
    #[arg(long = "type", value_name = "TYPE", default_value = "f32", value_parser = ["f32", "f64", "i16", "i32", "i64", "c32", "c64"])]
    element: String,
    /// Their operator
    #[arg(long, default_value = "sum", value_parser = ["sum", "prod", "max", "min", "xor"])]
    op: String,
    /// They send the same input again, instead of rewriting it before each call
    #[arg(long)]
    unchanged_input: bool,
    /// Their whole result is read after each call
    #[arg(long)]
    read_result: bool,
    /// Uses TCP on loopback, and no shared memory
    #[arg(long)]
    tcp: bool,
    /// How often each library runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// About how long each cell is measured in a round
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    milliseconds: u16,
    /// Also writes the table to this file as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Also plots the ratios in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

impl Arguments {
    fn ranks(&self) -> usize {
        if self.suite == Suite::Kernels { 1 } else { self.ranks.into() }
    }

    /// What was measured, for people to read.
    fn conditions(&self) -> String {
        let mut parts = Vec::new();
        if self.suite != Suite::Kernels {
            parts.push(format!("{} ranks", self.ranks));
            parts.push(if self.tcp { "TCP" } else { "shared memory" }.into());
        }
        parts.extend((self.suite == Suite::Patterns).then(|| "computing between calls".into()));
        if matches!(self.suite, Suite::Collectives | Suite::Uneven) {
            parts.push(format!("{} of {}", self.op, self.element));
            parts.extend(self.unchanged_input.then(|| "unchanged input".into()));
            parts.extend(self.read_result.then(|| "result read".into()));
        }
        if parts.is_empty() { "MPI_Reduce_local".into() } else { parts.join(", ") }
    }

    /// The output of one job.
    fn job(
        &self,
        sh: &Shell,
        library: &Library,
        program: &Path,
        cells: &[&Cell],
    ) -> Result<String> {
        let is_oversubscribed = self.ranks() > std::thread::available_parallelism()?.get();
        let probe = tempfile::NamedTempFile::new()?;
        // Only two ranks on two cores have one distance.
        probe.as_file().set_len(if self.ranks() == 2 && !is_oversubscribed { 64 } else { 0 })?;
        let options = [self.milliseconds, (!self.unchanged_input).into(), self.read_result.into()];
        let launcher = library.launcher(sh, self.suite, self.ranks(), is_oversubscribed, self.tcp);
        let job = launcher.arg(program).arg(probe.path()).args(options.map(|it| it.to_string()));
        Ok(job.args(cells.iter().map(|cell| &cell.argument)).stdin("").read()?)
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn run(sh: &Shell, arguments: &Arguments) -> Result<()> {
    let Arguments { peers, suite, rounds, markdown, svg, .. } = arguments;
    let cells = suite.cells(arguments)?;
    for path in markdown.iter().chain(svg) {
        let has_folder = std::path::absolute(path)?.parent().is_some_and(Path::is_dir);
        ensure!(
            has_folder && !path.is_dir(),
            "cannot write {}: name a file in a folder that exists",
            path.display()
        );
    }
    let dist = || crate::dist::run(sh, &Default::default());
    let ours = Library::new("scoll", &arguments.scoll.clone().map_or_else(dist, Ok)?)?;
    let libraries = Vec::from_iter([&ours].into_iter().chain(peers));
    let names = Vec::from_iter(libraries.iter().map(|library| library.name.as_str()));
    let folder = tempfile::tempdir()?;
    let program = |index: usize| folder.path().join(format!("bench-{index}"));
    for (index, Library { name, prefix, variables, .. }) in libraries.iter().enumerate() {
        ensure!(
            !names[..index].contains(&name.as_str()),
            "two libraries are called {name}: write NAME=PREFIX"
        );
        let ([compiler, _, source], program) = (suite.tools(), program(index));
        cmd!(
            sh,
            "{prefix}/bin/{compiler} -O3 xtask/bench/{source} -o {program} -Wl,-rpath,{prefix}/lib"
        )
        .envs(variables.clone())
        .run()?;
    }

    let mut samples = Samples::new(cells.len(), libraries.len());
    for round in 0..rounds.saturating_add(MOST_RETRIES) {
        let distance = samples.common_distance();
        for (index, library) in libraries.iter().enumerate() {
            let is_due =
                |&cell: &usize| round < *rounds || samples.time(cell, index, distance).is_none();
            let due = Vec::from_iter((0..cells.len()).filter(is_due));
            if !due.is_empty() {
                eprintln!("round {}: {}, {} cells", round + 1, library.name, due.len());
                let listed = Vec::from_iter(due.iter().map(|&cell| &cells[cell]));
                let output = arguments.job(sh, library, &program(index), &listed);
                output
                    .and_then(|output| samples.add(index, &due, &output))
                    .with_context(|| format!("measuring {}", library.name))?;
            }
        }
    }

    let report = Report::new(&names, &cells, &samples, arguments.conditions())?;
    print!("{}", report.text());
    markdown.iter().try_for_each(|path| write(path, &report.markdown()))?;
    svg.iter().try_for_each(|path| write(path, &plot::svg(&report)?))
}
