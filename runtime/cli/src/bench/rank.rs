//! One rank of a benchmark. Rank 0 prints each cell's microseconds on a line.

use std::hint::black_box;
use std::io::Write;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, bail};
use scoll_runtime::scoll::Collective::{self, *};
use scoll_runtime::scoll::kernels::{ElementType, Op, Reduction};
use scoll_runtime::scoll::{Span, SpanMut};
use scoll_runtime::settings::{parse_bytes, parse_collective};
use scoll_runtime::{Call, Max, Team};

use super::Cell;

const BATCHES: usize = 7;
const FLOATS_PER_LINE: usize = 16;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    milliseconds: u64,
    #[arg(value_parser = cell)]
    cells: Vec<Cell>,
}

fn cell(text: &str) -> Result<Cell, String> {
    let (collective, bytes) = text.split_once(':').unwrap_or((text, ""));
    Ok((parse_collective(collective)?, parse_bytes(bytes)?))
}

/// The blocks in a rank's input and in its output.
pub(super) fn blocks(collective: Collective, size: usize) -> [usize; 2] {
    match collective {
        Gather | Gatherv | Allgather | Allgatherv => [1, size],
        Scatter | Scatterv | ReduceScatter | ReduceScatterBlock => [size, 1],
        Alltoall | Alltoallv | Alltoallw => [size, size],
        _ => [1, 1],
    }
}

/// Small whole numbers, whose sums are exact in any order.
fn value(rank: usize, at: usize, salt: usize) -> f32 {
    ((17 * rank + 5 * at + salt) % 509) as f32
}

struct Trial<'t> {
    team: &'t Team,
    collective: Collective,
    len: usize,
    input: Vec<f32>,
    output: Vec<f32>,
    blocks: Vec<Range<usize>>,
}

impl<'t> Trial<'t> {
    fn new(team: &'t Team, (collective, bytes): Cell) -> Self {
        let len = bytes / size_of::<f32>();
        let [input, output] = blocks(collective, team.size()).map(|blocks| vec![0.0; blocks * len]);
        let blocks = (0..team.size()).map(|rank| rank * len..(rank + 1) * len).collect();
        Self { team, collective, len, input, output, blocks }
    }

    fn call(&mut self, root: usize) -> Result<()> {
        let (is_root, unit) = (self.team.rank() == root, size_of::<f32>());
        let call = match self.collective {
            Bcast if is_root => Call::untyped(Bcast, unit, SpanMut::new(&mut self.input)),
            other => Call::untyped(other, unit, SpanMut::new(&mut self.output))
                .with_input(Span::new(&self.input)),
        };
        let call = call.with_input_blocks(&self.blocks).with_output_blocks(&self.blocks);
        Ok(self.team.run(
            call.with_root(root).with_reduction(Reduction::Builtin(Op::Sum, ElementType::Float)),
        )?)
    }

    /// Element `at` of the output, if the call writes it.
    fn expected(&self, at: usize, root: usize, salt: usize) -> Option<f32> {
        let (rank, size, len) = (self.team.rank(), self.team.size(), self.len);
        let sum = |ranks: usize, at| (0..ranks).map(|rank| value(rank, at, salt)).sum();
        match self.collective {
            Bcast => (rank != root).then(|| value(root, at, salt)),
            Reduce | Gather | Gatherv if rank != root => None,
            Reduce | Allreduce => Some(sum(size, at)),
            Scan => Some(sum(rank + 1, at)),
            Exscan => (rank > 0).then(|| sum(rank, at)),
            ReduceScatter | ReduceScatterBlock => Some(sum(size, rank * len + at)),
            Scatter | Scatterv => Some(value(root, rank * len + at, salt)),
            Alltoall | Alltoallv | Alltoallw => Some(value(at / len, rank * len + at % len, salt)),
            _ => Some(value(at / len, at % len, salt)),
        }
    }

    fn check(&mut self, salt: usize) -> Result<()> {
        let (rank, root) = (self.team.rank(), salt % self.team.size());
        self.input
            .iter_mut()
            .enumerate()
            .for_each(|(at, element)| *element = value(rank, at, salt));
        self.output.fill(-1.0);
        self.call(root)?;
        match (0..self.output.len())
            .find(|&at| self.output[at] != self.expected(at, root, salt).unwrap_or(-1.0))
        {
            Some(at) => bail!(
                "wrong result: {} of {} elements, rank {rank}, element {at}",
                self.collective,
                self.len
            ),
            None => Ok(()),
        }
    }

    /// The slowest rank's seconds per call, with each rank the root `laps` times.
    fn batch(&mut self, laps: usize) -> Result<f64> {
        let (rank, size) = (self.team.rank(), self.team.size());
        self.team.barrier()?;
        let start = Instant::now();
        for root in (0..laps).flat_map(|_| 0..size) {
            if rank == root || !matches!(self.collective, Bcast | Scatter | Scatterv) {
                // Real programs send what they have just written, so no cache has an old copy.
                let zero = black_box(0.0);
                self.input.iter_mut().step_by(FLOATS_PER_LINE).for_each(|element| *element += zero);
            }
            self.call(root)?;
        }
        let mut seconds = [start.elapsed().as_secs_f64() / (laps * size) as f64];
        self.team.allreduce(&mut seconds, Max)?;
        Ok(seconds[0])
    }
}

pub(crate) fn main(Arguments { milliseconds, cells }: &Arguments) -> Result<()> {
    let world = scoll_runtime::init()?;
    for &cell in cells {
        let mut trial = Trial::new(&world, cell);
        trial.check(1)?;
        // The first batch touches new pages, and the second tells how many calls fill the time.
        let lap = trial.batch(1).and_then(|_| trial.batch(2))?.max(1e-9) * world.size() as f64;
        let laps = (*milliseconds as f64 / 1e3 / BATCHES as f64 / lap).ceil() as usize;
        let mut times: Vec<_> = (0..BATCHES).map(|_| trial.batch(laps)).collect::<Result<_>>()?;
        trial.check(2)?;
        times.sort_by(f64::total_cmp);
        if world.rank() == 0 {
            writeln!(std::io::stdout(), "{}", times[BATCHES / 2] * 1e6)?;
        }
    }
    Ok(())
}
