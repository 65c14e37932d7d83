//! Long blocks that ranks read straight from each other's buffers.

use std::mem::MaybeUninit;
use std::task::Poll;

use scoll::Collective::*;
use scoll::{Call, Departure, Error, Workspace};

use crate::heap::{Heap, Reader, with_job_on};
use crate::model::{Case, Floats};

#[test]
fn long_blocks_arrive_whether_pulls_are_served_or_refused() {
    for (size, refuses) in [(2, 0), (3, 0), (5, 0), (3, 1), (2, 3), (4, 7)] {
        let mut heap = Heap::new(size, 4096, size % 2 == 1);
        heap.puller = Some(Reader { refuses, ..Reader::default() });
        let is_pulled = |case: &Case| {
            matches!(
                case.collective,
                Allgather | Allgatherv | Alltoall | Alltoallv | Bcast | Scatter | Scatterv
            )
        };
        let cases = Vec::from_iter(Case::all(size, &[13_001]).into_iter().filter(is_pulled));
        // A trial begins with three calls that are staged.
        let cases = cases.iter().cycle().take(4 * cases.len()).cloned();
        with_job_on(&heap, "shared", |job| job.check::<Floats>(cases, "shared"));
        assert!(heap.puller.as_ref().unwrap().pulls.get() >= 4 * size, "{size} ranks");
    }
}

#[test]
fn a_root_stages_for_the_readers_that_are_refused_while_the_others_go_on() {
    for (size, collective, refuses) in
        [(2, Bcast, 2), (4, Bcast, 4), (3, Scatter, 1), (3, Scatter, 3), (5, Scatterv, 5)]
    {
        // Pulls win the first trial, which has three of them for each reader.
        let (mut heap, served_first) = (Heap::new(size, 4096, size % 2 == 1), 3 * (size - 1));
        heap.puller = Some(Reader { refuses, served_first, ..Reader::default() });
        let cases = (0..14).flat_map(|call| {
            [Case { root: call % size, ..Case::new(collective, 40_001) }, Case::new(Scan, 200)]
        });
        with_job_on(&heap, "shared", |job| job.check::<Floats>(cases, "shared"));
        let pulls = heap.puller.as_ref().unwrap().pulls.get();
        assert!(pulls >= 2 * served_first, "{collective:?} on {size} ranks: {pulls} pulls");
    }
}

#[test]
fn a_reader_that_has_pulled_from_the_root_waits_for_no_other() {
    const LEN: usize = 128 << 10;
    let mut heap = Heap::new(3, 4096, false);
    heap.puller = Some(Reader::default());
    with_job_on(&heap, "shared", |job| {
        job.with_teams(|teams, network| {
            let mut buffers = [(); 3].map(|()| vec![0u8; LEN]);
            // The first six calls are the trial.
            for call in 1..=7 {
                buffers[0].fill(call);
                let takes_part = |rank| rank < 2 || call < 7;
                let each = buffers.iter_mut().enumerate();
                let calls = each.map(|(rank, data)| takes_part(rank).then(|| Call::bcast(data, 0)));
                let last = takes_part(2).then_some(Ok(()));
                assert_eq!(job.drive(teams, network, calls), [last, Some(Ok(())), last]);
                assert!(buffers[1].iter().all(|&byte| byte == call));
            }
        });
    });
}

#[test]
fn what_is_pulled_from_a_rank_that_has_failed_does_not_count() {
    const LEN: usize = 64 << 10;
    let mut heap = Heap::new(2, 4096, false);
    heap.puller = Some(Reader::default());
    with_job_on(&heap, "shared", |job| {
        job.with_teams(|teams, network| {
            let (input, mut outputs) = ([7u8; LEN], [(); 2].map(|()| vec![0; 2 * LEN]));
            // The trial begins with three calls that are staged.
            for _ in 0..3 {
                let calls = outputs.iter_mut().map(|all| Some(Call::allgather_into(&input, all)));
                assert_eq!(job.drive(teams, network, calls), [Some(Ok(())); 2]);
            }
            let mut args = Vec::from_iter(
                teams
                    .iter()
                    .zip(&mut outputs)
                    .map(|(team, all)| team.check(Call::allgather_into(&input, all)).unwrap()),
            );
            let mut memory = [(); 2].map(|()| {
                (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0; job.scratch_bytes])
            });
            let each = teams.iter().zip(&mut args).zip(&mut memory);
            let mut calls = Vec::from_iter(each.map(|((team, args), (arena, scratch))| {
                // SAFETY: the team has checked the call, which is dropped in this function.
                unsafe { team.start(args, Workspace { arena, scratch }) }.unwrap()
            }));
            // Rank 1 pulls, says that it has, and gives up. Its buffer is then its own again.
            assert!(calls.iter_mut().all(|call| call.poll().is_pending()));
            assert_eq!(heap.puller.as_ref().unwrap().pulls.get(), 1);
            calls.pop();
            let lost = Error::PeerLost { peer: 1, departure: Departure::Failed };
            assert_eq!(calls[0].poll(), Poll::Ready(Err(lost)));
        });
    });
}
