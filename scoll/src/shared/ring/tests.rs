//! What takes too many steps to reach by making calls.

use super::{Audience, Operation, Ring, poll_once};
use crate::shared::heap::{Heap, HeapRegion};
use crate::{Call, Group, SpanMut, TeamFacts};

#[test]
fn a_flag_from_four_billion_steps_ago_does_not_look_new_and_a_new_one_stays() {
    // Rank 8 is a domain by itself, so it makes that domain's total too.
    let (heap, mut team) = (Heap::new(9, 1024, true, 9), TeamFacts::new(0, 9, 0));
    let regions = [0, 8].map(|rank| HeapRegion { heap: &heap, rank });
    let [reader, writer] = regions.each_ref().map(|region| {
        // SAFETY: the heap is new, and each rank has one ring.
        unsafe { Ring::new(region, Group::all(9).unwrap(), region.rank, &mut team) }
    });
    let args = Call::barrier().check(&team, 0, None).unwrap();
    let post_at = |step, ahead| {
        writer.steps.set(step);
        writer.credit.set(step);
        let mut op: Operation<'_> = writer.begin(&args, SpanMut::EMPTY, None).unwrap();
        let nobody = || Audience { readers: 0..0, together: 0..0 };
        if let Some(ahead) = ahead {
            let post = async {
                op.claim(ahead, 0).await.publish(nobody());
                op.claim_total(ahead, 0).await.unwrap().publish(nobody());
            };
            assert!(poll_once(post).is_ready());
        }
        op.acknowledge(1);
    };
    let arrivals_at = |step| {
        reader.steps.set(step);
        let op: Operation<'_> = reader.begin(&args, SpanMut::EMPTY, None).unwrap();
        let flag =
            |column| reader.board.get().unwrap().slot(column, step).flag.load(super::Relaxed);
        [8, op.totals().end - 1].map(|column| flag(column) == super::flag(step))
    };

    post_at(0, Some(0));
    assert_eq!(arrivals_at(0), [true; 2]);
    (1..7).for_each(|eighth| post_at((eighth << 29) - 1, None));
    post_at((7 << 29) - 1, Some(3));
    assert_eq!(arrivals_at((7 << 29) + 2), [true; 2]);
    assert_eq!(arrivals_at(1 << 32), [false; 2]);
    post_at(1 << 32, Some(0));
    assert_eq!(arrivals_at(1 << 32), [true; 2]);
}
