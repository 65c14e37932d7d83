//! Model checks of the lanes and the pipes, on the code that ships. `cargo xtask loom` runs them.
//! Only the rings are shorter, so that a few calls go round them.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::sync::Arc;

use bytemuck::Zeroable;
use loom::thread::yield_now;
use scoll::kernels::Sum;
use scoll::shared::{Lane, Region};
use scoll::sync::check;
use scoll::{Call, Departure, Error, Framework, Group, Result, Span, TeamSpec, Workspace};
use scoll::{Delivery, Header, Pattern, SpanMut, Ticket, Transport};

use super::{Frame, Reader, Segment, Writer};

/// Just too long for a slot.
const CHUNK: usize = 512;

fn segment(ranks: usize) -> Arc<Segment> {
    Arc::new(Segment::map(Segment::create(ranks).unwrap(), ranks).unwrap())
}

struct Lanes {
    lanes: Vec<Lane>,
    _segment: Arc<Segment>,
}

fn lanes<const RANKS: usize>() -> Lanes {
    let segment = segment(RANKS);
    Lanes { lanes: (0..RANKS).map(|rank| segment.lane(rank, 0).0).collect(), _segment: segment }
}

// SAFETY: the lanes are new, and serve one team.
unsafe impl Region for Lanes {
    fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    fn chunk_bytes(&self) -> usize {
        CHUNK
    }

    fn is_crowded(&self) -> bool {
        true
    }
}

// SAFETY: it takes no buffer.
unsafe impl Transport for Lanes {
    unsafe fn post_send(&self, _: usize, _: &Header, _: Span<'_>) -> Result<Ticket> {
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
    ($function:ident: $($rank:literal)*) => { &[$(|memory| $function(memory, $rank)),*] };
}

#[test]
fn a_writer_that_runs_ahead_reuses_a_slot_only_once_it_is_read() {
    fn bcasts(lanes: &Lanes, rank: usize) {
        lanes.rank(rank, |run| {
            for value in 1..=6 {
                let mut word = [value * (1 - rank)];
                run(Call::bcast(&mut word, 0)).unwrap();
                assert_eq!(word, [value]);
            }
        });
    }
    check(3, lanes::<2>, ranks!(bcasts: 0 1));
}

#[test]
fn a_long_call_goes_round_the_chunks() {
    fn bcast(lanes: &Lanes, rank: usize) {
        let sent = Vec::from_iter(0..6 * CHUNK as u16 / 2);
        let mut buffer = if rank == 0 { sent.clone() } else { vec![0; sent.len()] };
        lanes.rank(rank, |run| run(Call::bcast(&mut buffer, 0)).unwrap());
        assert!(buffer == sent);
    }
    check(3, lanes::<2>, ranks!(bcast: 0 1));
}

/// Here a rank learns that a slot is free from the later posts of its readers, not from a counter.
#[test]
fn having_heard_from_all_frees_the_slots_of_earlier_calls() {
    fn allreduces<const CALLS: usize>(lanes: &Lanes, rank: usize) {
        lanes.rank(rank, |run| {
            for term in 0..CALLS {
                let (mut sum, size) = ([term + rank], lanes.lanes.len());
                run(Call::allreduce(&mut sum, Sum)).unwrap();
                assert_eq!(sum, [size * term + size * (size - 1) / 2]);
            }
        });
    }
    let (five, one) = (
        &[|lanes| allreduces::<5>(lanes, 0), |lanes| allreduces::<5>(lanes, 1)],
        ranks!(once: 0 1 2),
    );
    fn once(lanes: &Lanes, rank: usize) {
        allreduces::<1>(lanes, rank);
    }
    check(2, lanes::<2>, five);
    check(2, lanes::<3>, one);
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

/// More than the ring of bytes holds, and then inline ones until the lines run out too.
const FRAMES: [usize; 9] = [60, 64, 40, 64, 17, 3, 0, 16, 1];

#[test]
fn frames_arrive_whole_in_order_and_before_the_departure() {
    fn write(segment: &Arc<Segment>) {
        // SAFETY: it is the only one.
        let mut writer = unsafe { Writer::new(segment, 0, 1) };
        for (ticket, len) in (0..).zip(FRAMES) {
            while !writer
                .write(Frame { ticket, ..Frame::zeroed() }, Span::new(&vec![ticket as u8; len]))
            {
                yield_now();
            }
        }
        segment.rank(0).depart(Departure::Left);
    }
    fn read(segment: &Arc<Segment>) {
        // SAFETY: it is the only one.
        let mut reader = unsafe { Reader::new(segment, 0, 1) };
        for (ticket, len) in (0..).zip(FRAMES) {
            let check = |frame: Frame, payload: Span<'_>| {
                assert_eq!((frame.ticket, payload.len()), (ticket, len));
                assert!((0..len).all(|at| payload.read::<u8>(at) == ticket as u8));
            };
            while let (departure, None) = (segment.rank(0).departure(), reader.read(check)) {
                assert_eq!(departure, None, "frame {ticket} was missed");
                yield_now();
            }
        }
    }
    check(2, || segment(2), &[write, read]);
}
