//! The ring that carries collectives.

#[path = "../../../../scoll/tests/support/heap.rs"]
mod heap;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;

use heap::{Heap, HeapRegion};
use loom::sync::Notify;
use scoll::kernels::Sum;
use scoll::shared::{Board, Region};
use scoll::{Call, Departure, Error, Framework, Group, Result, Team, TeamSpec, Workspace};

use crate::unplugged::Unplugged;

/// Just too long for a slot.
const FRAGMENT: usize = 384;
const SCRATCH: usize = 4 * FRAGMENT;

fn check(preemptions: usize, prepare: fn() -> Job, ranks: &'static [fn(&Job)]) {
    // Making it takes more stack than a thread of the model has.
    Framework::builtin().unwrap();
    scoll::sync::check(preemptions, prepare, ranks);
}

struct Job {
    heap: Heap,
    /// If there are any, a rank that has to wait sleeps with no time limit. So a wake-up that is
    /// missing shows as a deadlock.
    doorbells: Vec<Notify>,
    sleepers: AtomicU32,
}

// SAFETY: the heap is shared memory, whose every use the model checks.
unsafe impl Send for Job {}
// SAFETY: the model runs one thread at a time.
unsafe impl Sync for Job {}

fn spinning<const RANKS: usize>() -> Job {
    Job {
        heap: Heap::new(RANKS, FRAGMENT, false, RANKS),
        doorbells: Vec::new(),
        sleepers: 0.into(),
    }
}

fn sleeping<const RANKS: usize>() -> Job {
    let doorbells = (0..RANKS).map(|_| Notify::new()).collect();
    Job { doorbells, sleepers: 1.into(), ..spinning::<RANKS>() }
}

struct Member<'j>(&'j Job, HeapRegion<'j>);

// SAFETY: it passes on the heap's memory.
unsafe impl Region for Member<'_> {
    fn board(&self) -> Result<Board> {
        self.1.board()
    }

    fn fragment_bytes(&self) -> usize {
        self.1.fragment_bytes()
    }

    fn borrow_fragments(&self) -> Result<u64> {
        self.1.borrow_fragments()
    }

    fn resolve(&self, offset: u64) -> Result<NonNull<u8>> {
        self.1.resolve(offset)
    }

    fn sleepers(&self) -> &AtomicU32 {
        &self.0.sleepers
    }

    fn wake(&self, ranks: Range<usize>) {
        ranks.filter(|&rank| rank != self.1.rank).for_each(|rank| self.0.doorbells[rank].notify());
    }
}

impl Job {
    /// Lets `body` make the calls of one rank. A rank that spins then leaves. One that sleeps does
    /// not, since leaving would wake the others.
    fn rank(&self, rank: usize, body: impl FnOnce(&mut dyn FnMut(Call<'_>) -> Result<()>)) {
        let spec = TeamSpec::new(Group::all(self.heap.size).unwrap(), rank, &Unplugged, SCRATCH);
        let member = Member(self, HeapRegion { heap: &self.heap, rank });
        // SAFETY: the heap is new, and each rank makes one team.
        let team =
            unsafe { Team::with_region(Framework::builtin().unwrap(), spec, &member) }.unwrap();
        let (mut arena, mut scratch) =
            (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0; SCRATCH]);
        let idle = || {
            self.doorbells.get(rank).map_or_else(loom::thread::yield_now, Notify::wait);
            Ok(())
        };
        body(&mut |call| {
            team.run(call, Workspace { arena: &mut arena, scratch: &mut scratch }, idle)
        });
        if !self.doorbells.is_empty() {
            std::mem::forget(team);
        }
    }
}

/// One function, run as each of these ranks.
macro_rules! ranks {
    ($function:expr; $($rank:literal)*) => { &[$(|job| $function(job, $rank)),*] };
}

#[test]
fn a_writer_that_runs_ahead_reuses_a_slot_only_once_it_is_read() {
    fn bcasts(job: &Job, rank: usize) {
        job.rank(rank, |run| {
            for value in 1..=5 {
                let mut word = [value * (1 - rank)];
                run(Call::bcast(&mut word, 0)).unwrap();
                assert_eq!(word, [value]);
            }
        });
    }
    check(1, spinning::<2>, ranks!(bcasts; 0 1));
}

#[test]
fn a_long_call_goes_round_the_fragments() {
    fn bcast(job: &Job, rank: usize) {
        let sent = Vec::from_iter(0..5 * FRAGMENT as u16 / 2);
        let mut buffer = if rank == 0 { sent.clone() } else { vec![0; sent.len()] };
        job.rank(rank, |run| run(Call::bcast(&mut buffer, 0)).unwrap());
        assert!(buffer == sent);
    }
    check(1, spinning::<2>, ranks!(bcast; 0 1));
}

/// Here a rank learns that a slot is free from the later posts of its readers, not from a counter.
#[test]
fn having_heard_from_all_frees_the_slots_of_earlier_calls() {
    fn calls(job: &Job, rank: usize) {
        job.rank(rank, |run| {
            for value in 1..=5 {
                let mut word = [if rank == 0 { value } else { 0 }];
                run(if value == 3 {
                    Call::allreduce(&mut word, Sum)
                } else {
                    Call::bcast(&mut word, 0)
                })
                .unwrap();
                assert_eq!(word, [value]);
            }
        });
    }
    check(1, spinning::<2>, ranks!(calls; 0 1));
}

#[test]
fn the_last_post_of_a_rank_that_leaves_is_seen_before_its_leaving() {
    check(
        4,
        spinning::<2>,
        &[
            |job| job.rank(0, |run| run(Call::bcast(&mut [7], 0)).unwrap()),
            |job| {
                job.rank(1, |run| {
                    let mut word = [0];
                    assert_eq!((run(Call::bcast(&mut word, 0)), word), (Ok(()), [7]));
                    assert_eq!(
                        run(Call::barrier()),
                        Err(Error::PeerLost { peer: 0, departure: Departure::Left })
                    );
                })
            },
        ],
    );
}

#[test]
fn a_writer_that_sleeps_for_credit_is_woken() {
    fn bcasts(job: &Job, rank: usize) {
        job.rank(rank, |run| {
            for value in 1..=6 {
                let mut word = [value * (1 - rank)];
                assert_eq!((run(Call::bcast(&mut word, 0)), word), (Ok(()), [value]));
            }
        });
    }
    check(1, sleeping::<2>, ranks!(bcasts; 0 1));
}

#[test]
fn the_last_of_several_writers_wakes_the_root() {
    fn gather(job: &Job, rank: usize) {
        let mut all = [9; 3];
        job.rank(rank, |run| run(Call::gather_into(&[rank], &mut all, 1)).unwrap());
        assert!(rank != 1 || all == [0, 1, 2]);
    }
    check(2, sleeping::<3>, ranks!(gather; 0 1 2));
}

/// Three ranks are two domains here, so a value takes two hops, and either of two ranks makes a total.
#[test]
fn three_ranks_reduce_domain_by_domain_and_wake_each_other() {
    fn allreduce(job: &Job, rank: usize) {
        let mut word = [1u32 << rank];
        job.rank(rank, |run| run(Call::allreduce(&mut word, Sum)).unwrap());
        assert_eq!(word, [7]);
    }
    check(1, sleeping::<3>, ranks!(allreduce; 0 1 2));
}

/// Rank 1 builds on rank 0's post, and rank 2 on rank 1's.
#[test]
fn a_scan_is_passed_on_over_two_hops() {
    fn scan(job: &Job, rank: usize) {
        let mut word = [1u32 << rank];
        job.rank(rank, |run| run(Call::scan(&mut word, Sum)).unwrap());
        assert_eq!(word, [(2 << rank) - 1]);
    }
    check(2, sleeping::<3>, ranks!(scan; 0 1 2));
}
