//! The shared-memory algorithms, with ranks polled in seeded orders.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::Cell;
use std::ptr::NonNull;

use scoll::kernels::{Max, Sum, UserOp};
use scoll::shared::{Board, Lane, Place, Region};
use scoll::{Call, Departure, Error};

use crate::job::{Job, framework};
use crate::model::{Brackets, Case, Floats, Matrices};
use crate::network::Links;

struct Heap {
    lanes: Vec<Lane>,
    layout: Layout,
    chunk_bytes: usize,
    crowded: bool,
    /// It changes at each measurement.
    far: Cell<bool>,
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
}

/// With no component under `shared`, nothing can fall back unseen.
fn with_job<R>(size: usize, chunk_bytes: usize, list: &str, body: impl FnOnce(Job<'_>) -> R) -> R {
    let (framework, heap) = (framework(list), Heap::new(size, chunk_bytes, size % 2 == 1));
    body(Job {
        region: Some(&heap),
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
fn teams_of_two_and_three_levels() {
    for size in [33, 64, 65, 129] {
        with_job(size, 8192, "shared", |job| {
            job.check::<Brackets>(Case::all(size, &[0, 1, 20]), "shared")
        });
    }
    use scoll::Collective::{Allreduce, Exscan, Reduce, Scan};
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
