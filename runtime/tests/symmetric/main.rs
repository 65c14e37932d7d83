//! The symmetric heap and active sets, on threads.

mod mistakes;
mod scenarios;
mod selection;

use scoll_runtime::scoll::active::{Algorithm, Slot};
use scoll_runtime::symmetric::Heap;
use scoll_runtime::{Config, Result, Sum, UserOp};

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

fn over(transport: &str) -> Config {
    Config::new().set("SCOLL_TRANSPORT", transport)
}

#[test]
fn all_of_it_works_in_shared_memory_and_over_tcp() -> Result<()> {
    for (transport, size) in [("shm", 1), ("shm", 2), ("shm", 7), ("tcp", 2), ("tcp", 5)] {
        let ways = over(transport).threads(size, |world| scenarios::run(&world, 70_001))?;
        assert_eq!(ways[0], transport);
    }
    Ok(())
}

#[test]
fn every_named_algorithm_gives_the_right_result() -> Result<()> {
    for id in 0..Algorithm::all(Slot::Barrier).len() {
        let pick = |slot| Algorithm::all(slot)[id % Algorithm::all(slot).len()];
        let forced = Vec::from_iter(
            Slot::ALL.iter().map(|&slot| format!("{}:{}", slot.name(), pick(slot).name())),
        )
        .join(",");
        let keeps_order =
            matches!(pick(Slot::Reduce), Algorithm::CentralCounter | Algorithm::Tournament);
        for (transport, size) in [("shm", 7), ("shm", 8), ("tcp", 3)] {
            over(transport).set("SCOLL_SHMEM_ALGO", &forced).threads(size, |world| {
                let heap = Heap::new(&world, 32 << 20)?;
                assert_eq!(
                    Vec::from_iter(Slot::ALL.iter().map(|&slot| heap.all().provider(slot))),
                    [Some("basic"); 5]
                );
                // The longest takes two pieces of scratch memory.
                scenarios::sets(&heap, &[1, 0, if size == 3 { 33_000 } else { 100 }], keeps_order)?;
                heap.finalize()
            })?;
        }
    }
    Ok(())
}

/// A root that runs ahead must neither overwrite its notes nor mix up two calls.
#[test]
fn calls_in_a_row_with_two_sync_arrays_do_not_mix() -> Result<()> {
    for (components, turns) in [("", 70_000), ("basic", 500)] {
        Config::new().set("SCOLL_SHMEM_COLL", components).threads(3, |world| {
            let heap = Heap::new(&world, 1 << 20)?;
            let (sync, values) =
                ([heap.alloc_sync()?, heap.alloc_sync()?], heap.alloc::<u32>(turns)?);
            for turn in 0..turns {
                let (root, place) = (turn / 50 % 3, values.slice(turn..=turn)?);
                if heap.pe() == root {
                    place.put(root, 0, &[turn as u32])?;
                }
                heap.set(0, 0, 3, &sync[turn % 2])?.broadcast(&place, &place, root)?;
                assert_eq!(place.to_vec(), [turn as u32]);
            }
            heap.finalize()
        })?;
    }
    Ok(())
}

#[test]
fn freed_memory_comes_back_as_zeros() -> Result<()> {
    let job = Config::new().threads(2, |world| {
        let heap = Heap::new(&world, 4096)?;
        for _ in 0..2 {
            let all = heap.alloc::<u8>(4096)?;
            assert_eq!(all.to_vec(), [0; 4096]);
            heap.barrier_all()?;
            all.put(1 - heap.pe(), 0, &[7; 4096])?;
            all.free()?;
        }
        heap.finalize()
    });
    job.map(drop)
}

/// Each byte of a copy that races with puts is one that some put wrote.
#[test]
fn puts_may_race_with_gets_and_reductions() -> Result<()> {
    for transport in TRANSPORTS {
        over(transport).threads(2, |world| {
            let heap = Heap::new(&world, 1 << 20)?;
            let (raced, sums) = (heap.alloc::<u8>(5000)?, heap.alloc::<u8>(5000)?);
            for round in 0..200 {
                raced.put(1 - heap.pe(), 0, &[round % 2 * 5; 5000])?;
                assert!(raced.to_vec().iter().all(|byte| [0, 5].contains(byte)));
                heap.all().reduce(&sums, &raced, Sum)?;
                assert!(sums.to_vec().iter().all(|sum| [0, 5, 10].contains(sum)));
            }
            heap.finalize()
        })?;
    }
    Ok(())
}

#[test]
fn an_operator_that_panics_fails_the_heap() -> Result<()> {
    let job = Config::new().threads(2, |world| {
        let heap = Heap::new(&world, 4096)?;
        let (array, op) = (heap.alloc::<u8>(1)?, UserOp::ordered(|_: u8, _| panic!("on purpose")));
        let reduce = std::panic::AssertUnwindSafe(|| heap.all().reduce(&array, &array, &op));
        assert!(std::panic::catch_unwind(reduce).is_err());
        assert!(heap.barrier_all().unwrap_err().to_string().contains("panicked"));
        world.barrier()
    });
    job.map(drop)
}
