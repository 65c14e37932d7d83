//! Model checks of the lanes and the pipes, on the code that ships. `cargo xtask loom` runs them.
//! Only the rings are shorter, so that a few calls go round them.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use bytemuck::Zeroable;
use loom::thread::yield_now;
use scoll::kernels::Sum;
use scoll::shared::{Lane, Region};
use scoll::{Call, Departure, Error, Framework, Group, Result, Span, TeamSpec, Workspace};
use scoll::{Delivery, Header, Pattern, SpanMut, Ticket, Transport};

use super::{Frame, Reader, Segment, Writer};

/// Just too long for a slot.
const CHUNK: usize = 512;

fn check<M: Send + Sync>(preemptions: usize, prepare: fn() -> M, ranks: &'static [fn(&M)]) {
    // Making it takes more stack than a thread of the model has.
    Framework::builtin().unwrap();
    scoll::sync::check(preemptions, prepare, ranks);
}

fn segment(ranks: usize) -> Arc<Segment> {
    Arc::new(Segment::map(Segment::create(ranks).unwrap(), ranks).unwrap())
}

struct Lanes {
    lanes: Vec<Lane>,
    trades: bool,
    _segment: Arc<Segment>,
}

// SAFETY: it only points into the segment.
unsafe impl Send for Lanes {}
// SAFETY: as for `Send`.
unsafe impl Sync for Lanes {}

fn lanes<const RANKS: usize>() -> Lanes {
    let segment = segment(RANKS);
    let lanes = (0..RANKS).map(|rank| segment.lane(rank, 0, false).0).collect();
    Lanes { lanes, trades: false, _segment: segment }
}

// SAFETY: the lanes are new, and serve one team.
unsafe impl Region for Lanes {
    fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    fn chunk_bytes(&self) -> usize {
        if self.trades { 4 * CHUNK } else { CHUNK }
    }

    fn is_crowded(&self) -> bool {
        !self.trades
    }

    fn longest_traded(&self) -> usize {
        if self.trades { usize::MAX } else { 0 }
    }

    fn trades_slots(&self) -> bool {
        self.trades
    }
}

// SAFETY: it takes no buffer.
unsafe impl Transport for Lanes {
    unsafe fn post_send(&self, _: usize, _: &Header, _: Span<'_>) -> Result<Option<Ticket>> {
        Err(Error::Invalid("the lanes were to do it all"))
    }

    unsafe fn post_receive(&self, _: &Pattern, _: SpanMut<'_>) -> Result<Ticket> {
        Err(Error::Invalid("the lanes were to do it all"))
    }

    fn poll(&self, _: Ticket) -> std::task::Poll<Result<Delivery>> {
        unreachable!("it gives no ticket")
    }

    fn cancel(&self, _: Ticket) {}
}

impl Lanes {
    /// Lets `body` make the calls of one rank, which then leaves.
    fn rank(&self, rank: usize, body: impl FnOnce(&mut dyn FnMut(Call<'_>) -> Result<()>)) {
        let mut spec = TeamSpec::new(Group::all(self.lanes.len()).unwrap(), rank, self, 4 * CHUNK);
        spec.region = Some(self);
        let team = scoll::Team::new(Framework::builtin().unwrap(), spec).unwrap();
        let (mut arena, mut scratch) =
            (vec![MaybeUninit::uninit(); Workspace::ARENA_BYTES], vec![0; 4 * CHUNK]);
        let idle = || {
            yield_now();
            Ok(())
        };
        body(&mut |call| {
            team.run(call, Workspace { arena: &mut arena, scratch: &mut scratch }, idle)
        });
    }
}

/// The same function for each of these ranks.
macro_rules! ranks {
    ($function:expr; $($rank:literal)*) => { &[$(|memory| $function(memory, $rank)),*] };
}

#[test]
fn a_writer_that_runs_ahead_reuses_a_slot_only_once_it_is_read() {
    fn bcasts(lanes: &Lanes, rank: usize) {
        lanes.rank(rank, |run| {
            for value in 1..=5 {
                let mut word = [value * (1 - rank)];
                run(Call::bcast(&mut word, 0)).unwrap();
                assert_eq!(word, [value]);
            }
        });
    }
    check(1, lanes::<2>, ranks!(bcasts; 0 1));
}

#[test]
fn a_long_call_goes_round_the_chunks() {
    fn bcast(lanes: &Lanes, rank: usize) {
        let sent = Vec::from_iter(0..5 * CHUNK as u16 / 2);
        let mut buffer = if rank == 0 { sent.clone() } else { vec![0; sent.len()] };
        lanes.rank(rank, |run| run(Call::bcast(&mut buffer, 0)).unwrap());
        assert!(buffer == sent);
    }
    check(1, lanes::<2>, ranks!(bcast; 0 1));
}

/// Rank 0 uses up its two traded chunks and goes on in its lane. Rank 1 then sends one back.
#[test]
fn a_traded_chunk_is_written_only_once_it_is_read() {
    fn bcasts(lanes: &Lanes, rank: usize) {
        lanes.rank(rank, |run| {
            for (value, root) in (1..).zip([0, 0, 0, 1, 0]) {
                let mut buffer = vec![if rank == root { value } else { 0u8 }; CHUNK];
                run(Call::bcast(&mut buffer, root)).unwrap();
                assert!(buffer == [value; CHUNK]);
            }
        });
    }
    check(1, || Lanes { trades: true, ..lanes::<2>() }, ranks!(bcasts; 0 1));
}

/// The slots change hands singly and both at once, and rank 0 runs out of them.
#[test]
fn a_traded_slot_is_written_only_once_it_is_read() {
    fn calls(lanes: &Lanes, rank: usize) {
        lanes.rank(rank, |run| {
            for (value, root) in (1..).zip([Some(1), Some(0), None, Some(0), Some(0)]) {
                let mut word = [if rank == root.unwrap_or(0) { value } else { 0 }];
                let call = match root {
                    Some(root) => Call::bcast(&mut word, root),
                    None => Call::allreduce(&mut word, Sum),
                };
                assert_eq!((run(call), word), (Ok(()), [value]));
            }
        });
    }
    check(1, || Lanes { trades: true, ..lanes::<2>() }, ranks!(calls; 0 1));
}

/// Here a rank learns that a slot is free from the later posts of its readers, not from a counter.
#[test]
fn having_heard_from_all_frees_the_slots_of_earlier_calls() {
    fn calls(lanes: &Lanes, rank: usize) {
        lanes.rank(rank, |run| {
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
    check(1, lanes::<2>, ranks!(calls; 0 1));
}

/// Loom cannot finish with two ranks that wait at once, so of three only the root does.
#[test]
fn a_root_reads_the_lanes_of_several_writers() {
    fn gather(lanes: &Lanes, rank: usize) {
        let mut all = [9; 3];
        lanes.rank(rank, |run| run(Call::gather_into(&[rank], &mut all, 1)).unwrap());
        assert!(rank != 1 || all == [0, 1, 2]);
    }
    check(2, lanes::<3>, ranks!(gather; 0 1 2));
}

#[test]
fn the_last_post_of_a_rank_that_leaves_is_seen_before_its_leaving() {
    check(
        4,
        lanes::<2>,
        &[
            |lanes| lanes.rank(0, |run| run(Call::bcast(&mut [7], 0)).unwrap()),
            |lanes| {
                lanes.rank(1, |run| {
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

/// The lengths of the frames of each model: more than the ring of bytes holds, more than there are
/// lines, and a few before the writer leaves.
const FRAMES: [&[usize]; 3] = [&[30, 32, 17], &[0, 1, 2, 3, 16], &[3, 30]];

fn write<const MODEL: usize>(segment: &Arc<Segment>) {
    // SAFETY: it is the only one.
    let mut writer = unsafe { Writer::new(segment, 0, 1) };
    for (ticket, &len) in (0..).zip(FRAMES[MODEL]) {
        while !writer
            .write(Frame { ticket, ..Frame::zeroed() }, Span::new(&vec![ticket as u8; len]))
        {
            yield_now();
        }
    }
    segment.rank(0).depart(Departure::Left);
}

fn read<const MODEL: usize, const LOOKS_FOR_DEPARTURE: bool>(segment: &Arc<Segment>) {
    // SAFETY: it is the only one.
    let mut reader = unsafe { Reader::new(segment, 0, 1) };
    for (ticket, &len) in (0..).zip(FRAMES[MODEL]) {
        let check = |frame: Frame, payload: Span<'_>| {
            assert_eq!((frame.ticket, payload.len()), (ticket, len));
            assert!((0..len).all(|at| payload.read::<u8>(at) == ticket as u8));
        };
        let has_left = || LOOKS_FOR_DEPARTURE && segment.rank(0).departure().is_some();
        while let (has_left, None) = (has_left(), reader.read(check)) {
            assert!(!has_left, "frame {ticket} was missed");
            yield_now();
        }
    }
}

#[test]
fn frames_go_round_the_bytes_and_the_lines() {
    check(1, || segment(2), &[write::<0>, read::<0, false>]);
    check(1, || segment(2), &[write::<1>, read::<1, false>]);
}

#[test]
fn the_last_frames_are_seen_before_the_departure() {
    check(3, || segment(2), &[write::<2>, read::<2, true>]);
}
