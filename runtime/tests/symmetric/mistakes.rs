//! Each mistake gets an error that names it, and none hangs.

use scoll_runtime::scoll::active::Slot;
use scoll_runtime::symmetric::Heap;
use scoll_runtime::{Config, Result, Sum};

use super::{TRANSPORTS, over};

#[track_caller]
fn assert_says<T: std::fmt::Debug>(outcome: Result<T>, expected: &str) {
    let message = outcome.expect_err(expected).to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn bad_arguments_are_refused_and_the_heap_goes_on() -> Result<()> {
    for transport in TRANSPORTS {
        over(transport).threads(4, |world| {
            let (heap, other) = (Heap::new(&world, 4096)?, Heap::new(&world, 64)?);
            let (sync, array, foreign) =
                (heap.alloc_sync()?, heap.alloc::<u64>(8)?, other.alloc::<u64>(8)?);
            let (all, two) = (heap.all(), array.slice(..2)?);
            assert_says(heap.set(1, 0, 4, &sync), "ends at PE 4, but the PEs are 0 to 3");
            assert_says(heap.set(0, u32::MAX, 2, &sync), "but the PEs are 0 to 3");
            assert_says(heap.set(0, 0, 0, &sync), "is empty");
            assert_says(all.broadcast(&array, &array, 4), "root 4 is out of range");
            assert_says(all.reduce(&foreign, &array, Sum), "does not lie within symmetric memory");
            assert_says(all.reduce(&array.slice(1..)?, &two, Sum), "overlap, but are not the same");
            assert_says(
                all.fcollect(&array.slice(2..)?, &two),
                "has a length of 48, but this call needs 64",
            );
            assert_says(
                all.collect(&array.slice(2..)?, &two),
                "has a length of 48, but this call needs 64",
            );
            assert_says(all.alltoall(&array, &array), "a target that is not its source");
            assert_says(all.alltoall_strided((&array, 0), (&two, 1), 1), "at least one element");
            assert_says(
                heap.set(0, 0, 4, &sync.slice(..2)?)?.reduce(&two, &two, Sum),
                "the sync array",
            );
            assert_says(array.put(4, 0, &[1]), "rank 4 is out of range");
            assert_says(array.get(0, 7, &mut [0; 2]), "2 elements from index 7 do not lie within");
            assert_says(array.fetch_add(0, usize::MAX, 1), "do not lie within");
            assert_says(array.slice(..1)?.free(), "a slice cannot be freed");
            assert_says(heap.alloc::<u8>(4096), "exhausted: 4096 bytes are wanted");
            assert_says(heap.alloc::<u64>(usize::MAX), "exhausted");
            assert_says(heap.alloc::<u8>(1 + heap.pe()), "the PEs differ in the size");
            assert_says(Heap::new(&world, 64 << heap.pe()), "heaps of 64 to 512 bytes");
            assert_says(Heap::new(&world, usize::MAX), "do not fit the address space");
            assert_says(Heap::new(&world.split(heap.pe() % 2)?, 64), "the team of all ranks");

            // Only PE 2 is in this set, and elsewhere its calls do nothing.
            let lone = heap.set(2, 5, 1, &sync)?;
            array.put(heap.pe(), 0, &[5, 6])?;
            lone.barrier().and(lone.fcollect(&array.slice(2..)?, &two))?;
            let is_member = heap.pe() == 2;
            assert_eq!(
                (lone.index().is_some(), lone.provider(Slot::Barrier).is_some()),
                (is_member, is_member)
            );
            assert_eq!(array.to_vec()[2..4], if is_member { [5, 6] } else { [0, 0] });
            assert_eq!(heap.alloc::<u8>(4096 - 128)?.len(), 3968);
            other.barrier_all().and(heap.barrier_all())
        })?;
    }
    Ok(())
}

#[test]
fn calls_that_differ_are_shown_and_the_heap_stays_failed() -> Result<()> {
    let job = Config::new().threads(2, |world| {
        let heap = Heap::new(&world, 4096)?;
        let array = heap.alloc::<i32>(2)?;
        let part = array.slice(..=heap.pe())?;
        assert_says(heap.all().reduce(&part, &part, Sum), "PE 1 called allreduce(2 x i32, sum)");
        assert_says(heap.barrier_all(), "mismatched calls");
        Ok(())
    });
    job.map(drop)
}

#[test]
fn two_that_each_take_the_other_for_the_root_are_a_deadlock() {
    let job = Config::new().threading(Default::default()).threads(2, |world| {
        let heap = Heap::new(&world, 4096)?;
        let array = heap.alloc::<i32>(2)?;
        heap.all().broadcast(&array, &array, 1 - heap.pe())
    });
    assert_says(job, "deadlock");
}

#[test]
fn a_pe_that_leaves_ends_the_others_waits() {
    for (transport, leaver) in [("shm", 2), ("tcp", 2), ("tcp", 0)] {
        let job = over(transport).threads(3, |world| {
            let heap = Heap::new(&world, 4096)?;
            if heap.pe() != leaver {
                assert_says(heap.barrier_all(), "without making this call");
            }
            Ok(())
        });
        job.unwrap();
    }
}

#[test]
fn settings_are_read_as_people_type_them() {
    let resolve = |text| Config::new().set("SCOLL_SHMEM_ALGO", text).resolve().map(drop);
    resolve(" Barrier = Central-Counter ; fcollect:ring,").unwrap();
    assert_says(resolve("barrier:ring"), "use central_counter, tournament, recursive_doubling");
    assert_says(resolve("scan:linear"), "use barrier, broadcast, collect, reduce, alltoall");
    assert_says(resolve("reduce:log,reduce:linear"), "named twice");
    assert_says(resolve("tournament"), "as in barrier:tournament");
}
