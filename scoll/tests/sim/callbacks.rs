//! A user's transport, or the function that runs while a call waits, does what it should not.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::task::Poll;

use scoll::kernels::Sum;
use scoll::*;

use crate::heap::{Heap, HeapRegion};

const SCRATCH: usize = 4096;

/// Takes every transfer and finishes none. It panics in its `fuse`th post or poll.
struct Faulty {
    fuse: Cell<usize>,
    posted: Cell<usize>,
}

impl Faulty {
    fn burn(&self) {
        if self.fuse.replace(self.fuse.get().wrapping_sub(1)) == 0 {
            resume_unwind(Box::new("the transport's panic"));
        }
    }

    fn post(&self) -> Ticket {
        self.burn();
        Ticket(self.posted.replace(self.posted.get() + 1) as u32)
    }
}

// SAFETY: it touches no buffer.
unsafe impl Transport for Faulty {
    unsafe fn post_send(&self, _: usize, _: &Header, _: Span<'_>) -> Result<Option<Ticket>> {
        Ok(Some(self.post()))
    }

    unsafe fn post_receive(&self, _: &Pattern, _: SpanMut<'_>) -> Result<Ticket> {
        Ok(self.post())
    }

    fn poll(&self, _: Ticket) -> Poll<Result<Delivery>> {
        self.burn();
        Poll::Pending
    }

    fn cancel(&self, _: Ticket) {
        self.posted.set(self.posted.get() - 1);
    }
}

fn allreduce(team: &Team<'_>, idle: impl FnMut() -> Result<()>) -> Result<()> {
    let arena = &mut [MaybeUninit::uninit(); Workspace::ARENA_BYTES];
    team.run(Call::allreduce(&mut [1], Sum), Workspace { arena, scratch: &mut [0; SCRATCH] }, idle)
}

#[test]
fn a_transport_that_panics_fails_the_team_and_is_left_with_no_buffer() -> Result<()> {
    for fuse in 0..6 {
        let transport = Faulty { fuse: fuse.into(), posted: 0.into() };
        let spec = TeamSpec::new(Group::all(2)?, 0, &transport, SCRATCH);
        let team = Team::new(Framework::builtin()?, spec)?;
        assert!(catch_unwind(AssertUnwindSafe(|| allreduce(&team, || Ok(())))).is_err());
        assert_eq!(
            (transport.posted.get(), allreduce(&team, || Ok(()))),
            (0, Err(Error::Panicked))
        );
    }
    Ok(())
}

#[test]
fn a_call_from_within_a_call_cannot_take_the_ring() -> Result<()> {
    let (heap, transport) =
        (Heap::new(2, 4096, false, 2), Faulty { fuse: 0.into(), posted: 0.into() });
    let (spec, region) = (
        TeamSpec::new(Group::all(2)?, 0, &transport, SCRATCH),
        HeapRegion { heap: &heap, rank: 0 },
    );
    // SAFETY: it is the only team on this heap.
    let team = unsafe { Team::with_region(Framework::builtin()?, spec, &region) }?;
    let error = allreduce(&team, || allreduce(&team, || Err(Error::Abandoned))).unwrap_err();
    assert_eq!(error.to_string(), "a call cannot be made from within another on its team");
    Ok(())
}
