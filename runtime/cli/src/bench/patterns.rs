//! Communication as an application makes it, through the Rust API: between computations, on input
//! that has just been written, and with a result that is read.

use std::hint::black_box;
use std::io::Write;
use std::time::{Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use scoll_runtime::{Call, Max, Team};

const BATCHES: usize = 7;
const MOST_STEPS: usize = 4000;
/// The elements that a rank computes on between two calls: more than its nearest cache holds.
const STATE: usize = 16 << 10;

/// The ranks stand in a ring, and messages go to the next one.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Pattern {
    /// A blocking allreduce
    Allreduce,
    /// A non-blocking one, waited for at once
    Iallreduce,
    /// One message
    Sendrecv,
    /// Six messages, whose receives are posted first
    Halo,
    /// Thirty-two such messages
    Burst,
    /// Thirty-two whose receives are posted in the opposite order
    BurstReversed,
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().ok_or(std::fmt::Error)?.get_name())
    }
}

impl Pattern {
    /// The blocks of its input, and of its output.
    pub(super) fn blocks(self) -> usize {
        match self {
            Self::Allreduce | Self::Iallreduce | Self::Sendrecv => 1,
            Self::Halo => 6,
            Self::Burst | Self::BurstReversed => 32,
        }
    }

    /// The rank whose input ends up as this rank's output.
    fn source(self, team: &Team) -> usize {
        match self {
            Self::Allreduce | Self::Iallreduce => team.size() - 1,
            _ => (team.rank() + team.size() - 1) % team.size(),
        }
    }

    fn communicate(self, team: &Team, input: &[u64], output: &mut [u64]) -> Result<()> {
        let (from, to) = (self.source(team), (team.rank() + 1) % team.size());
        let len = input.len() / self.blocks();
        Ok(match self {
            Self::Allreduce => team.allreduce_into(input, output, Max),
            Self::Iallreduce => {
                team.scope(|scope| scope.start(Call::allreduce_into(input, output, Max))?.wait())
            }
            _ => team.scope(|scope| {
                let mut rooms = output.chunks_mut(len).enumerate();
                let post = |(tag, room)| scope.receive(room, from, tag as u32).map(drop);
                match self {
                    Self::BurstReversed => rooms.rev().try_for_each(post),
                    _ => rooms.try_for_each(post),
                }?;
                (0..)
                    .zip(input.chunks(len))
                    .try_for_each(|(tag, it)| scope.send(it, to, tag).map(drop))
            }),
        }?)
    }
}

/// Nanoseconds on a clock that all processes of a host share.
fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

struct Trial<'t> {
    team: &'t Team,
    pattern: Pattern,
    input: Vec<u64>,
    output: Vec<u64>,
    state: Vec<f64>,
    step: u64,
}

impl Trial<'_> {
    /// The mean seconds from the last rank's start of the communication to the last rank's end.
    fn batch(&mut self, steps: usize) -> Result<f64> {
        let Self { team, pattern, input, output, state, step } = self;
        let mut times = vec![0; 2 * steps];
        team.barrier()?;
        for time in times.chunks_mut(2) {
            *step += 1;
            let first = |rank: usize| *step * team.size() as u64 + rank as u64;
            black_box(&mut *state).iter_mut().for_each(|value| *value = (*value + 3.0) / 2.0);
            input.iter_mut().zip(first(team.rank())..).for_each(|(place, value)| *place = value);
            time[0] = now();
            pattern.communicate(team, input, output)?;
            time[1] = now();
            let expected = first(pattern.source(team))..;
            let wrong =
                output.iter().zip(expected).fold(0, |all, (found, due)| all | (found ^ due));
            ensure!(wrong == 0, "wrong result: {pattern} on rank {}", team.rank());
        }
        team.allreduce(&mut times, Max)?;
        let total: u64 = times.chunks(2).map(|time| time[1].saturating_sub(time[0])).sum();
        Ok(total as f64 / 1e9 / steps as f64)
    }
}

/// One rank's part. Rank 0 prints each cell's microseconds on a line.
pub(super) fn measure(team: &Team, cells: &[(Pattern, usize)], milliseconds: u64) -> Result<()> {
    let clock_cost = (0..1000).map(|_| now().abs_diff(now())).min().unwrap_or(0) as f64 / 1e9;
    for &(pattern, bytes) in cells {
        let len = pattern.blocks() * bytes.div_ceil(size_of::<u64>()).max(1);
        let (input, output, state) = (vec![0; len], vec![0; len], vec![0.0; STATE]);
        let mut trial = Trial { team, pattern, input, output, state, step: 0 };
        // The first batch touches new pages, and the second tells how many steps fill the time.
        let start = trial.batch(3).map(|_| Instant::now())?;
        let mut step = [trial.batch(3).map(|_| start.elapsed().as_secs_f64() / 3.0)?];
        team.allreduce(&mut step, Max)?;
        let steps = (milliseconds as f64 / 1e3 / BATCHES as f64 / step[0]) as usize;
        let batches = (0..BATCHES).map(|_| trial.batch(steps.clamp(2, MOST_STEPS)));
        let mut times = batches.collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        if team.rank() == 0 {
            writeln!(std::io::stdout(), "{}", (times[BATCHES / 2] - clock_cost).max(1e-9) * 1e6)?;
        }
    }
    Ok(())
}
