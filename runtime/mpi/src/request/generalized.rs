//! Generalized requests, which the program itself completes.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::Poll;

use super::Request;
use crate::{Comm, Result};

const COMPLETE: u8 = 1;
const RELEASED: u8 = 2;

/// The state of a generalized request, with the binding's `callbacks` for it. Any thread may use it.
///
/// It lasts until the program has both completed it and let go of it, in either order. Whichever
/// comes second is told so, and then calls the program's free function.
pub struct Generalized<C> {
    /// The program's functions, and their state.
    pub callbacks: C,
    events: AtomicU8,
}

impl<C> Generalized<C> {
    /// One that is pending, and a request that is complete when it is.
    pub fn start<'c>(comm: &'c Comm, callbacks: C) -> Result<(Arc<Self>, Request<'c>)>
    where
        C: 'c,
    {
        let own = Arc::new(Self { callbacks, events: AtomicU8::new(0) });
        let shared = own.clone();
        let poll = move || if shared.is_complete() { Poll::Ready(Ok(())) } else { Poll::Pending };
        Ok((own, Request::task(comm, poll)?))
    }

    /// Whether the program has completed it.
    pub fn is_complete(&self) -> bool {
        self.events.load(Acquire) & COMPLETE != 0
    }

    /// Completes it, and wakes any thread that waits. Says whether it had been released.
    pub fn complete(&self, comm: &Comm) -> Result<bool> {
        self.note(COMPLETE).inspect(|_| comm.wake())
    }

    /// Notes that the program has waited for it or freed it. Says whether it had been completed.
    pub fn release(&self) -> Result<bool> {
        self.note(RELEASED)
    }

    fn note(&self, event: u8) -> Result<bool> {
        let earlier = self.events.fetch_or(event, AcqRel);
        ensure!(earlier & event == 0, Request, "that was already done to the request");
        Ok(earlier != 0)
    }
}
