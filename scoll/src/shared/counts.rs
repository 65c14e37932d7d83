//! Counts what each of 128 ranks touches in shared memory, and holds the manual to it.
#![allow(unsafe_code)]

extern crate std;

use core::cell::RefCell;
use core::mem::MaybeUninit;
use core::pin::Pin;
use core::ptr::NonNull;
use core::task::{Poll, Waker};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::collections::BTreeSet;
use std::string::String;
use std::vec::Vec;
use std::{format, println, vec};

use super::board::LINE;
use super::{Board, Lane, Lanes, Place, Region, STARTS, choice};
use crate::kernels::{Direct, Sum};
use crate::{Arena, Call, CallFacts, Collective, Group, SpanMut, TeamFacts, Workspace};

const RANKS: usize = 128;
/// Those of the runtime.
const CHUNK_BYTES: usize = 64 << 10;
const SCRATCH_BYTES: usize = 1 << 20;
const LANE_BYTES: usize = size_of::<Board>() + Lane::CHUNKS * CHUNK_BYTES;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

/// Four NUMA nodes, each with four caches of eight cores.
struct Machine(Vec<Lane>);

impl Machine {
    fn layout() -> Layout {
        Layout::from_size_align(RANKS * LANE_BYTES, align_of::<Board>()).unwrap()
    }

    fn new() -> Self {
        // SAFETY: the layout is not empty, and has room for each lane's chunks after its board.
        unsafe {
            let all = NonNull::new(alloc_zeroed(Self::layout())).unwrap();
            let lane = |start: NonNull<u8>| Lane {
                board: start.cast(),
                chunks: start.add(size_of::<Board>()),
            };
            Self((0..RANKS).map(|rank| lane(all.add(rank * LANE_BYTES))).collect())
        }
    }

    /// The rank whose lane has this address, and how far into the lane it lies.
    fn locate(&self, address: usize) -> (usize, usize) {
        let offset = address - self.0[0].board.addr().get();
        (offset / LANE_BYTES, offset % LANE_BYTES)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { dealloc(self.0[0].board.as_ptr().cast(), Self::layout()) }
    }
}

// SAFETY: the lanes are zeroed, and one team uses them.
unsafe impl Region for Machine {
    fn lanes(&self) -> &[Lane] {
        &self.0
    }

    fn chunk_bytes(&self) -> usize {
        CHUNK_BYTES
    }

    fn place(&self, rank: usize) -> Place {
        Place::new(rank as u32 / 32, rank as u32 / 8)
    }
}

fn call<'a>(collective: Collective, input: &'a [f32], output: &'a mut [f32]) -> Call<'a> {
    let len = input.len() / RANKS;
    let (one, sum) = (&input[..len], Direct(Sum));
    match collective {
        Collective::Barrier => Call::barrier(),
        Collective::Bcast => Call::bcast(&mut output[..len], 0),
        Collective::Allreduce => Call::allreduce_into(one, &mut output[..len], sum),
        Collective::Scan => Call::scan_into(one, &mut output[..len], sum),
        Collective::Allgather => Call::allgather_into(one, output),
        _ => Call::alltoall_into(input, output),
    }
}

/// Makes a call on all ranks, and returns what each has touched.
fn run(
    lanes: &[Lanes<'_>],
    team: &TeamFacts,
    collective: Collective,
    bytes: usize,
) -> Vec<Vec<Touch>> {
    let input = vec![0f32; RANKS * bytes / size_of::<f32>()];
    let mut outputs = Vec::from_iter((0..RANKS).map(|_| vec![0f32; input.len()]));
    let args =
        Vec::from_iter(outputs.iter_mut().enumerate().map(|(rank, output)| {
            call(collective, &input, output).check(team, rank, None).unwrap()
        }));
    let mut memory =
        Vec::from_iter((0..RANKS).map(|_| {
            (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0u8; SCRATCH_BYTES])
        }));
    let each = lanes.iter().zip(&args).zip(&mut memory);
    let mut tasks = Vec::from_iter(each.map(|((lanes, args), (arena, scratch))| {
        // SAFETY: the task is dropped in this function, before its memory.
        let arena = unsafe { Arena::new(arena) };
        STARTS[collective as usize](lanes, args, SpanMut::new(scratch), arena).ok()
    }));
    let mut touches = vec![Vec::new(); RANKS];
    while tasks.iter().any(Option::is_some) {
        for (slot, touches) in tasks.iter_mut().zip(&mut touches) {
            let Some(task) = slot else { continue };
            let mut context = core::task::Context::from_waker(Waker::noop());
            if let Poll::Ready(result) = Pin::new(task).poll(&mut context) {
                *slot = result.map(|()| None).unwrap();
            }
            touches.append(&mut TOUCHES.take());
        }
    }
    touches
}

/// The lines and the bytes that these touches cover. They are those of one call, in which memory
/// is used again only at the same offsets.
fn extent<'t>(touches: impl Iterator<Item = &'t Touch>) -> [usize; 2] {
    let (mut lines, mut bytes, mut words) = (BTreeSet::new(), 0, BTreeSet::new());
    for &(access, start, len) in touches {
        lines.extend(start / LINE..(start + len).div_ceil(LINE));
        // A flag's line is read again after each wait.
        let is_data = access != Access::Poll && len > super::board::HEADER;
        bytes += if is_data || access != Access::Poll && words.insert(start) { len } else { 0 };
    }
    [lines.len(), bytes]
}

/// For one rank: the most peers whose flags of one step it polls, the peers whose lanes it looks
/// at, those of them behind another cache, the lines and bytes that it reads there, and those that
/// it writes.
fn counts(machine: &Machine, rank: usize, touches: &[Touch]) -> [usize; 7] {
    let foreign = || touches.iter().filter(|touch| machine.locate(touch.1).0 != rank);
    let peers = BTreeSet::from_iter(foreign().map(|touch| machine.locate(touch.1).0));
    let far = peers.iter().filter(|&&peer| machine.place(peer) != machine.place(rank)).count();
    let polls = foreign().filter(|touch| touch.0 == Access::Poll);
    // The flags of one step lie at one offset.
    let polled = BTreeSet::from_iter(polls.map(|touch| machine.locate(touch.1)));
    let at_once =
        |&(_, offset): &(usize, usize)| polled.iter().filter(|word| word.1 == offset).count();
    let [lines_read, bytes_read] = extent(foreign());
    let [lines_written, bytes_written] =
        extent(touches.iter().filter(|touch| touch.0 == Access::Write));
    let widest = polled.iter().map(at_once).max().unwrap_or(0);
    [widest, peers.len(), far, lines_read, bytes_read, lines_written, bytes_written]
}

/// The most that any rank counts in any of several calls in a row, and the call's algorithm.
fn measure(collective: Collective, bytes: usize, calls: usize) -> ([usize; 7], &'static str) {
    let (machine, mut team) = (Machine::new(), TeamFacts::new(0, RANKS, SCRATCH_BYTES));
    let group = Group::all(RANKS).unwrap();
    let lanes = Vec::from_iter(
        (0..RANKS).map(|rank| Lanes::new(&machine, group, rank, &mut team).unwrap()),
    );
    let mut most = [0; 7];
    for _ in 0..calls {
        for (rank, touches) in run(&lanes, &team, collective, bytes).iter().enumerate() {
            let counts = counts(&machine, rank, touches);
            most = core::array::from_fn(|at| most[at].max(counts[at]));
        }
    }
    (most, choice(&team, &CallFacts::new(collective, bytes)).algorithm)
}

#[test]
fn no_rank_polls_more_than_8_peers_in_a_step_of_a_barrier_or_a_short_allreduce() {
    for (collective, bytes) in
        [(Collective::Barrier, 0), (Collective::Allreduce, 8), (Collective::Allreduce, 2048)]
    {
        // Enough calls to go round the slots.
        let ([widest, ..], _) = measure(collective, bytes, 24);
        assert!((1..=8).contains(&widest), "{collective} of {bytes} bytes polls {widest}");
    }
}

#[test]
fn the_manual_has_the_counts() {
    use Collective::*;
    let Ok(manual) =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/algorithms.md"))
    else {
        return println!("skipped: the package has no manual");
    };
    let cases = [
        (Barrier, 0),
        (Allreduce, 8),
        (Allreduce, 256),
        (Allreduce, 2048),
        (Allreduce, 256 << 10),
        (Scan, 8),
        (Scan, 256 << 10),
        (Bcast, 8),
        (Bcast, 256 << 10),
        (Allgather, 8),
        (Alltoall, 8),
        (Alltoall, 2048),
    ];
    let table = String::from_iter(cases.map(|(collective, bytes)| {
        let (counts, algorithm) = measure(collective, bytes, 2);
        let counts = String::from_iter(counts.map(|count| format!(" {count} |")));
        format!("| {collective} | {bytes} | `{algorithm}` |{counts}\n")
    }));
    assert!(manual.contains(&table), "the manual should say:\n{table}");
}
