//! Ranks that disagree, leave or panic.

use std::sync::Mutex;
use std::time::Duration;

use scoll_runtime::*;

use crate::{assert_says, job, on_both_paths};

#[test]
fn a_disagreement_is_the_error_of_the_job() {
    for components in ["shared,basic", "tuned,basic", "basic"] {
        let config = Config::new().set("SCOLL_COLL", components);
        let counts = config
            .threads(3, |world| world.allreduce(&mut vec![0f32; 4 + world.rank() / 2 * 4], Sum));
        assert_says(counts, "rank 2 called allreduce(8 x f32, sum)");
        let pairs = config.threads(2, |world| {
            let (sent, mut output) = ([0..4 + 4 * world.rank(), 8..12], [0u8; 9]);
            let result = world.alltoallv_into(&[7; 12], &sent, &mut output, &[0..4, 4..8]);
            assert_eq!(output[8], 0);
            result
        });
        assert_says(pairs, "rank 1 called alltoallv(8 bytes)");
    }
}

#[test]
fn a_failed_team_stays_failed() {
    job(2, |world| {
        let first =
            if world.rank() == 0 { world.barrier() } else { world.allreduce(&mut [1], Sum) };
        assert!(first.is_err());
        assert_eq!(world.barrier(), first);
        Ok(())
    });
}

#[test]
fn a_rank_that_leaves_early_is_named() {
    on_both_paths(2, |world| {
        if world.rank() == 0 {
            assert_says(world.bcast(&mut [0; 100_000], 1), "rank 1 finalized");
            assert_says(world.receive(&mut [0], 1, 0), "rank 1 finalized");
        }
        Ok(())
    });
}

#[test]
fn every_survivor_names_the_rank_that_panicked() {
    for components in ["shared,basic", "tuned,basic"] {
        let errors = Mutex::new(Vec::new());
        let outcome = std::panic::catch_unwind(|| {
            Config::new().set("SCOLL_COLL", components).threads(5, |world| {
                assert!(world.rank() != 0, "on purpose");
                let error = world.allreduce(&mut [1.0; 3], Sum).unwrap_err();
                errors.lock().unwrap().push(error.to_string());
                Ok(())
            })
        });
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"on purpose"));
        let errors = errors.into_inner().unwrap();
        assert!(
            errors.len() == 4 && errors.iter().all(|error| error.starts_with("rank 0 died")),
            "{errors:?}"
        );
    }
}

#[test]
fn a_slow_rank_is_waited_for_asleep() {
    on_both_paths(2, |world| {
        let switches = || {
            let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
            let line =
                status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            line.unwrap().trim().parse::<u32>().unwrap()
        };
        let before = switches();
        std::thread::sleep(Duration::from_millis(600 * world.rank() as u64));
        world.barrier()?;
        // Spinning and yielding make no voluntary switch.
        assert!(world.rank() == 1 || (2..50).contains(&(switches() - before)));
        Ok(())
    });
}
