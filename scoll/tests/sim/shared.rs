//! The shared-memory algorithms, with ranks polled in seeded orders.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, with_exposed_provenance};
use std::task::Poll;

use scoll::Collective::*;
use scoll::kernels::{Max, Sum, UserOp};
use scoll::shared::{Board, Lane, Place, Puller, Region};
use scoll::{Call, Departure, Error, Span, SpanMut, Team, Workspace};

use crate::job::{Job, framework};
use crate::model::{self, Brackets, Case, Floats, Matrices};
use crate::network::Links;

struct Heap {
    lanes: Vec<Lane>,
    layout: Layout,
    chunk_bytes: usize,
    crowded: bool,
    /// It changes at each measurement.
    far: Cell<bool>,
    longest_traded: usize,
    /// The posts that went into the lane's own chunks, and into traded ones.
    staged: [Cell<usize>; 2],
    puller: Option<Reader>,
}

/// All ranks are in one process, so it only copies. On its clock only staging takes time.
#[derive(Default)]
struct Reader {
    /// One pull in so many is refused, or none if it is 0,
    refuses: usize,
    /// once there have been this many.
    served_first: usize,
    pulls: Cell<usize>,
    clock: Cell<u64>,
}

// SAFETY: it copies the bytes at the address.
unsafe impl Puller for Reader {
    fn name(&self) -> [u64; 3] {
        [0; 3]
    }

    fn pull(&self, _: [u64; 3], address: usize, output: SpanMut<'_>) -> bool {
        self.pulls.set(self.pulls.get() + 1);
        let is_served =
            self.pulls.get() <= self.served_first || !self.pulls.get().is_multiple_of(self.refuses);
        // A refusal may come halfway.
        let len = if is_served { output.len() } else { output.len() / 2 };
        // SAFETY: the tests keep every buffer until all ranks have ended the call.
        output.copy_from(unsafe { Span::from_raw(with_exposed_provenance(address), len) });
        is_served
    }

    fn now(&self) -> u64 {
        self.clock.get()
    }
}

impl Heap {
    fn new(size: usize, chunk_bytes: usize, crowded: bool) -> Self {
        let layout = Layout::from_size_align(
            size_of::<Board>() + Lane::CHUNKS * chunk_bytes,
            align_of::<Board>(),
        )
        .unwrap();
        // SAFETY: the layout is not empty, and has room for the chunks after the board.
        let lane = |_| unsafe {
            let start = NonNull::new(alloc_zeroed(layout)).unwrap();
            Lane { board: start.cast(), chunks: start.add(size_of::<Board>()) }
        };
        Self {
            lanes: (0..size).map(lane).collect(),
            layout,
            chunk_bytes,
            crowded,
            far: Cell::new(true),
            longest_traded: 0,
            staged: Default::default(),
            puller: None,
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: they were allocated with this layout.
        self.lanes
            .iter()
            .for_each(|lane| unsafe { dealloc(lane.board.as_ptr().cast(), self.layout) });
    }
}

// SAFETY: the lanes are zeroed, and each test uses them for one set of teams.
unsafe impl Region for Heap {
    fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    /// Caches of an awkward size, on nodes that alternate, in teams of every other size.
    fn place(&self, rank: usize) -> Place {
        match self.lanes.len() / 2 % 2 {
            0 => Place::new(rank as u32 % 2, rank as u32 / 6),
            _ => Place::default(),
        }
    }

    fn peers_are_far(&self, load: &dyn Fn()) -> bool {
        load();
        self.far.replace(!self.far.get())
    }

    fn is_crowded(&self) -> bool {
        self.crowded
    }

    fn longest_traded(&self) -> usize {
        self.longest_traded
    }

    fn puller(&self) -> Option<&dyn Puller> {
        Some(self.puller.as_ref()?)
    }

    fn stage(&self, chunk: SpanMut<'_>, data: Span<'_>, is_traded: bool) {
        self.staged[usize::from(is_traded)].update(|posts| posts + 1);
        self.puller.iter().for_each(|puller| puller.clock.update(|time| time + 1000));
        chunk.copy_from(data);
    }
}

/// With no component under `shared`, nothing can fall back unseen.
fn with_job<R>(size: usize, chunk_bytes: usize, list: &str, body: impl FnOnce(Job<'_>) -> R) -> R {
    with_job_on(&Heap::new(size, chunk_bytes, size % 2 == 1), list, body)
}

fn with_job_on<R>(heap: &Heap, list: &str, body: impl FnOnce(Job<'_>) -> R) -> R {
    let (framework, size) = (framework(list), heap.lanes.len());
    body(Job {
        region: Some(heap),
        scratch_bytes: 16 << 10,
        ..Job::new(&framework, size, Links::seeded(size))
    })
}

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
    // A crowded reduce changes its algorithm between these.
    let reduces = [65_536, 65_537].map(|len| Case { root: 1, ..Case::new(Reduce, len) });
    with_job(3, 32 << 10, "shared", |job| job.check::<Floats>(reduces, "shared"));
}

#[test]
fn a_pair_that_trades_chunks_gets_the_same_results_in_any_order_of_calls() {
    for (seed, longest_traded) in (0..).zip([usize::MAX, 16 << 10, usize::MAX]) {
        let mut heap = Heap::new(2, 16 << 10, false);
        heap.longest_traded = longest_traded;
        let mut cases = Case::all(2, &[1, 200, 600, 1100, 3000, 20_000]);
        fastrand::Rng::with_seed(seed).shuffle(&mut cases);
        with_job_on(&heap, "shared", |job| job.check::<Floats>(cases, "shared"));
        assert!(heap.staged.iter().all(|posts| posts.get() > 50), "{:?}", heap.staged);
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

/// Rank `blocking` runs the case. The other starts it, and is polled at once unless it `is_late`.
fn run_beside_started(teams: &[Team<'_>], case: Case, blocking: usize, is_late: bool) {
    let memory = || (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0; 16 << 10]);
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
    for chunk_bytes in [448, 512] {
        with_job(2, chunk_bytes, "shared", |job| {
            job.with_teams(|teams, _| {
                for case in Case::all(2, &[0, 1, 5, 119, 120, 121]) {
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
        let cases = cases.iter().cycle().take(3 * cases.len()).cloned();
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
        let cases = (0..13).flat_map(|call| {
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
            // The first five calls are the trial.
            for call in 1..=6 {
                buffers[0].fill(call);
                let takes_part = |rank| rank < 2 || call < 6;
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
            // The trial begins with two calls that are staged.
            for _ in 0..2 {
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
