//! What a rank does in the jobs that look at its memory and its files.

use std::time::Instant;

use scoll_runtime::{Max, Min, Result, Team};

use crate::{programs, roles};

/// The programs of one round of a soak.
const ROUND: u64 = 8;
/// The rounds in which the runtime's bounded stores fill, such as the journals of freed teams.
const WARM_UP: usize = 4;
/// The rounds that a verdict needs, however long they take.
const FEWEST_JUDGED: usize = 6;
/// Queues keep the room that their longest backlog needed, and that depends on timing.
const SLACK: u64 = 256 << 10;

fn least(counts: &[[u64; 2]]) -> [u64; 2] {
    [0, 1].map(|at| counts.iter().map(|count| count[at]).min().unwrap_or(0))
}

fn open_files() -> u64 {
    std::fs::read_dir("/proc/self/fd").expect("/proc is there").count() as u64
}

fn private_kibibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is there");
    let number =
        |line: &str| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok();
    status.lines().find_map(number).expect("the kernel reports it")
}

/// The resident size would also count what `malloc` keeps of freed memory, which is some
/// megabytes more after one program than after another.
#[allow(unsafe_code)]
fn allocated_bytes() -> u64 {
    // SAFETY: it has no conditions.
    let counts = unsafe { libc::mallinfo() };
    counts.uordblks as u64 + counts.hblkhd as u64
}

pub(crate) fn census(world: &Team) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    world.send(&[0u8], (rank + 1) % size, 0)?;
    world.receive(&mut [0u8], (rank + size - 1) % size, 0)?;
    let mut most = [private_kibibytes(), open_files()];
    // No rank opens a connection to one that is still counting.
    (0..2).try_for_each(|_| match rank {
        0 => world
            .send(&[0u8], 1 % size, 1)
            .and_then(|()| world.receive(&mut [0u8], size - 1, 1).map(drop)),
        _ => world
            .receive(&mut [0u8], rank - 1, 1)
            .and_then(|_| world.send(&[0u8], (rank + 1) % size, 1)),
    })?;
    world.allreduce(&mut most, Max)?;
    if rank == 0 {
        println!("{} {}", most[0], most[1]);
    }
    Ok(())
}

/// The least bytes and files that the rank has between the programs of a round. At any one time it
/// may also hold messages that have come early.
fn round(world: &Team, number: u64) -> Result<[u64; 2]> {
    let counts = (number * ROUND..(number + 1) * ROUND).map(|seed| {
        programs::run(world, seed, None, roles::kill_self)?;
        Ok([allocated_bytes(), open_files()])
    });
    Ok(least(&counts.collect::<Result<Vec<_>>>()?))
}

pub(crate) fn soak(world: &Team, seconds: u64) -> Result<()> {
    let (start, mut rounds, mut elapsed) = (Instant::now(), Vec::new(), [0]);
    while rounds.len() < WARM_UP + FEWEST_JUDGED || elapsed[0] < seconds {
        rounds.push(round(world, rounds.len() as u64)?);
        elapsed = [start.elapsed().as_secs()];
        world.allreduce(&mut elapsed, Min)?;
    }
    let (earlier, later) = rounds[WARM_UP..].split_at((rounds.len() - WARM_UP) / 2);
    let mut halves = [least(earlier), least(later)];
    let mut growth = [0, 1].map(|at| halves[1][at].saturating_sub(halves[0][at]));
    world.allreduce(halves.as_flattened_mut(), Max)?;
    world.allreduce(&mut growth, Max)?;
    if world.rank() == 0 {
        let [[bytes, files], [last_bytes, last_files]] = halves;
        println!(
            "{} programs; from the first half to the second, {} to {} KiB and {files} to {last_files} files",
            rounds.len() as u64 * ROUND,
            bytes >> 10,
            last_bytes >> 10
        );
    }
    assert!(growth[0] <= SLACK && growth[1] == 0, "bytes and files have grown by {growth:?}");
    Ok(())
}
