//! One rank of a benchmark. Rank 0 prints each cell's microseconds on a line.

use std::hint::black_box;
use std::io::Write;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use scoll_runtime::scoll::Collective::{self, *};
use scoll_runtime::scoll::kernels::Reduction;
use scoll_runtime::settings::{parse_bytes, parse_collective};
use scoll_runtime::{Call, Max, Team};

use super::patterns::{self, Pattern};
use super::values::Values;
use super::{Cell, Work};

const BATCHES: usize = 7;
const CACHE_LINE: usize = 64;
/// What an output holds before a call that is checked.
const UNWRITTEN: u8 = 0xee;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    milliseconds: u64,
    #[command(flatten)]
    work: Work,
    #[arg(long, value_parser = pattern)]
    pattern: Vec<(Pattern, usize)>,
    #[arg(value_parser = cell)]
    cells: Vec<Cell>,
}

fn cell(text: &str) -> Result<Cell, String> {
    let (collective, bytes) = text.split_once(':').unwrap_or((text, ""));
    Ok((parse_collective(collective)?, parse_bytes(bytes)?))
}

fn pattern(text: &str) -> Result<(Pattern, usize), String> {
    let (pattern, bytes) = text.split_once(':').unwrap_or((text, ""));
    Ok((clap::ValueEnum::from_str(pattern, false)?, parse_bytes(bytes)?))
}

/// Whether a rank's input, and its output, has a block for each rank.
pub(super) fn divided(collective: Collective) -> [bool; 2] {
    match collective {
        Gather | Gatherv | Allgather | Allgatherv => [false, true],
        Scatter | Scatterv | ReduceScatter | ReduceScatterBlock => [true, false],
        Alltoall | Alltoallv | Alltoallw => [true, true],
        _ => [false, false],
    }
}

/// The blocks of `rank`'s divided buffer, with `len` elements in the mean. Those of the v and w
/// forms are as 1 : 3 : 5 and so on, and in an all-to-all each rank begins elsewhere in that row.
fn blocks(collective: Collective, len: usize, size: usize, rank: usize) -> Vec<Range<usize>> {
    let share = |index: usize| len * (index + 1).pow(2) / size - len * index.pow(2) / size;
    let mut end = 0;
    Vec::from_iter((0..size).map(|peer| {
        let start = end;
        end += match collective {
            Gatherv | Allgatherv | Scatterv | ReduceScatter => share(peer),
            Alltoallv | Alltoallw => share((rank + peer) % size),
            _ => len,
        };
        start..end
    }))
}

struct Trial<'t> {
    team: &'t Team,
    work: Work,
    values: &'t Values,
    collective: Collective,
    len: usize,
    input: Vec<u8>,
    output: Vec<u8>,
    blocks: Vec<Range<usize>>,
}

impl<'t> Trial<'t> {
    fn new(team: &'t Team, work: Work, values: &'t Values, (collective, bytes): Cell) -> Self {
        let (rank, size, unit) = (team.rank(), team.size(), values.element_size());
        let len = bytes / unit;
        let blocks = blocks(collective, len, size, rank);
        let [input, output] = divided(collective)
            .map(|divided| vec![0; unit * if divided { size * len } else { blocks[rank].len() }]);
        Self { team, work, values, collective, len, input, output, blocks }
    }

    fn call(&mut self, root: usize) -> Result<()> {
        let (is_root, unit) = (self.team.rank() == root, self.values.element_size());
        let call = match self.collective {
            Bcast if is_root => Call::untyped(Bcast, unit, &mut self.input),
            other => Call::untyped(other, unit, &mut self.output).with_input(&self.input),
        };
        let call = call.with_input_blocks(&self.blocks).with_output_blocks(&self.blocks);
        let reduction = Reduction::Builtin(self.work.operator.op, self.work.operator.element);
        Ok(self.team.run(call.with_root(root).with_reduction(reduction))?)
    }

    fn sends(&self, root: usize) -> bool {
        self.team.rank() == root || !matches!(self.collective, Bcast | Scatter | Scatterv)
    }

    fn receives(&self, root: usize) -> bool {
        match self.collective {
            Bcast => self.team.rank() != root,
            Reduce | Gather | Gatherv => self.team.rank() == root,
            Exscan => self.team.rank() > 0,
            _ => true,
        }
    }

    /// The whole output, as the call must leave it.
    fn expected(&self, root: usize, salt: usize) -> Vec<u8> {
        if !self.receives(root) {
            return vec![UNWRITTEN; self.output.len()];
        }
        let (rank, size, values) = (self.team.rank(), self.team.size(), self.values);
        let mut output = Vec::with_capacity(self.output.len());
        let mut push = |number| output.extend_from_slice(values.bytes(number));
        let mut copy =
            |from, range: Range<usize>| range.for_each(|at| push(values.input(from, at, salt)));
        let own = |of| blocks(self.collective, self.len, size, of).swap_remove(rank);
        let part = if divided(self.collective)[0] { own(rank) } else { 0..self.len };
        match self.collective {
            Barrier | Bcast | Scatter | Scatterv => copy(root, part),
            Alltoall | Alltoallv | Alltoallw => (0..size).for_each(|from| copy(from, own(from))),
            Gather | Gatherv | Allgather | Allgatherv => {
                (0..size).for_each(|from| copy(from, 0..self.blocks[from].len()))
            }
            reduction => {
                let ranks = match reduction {
                    Scan => rank + 1,
                    Exscan => rank,
                    _ => size,
                };
                part.filter_map(|at| values.reduced(ranks, at, salt)).for_each(push)
            }
        }
        output
    }

    fn check(&mut self, salt: usize) -> Result<()> {
        let (rank, root, values) = (self.team.rank(), salt % self.team.size(), self.values);
        for (at, element) in self.input.chunks_exact_mut(values.element_size()).enumerate() {
            element.copy_from_slice(values.bytes(values.input(rank, at, salt)));
        }
        self.output.fill(UNWRITTEN);
        self.call(root)?;
        let (collective, len) = (self.collective, self.len);
        ensure!(
            self.output == self.expected(root, salt),
            "wrong result: {collective} of {len} elements, rank {rank}"
        );
        Ok(())
    }

    /// The slowest rank's seconds per call, with each rank the root `laps` times.
    fn batch(&mut self, laps: usize) -> Result<f64> {
        let size = self.team.size();
        self.team.barrier()?;
        let start = Instant::now();
        for root in (0..laps).flat_map(|_| 0..size) {
            if !self.work.unchanged_input && self.sends(root) {
                // Real programs send what they have just written, so no cache has an old copy.
                let zero = black_box(0);
                self.input.iter_mut().step_by(CACHE_LINE).for_each(|byte| *byte ^= zero);
            }
            self.call(root)?;
            if self.work.read_result && self.receives(root) {
                black_box(self.output.iter().fold(0, |all, byte| all ^ byte));
            }
        }
        let mut seconds = [start.elapsed().as_secs_f64() / (laps * size) as f64];
        self.team.allreduce(&mut seconds, Max)?;
        Ok(seconds[0])
    }
}

pub(crate) fn main(Arguments { milliseconds, work, pattern, cells }: &Arguments) -> Result<()> {
    let world = scoll_runtime::init()?;
    let values = Values::new(work.operator.op, work.operator.element, world.size())?;
    for &cell in cells {
        let mut trial = Trial::new(&world, *work, &values, cell);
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
    patterns::measure(&world, pattern, *milliseconds)
}

#[test]
fn the_v_forms_have_unequal_blocks_of_the_given_mean() {
    assert_eq!(blocks(Allgather, 30, 3, 1), [0..30, 30..60, 60..90]);
    assert_eq!(blocks(Allgatherv, 30, 3, 1), [0..10, 10..40, 40..90]);
    assert_eq!(blocks(Alltoallv, 30, 3, 1), [0..30, 30..80, 80..90]);
}
