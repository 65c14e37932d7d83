//! `scoll bench`: starts a job that times collectives or applications' patterns, and reports.

mod patterns;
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

use self::patterns::Pattern;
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
    /// Measures these patterns of applications instead, or all of them, with computing between calls
    #[arg(long, value_enum, value_delimiter = ',', num_args = 0..=1, ignore_case = true)]
    #[arg(conflicts_with_all = ["collectives", "sweep", "unchanged_input"])]
    patterns: Option<Vec<Pattern>>,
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
        let mut words =
            vec![format!("--type={}", work.operator.element), format!("--op={}", work.operator.op)];
        words.extend(work.unchanged_input.then(|| "--unchanged-input".into()));
        words.extend(work.read_result.then(|| "--read-result".into()));
        let labels = Vec::from_iter(cells.iter().map(|(name, bytes)| format!("{name}:{bytes}")));
        words.extend(labels.iter().cloned());
        self.run(memory.max().unwrap_or(0), words, &labels, environment, bar)
    }

    /// Runs a job whose ranks each need so much `memory` and take these further arguments. It gives
    /// one time for each of `labels`.
    fn run(
        &self,
        memory: usize,
        words: Vec<String>,
        labels: &[String],
        environment: Vec<(&'static str, String)>,
        bar: &ProgressBar,
    ) -> Result<Vec<f64>> {
        ensure!(
            memory.saturating_mul(self.ranks) <= MAX_MEMORY,
            "the buffers would take over {} GiB: use smaller sizes or fewer ranks",
            MAX_MEMORY >> 30
        );
        let mut command = vec![
            std::env::current_exe()?.into(),
            "bench-rank".into(),
            self.milliseconds.to_string().into(),
        ];
        command.extend(words.into_iter().map(Into::into));
        let (reader, writer) = std::io::pipe()?;
        std::thread::scope(|scope| {
            let times = scope.spawn(|| {
                let timed = |(line, label): (std::io::Result<String>, &String)| {
                    bar.set_message(label.replace(':', " "));
                    bar.inc(1);
                    line?.parse().context("reading a time")
                };
                BufReader::new(reader).lines().zip(labels).map(timed).collect()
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
    fn json_file(&self) -> Option<&PathBuf> {
        self.json.as_ref().filter(|path| path.as_os_str() != "-")
    }

    /// Writes the files that were asked for, and prints the JSON or the `table`.
    fn report(
        &self,
        json: &serde_json::Value,
        points: &[plot::Point],
        table: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let json = serde_json::to_string_pretty(json)? + "\n";
        self.json_file().map_or(Ok(()), |path| crate::write_file(path, &json))?;
        if let Some(path) = &self.svg {
            crate::write_file(path, &plot::svg(points, self.load.ranks)?)?;
        }
        if self.json.is_some() && self.json_file().is_none() {
            return Ok(std::io::stdout().write_all(json.as_bytes())?);
        }
        table()
    }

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
    let Arguments { load: Load { ranks, .. }, work: Work { operator, .. }, svg, .. } = arguments;
    let settings = Config::from_env().resolve()?;
    // The ranks would refuse these too, but each with a message of its own.
    operator.facts(&settings, Collective::Allreduce, 0, false)?;
    values::Values::new(operator.op, operator.element, *ranks)?;
    arguments.json_file().into_iter().chain(svg).try_for_each(|it| crate::check_writable(it))?;
    if let Some(chosen) = &arguments.patterns {
        return measure_patterns(arguments, chosen);
    }

    let rows = arguments.measure(&settings, &arguments.cells(&settings)?)?;
    let again =
        |rows: &[Row]| arguments.measure(&settings, &Vec::from_iter(rows.iter().map(Row::cell)));
    let cliffs = arguments.sweep.then(|| sweep::cliffs(&rows, again)).transpose()?;
    let report = serde_json::json!({ "ranks": ranks, "results": rows, "cliffs": cliffs });
    let points = rows.iter().map(|row| (row.collective.to_string(), row.bytes, row.microseconds));
    arguments.report(&report, &Vec::from_iter(points), || print(&rows, *ranks, cliffs.as_deref()))
}

fn measure_patterns(arguments: &Arguments, chosen: &[Pattern]) -> Result<()> {
    let Arguments { load, bytes: sizes, .. } = arguments;
    let chosen = if chosen.is_empty() { clap::ValueEnum::value_variants() } else { chosen };
    let cells =
        Vec::from_iter(chosen.iter().flat_map(|it| sizes.iter().map(move |&bytes| (it, bytes))));
    let memory = cells.iter().map(|(pattern, bytes)| bytes.saturating_mul(2 * pattern.blocks()));
    let labels = Vec::from_iter(cells.iter().map(|(pattern, bytes)| format!("{pattern}:{bytes}")));
    let words = labels.iter().map(|label| format!("--pattern={label}")).collect();
    let bar = progress_bar(cells.len())?;
    let times = load.run(memory.max().unwrap_or(0), words, &labels, Vec::new(), &bar);
    bar.finish_and_clear();
    let points = cells.iter().zip(times?).map(|((it, bytes), time)| (it.to_string(), *bytes, time));
    let points = Vec::from_iter(points);
    let results = Vec::from_iter(points.iter().map(|(pattern, bytes, time)| {
        serde_json::json!({ "pattern": pattern, "bytes": bytes, "microseconds": time })
    }));
    arguments.report(
        &serde_json::json!({ "ranks": load.ranks, "results": results }),
        &points,
        || {
            let out = &mut std::io::stdout().lock();
            writeln!(out, "{:<21}{:>10}{:>14}", "pattern", "bytes", "microseconds")?;
            for (pattern, bytes, microseconds) in &points {
                writeln!(out, "{pattern:<21}{bytes:>10}{microseconds:>14.3}")?;
            }
            Ok(writeln!(out, "{} ranks; every result was checked", load.ranks)?)
        },
    )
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
