//! What the runtime allocates. It has a process of its own, so that no other test is counted.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use scoll_runtime::{Config, Sum};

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

#[test]
fn a_hundred_thousand_teams_leak_nothing_and_calls_allocate_nothing() {
    let open_files = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let files = open_files();
    // With no other component, a team that found no free lane would be an error.
    let job = Config::new().set("SCOLL_COLL", "shared").threads(3, |world| {
        let mut held = 0;
        for round in 0..100_000 {
            let mut sum = [round];
            world.dup()?.allreduce(&mut sum, Sum)?;
            assert_eq!(sum, [3 * round]);
            held = if round == 100 { COUNTS.get().1 } else { held };
        }
        // The lists of a lane or two may be waiting for a slower peer.
        assert!((COUNTS.get().1 - held).abs() < 1000);

        let (mut buffer, before) = (vec![1.0f32; 30_000], COUNTS.get().0);
        for len in [0, 3, 30_000] {
            world.allreduce(&mut buffer[..len], Sum)?;
            world.alltoall(&mut buffer[..len])?;
        }
        Ok(COUNTS.get().0 - before)
    });
    assert_eq!((job.unwrap(), open_files()), (vec![0; 3], files));
}
