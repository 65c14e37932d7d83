//! `scoll bench`: starts a job that times collectives, and reports.

mod plot;
pub(crate) mod rank;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use scoll_runtime::Config;
use scoll_runtime::scoll::Collective;
use scoll_runtime::scoll::kernels::{ElementType, Op};
use scoll_runtime::settings::{parse_bytes, parse_collective};

use crate::explain;
use crate::run::{Bind, Job};

/// The most that the buffers of all ranks may take together.
const MAX_MEMORY: usize = 16 << 30;

/// Measures latency and bandwidth on this machine, and checks every result.
///
/// A time is the median over batches of the slowest rank's mean. Each rank rewrites its input
/// before each call, and roots take turns. Reductions are sums of f32.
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

/// A collective, and the bytes in a block.
pub(crate) type Cell = (Collective, usize);

#[derive(serde::Serialize)]
struct Row {
    collective: &'static str,
    bytes: usize,
    microseconds: f64,
    /// One block over the time.
    megabytes_per_second: f64,
    component: &'static str,
    algorithm: &'static str,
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
        environment: Vec<(&'static str, String)>,
        bar: &ProgressBar,
    ) -> Result<Vec<f64>> {
        let memory = cells.iter().map(|&(collective, bytes)| {
            bytes.saturating_mul(rank::blocks(collective, self.ranks).iter().sum())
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
        ];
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
            Job { ranks: self.ranks, bind: Bind::Core, command, environment }.run(writer)?;
            times.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

pub(crate) fn main(Arguments { collectives, load, bytes, json, svg }: &Arguments) -> Result<()> {
    let settings = Config::from_env().resolve()?;
    let collectives = match collectives.as_slice() {
        [all] if all.trim().eq_ignore_ascii_case("all") => Collective::ALL.into(),
        names => names
            .iter()
            .map(|name| parse_collective(name))
            .collect::<Result<Vec<_>, _>>()
            .map_err(anyhow::Error::msg)?,
    };
    let json_file = json.as_ref().filter(|path| path.as_os_str() != "-");
    json_file.into_iter().chain(svg).try_for_each(|path| crate::check_writable(path))?;
    let sizes = Vec::from_iter(
        bytes
            .iter()
            .map(|bytes| bytes.checked_next_multiple_of(size_of::<f32>()).unwrap_or(usize::MAX)),
    );
    let cells = cells(&collectives, &sizes);

    let bar = progress_bar(cells.len())?;
    let times = load.measure(&cells, Vec::new(), &bar);
    bar.finish_and_clear();
    let row = |(&(collective, bytes), microseconds): (&Cell, f64)| {
        let call = explain::call_facts(&settings, collective, bytes, Op::Sum, ElementType::Float)?;
        let (component, choice) = explain::choice(&settings, load.ranks, &call)?;
        let megabytes_per_second = bytes as f64 / microseconds;
        Ok(Row {
            collective: collective.name(),
            bytes,
            microseconds,
            megabytes_per_second,
            component,
            algorithm: choice.algorithm,
        })
    };
    let rows: Vec<_> = cells.iter().zip(times?).map(row).collect::<Result<_>>()?;

    let report =
        serde_json::to_string_pretty(&serde_json::json!({ "ranks": load.ranks, "results": rows }))?
            + "\n";
    json_file.map_or(Ok(()), |path| crate::write_file(path, &report))?;
    if let Some(path) = svg {
        crate::write_file(path, &plot::svg(&rows, load.ranks)?)?;
    }
    let out = &mut std::io::stdout().lock();
    if json.is_some() && json_file.is_none() {
        return Ok(out.write_all(report.as_bytes())?);
    }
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
    Ok(writeln!(out, "{} ranks; every result was checked", load.ranks)?)
}
