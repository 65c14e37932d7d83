//! Ranks that disagree, leave or panic.

use std::sync::Mutex;
use std::time::Duration;

use scoll_runtime::*;

use crate::{assert_says, job, on_every_path, paths};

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
    on_every_path(2, |world| {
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
    on_every_path(2, |world| {
        // Spinning and yielding make no voluntary switch.
        let switches = |thread| {
            let status = std::fs::read_to_string(format!("/proc/{thread}/status")).unwrap();
            let line =
                status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            line.unwrap().trim().parse::<u32>().unwrap()
        };
        let mut waiter = [rustix::thread::gettid().as_raw_nonzero().get()];
        world.bcast(&mut waiter, 0)?;
        // On a busy machine it may not even run for one of these pauses.
        let sleeps = |_| {
            let before = switches(waiter[0]);
            std::thread::sleep(Duration::from_millis(600));
            (2..50).contains(&(switches(waiter[0]) - before))
        };
        assert!(world.rank() == 0 || (0..10).any(sleeps));
        world.barrier()?;
        Ok(())
    });
}

/// The error of each rank, in a job that has promised to have no other threads.
fn errors(config: &Config, size: usize, rank: impl Fn(Team) -> Result<()> + Sync) -> String {
    let results =
        crate::on_hosts(&config.clone().threading(Default::default()), &vec![0; size], rank);
    Vec::from_iter(results.into_iter().map(|result| result.unwrap().unwrap_err().to_string()))
        .join("\n")
}

#[track_caller]
fn assert_has(errors: &str, texts: &[&str]) {
    assert!(texts.iter().all(|text| errors.contains(text)), "{errors}\nlacks one of {texts:?}");
}

#[test]
fn ranks_that_all_wait_compare_their_calls() {
    for config in paths() {
        let errors = errors(&config, 2, |world| world.bcast(&mut [0u8; 3], 1 - world.rank()));
        assert_has(
            &errors,
            &[
                "rank 0 called bcast(3 bytes, root 1)",
                "rank 1 called bcast(3 bytes, root 0)",
                "as call 1 on world",
            ],
        );
    }
}

#[test]
fn ranks_that_only_send_are_found_out_at_a_later_call_or_at_finalize() {
    let both = ["rank 0 called bcast(1 bytes, root 0)", "rank 1 called bcast(1 bytes, root 1)"];
    for config in paths() {
        let later = errors(&config, 2, |world| {
            (0..40).try_for_each(|_| world.barrier())?;
            world.bcast(&mut [0u8], world.rank())?;
            (0..3).try_for_each(|_| world.allreduce(&mut [1], Sum))
        });
        assert_has(&later, &[both[0], both[1], "as call 41 on world"]);
        let last = errors(&config, 2, |world| {
            world.dup()?.bcast(&mut [0u8], world.rank())?;
            world.finalize()
        });
        assert_has(&last, &[both[0], both[1], "as call 1 on team"]);
        let extra = errors(&config, 2, |world| {
            let team = world.dup()?;
            (0..world.rank()).try_for_each(|_| team.bcast(&mut [0u8], 1))?;
            world.barrier()?;
            world.finalize()
        });
        assert_has(&extra, &["rank 0 called finalize()", both[1]]);
    }
}

#[test]
fn a_call_that_only_sends_still_finds_a_rank_gone() {
    let has_left = std::sync::Barrier::new(2);
    job(2, |world| {
        if world.rank() == 0 {
            drop(world);
            has_left.wait();
        } else {
            has_left.wait();
            assert_says(world.bcast(&mut [0u8], 1), "rank 0 finalized");
        }
        Ok(())
    });
}

#[test]
fn ranks_that_wait_for_each_other_are_a_deadlock() {
    for config in paths() {
        let teams = errors(&config, 3, |world| {
            let other = world.dup()?;
            if world.rank() == 1 { other.barrier() } else { world.allreduce(&mut [1u8], Sum) }
        });
        assert_has(
            &teams,
            &[
                "deadlock: ",
                "rank 1 waits for rank",
                "barrier() as call 1 on team",
                "allreduce(1 x u8, sum) as call 2 on world",
            ],
        );
        let ring = errors(&config, 6, |world| {
            world.receive(&mut [0u8], (world.rank() + 1) % 6, 7).map(drop)
        });
        assert_has(
            &ring,
            &["deadlock: rank 5 waits for rank 0 in receive(tag 7) on world", "round 6 ranks"],
        );
    }
}

#[test]
fn a_circle_that_another_thread_or_a_request_will_break_is_no_error() {
    let pause = Duration::from_millis(700);
    on_every_path(2, |world| {
        let other = world.dup()?;
        if world.rank() == 0 {
            return other.barrier().and_then(|()| world.barrier());
        }
        std::thread::scope(|scope| {
            let late = scope.spawn(move || {
                std::thread::sleep(pause);
                other.barrier()
            });
            world.barrier().and(late.join().unwrap())
        })
    });
    // Rank 0 waits for 1, and 1 for 0; but 1 also has a request that waits for the slow rank 2.
    let chain = Config::new().set("SCOLL_ALGO", "bcast:pipeline").threading(Default::default());
    let job = chain.threads(3, |world| {
        let reversed = world.split_by(Some(0), 9 - world.rank())?.unwrap();
        std::thread::sleep(pause * (world.rank() / 2) as u32);
        let mut word = [world.rank()];
        reversed.scope(|scope| {
            let bcast = scope.start(Call::bcast(&mut word, 0))?;
            match world.rank() {
                0 => bcast.wait().and_then(|()| world.send(&[0u8], 1, 0)),
                1 => world.receive(&mut [0u8], 0, 0).map(drop),
                _ => Ok(()),
            }
        })?;
        Ok(word)
    });
    assert_eq!(job.unwrap(), [[2]; 3]);
}

#[test]
fn a_receive_from_any_rank_ends_when_none_is_left() {
    for config in paths() {
        let job = config.threads(3, |world| match world.rank() {
            0 => world.receive(&mut [0u8], None, None).map(drop),
            _ => Ok(()),
        });
        assert_says(job, "finalized");
    }
}

#[test]
fn a_program_that_only_tests_is_told_too() {
    for config in paths() {
        let errors = errors(&config, 2, |world| {
            let mut word = [0u8];
            world.scope(|scope| {
                let request = scope.start(Call::bcast(&mut word, 1 - world.rank()))?;
                while !request.test() {
                    std::thread::yield_now();
                }
                request.wait()
            })
        });
        assert_has(&errors, &["mismatched calls"]);
    }
}

#[test]
fn two_roots_between_groups_are_found_out() {
    let job = Config::new().threads(3, |world| {
        let between = world.split_between(world.rank() == 2)?;
        between.bcast(&mut [0u8], if world.rank() == 2 { Root::Rank(0) } else { Root::Here })?;
        world.finalize()
    });
    assert_says(job, "root 0) as call 1 on team 10000, but rank 1 called bcast(1 bytes, root 1)");
}

#[test]
fn a_rank_that_has_run_far_ahead_is_known_by_its_messages() {
    let errors =
        errors(&Config::new().set("SCOLL_TRANSPORT", "tcp"), 2, |world| match world.rank() {
            0 => {
                (0..300).try_for_each(|_| world.bcast(&mut [0u8], 0)).and_then(|()| world.barrier())
            }
            _ => world
                .gather_into(&[0u8], &mut [0; 2], 0)
                .and_then(|()| world.receive(&mut [0u8], 0, 0).map(drop)),
        });
    assert_has(
        &errors,
        &["rank 1 called gather(1 bytes, root 0)", "rank 0 called bcast(1 bytes, root 0)"],
    );
}
