//! What the runtime allocates. It has a process of its own, so that no other test is counted.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};

use scoll_runtime::{Call, Config, Sum};

struct Counting;

thread_local! {
    /// This thread's allocations so far, and the bytes that it holds.
    static COUNTS: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

// SAFETY: it leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNTS.set((COUNTS.get().0 + 1, COUNTS.get().1 + layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        COUNTS.set((COUNTS.get().0, COUNTS.get().1 - layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Open files are counted for the whole process.
static ALONE: Mutex<()> = Mutex::new(());

#[test]
fn a_receive_from_any_rank_leaves_later_long_messages_on_their_link() {
    let (_alone, turn) = (ALONE.lock(), Barrier::new(2));
    for transport in ["shm", "tcp"] {
        let job = Config::new().set("SCOLL_TRANSPORT", transport).threads(2, |world| {
            let (mut data, mut most_held) = ([0u8; 10_000], 0);
            if world.rank() == 1 {
                (0..5).try_for_each(|tag| world.send(&[tag as u8; 10_000], 0, tag))?;
                turn.wait();
                // All that a rank has sent is read at once when it leaves.
                turn.wait();
                return Ok(0);
            }
            world.receive(&mut data, 1, 0)?;
            turn.wait();
            let before = COUNTS.get().1;
            for tag in 1..5 {
                world.receive(&mut data, None, tag)?;
                most_held = most_held.max(COUNTS.get().1 - before);
            }
            turn.wait();
            assert_eq!(data, [4; _]);
            Ok(most_held)
        });
        let most_held = job.unwrap()[0];
        assert!(most_held < 10_000, "{most_held} bytes over {transport}");
    }
}

#[test]
fn a_hundred_thousand_teams_leak_nothing() {
    let _alone = ALONE.lock();
    let open_files = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let files = open_files();
    // With no other component, a team that found no ring would be an error.
    let job = Config::new().set("SCOLL_COLL", "shared").threads(3, |world| {
        // Ranks that are kept waiting, as on a busy machine, ask each other why, and that takes some
        // memory, once. A leak would show in every batch.
        let mut growths = [0; 10];
        for (batch, growth) in growths.iter_mut().enumerate() {
            let before = COUNTS.get().1;
            if batch == world.rank() {
                std::thread::sleep(Duration::from_millis(300));
            }
            for round in 0..10_000 {
                let mut sum = [round];
                world.dup()?.allreduce(&mut sum, Sum)?;
                assert_eq!(sum, [3 * round]);
            }
            *growth = COUNTS.get().1 - before;
        }
        growths.sort_unstable();
        // The lists of a team or two may be waiting for a slower peer.
        assert!(growths[growths.len() / 2] < 1000, "{growths:?}");
        Ok(())
    });
    job.unwrap();
    assert_eq!(open_files(), files);
}

#[test]
fn blocking_calls_allocate_nothing() {
    /// A rank that has waited this long asks its peers why, which takes memory.
    const LONG_WAIT: Duration = Duration::from_millis(20);
    let _alone = ALONE.lock();
    let job = Config::new().threads(3, |world| {
        let (mut buffer, mut checked) = (vec![0u32; 3 << 16], 0);
        // The first long call borrows the thread's workspace and the team's fragments.
        world.allreduce(&mut buffer[..3000], Sum)?;
        // The lengths grow, so that no call finds room that an earlier one has made.
        for len in (0..=16).flat_map(|shift| [3 << shift; 3]) {
            let (start, before) = (Instant::now(), COUNTS.get().0);
            world.allreduce(&mut buffer[..len], Sum)?;
            world.alltoall(&mut buffer[..len])?;
            if start.elapsed() < LONG_WAIT {
                assert_eq!(COUNTS.get().0, before, "{len} elements");
                checked += 1;
            }
        }
        Ok(checked)
    });
    assert_ne!(job.unwrap(), [0; 3], "the machine is too busy to tell");
}

#[test]
fn what_is_idle_or_waits_for_its_turn_holds_no_scratch_memory() {
    let _alone = ALONE.lock();
    let job = Config::new().threads(2, |world| {
        let held_by_each = |count: isize, before: isize| (COUNTS.get().1 - before) / count;
        let (mut sums, before) = (vec![1u64; 100_000], COUNTS.get().1);
        let teams = (0..300).map(|_| world.dup()).collect::<Result<Vec<_>, _>>()?;
        for team in &teams {
            team.allreduce(&mut sums[..2000], Sum)?;
            team.scope(|scope| scope.start(Call::allreduce(&mut sums[..1], Sum)).map(drop))?;
            sums[..2000].fill(1);
        }
        let team = held_by_each(300, before);

        let before = COUNTS.get().1;
        let make = |_| world.persistent([1u32], |sum| Call::allreduce(sum, Sum));
        let mut calls = (0..60_000).map(make).collect::<Result<Vec<_>, _>>()?;
        for call in &mut calls {
            assert_eq!(*call.start()?.wait()?, [2]);
        }
        let persistent = held_by_each(60_000, before);

        // Rank 0 starts all its calls before rank 1 starts any.
        let before = COUNTS.get().1;
        let in_flight = world.scope(|scope| {
            (world.rank() == 1).then(|| teams[0].barrier()).transpose()?;
            for sum in sums.chunks_mut(1) {
                scope.start(Call::allreduce(sum, Sum))?;
            }
            let held = held_by_each(100_000, before);
            (world.rank() == 0).then(|| teams[0].barrier()).transpose().map(|_| held)
        })?;
        Ok([team, persistent, in_flight])
    });
    let held @ [team, persistent, in_flight] = job.unwrap()[0];
    assert!(team < 16 << 10 && persistent < 200 && in_flight < 1000, "{held:?} bytes");
}

#[test]
fn a_slow_receiver_that_also_tests_holds_few_unexpected_messages() {
    let _alone = ALONE.lock();
    let job = Config::new().threads(2, |world| {
        let (mut item, mut stop, before) = ([0u8; 16_000], [0u8], COUNTS.get().1);
        if world.rank() == 1 {
            (0..6000).try_for_each(|_| world.send(&item, 0, 0))?;
            return world.send(&stop, 0, 9).map(|()| 0);
        }
        world.scope(|scope| {
            let (stop, mut most_held) = (scope.receive(&mut stop, 1, 9)?, 0);
            for _ in 0..6000 {
                world.receive(&mut item, 1, 0)?;
                (0..5).for_each(|_| _ = stop.test());
                most_held = most_held.max(COUNTS.get().1 - before);
            }
            Ok(most_held)
        })
    });
    let most_held = job.unwrap()[0];
    assert!(most_held < 24 << 20, "{most_held} bytes of the 96 MB that were sent");
}
