//! The shared-memory algorithms, with ranks polled in seeded orders.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::task::Poll;

use scoll::Collective::*;
use scoll::kernels::{Max, Sum, UserOp};
use scoll::{Call, Departure, Error, Team, Workspace};

use crate::heap::{Heap, with_job, with_job_on};
use crate::job::Job;
use crate::model::{self, Brackets, Case, Floats, Matrices};

#[test]
fn every_collective_follows_the_tree_at_1_to_18_ranks() {
    for size in 1..=18 {
        // The longest goes round the ring of chunks more than once.
        let cases = Case::all(size, &[0, 1, 50, 700, if size < 5 { 7000 } else { 0 }]);
        with_job(size, 1280, "shared", |job| job.check::<Matrices>(cases.clone(), "shared"));
        with_job(size, 1280, "shared", |job| job.check::<Floats>(cases.clone(), "shared"));
        with_job(size, 1280, "shared", |job| {
            job.check::<Brackets>(Case::all(size, &[3]), "shared")
        });
    }
}

#[test]
fn long_reductions_follow_the_tree_whether_peers_are_near_or_far() {
    for size in [2, 4, 6] {
        // Enough steps for the distance to be measured several times.
        let cases = Case::all(size, &[1, 700, 1500, 2, 2999, 4001]);
        with_job(size, 32 << 10, "shared", |job| job.check::<Matrices>(cases, "shared"));
    }
}

#[test]
fn long_scans_and_reduces_follow_the_tree_with_a_core_for_each_rank_or_without() {
    for (size, crowded) in (3..=17).flat_map(|size| [(size, false), (size, true)]) {
        // Each goes round the ring of chunks.
        let scans = Case::all(size, &[6001]).into_iter();
        let scans = scans.filter(|case| matches!(case.collective, Scan | Exscan));
        let heap = Heap::new(size, 1280, crowded);
        with_job_on(&heap, "shared", |job| job.check::<Floats>(scans, "shared"));
    }
    // Only long posts take notice of far peers, whom every other measurement finds here.
    for size in [5, 9] {
        let scans = [Scan, Exscan].map(|collective| Case::new(collective, 200_001));
        with_job(size, 32 << 10, "shared", |job| {
            Job { scratch_bytes: 128 << 10, ..job }.check::<Floats>(scans, "shared")
        });
    }
    // A crowded reduce changes its algorithm between these.
    let reduces = [65_536, 65_537].map(|len| Case { root: 1, ..Case::new(Reduce, len) });
    with_job(3, 32 << 10, "shared", |job| job.check::<Floats>(reduces, "shared"));
}

fn check_pair_in_random_order(heap: &Heap, seed: u64) {
    let mut cases = Case::all(2, &[1, 200, 600, 1100, 3000, 20_000]);
    fastrand::Rng::with_seed(seed).shuffle(&mut cases);
    with_job_on(heap, "shared", |job| job.check::<Floats>(cases, "shared"));
}

#[test]
fn a_pair_that_trades_chunks_gets_the_same_results_in_any_order_of_calls() {
    for (seed, longest_traded) in (0..).zip([usize::MAX, 16 << 10, usize::MAX].repeat(2)) {
        let mut heap = Heap::new(2, 16 << 10, false);
        (heap.longest_traded, heap.rotates_posts) = (longest_traded, seed >= 3);
        check_pair_in_random_order(&heap, seed);
        assert!(heap.staged.iter().all(|posts| posts.get() > 50), "{:?}", heap.staged);
    }
}

#[test]
fn a_pair_with_a_short_copy_gets_the_same_results_in_any_order_of_calls() {
    for (seed, longest_traded) in (0..).zip([usize::MAX, 16 << 10].repeat(2)) {
        let mut heap = Heap::new(2, 16 << 10, false);
        (heap.longest_traded, heap.rotates_posts) = (longest_traded, seed >= 2);
        heap.has_short_copy = true;
        check_pair_in_random_order(&heap, seed);
        // Short posts in traded chunks are not staged by the region, and so not counted.
        assert!(heap.staged.iter().all(|posts| posts.get() > 10), "{:?}", heap.staged);
    }
}

#[test]
fn a_lone_writer_runs_out_of_traded_chunks_and_two_that_take_turns_never_do() {
    for (roots, expected) in [([0, 0], [92, 8]), ([0, 1], [0, 100])] {
        let mut heap = Heap::new(2, 16 << 10, false);
        heap.longest_traded = usize::MAX;
        let cases = roots.repeat(50).into_iter().map(|root| Case { root, ..Case::new(Bcast, 600) });
        with_job_on(&heap, "shared", |job| job.check::<Floats>(cases, "shared"));
        assert_eq!(heap.staged.each_ref().map(Cell::get), expected);
    }
}

#[test]
fn roots_that_take_turns_come_to_use_four_traded_chunks_side_by_side_whatever_came_before() {
    for seed in 0..20 {
        let mut heap = Heap::new(2, 64 << 10, false);
        heap.longest_traded = usize::MAX;
        let mut earlier = Case::all(2, &[600, 5000, 9000]);
        fastrand::Rng::with_seed(seed).shuffle(&mut earlier);
        let turns =
            [0, 1].repeat(5).into_iter().map(|root| Case { root, ..Case::new(Bcast, 16 << 10) });
        with_job_on(&heap, "shared", |job| {
            job.with_teams(|teams, _| {
                let run = |case| run_beside_started(teams, case, 0, false);
                earlier.iter().copied().take(20).chain(turns.clone()).for_each(run);
                heap.places.iter().for_each(|places| places.borrow_mut().clear());
                turns.for_each(run);
            })
        });
        let places = Vec::from_iter(heap.places[1].take());
        let gaps = Vec::from_iter(places.windows(2).map(|pair| pair[1] - pair[0]));
        assert_eq!((gaps, heap.places[0].take().len()), (vec![16 << 10; 3], 0), "seed {seed}");
    }
}

#[test]
fn only_long_posts_go_round_all_traded_chunks() {
    for (rotates, count, uses_all) in
        [(true, 2048, true), (true, 2047, false), (false, 2048, false)]
    {
        let mut heap = Heap::new(2, 64 << 10, false);
        (heap.longest_traded, heap.rotates_posts) = (usize::MAX, rotates);
        let cases = [Case::new(Allgather, count); 20];
        with_job_on(&heap, "shared", |job| job.check::<Floats>(cases, "shared"));
        assert_eq!(heap.places[1].borrow().len() == 16, uses_all, "{rotates} {count}");
    }
}

#[test]
fn a_lone_writer_moves_on_within_its_chunks() {
    // Each of the 16 chunks has 32 KiB for it, in steps of a page or more.
    for (count, places) in [(511, 1), (512, 8), (1025, 4), (4096, 2)] {
        let mut heap = Heap::new(2, 64 << 10, false);
        (heap.longest_traded, heap.rotates_posts) = (usize::MAX, true);
        let cases = [Case::new(Bcast, count); 150];
        with_job_on(&heap, "shared", |job| job.check::<Floats>(cases, "shared"));
        assert_eq!(heap.places[0].borrow().len(), 16 * places, "{count}");
    }
}

#[test]
fn a_writer_with_nothing_else_to_copy_pushes_out_its_last_post_if_that_is_long_and_traded() {
    // A lone writer has eight traded chunks, and 10,000 elements are three pieces.
    let long = [(Bcast, 8), (Gather, 8), (Reduce, 8), (Scatter, 0), (Scan, 0), (Allreduce, 0)];
    let cases = long.map(|(collective, expected)| (collective, 2048, expected));
    for (collective, count, expected) in
        cases.into_iter().chain([(Bcast, 2047, 0), (Bcast, 10_000, 2)])
    {
        let mut heap = Heap::new(2, 64 << 10, false);
        heap.longest_traded = usize::MAX;
        with_job_on(&heap, "shared", |job| {
            let cases = [Case::new(collective, count); 10];
            Job { scratch_bytes: 128 << 10, ..job }.check::<Floats>(cases, "shared")
        });
        assert_eq!(heap.pushed_out.get(), expected, "{collective:?} of {count}");
    }
}

#[test]
fn a_reader_with_time_to_spare_hands_back_the_long_posts_that_are_not_traded() {
    // Ten calls of 10,000 elements have three pieces each, and the writer has eight traded chunks.
    let long = [(Bcast, 22), (Scatter, 22), (Scan, 22), (Gather, 0), (Reduce, 0)];
    let cases = long.map(|(collective, expected)| (collective, 10_000, expected));
    for (collective, count, expected) in cases.into_iter().chain([(Scan, 768, 2), (Scan, 767, 0)]) {
        let mut heap = Heap::new(2, 64 << 10, false);
        heap.longest_traded = usize::MAX;
        with_job_on(&heap, "shared", |job| {
            let cases = [Case::new(collective, count); 10];
            Job { scratch_bytes: 128 << 10, ..job }.check::<Floats>(cases, "shared")
        });
        assert_eq!(heap.handed_back.get(), expected, "{collective:?} of {count}");
    }
}

#[test]
fn a_pair_gets_the_same_results_if_one_rank_interleaves_its_copies_or_both_do() {
    for (ranks, uncacheable_bytes) in [(1, 0), (2, 0), (2, usize::MAX)] {
        let mut heap = Heap::new(2, 16 << 10, false);
        (heap.interleaving, heap.uncacheable_bytes) = (ranks.into(), uncacheable_bytes);
        // The longest goes round the ring of chunks.
        let cases = Case::all(2, &[3, 1300, 5001, 20_000]);
        with_job_on(&heap, "shared", |job| {
            Job { scratch_bytes: 128 << 10, ..job }.check::<Matrices>(cases, "shared")
        });
        assert!(heap.interleaved.iter().all(|times| times.get() > 0), "{:?}", heap.interleaved);
    }
}

#[test]
fn sums_that_are_streamed_in_parts_follow_the_tree() {
    for size in [2, 3, 8, 9] {
        let mut heap = Heap::new(size, 4 << 10, false);
        (heap.streamed, heap.uncacheable_bytes) = (Some(0.into()), 0);
        let cases = Case::all(size, &[1, 7, 8, 700]);
        with_job_on(&heap, "shared", |job| job.check::<Matrices>(cases, "shared"));
        assert!(heap.streamed.take().unwrap().get() > 100);
    }
}

#[test]
fn each_piece_is_staged_along_with_the_copies_that_are_due() {
    // Of six pieces, a rank posts four before it reads one. In a scan it posts one.
    let all = [(Alltoall, [0, 8, 4]), (Allgather, [0, 8, 4]), (Scan, [1, 5, 0]), (Bcast, [0; 3])];
    let sums = [Allreduce, ReduceScatterBlock].map(|collective| (collective, [8, 4, 0]));
    for (collective, expected) in all.into_iter().chain(sums) {
        let mut heap = Heap::new(2, 16 << 10, false);
        (heap.interleaving, heap.uncacheable_bytes) = (2.into(), 0);
        with_job_on(&heap, "shared", |job| {
            let cases = [Case::new(collective, 6 * 4096)];
            Job { scratch_bytes: 128 << 10, ..job }.check::<Floats>(cases, "shared")
        });
        assert_eq!(heap.interleaved.each_ref().map(Cell::get), expected, "{collective:?}");
    }
}

#[test]
fn a_pair_gets_the_same_results_in_any_order_of_short_calls_with_traded_slots_or_without() {
    for (seed, trades_slots) in (0..).zip([true, false, true, true]) {
        let mut heap = Heap::new(2, 1280, false);
        heap.trades_slots = trades_slots;
        let mut cases = Case::all(2, &[0, 1, 8, 9, 60, 120, 121, 900]);
        fastrand::Rng::with_seed(seed).shuffle(&mut cases);
        with_job_on(&heap, "shared", |job| job.check::<Floats>(cases, "shared"));
        assert_eq!(heap.pauses.get() > 0, trades_slots);
    }
}

/// Both take themselves for the root, and so each for having given its traded slot away. In some of
/// these histories the few bits that a signature has of them are equal.
#[test]
fn a_post_in_an_unexpected_slot_is_a_disagreement() {
    let mut equal_signatures = 0;
    for len in 1..=480 {
        with_job(2, 1280, "shared", |job| {
            job.with_teams(|teams, network| {
                let mut buffers = [vec![0u8; len], vec![0; 1]];
                let bcasts =
                    buffers.iter_mut().zip(0..).map(|(data, root)| Call::bcast(data, root));
                assert_eq!(job.drive(teams, network, bcasts.map(Some)), [Some(Ok(())); 2]);
                let results = job.drive(teams, network, (0..2).map(|_| Some(Call::barrier())));
                assert!(results.iter().all(|result| matches!(result, Some(Err(_)))), "{results:?}");
                let found = results.iter().find_map(|result| match result {
                    Some(Err(error @ Error::Mismatch { ours, theirs, .. })) => {
                        Some((error.to_string(), ours == theirs))
                    }
                    _ => None,
                });
                let (message, are_equal) = found.unwrap();
                assert!(message.contains("made different calls on world before"), "{message}");
                equal_signatures += usize::from(are_equal);
            });
        });
    }
    assert!(equal_signatures > 0);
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
fn no_rank_finishes_a_dealt_call_whose_writer_has_another_length() {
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
fn a_brief_call_of_a_pair_meets_any_other_form_whether_that_is_early_or_late() {
    // With the shorter chunks no call is brief, since it would be cut into pieces.
    let plain = [448, 512, 4096].map(|chunk_bytes| Heap::new(2, chunk_bytes, false));
    let trading = [false, true].map(|has_short_copy| {
        let mut heap = Heap::new(2, 64 << 10, false);
        (heap.longest_traded, heap.has_short_copy) = (usize::MAX, has_short_copy);
        heap
    });
    for heap in plain.iter().chain(&trading) {
        with_job_on(heap, "shared", |job| {
            Job { scratch_bytes: 64 << 10, ..job }.with_teams(|teams, _| {
                for case in Case::all(2, &[0, 1, 5, 119, 120, 121, 512, 2049, 4096, 4097]) {
                    for (blocking, is_late) in [(0, false), (0, true), (1, false), (1, true)] {
                        run_beside_started(teams, case, blocking, is_late);
                    }
                }
            });
        });
    }
}

#[test]
fn a_brief_call_with_too_little_scratch_memory_posts_nothing() {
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
fn teams_of_two_and_three_levels() {
    for size in [33, 64, 65, 129] {
        with_job(size, 8192, "shared", |job| {
            job.check::<Brackets>(Case::all(size, &[0, 1, 20]), "shared")
        });
    }
    for (size, len) in [(65, 3000), (66, 3000), (512, 1)] {
        let cases = [Scan, Exscan, Allreduce, Reduce].map(|collective| Case {
            root: size - 1,
            in_place: true,
            ..Case::new(collective, len)
        });
        with_job(size, 32 << 10, "shared", |job| job.check::<Brackets>(cases, "shared"));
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
fn a_block_of_the_wrong_length_is_an_error_even_if_it_is_already_there() {
    with_job(2, 1280, "shared", |job| {
        job.with_teams(|teams, _| {
            let (mut arena, mut scratch) =
                (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0; 16 << 10]);
            let [root, other] = [(0, 2), (1, 3)].map(|(rank, len)| {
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
