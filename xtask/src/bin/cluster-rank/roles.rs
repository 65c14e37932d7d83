//! What a rank does in the jobs that test faults and resources.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use scoll_runtime::{Max, Min, Result, Sum, Team};

use crate::programs;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Mishap {
    Kill,
    Panic,
    Exit,
    Finalize,
    /// It is killed while the others compute, and their next call only sends
    KillUnseen,
    /// It stops itself, as a debugger would
    Stop,
    /// It makes a call on another team
    Deadlock,
    /// It does nothing wrong, and the job goes on for a minute
    None,
}

fn signal_self(signal: Signal) {
    rustix::process::kill_process(rustix::process::getpid(), signal)
        .expect("a process can signal itself");
}

pub(crate) fn kill_self() -> ! {
    signal_self(Signal::KILL);
    unreachable!("it has been killed")
}

/// Prints `now` at the moment of the mishap.
pub(crate) fn mishap(world: Team, mishap: Mishap) -> Result<()> {
    let (other, is_last, mut buffer) =
        (world.dup()?, world.rank() + 1 == world.size(), vec![0f32; 4 << 20]);
    world.allreduce(&mut buffer, Sum)?;
    world.barrier()?;
    if is_last {
        // The others are in their next call by then.
        std::thread::sleep(Duration::from_millis(200));
        println!("now");
        match mishap {
            Mishap::Kill | Mishap::KillUnseen => kill_self(),
            Mishap::Panic => panic!("on purpose"),
            Mishap::Exit => std::process::exit(0),
            Mishap::Finalize => return world.finalize(),
            Mishap::Stop => signal_self(Signal::STOP),
            Mishap::Deadlock => other.barrier()?,
            Mishap::None => {}
        }
    } else if mishap == Mishap::KillUnseen {
        std::thread::sleep(Duration::from_secs(2));
        return world.bcast(&mut [0u8], world.rank());
    }
    for _ in 0..if mishap == Mishap::None { 600 } else { 1 } {
        // Short messages are sent at once, so these fill the connection to a rank that has stopped.
        (0..if mishap == Mishap::None { 1 } else { 500 })
            .try_for_each(|_| world.bcast(&mut buffer[..25_000], 0))?;
        world.allreduce(&mut buffer, Sum)?;
        std::thread::sleep(Duration::from_millis(100));
    }
    world.finalize()
}

/// This process's private memory in KiB, and its open files.
fn resources() -> [u64; 2] {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is there");
    let memory = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
    [
        memory.expect("the kernel reports it"),
        std::fs::read_dir("/proc/self/fd").expect("/proc is there").count() as u64,
    ]
}

pub(crate) fn census(world: &Team) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    world.send(&[0u8], (rank + 1) % size, 0)?;
    world.receive(&mut [0u8], (rank + size - 1) % size, 0)?;
    let mut most = resources();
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

pub(crate) fn huge(world: &Team) -> Result<()> {
    let (len, pattern) =
        ((1 << 31) + 1, Vec::from_iter((0..65_521u32).map(|at| (at % 251 + 1) as u8)));
    let mut buffer = vec![0; len];
    if world.rank() == 1 {
        buffer
            .chunks_mut(pattern.len())
            .for_each(|part| part.copy_from_slice(&pattern[..part.len()]));
    }
    world.bcast(&mut buffer, 1)?;
    assert!(buffer.chunks(pattern.len()).all(|part| pattern.starts_with(part)));
    Ok(())
}

/// A rank that kept its core while it waited would use a time slice for each barrier, and all of
/// the long wait.
pub(crate) fn crowd(world: &Team) -> Result<()> {
    const BARRIERS: u32 = 10_000;
    let cpu_time = || {
        Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime))
            .expect("it is positive")
    };
    let start = cpu_time();
    (0..BARRIERS).try_for_each(|_| world.barrier())?;
    let (middle, wait) = (cpu_time(), Duration::from_secs(1));
    std::thread::sleep(if world.rank() == 0 { wait } else { Duration::ZERO });
    world.barrier()?;
    let mut used = [
        ((middle - start) / BARRIERS).as_secs_f64() * 1e6,
        100.0 * (cpu_time() - middle).div_duration_f64(wait),
    ];
    world.allreduce(&mut used, Max)?;
    if world.rank() == 0 {
        println!("{:.0} us of CPU for a barrier, {:.2}% of a core for a wait", used[0], used[1]);
    }
    assert!(used[0] < 1000.0 && used[1] < 5.0, "{used:?}");
    Ok(())
}

pub(crate) fn bandwidth(world: &Team, bytes: usize) -> Result<()> {
    let (mut buffer, mut times) = (vec![0f32; bytes / 4], [0.0; 5]);
    for (round, time) in times.iter_mut().enumerate() {
        buffer.fill((round + world.rank()) as f32);
        world.barrier()?;
        let start = Instant::now();
        world.allreduce(&mut buffer, Sum)?;
        *time = start.elapsed().as_secs_f64();
        let sum: usize = (0..world.size()).map(|rank| round + rank).sum();
        assert!(buffer.iter().all(|&value| value == sum as f32));
    }
    world.allreduce(&mut times, Max)?;
    times.sort_by(f64::total_cmp);
    if world.rank() == 0 {
        println!("{}", times[times.len() / 2]);
    }
    Ok(())
}

/// The allocator's holdings go up and down with each program, so each third of the run is judged by
/// its least.
pub(crate) fn soak(world: &Team, seconds: u64) -> Result<()> {
    let (start, mut least, mut slowest, mut seed) = (Instant::now(), [[u64::MAX; 2]; 3], [0.0], 0);
    loop {
        let mut third = [start.elapsed().as_millis() as u64 * 3 / (1000 * seconds.max(1))];
        world.allreduce(&mut third, Min)?;
        let Some(least) = least.get_mut(third[0] as usize) else { break };
        let began = Instant::now();
        programs::run(world, seed, None, kill_self)?;
        (slowest[0], seed) = (began.elapsed().as_secs_f64().max(slowest[0]), seed + 1);
        *least = std::array::from_fn(|at| least[at].min(resources()[at]));
    }
    world.allreduce(least.as_flattened_mut(), Max)?;
    world.allreduce(&mut slowest, Max)?;
    let [_, [memory, files], [last_memory, last_files]] = least;
    if world.rank() == 0 {
        println!(
            "{seed} programs, the slowest {:.2} s; from the second third to the last, {memory} to {last_memory} KiB and {files} to {last_files} files",
            slowest[0]
        );
    }
    assert!(
        last_files <= files && last_memory <= memory + memory / 4,
        "memory or files are growing"
    );
    Ok(())
}
