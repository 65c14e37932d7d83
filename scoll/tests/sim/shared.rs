//! The shared-memory algorithms, with ranks polled in seeded orders.

use std::mem::MaybeUninit;
use std::task::{Context, Poll, Waker};

use scoll::Collective::*;
use scoll::kernels::{Max, Sum, UserOp};
use scoll::{Call, Departure, Error, Team, Workspace};

use crate::heap::Heap;
use crate::job::{Job, framework};
use crate::model::{self, Brackets, Case, Floats, Matrices};
use crate::network::Links;

/// Teams of an odd size are oversubscribed, and caches have four ranks in half of all sizes. With no
/// component under `shared` in `list`, nothing can fall back unseen.
fn with_job<R>(
    size: usize,
    fragment_bytes: usize,
    list: &str,
    body: impl FnOnce(Job<'_>) -> R,
) -> R {
    with_job_on(&Heap::new(size, fragment_bytes, size % 2 == 1, [4, 6][size / 2 % 2]), list, body)
}

fn with_job_on<R>(heap: &Heap, list: &str, body: impl FnOnce(Job<'_>) -> R) -> R {
    let framework = framework(list);
    let job = Job::new(&framework, heap.size, Links::seeded(heap.size));
    body(Job { heap: Some(heap), scratch_bytes: 16 << 10, ..job })
}

#[test]
fn every_collective_follows_the_tree_at_2_to_18_ranks() {
    for size in 2..=18 {
        // The longest goes round the ring more than once.
        let cases = Case::all(size, &[0, 1, 50, 700, if size < 5 { 12_000 } else { 0 }]);
        with_job(size, 1280, "shared", |job| job.check::<Matrices>(cases.clone(), "shared"));
        with_job(size, 1280, "shared", |job| job.check::<Floats>(cases.clone(), "shared"));
        with_job(size, 1280, "shared", |job| {
            job.check::<Brackets>(Case::all(size, &[3]), "shared")
        });
    }
}

#[test]
fn long_reductions_follow_the_tree_with_a_core_for_each_rank_or_without() {
    for (size, is_oversubscribed) in
        [3, 7, 8, 9, 13, 16, 19].into_iter().flat_map(|size| [(size, false), (size, true)])
    {
        let cases =
            Case::all(size, &[9001]).into_iter().filter(|case| case.collective.is_reduction());
        let heap = Heap::new(size, 4096, is_oversubscribed, 4 + size % 3 * 2);
        with_job_on(&heap, "shared", |job| job.check::<Floats>(cases, "shared"));
    }
    // An oversubscribed reduce changes its algorithm between these.
    let reduces = [65_536, 65_537].map(|len| Case { root: 1, ..Case::new(Reduce, len) });
    with_job(3, 32 << 10, "shared", |job| job.check::<Floats>(reduces, "shared"));
}

/// Each rank makes its calls at its own pace, so that some run as far ahead as the ring lets them.
#[test]
fn calls_in_any_order_get_their_results_however_far_ranks_run_ahead() {
    for (seed, size) in (0..).zip([2, 2, 3, 5, 9, 11, 17]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let all = Case::all(size, &[0, 3, 100, 900, 4000]);
        let mut cases = Vec::new();
        while cases.len() < 150 {
            let case = all[random.usize(..all.len())];
            cases.extend(vec![case; if case.len <= 100 { random.usize(1..40) } else { 2 }]);
        }
        with_job(size, 1280, "shared", |job| {
            job.with_teams(|teams, _| run_at_own_pace(teams, &cases, &mut random))
        });
    }
}

fn run_at_own_pace(teams: &[Team<'_>], cases: &[Case], random: &mut fastrand::Rng) {
    async fn rank(team: &Team<'_>, cases: &[Case]) {
        let (mut arena, mut scratch) =
            (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0; 16 << 10]);
        for case in cases {
            let mut buffers = case.buffers::<Floats>(model::Place::within(
                team.spec().rank,
                team.spec().group.size(),
            ));
            let mut args = team.check(buffers.call()).unwrap();
            // SAFETY: the team has checked the call, which is dropped below.
            let mut running = unsafe {
                team.start(&mut args, Workspace { arena: &mut arena, scratch: &mut scratch })
            }
            .unwrap();
            assert_eq!(std::future::poll_fn(|_| running.poll()).await, Ok(()), "{case:?}");
            drop(running);
            buffers.check("at its own pace");
        }
    }
    let mut ranks = Vec::from_iter(teams.iter().map(|team| Box::pin(rank(team, cases))));
    for _ in 0..1_000_000 {
        if ranks.is_empty() {
            return;
        }
        // Low ranks get more turns.
        let at = random.usize(..ranks.len()).min(random.usize(..2 * ranks.len()));
        if ranks[at].as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            drop(ranks.remove(at));
        }
    }
    panic!("{} ranks are stuck", ranks.len());
}

#[test]
fn a_reader_finds_that_a_short_call_and_a_long_one_disagree() {
    for early in 0..2 {
        with_job(2, 1280, "shared", |job| {
            job.with_teams(|teams, network| {
                let mut buffers = [vec![0u8; 1], vec![0; 9000]];
                let calls = buffers.iter_mut().map(|data| Some(Call::bcast(data, early)));
                let results = job.drive(teams, network, calls);
                assert!(
                    matches!(results[1 - early], Some(Err(Error::Mismatch { .. }))),
                    "{results:?}"
                );
            });
        });
    }
}

#[test]
fn no_rank_finishes_a_long_exchange_whose_writer_has_another_length() {
    let odd_ranks = [(0, 1), (0, 90_000), (3, 1), (3, 90_000), (4, 3001)];
    for (is_scatter, (odd, odd_len)) in
        [true, false].into_iter().flat_map(|is| odd_ranks.map(|odd| (is, odd)))
    {
        with_job(5, 1280, "shared", |job| {
            job.with_teams(|teams, network| {
                let len = |rank| if rank == odd { odd_len } else { 3000 };
                let mut buffers =
                    [0, 1, 2, 3, 4].map(|rank| [(); 2].map(|()| vec![0u8; 5 * len(rank)]));
                let calls = buffers.iter_mut().zip(0..).map(|([input, output], rank)| {
                    Some(match is_scatter {
                        true => Call::scatter_into(input, &mut output[..len(rank)], 0),
                        false => Call::alltoall_into(input, output),
                    })
                });
                let results = job.drive(teams, network, calls);
                let is_misled = |&rank: &usize| !is_scatter || len(rank) != len(0);
                assert!((0..5).filter(is_misled).all(|rank| matches!(results[rank], Some(Err(_)))));
                let is_mismatch = |result| matches!(result, &Some(Err(Error::Mismatch { .. })));
                assert!(results.iter().any(is_mismatch) && !results.contains(&None), "{results:?}");
            });
        });
    }
}

/// Rank `blocking` runs the case. The other starts it, and is polled at once unless it `is_late`.
fn run_beside_started(teams: &[Team<'_>], case: Case, blocking: usize, is_late: bool) {
    let memory = || (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0; 64 << 10]);
    let ([(arena, scratch), (other_arena, other_scratch)], other) =
        (&mut [memory(), memory()], &teams[1 - blocking]);
    let [mut ours, mut theirs] =
        [blocking, 1 - blocking].map(|rank| case.buffers::<Floats>(model::Place::within(rank, 2)));
    let mut args = other.check(theirs.call()).unwrap();
    let workspace = Workspace { arena: other_arena, scratch: other_scratch };
    // SAFETY: the team has checked the call, which is dropped in this function.
    let mut started = unsafe { other.start(&mut args, workspace) }.unwrap();
    if !is_late {
        _ = started.poll();
    }
    let mut polls = 0..100;
    let idle = || polls.next().map(|_| _ = started.poll()).ok_or(Error::Abandoned);
    assert_eq!(teams[blocking].run(ours.call(), Workspace { arena, scratch }, idle), Ok(()));
    assert_eq!(started.poll(), Poll::Ready(Ok(())), "{case:?}");
    drop(started);
    [ours, theirs].iter().for_each(|buffers| buffers.check("beside a started call"));
}

#[test]
fn a_blocking_call_meets_a_started_one_whether_that_is_early_or_late() {
    for heap in &[512, 64 << 10].map(|fragment_bytes| Heap::new(2, fragment_bytes, false, 2)) {
        with_job_on(heap, "shared", |job| {
            Job { scratch_bytes: 64 << 10, ..job }.with_teams(|teams, _| {
                for case in Case::all(2, &[0, 1, 5, 87, 88, 89, 512, 2049, 4096, 4097]) {
                    for (blocking, is_late) in [(0, false), (0, true), (1, false), (1, true)] {
                        run_beside_started(teams, case, blocking, is_late);
                    }
                }
            });
        });
    }
}

#[test]
fn a_call_with_too_little_scratch_memory_posts_nothing() {
    with_job(2, 512, "shared", |job| {
        job.with_teams(|teams, _| {
            let workspace = Workspace { arena: &mut [], scratch: &mut [] };
            let refusal = teams[0].run(Call::allreduce(&mut [9f32], Sum), workspace, || Ok(()));
            assert!(matches!(refusal, Err(Error::Length { what: "the scratch memory", .. })));
            run_beside_started(teams, Case::new(Allreduce, 1), 0, true);
        });
    });
}

#[test]
fn teams_of_many_domains() {
    for size in [33, 64, 65, 129] {
        with_job(size, 16 << 10, "shared", |job| {
            job.check::<Brackets>(Case::all(size, &[0, 1, 20]), "shared")
        });
    }
    for (size, len) in [(65, 3000), (66, 3000), (300, 1200), (1024, 1)] {
        let cases = [Scan, Exscan, Allreduce, Reduce].map(|collective| Case {
            root: size - 1,
            in_place: true,
            ..Case::new(collective, len)
        });
        with_job(size, 64 << 10, "shared", |job| job.check::<Brackets>(cases, "shared"));
    }
}

#[test]
fn a_barrier_lets_nobody_out_before_all_are_in() {
    for (size, late) in [(2, 0), (8, 7), (9, 8), (9, 3), (70, 64), (70, 69), (70, 10)] {
        let calls = (0..size).map(|rank| (rank != late).then(Call::barrier));
        let results = with_job(size, 8192, "shared", |job| {
            job.with_teams(|teams, network| job.drive(teams, network, calls))
        });
        assert!(results.iter().all(Option::is_none), "{late} of {size} is late");
    }
}

#[test]
fn an_element_that_no_post_can_hold_goes_to_the_next_module() {
    let add =
        UserOp::commutative(|a: [u32; 400], b: [u32; 400]| std::array::from_fn(|at| a[at] + b[at]));
    let mut buffers = [1, 2, 3].map(|value| [[value; 400]; 2]);
    let calls = buffers.iter_mut().map(|buffer| Some(Call::allreduce(buffer, &add)));
    let results = with_job(3, 1280, "", |job| {
        job.with_teams(|teams, network| job.drive(teams, network, calls))
    });
    assert_eq!((results, buffers), (vec![Some(Ok(())); 3], [[[6; 400]; 2]; 3]));
}

#[test]
fn a_disagreement_shows_both_calls_and_fails_the_team() {
    for list in ["shared", "basic", "basic,tuned"] {
        let (mut four, mut eight) = ([0f32; 4], [0f32; 8]);
        let calls = [Call::allreduce(&mut four, Sum), Call::allreduce(&mut eight, Max)];
        with_job(2, 1280, list, |job| {
            job.with_teams(|teams, network| {
                let results = job.drive(teams, network, calls.into_iter().map(Some));
                let is_mismatch =
                    |&rank: &usize| matches!(results[rank], Some(Err(Error::Mismatch { .. })));
                let finder = (0..2).find(is_mismatch).unwrap();
                let message = teams[finder].failure().unwrap().to_string();
                for call in [
                    "rank 0 called allreduce(4 x f32, sum)",
                    "rank 1 called allreduce(8 x f32, max)",
                    "as call 1",
                ] {
                    assert!(message.contains(call), "{list}: {message}");
                }
            });
        });
    }
}

#[test]
fn too_little_room_for_a_block_is_an_error_even_if_it_is_already_there() {
    with_job(2, 1280, "shared", |job| {
        job.with_teams(|teams, _| {
            let (mut arena, mut scratch) =
                (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0; 16 << 10]);
            let [root, other] = [(0, 2), (1, 1)].map(|(rank, len)| {
                let output = &mut [0u8; 3][..len];
                let call = Call::scatterv_into(&[7; 4], &[0..2, 2..4], output, 0);
                let workspace = Workspace { arena: &mut arena, scratch: &mut scratch };
                teams[rank].run(call, workspace, || Err(Error::Abandoned))
            });
            assert_eq!(root, Ok(()));
            assert!(matches!(other, Err(Error::Mismatch { .. })), "{other:?}");
        });
    });
}

#[test]
fn a_rank_that_failed_is_an_error_for_those_who_wait() {
    with_job(3, 1280, "shared", |job| {
        job.with_teams(|teams, network| {
            teams[2].fail(Error::Abandoned);
            let results = job.drive(
                teams,
                network,
                [Some(Call::barrier()), Some(Call::barrier()), None].into_iter(),
            );
            let lost = Error::PeerLost { peer: 2, departure: Departure::Failed };
            assert!(
                results.contains(&Some(Err(lost)))
                    && results[..2].iter().all(|result| matches!(result, Some(Err(_))))
            );
        });
    });
}
