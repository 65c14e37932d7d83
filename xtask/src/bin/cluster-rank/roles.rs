//! What a rank does in the jobs that test faults and extremes.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use scoll_runtime::{Max, Min, Result, Sum, Team};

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

fn is_running(process: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

/// Prints `now` at the moment of the mishap.
pub(crate) fn mishap(world: Team, mishap: Mishap) -> Result<()> {
    let (other, is_last, mut buffer) =
        (world.dup()?, world.rank() + 1 == world.size(), vec![0f32; 4 << 20]);
    let mut last_process = [std::process::id()];
    world.bcast(&mut last_process, world.size() - 1)?;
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
        while is_running(last_process[0]) {
            std::thread::sleep(Duration::from_millis(10));
        }
        // No call brings the news. If it never comes, the job's time limit fails the check.
        while !world.failed_ranks().contains(&(world.size() - 1)) {
            std::thread::sleep(Duration::from_millis(10));
        }
        return world.bcast(&mut [0u8], world.rank());
    }
    let (rounds, bcasts) = match mishap {
        Mishap::None => (600, 1),
        // No circle is found through a rank that holds 16 MiB of messages that it has not received.
        Mishap::Deadlock => (1, 100),
        // Short messages are sent at once, so these fill the connection to a rank that has stopped.
        _ => (1, 500),
    };
    for _ in 0..rounds {
        (0..bcasts).try_for_each(|_| world.bcast(&mut buffer[..25_000], 0))?;
        world.allreduce(&mut buffer, Sum)?;
        std::thread::sleep(Duration::from_millis(100));
    }
    world.finalize()
}

pub(crate) fn abort(world: &Team, code: i32) -> Result<()> {
    world.barrier()?;
    if world.rank() + 1 == world.size() {
        eprintln!("last words");
        world.abort(code);
    }
    std::thread::sleep(Duration::from_secs(600));
    Ok(())
}

/// Starts sessions beside that of `world`, and if the launcher `serves_again` also after it.
pub(crate) fn sessions(world: Team, serves_again: bool) -> Result<()> {
    let check = |world: &Team| {
        let mut ones = [1];
        world.allreduce(&mut ones, Sum).map(|()| assert_eq!(ones, [world.size() as u64]))
    };
    let second = scoll_runtime::init()?;
    check(&scoll_runtime::init()?).and(check(&world)).and(world.finalize())?;
    check(&second).and(second.finalize())?;
    if serves_again { check(&scoll_runtime::init()?) } else { Ok(()) }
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
    const BATCH: u32 = 100;
    let cpu_time = || {
        Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime))
            .expect("it is positive")
    };
    let (start, began, mut barriers, mut seconds) = (cpu_time(), Instant::now(), 0, [0]);
    // Beside other programs a barrier may last many time slices, so their number is not fixed.
    while seconds == [0] {
        (0..BATCH).try_for_each(|_| world.barrier())?;
        (barriers, seconds) = (barriers + BATCH, [began.elapsed().as_secs()]);
        world.allreduce(&mut seconds, Min)?;
    }
    let (middle, wait) = (cpu_time(), Duration::from_secs(1));
    std::thread::sleep(if world.rank() == 0 { wait } else { Duration::ZERO });
    world.barrier()?;
    let mut used = [
        ((middle - start) / barriers).as_secs_f64() * 1e6,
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
