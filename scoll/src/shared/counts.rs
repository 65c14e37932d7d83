//! Counts what each of 128 ranks touches in shared memory, and holds the manual to it.
#![allow(unsafe_code)]

extern crate std;

use core::cell::RefCell;
use core::mem::MaybeUninit;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};
use std::collections::HashMap;
use std::string::String;
use std::vec::Vec;
use std::{format, vec};

use super::driver::Entry;
use super::heap::{Heap, HeapRegion};
use super::limits::LINE;
use super::ring::Ring;
use super::{dispatch, explain};
use crate::Collective::{self, *};
use crate::kernels::{Direct, Sum};
use crate::{Arena, Call, CallFacts, Group, SpanMut, TeamFacts, Workspace};

const RANKS: usize = 128;
const PER_CACHE: usize = 8;
const CACHES: usize = RANKS / PER_CACHE;
/// The runtime's lengths.
const FRAGMENT_BYTES: usize = 64 << 10;
const SCRATCH_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Poll,
    Read,
    Write,
}

type Touch = (Access, usize, usize);

std::thread_local!(static TOUCHES: RefCell<Vec<Touch>> = const { RefCell::new(Vec::new()) });

pub(super) fn note(access: Access, address: usize, len: usize) {
    TOUCHES.with_borrow_mut(|touches| touches.extend((len > 0).then_some((access, address, len))));
}

/// What one call has cost.
#[derive(Clone, Copy, Default)]
struct Counts {
    /// The most flags and acknowledgements that one rank has read. Looks at a flag that is not
    /// yet set do not count, since they hit the cache.
    flags: usize,
    /// The most lines that one rank has read.
    lines_read: usize,
    /// The most lines that have come into one cache from others.
    crossings: usize,
}

/// Caches of no limit, which follow who has each line.
#[derive(Default)]
struct Machine {
    /// For each line, a bit for each rank that has read it since it was written, and the writer.
    lines: HashMap<usize, (u128, usize)>,
    flags: Vec<usize>,
    lines_read: Vec<usize>,
    crossings: [usize; CACHES],
}

impl Machine {
    fn touch(&mut self, rank: usize, (access, start, len): Touch) {
        self.flags[rank] += usize::from(access == Access::Poll);
        for line in start / LINE..(start + len).div_ceil(LINE) {
            let (readers, writer) = self.lines.entry(line).or_insert((0, rank));
            let cache = rank / PER_CACHE;
            match access {
                Access::Write => (*readers, *writer) = (0, rank),
                Access::Poll => {}
                Access::Read if *writer == rank || *readers >> rank & 1 == 1 => {}
                Access::Read => {
                    let has_it = *writer / PER_CACHE == cache
                        || (*readers >> (cache * PER_CACHE)) as u8 != 0;
                    self.crossings[cache] += usize::from(!has_it);
                    self.lines_read[rank] += 1;
                    *readers |= 1 << rank;
                }
            }
        }
    }
}

fn call<'a>(collective: Collective, input: &'a [f32], output: &'a mut [f32]) -> Call<'a> {
    match collective {
        Barrier => Call::barrier(),
        Bcast => Call::bcast(output, 0),
        Allreduce => Call::allreduce_into(input, output, Direct(Sum)),
        Scan => Call::scan_into(input, output, Direct(Sum)),
        Allgather => Call::allgather_into(&input[..input.len() / RANKS], output),
        _ => Call::alltoall_into(input, output),
    }
}

/// Makes a call on all ranks, which are polled in turn.
fn run(rings: &[Ring<'_>], team: &TeamFacts, collective: Collective, bytes: usize) -> Counts {
    let blocks = if matches!(collective, Allgather | Alltoall) { RANKS } else { 1 };
    let input = vec![0f32; blocks * bytes / size_of::<f32>()];
    let mut outputs = vec![input.clone(); RANKS];
    let check = |(rank, output): (_, &'_ mut Vec<f32>)| {
        // SAFETY: only this call uses its output, and both vectors outlive it.
        let output = unsafe { core::slice::from_raw_parts_mut(output.as_mut_ptr(), output.len()) };
        call(collective, &input, output).check(team, rank, None).unwrap()
    };
    let args = Vec::from_iter(outputs.iter_mut().enumerate().map(check));
    let memory =
        |_| (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0u8; SCRATCH_BYTES]);
    let mut memory = Vec::from_iter((0..RANKS).map(memory));
    let each = rings.iter().zip(&args).zip(&mut memory);
    let mut tasks = Vec::from_iter(each.map(|((ring, args), (arena, scratch))| {
        // SAFETY: the task is dropped in this function, before its memory.
        let arena = unsafe { Arena::new(arena) };
        dispatch(Entry { ring, args, scratch: SpanMut::new(scratch) }, arena).ok()
    }));
    let mut machine =
        Machine { flags: vec![0; RANKS], lines_read: vec![0; RANKS], ..Machine::default() };
    while tasks.iter().any(Option::is_some) {
        for (rank, slot) in tasks.iter_mut().enumerate() {
            let Some(task) = slot else { continue };
            if let Poll::Ready(result) =
                Pin::new(task).poll(&mut Context::from_waker(Waker::noop()))
            {
                *slot = result.map(|()| None).unwrap();
            }
            TOUCHES.take().into_iter().for_each(|touch| machine.touch(rank, touch));
        }
    }
    let most = |counts: &[usize]| counts.iter().copied().max().unwrap_or(0);
    Counts {
        flags: most(&machine.flags),
        lines_read: most(&machine.lines_read),
        crossings: most(&machine.crossings),
    }
}

/// The most that is counted in any of several calls in a row, and the call's algorithm.
fn measure(collective: Collective, bytes: usize, calls: usize) -> (Counts, &'static str) {
    let heap = Heap::new(RANKS, FRAGMENT_BYTES, false, PER_CACHE);
    let regions = Vec::from_iter((0..RANKS).map(|rank| HeapRegion { heap: &heap, rank }));
    let (mut team, group) = (TeamFacts::new(0, RANKS, SCRATCH_BYTES), Group::all(RANKS).unwrap());
    // SAFETY: the heap is new, and each rank has one ring.
    let rings =
        regions.iter().map(|region| unsafe { Ring::new(region, group, region.rank, &mut team) });
    let rings = Vec::from_iter(rings);
    let most = (0..calls).map(|_| run(&rings, &team, collective, bytes)).fold(
        Counts::default(),
        |most, call| Counts {
            flags: most.flags.max(call.flags),
            lines_read: most.lines_read.max(call.lines_read),
            crossings: most.crossings.max(call.crossings),
        },
    );
    (most, explain(&team, &CallFacts::new(collective, bytes)).algorithm)
}

#[test]
fn a_barrier_or_a_short_allreduce_reads_a_domain_and_the_totals() {
    for (collective, bytes) in [(Barrier, 0), (Allreduce, 8)] {
        // Enough calls to go round the ring.
        let (counts, _) = measure(collective, bytes, 40);
        assert!(
            (CACHES..PER_CACHE + CACHES).contains(&counts.flags),
            "{collective}: {}",
            counts.flags
        );
    }
}

#[test]
fn the_manual_has_the_counts_and_long_calls_keep_their_bounds() {
    const MIB: usize = 1 << 20;
    let cases = [
        (Barrier, 0),
        (Allreduce, 8),
        (Allreduce, 16 << 10),
        (Allreduce, MIB),
        (Scan, 8),
        (Bcast, 8),
        (Bcast, MIB),
        (Allgather, 8),
        (Alltoall, 8),
        (Alltoall, 2048),
    ];
    let table = String::from_iter(cases.map(|(collective, bytes)| {
        let (Counts { flags, lines_read, crossings }, algorithm) = measure(collective, bytes, 2);
        if bytes == MIB {
            // A cache needs the result, and for an allreduce its share of the other caches' totals.
            let needed = if collective == Allreduce {
                2 * (CACHES - 1) * (MIB / LINE) / CACHES
            } else {
                MIB / LINE
            };
            assert!(flags <= 300, "{collective} reads {flags} flags");
            assert!(
                (needed..needed * 102 / 100).contains(&crossings),
                "{collective}: {crossings} lines"
            );
        }
        format!(
            "| {collective} | {bytes} | `{algorithm}` | {flags} | {lines_read} | {crossings} |\n"
        )
    }));
    let manual = include_str!("../../../docs/algorithms.md");
    assert!(manual.contains(&table), "the manual should say:\n{table}");
}
