//! The pipes that carry messages.

use std::sync::Arc;

use bytemuck::Zeroable;
use loom::thread::yield_now;
use scoll::sync::check;
use scoll::{Departure, Span};

use crate::{Frame, Reader, Segment, Writer};

fn segment(ranks: usize) -> Arc<Segment> {
    Segment::for_each_of(ranks).swap_remove(0)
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
