//! The pipes that carry messages.

use std::sync::{Arc, Mutex};

use loom::thread::yield_now;
use scoll::sync::check;
use scoll::{Departure, Span};

use crate::Segment;
use crate::pipe::{Label, Reader, Writer};

/// Each thread takes its own end, so the real mutexes are never contended.
struct Ends(Arc<Segment>, Mutex<Writer>, Mutex<Reader>);

fn ends() -> Ends {
    let segment = Segment::for_each_of(2).swap_remove(0);
    let writer = Writer::open(&segment, 0, 1, 0).unwrap();
    let reader = Reader::accept(&segment, 1, 0).unwrap().remove(0).1;
    Ends(segment, writer.into(), reader.into())
}

/// The lengths of the payloads of each model: long ones that make the lap grow and go round the
/// ring, short ones that may wrap early, and a few before the writer leaves.
const RECORDS: [&[usize]; 3] = [&[96, 90, 96, 60, 96], &[0, 1, 2, 3, 16], &[3, 60]];

fn write<const MODEL: usize>(Ends(segment, writer, _): &Ends) {
    let mut writer = writer.try_lock().unwrap();
    for (number, &len) in (0..).zip(RECORDS[MODEL]) {
        let (label, data) = (Label(number, 0), vec![number as u8; len]);
        while !writer.write_tiny(label, Span::new(&data))
            && !writer.write(label, None, Span::new(&data))
        {
            yield_now();
        }
    }
    segment.rank(0).depart(Departure::Left);
}

fn read<const MODEL: usize, const LOOKS_FOR_DEPARTURE: bool>(Ends(segment, _, reader): &Ends) {
    let mut reader = reader.try_lock().unwrap();
    for (number, &len) in (0..).zip(RECORDS[MODEL]) {
        loop {
            let has_left = LOOKS_FOR_DEPARTURE && segment.rank(0).departure().is_some();
            if let Some((label, payload)) = reader.peek_plain() {
                assert_eq!((label, payload.len()), (Label(number, 0), len));
                assert!((0..len).all(|at| payload.read::<u8>(at) == number as u8));
                break;
            }
            assert!(!has_left, "record {number} was missed");
            yield_now();
        }
        reader.consume();
    }
}

#[test]
fn records_go_round_the_ring() {
    check(1, ends, &[write::<0>, read::<0, false>]);
    check(1, ends, &[write::<1>, read::<1, false>]);
}

#[test]
fn the_last_records_are_seen_before_the_departure() {
    check(3, ends, &[write::<2>, read::<2, true>]);
}
