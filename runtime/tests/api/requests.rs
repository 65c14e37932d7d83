//! Non-blocking and persistent collectives.

use std::sync::Arc;

use scoll_runtime::*;

use crate::model::{Buffers, Case, Floats, Matrices, Place};
use crate::{assert_says, job, on_every_path};

fn buffers_for(team: &Team, lengths: &[usize]) -> Vec<Buffers<Matrices>> {
    Case::all(team.size(), lengths)
        .iter()
        .map(|case| case.buffers(Place::within(team.rank(), team.size())))
        .collect()
}

#[test]
fn every_collective_in_flight_at_once_and_waited_for_in_any_order() {
    for size in [1, 2, 3, 5] {
        on_every_path(size, |world| {
            let mut all = buffers_for(&world, &[0, 2, 9000]);
            world.scope(|scope| {
                let mut requests: Vec<_> = all
                    .iter_mut()
                    .map(|buffers| scope.start(buffers.call()))
                    .collect::<Result<_>>()?;
                // A blocking call may come between.
                world.barrier()?;
                fastrand::Rng::with_seed(world.rank() as u64).shuffle(&mut requests);
                requests.into_iter().try_for_each(Request::wait)
            })?;
            all.iter().for_each(|buffers| buffers.check("in flight"));
            Ok(())
        });
    }
}

#[test]
fn every_collective_is_persistent_too() {
    on_every_path(3, |world| {
        let cases = Case::all(3, &[7000]);
        let fresh = |case: &Case, seed| {
            Case { seed, ..*case }.buffers::<Floats>(Place::within(world.rank(), 3))
        };
        let mut calls: Vec<_> = cases
            .iter()
            .map(|case| world.persistent(fresh(case, 0), Buffers::call))
            .collect::<Result<_>>()?;
        for seed in 1..4 {
            for (call, case) in calls.iter_mut().zip(&cases) {
                *call.buffers()? = fresh(case, seed);
            }
            let running: Vec<_> = calls.iter_mut().map(Persistent::start).collect::<Result<_>>()?;
            running.into_iter().rev().try_for_each(|running| {
                running.wait().map(|buffers| buffers.check("persistent"))
            })?;
        }
        assert_says(world.persistent([0], |buffer| Call::bcast(buffer, 3)), "root 3");
        Ok(())
    });
}

#[test]
fn a_wait_on_one_team_advances_the_calls_of_another() {
    on_every_path(2, |world| {
        let (other, mut long, mut word) = (world.dup()?, vec![1u32; 2_000_000], [0]);
        other.scope(|scope| {
            let request = scope.start(Call::allreduce(&mut long, Sum))?;
            if world.rank() == 0 {
                // This comes only once the allreduce is over, which needs rank 0's help.
                world.receive(&mut word, 1, 0)?;
                world.barrier()
            } else {
                while !request.test() {
                    std::thread::yield_now();
                }
                world.send(&[5], 0, 0)?;
                world.barrier()
            }
        })?;
        assert!(long.iter().all(|&sum| sum == 2));
        Ok(())
    });
}

#[test]
fn a_stalled_request_holds_up_no_other_team() {
    on_every_path(2, |world| {
        let (other, mut long) = (world.dup()?, vec![world.rank() as u8; 5_000_000]);
        other.scope(|scope| {
            let mut late = Some(Call::bcast(&mut long, 0));
            late.take_if(|_| world.rank() == 0).map(|call| scope.start(call)).transpose()?;
            crate::collectives::check::<Floats>(&world, &[50_000])?;
            late.map(|call| scope.start(call)).transpose().map(drop)
        })?;
        assert!(long.iter().all(|&byte| byte == 0));
        Ok(())
    });
}

#[test]
fn forgetting_a_request_is_harmless() {
    on_every_path(2, |world| {
        let mut persistent =
            world.persistent(vec![1; 500_000], |buffer| Call::allreduce(buffer, Sum))?;
        drop(persistent.start()?);
        assert_eq!(persistent.buffers()?[499_999], 2);

        let team = world.dup()?;
        if world.rank() == 0 {
            let mut leaked =
                team.persistent(vec![1; 500_000], |buffer| Call::allreduce(buffer, Sum))?;
            drop(leaked.start()?);
            std::mem::forget(leaked);
        }
        drop(team);
        world.barrier()
    });
}

#[test]
#[allow(clippy::result_large_err, reason = "the error gives the buffers back")]
fn owned_requests_move_to_other_threads_and_outlive_their_team() {
    on_every_path(3, |world| {
        let team = world.dup()?;
        let start = |buffers| team.start_owned(buffers, Buffers::call);
        let all = buffers_for(&team, &[0, 5000]).into_iter().map(start);
        let mut requests = all.collect::<Result<Vec<_>, _>>()?;
        let mut last = requests.pop().unwrap();
        let waiting = std::thread::spawn(move || {
            requests.into_iter().rev().for_each(|request| request.wait().unwrap().check("owned"))
        });
        world.barrier()?;
        drop(team);
        assert!(last.test());
        last.wait()?.check("after its team");
        waiting.join().unwrap();
        Ok(())
    });
}

#[test]
fn an_owned_call_goes_on_if_its_request_is_dropped_or_forgotten() {
    on_every_path(2, |world| {
        let (team, witness) = (world.dup()?, Arc::new(()));
        let start = || {
            let buffers = (vec![1u32; 300_000], witness.clone());
            team.start_owned(buffers, |(sums, _)| Call::allreduce(sums, Sum))
        };
        if world.rank() == 0 {
            drop(start()?);
            std::mem::forget(start()?);
            assert_eq!(Arc::strong_count(&witness), 3, "both calls still need their buffers");
            world.barrier()?;
            drop(team);
            assert_eq!(Arc::strong_count(&witness), 2, "only the forgotten ones are leaked");
        } else {
            world.barrier()?;
            for request in [start()?, start()?] {
                assert!(request.wait()?.0.iter().all(|&sum| sum == 2));
            }
        }
        Ok(())
    });
}

#[test]
fn an_owned_request_gives_its_buffers_back_after_an_error() {
    job(2, |world| {
        let refused = world.start_owned([7], |it| Call::bcast(it, 2)).unwrap_err();
        assert!(refused.buffers == [7] && refused.to_string().contains("root 2"));
        let team = world.dup()?;
        if world.rank() == 0 {
            let request = team.start_owned([7], |it| Call::bcast(it, 1));
            let failed = request.and_then(OwnedRequest::wait).unwrap_err();
            assert!(failed.buffers == [7] && failed.to_string().contains("freed the team"));
        }
        drop(team);
        world.barrier()
    });
}

#[test]
fn a_hundred_thousand_calls_can_be_in_flight() {
    on_every_path(2, |world| {
        let mut sums = Vec::from_iter(0..100_000u32);
        let gate = world.dup()?;
        world.scope(|scope| {
            // Rank 0 starts them all before rank 1 starts any.
            if world.rank() == 1 {
                gate.barrier()?;
            }
            for sum in sums.chunks_mut(1) {
                scope.start(Call::allreduce(sum, Sum))?;
            }
            if world.rank() == 0 { gate.barrier() } else { Ok(()) }
        })?;
        assert!(sums.into_iter().eq((0..200_000).step_by(2)));
        Ok(())
    });
}

#[test]
fn dropping_calls_in_flight_fails_the_team() {
    job(2, |world| {
        let team = world.dup()?;
        if world.rank() == 0 {
            let result = team.scope(|scope| {
                (0..2000).try_for_each(|_| scope.start(Call::barrier()).map(drop))?;
                scope.start(Call::bcast(&mut [0u8; 0], 2)).map(drop)
            });
            assert_says(result, "root 2");
            assert_says(team.barrier(), "was dropped before it finished");
        }
        world.barrier()
    });
}
