//! `scoll bench`: starts a job that times collectives, and reports.

mod plot;
pub(crate) mod rank;
mod sweep;
mod values;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use scoll_runtime::Config;
use scoll_runtime::scoll::Collective;

use scoll_runtime::settings::{Settings, parse_bytes, parse_collective};

use self::sweep::Cliff;
use crate::explain::{self, Operator};
use crate::run::{Bind, Job, Program};

/// The most that the buffers of all ranks may take together.
const MAX_MEMORY: usize = 16 << 30;

/// Measures latency and bandwidth on this machine, and checks every result.
///
/// A time is the median over batches of the slowest rank's mean. Roots take turns. The blocks of
/// the v and w forms are as 1 : 3 : 5 and so on, with the given size as their mean.
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The collectives, or all
    #[arg(
        value_delimiter = ',',
        default_value = "barrier,bcast,reduce,allreduce,allgather,alltoall"
    )]
    collectives: Vec<String>,
    #[command(flatten)]
    load: Load,
    /// The sizes of one rank's block, rounded up to whole elements
    #[arg(long, value_delimiter = ',', value_parser = parse_bytes, default_value = "8,256,4k,64k,1m,16m")]
    bytes: Vec<usize>,
    /// Measures finely spaced sizes from the least of --bytes to the greatest, and reports cliffs
    #[arg(long)]
    sweep: bool,
    #[command(flatten)]
    work: Work,
    /// Also writes the results to this file as JSON; - prints that instead of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also plots the times in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

/// How hard to measure.
#[derive(clap::Args)]
pub(crate) struct Load {
    /// The number of ranks
    #[arg(short = 'n', long, default_value_t = 2, value_parser = crate::ranks, allow_negative_numbers = true)]
    pub(crate) ranks: usize,
    /// About how long to measure each figure
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u64).range(1..=600_000))]
    milliseconds: u64,
}

/// The data, and what the ranks do with it between calls.
#[derive(clap::Args, Clone, Copy, Default)]
pub(crate) struct Work {
    #[command(flatten)]
    operator: Operator,
    /// Sends the same input again, instead of rewriting it before each call
    #[arg(long)]
    unchanged_input: bool,
    /// Reads the whole result after each call
    #[arg(long)]
    read_result: bool,
}

/// A collective, and the bytes in a block.
pub(crate) type Cell = (Collective, usize);

#[derive(Clone, Copy, serde::Serialize)]
struct Row {
    #[serde(serialize_with = "name")]
    collective: Collective,
    bytes: usize,
    microseconds: f64,
    /// One block over the time.
    megabytes_per_second: f64,
    component: &'static str,
    algorithm: &'static str,
}

fn name<S: serde::Serializer>(collective: &Collective, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(collective)
}

/// Each collective at each size, but the barrier only once.
pub(crate) fn cells(collectives: &[Collective], sizes: &[usize]) -> Vec<Cell> {
    let sizes = |collective| if collective == Collective::Barrier { &[0] } else { sizes };
    collectives
        .iter()
        .flat_map(|&collective| sizes(collective).iter().map(move |&bytes| (collective, bytes)))
        .collect()
}

/// It shows only on a terminal.
pub(crate) fn progress_bar(cells: usize) -> Result<ProgressBar> {
    Ok(ProgressBar::new(cells as u64)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg:32}")?))
}

impl Load {
    /// The microseconds of each cell, in a job with these further settings.
    pub(crate) fn measure(
        &self,
        cells: &[Cell],
        work: Work,
        environment: Vec<(&'static str, String)>,
        bar: &ProgressBar,
    ) -> Result<Vec<f64>> {
        let memory = cells.iter().map(|&(collective, bytes)| {
            let blocks = rank::divided(collective).map(|each| if each { self.ranks } else { 1 });
            // A check holds a second copy of the output.
            bytes.saturating_mul(blocks[0] + 2 * blocks[1])
        });
        let fits = memory.max().unwrap_or(0).saturating_mul(self.ranks) <= MAX_MEMORY;
        ensure!(
            fits,
            "the buffers would take over {} GiB: use smaller sizes or fewer ranks",
            MAX_MEMORY >> 30
        );

        let mut command = vec![
            std::env::current_exe()?.into(),
            "bench-rank".into(),
            self.milliseconds.to_string().into(),
            format!("--type={}", work.operator.element).into(),
            format!("--op={}", work.operator.op).into(),
        ];
        command.extend(work.unchanged_input.then(|| "--unchanged-input".into()));
        command.extend(work.read_result.then(|| "--read-result".into()));
        command
            .extend(cells.iter().map(|(collective, bytes)| format!("{collective}:{bytes}").into()));
        let (reader, writer) = std::io::pipe()?;
        std::thread::scope(|scope| {
            let times = scope.spawn(|| {
                let timed = |(line, (collective, bytes)): (std::io::Result<String>, &Cell)| {
                    bar.set_message(format!("{collective} {bytes}"));
                    bar.inc(1);
                    line?.parse().context("reading a time")
                };
                BufReader::new(reader).lines().zip(cells).map(timed).collect()
            });
            let mut program = Program::new(self.ranks, command);
            program
                .environment
                .extend(environment.into_iter().map(|(name, value)| (name.into(), value.into())));
            Job::new(program, Bind::Core).run(writer)?;
            times.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

impl Row {
    fn cell(&self) -> Cell {
        (self.collective, self.bytes)
    }
}

impl Arguments {
    fn collectives(&self) -> Result<Vec<Collective>> {
        match self.collectives.as_slice() {
            [all] if all.trim().eq_ignore_ascii_case("all") => Ok(Collective::ALL.into()),
            names => names
                .iter()
                .map(|name| parse_collective(name).map_err(anyhow::Error::msg))
                .collect(),
        }
    }

    /// The component and the algorithm.
    fn choice(&self, settings: &Settings, (collective, bytes): Cell) -> Result<[&'static str; 2]> {
        let call = self.work.operator.facts(settings, collective, bytes, false)?;
        let (component, choice) = explain::choice(settings, self.load.ranks, &call)?;
        Ok([component, choice.algorithm])
    }

    fn cells(&self, settings: &Settings) -> Result<Vec<Cell>> {
        let unit = self.work.operator.element.size();
        // A size past the limit is refused later, with the others that do not fit.
        let whole = |&bytes: &usize| bytes.min(2 * MAX_MEMORY).next_multiple_of(unit);
        let listed = Vec::from_iter(self.bytes.iter().map(whole));
        let ends = [listed.iter().min(), listed.iter().max()].map(|end| *end.unwrap_or(&0));
        let mut all = Vec::new();
        for collective in self.collectives()? {
            let choice = |bytes| self.choice(settings, (collective, bytes));
            let sizes = if self.sweep { &sweep::sizes(ends, unit, choice)? } else { &listed };
            all.extend(cells(&[collective], sizes));
        }
        Ok(all)
    }

    fn measure(&self, settings: &Settings, cells: &[Cell]) -> Result<Vec<Row>> {
        let choices: Vec<_> =
            cells.iter().map(|&cell| self.choice(settings, cell)).collect::<Result<_>>()?;
        let bar = progress_bar(cells.len())?;
        let times = self.load.measure(cells, self.work, Vec::new(), &bar);
        bar.finish_and_clear();
        let row = |((&(collective, bytes), [component, algorithm]), microseconds): (
            (&Cell, [_; 2]),
            f64,
        )| {
            let megabytes_per_second = bytes as f64 / microseconds;
            Row { collective, bytes, microseconds, megabytes_per_second, component, algorithm }
        };
        Ok(cells.iter().zip(choices).zip(times?).map(row).collect())
    }
}

pub(crate) fn main(arguments: &Arguments) -> Result<()> {
    let Arguments { load: Load { ranks, .. }, work: Work { operator, .. }, json, svg, .. } =
        arguments;
    let settings = Config::from_env().resolve()?;
    // The ranks would refuse these too, but each with a message of its own.
    operator.facts(&settings, Collective::Allreduce, 0, false)?;
    values::Values::new(operator.op, operator.element, *ranks)?;
    let json_file = json.as_ref().filter(|path| path.as_os_str() != "-");
    json_file.into_iter().chain(svg).try_for_each(|path| crate::check_writable(path))?;

    let rows = arguments.measure(&settings, &arguments.cells(&settings)?)?;
    let again =
        |rows: &[Row]| arguments.measure(&settings, &Vec::from_iter(rows.iter().map(Row::cell)));
    let cliffs = arguments.sweep.then(|| sweep::cliffs(&rows, again)).transpose()?;

    let report = serde_json::json!({ "ranks": ranks, "results": rows, "cliffs": cliffs });
    let report = serde_json::to_string_pretty(&report)? + "\n";
    json_file.map_or(Ok(()), |path| crate::write_file(path, &report))?;
    if let Some(path) = svg {
        crate::write_file(path, &plot::svg(&rows, *ranks)?)?;
    }
    if json.is_some() && json_file.is_none() {
        return Ok(std::io::stdout().write_all(report.as_bytes())?);
    }
    print(&rows, *ranks, cliffs.as_deref())
}

fn print(rows: &[Row], ranks: usize, cliffs: Option<&[Cliff]>) -> Result<()> {
    let out = &mut std::io::stdout().lock();
    writeln!(
        out,
        "{:<21}{:>10}{:>14}{:>10}  algorithm",
        "collective", "bytes", "microseconds", "MB/s"
    )?;
    for Row { collective, bytes, microseconds, megabytes_per_second, component, algorithm } in rows
    {
        writeln!(
            out,
            "{collective:<21}{bytes:>10}{microseconds:>14.3}{megabytes_per_second:>10.0}  {component} {algorithm}"
        )?;
    }
    writeln!(out, "{ranks} ranks; every result was checked")?;
    let Some(cliffs) = cliffs else { return Ok(()) };
    let side = |row: &Row| format!("{} bytes ({} {})", row.bytes, row.component, row.algorithm);
    for Cliff { slower, faster } in cliffs {
        let (collective, factor) = (slower.collective, slower.microseconds / faster.microseconds);
        let [slower, faster] = [slower, faster].map(side);
        writeln!(out, "cliff: {collective} of {slower} takes {factor:.2}x as long as {faster}")?;
    }
    Ok(writeln!(out, "cliffs found: {}", cliffs.len())?)
}
