//! Runs an algorithm as a call of its team. A blocking call polls that future on the stack, and any
//! other stores it in an arena.

use core::future::poll_fn;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use super::ring::{Operation, Ring};
use crate::{Arena, Args, Result, SpanMut, Task};

/// A call that has not begun.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) ring: &'a Ring<'a>,
    pub(super) args: &'a Args<'a>,
    pub(super) scratch: SpanMut<'a>,
}

impl<'a> Entry<'a> {
    /// Joins the team's queue. The future waits for the earlier calls, and then runs `algorithm`.
    #[inline(always)]
    fn call<F: Future<Output = ()>>(
        self,
        algorithm: impl FnOnce(Operation<'a>) -> F,
    ) -> impl Future<Output = Result<()>> {
        let Self { ring, args, scratch } = self;
        let ticket = ring.queue.join();
        async move {
            poll_fn(
                |_| if ring.queue.is_serving(ticket) { Poll::Ready(()) } else { Poll::Pending },
            )
            .await;
            let mut work = pin!(algorithm(ring.begin(args, scratch)?));
            while poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await.is_pending() {
                if ring.must_wait(&args.signature)? {
                    yield_now().await;
                }
            }
            ring.end();
            ring.queue.leave(ticket);
            Ok(())
        }
    }
}

/// Is pending once.
#[inline(always)]
fn yield_now() -> impl Future<Output = ()> {
    let mut has_yielded = false;
    poll_fn(move |_| match core::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}

/// What holds the future of a call.
pub(super) trait Holder<'a> {
    type Output;

    fn hold<F: Future<Output = ()> + 'a>(
        self,
        entry: Entry<'a>,
        algorithm: impl FnOnce(Operation<'a>) -> F + 'a,
    ) -> Self::Output;
}

impl<'a> Holder<'a> for Arena<'a> {
    type Output = Result<Task<'a>>;

    #[inline(never)]
    fn hold<F: Future<Output = ()> + 'a>(
        self,
        entry: Entry<'a>,
        algorithm: impl FnOnce(Operation<'a>) -> F + 'a,
    ) -> Self::Output {
        self.place(entry.call(algorithm))
    }
}

/// The stack of a blocking call, with what the caller does whenever the call has to wait.
pub(super) struct Stack<'i>(pub(super) &'i mut dyn FnMut() -> Result<()>);

impl<'a> Holder<'a> for Stack<'_> {
    type Output = Result<()>;

    #[inline(never)]
    fn hold<F: Future<Output = ()> + 'a>(
        self,
        entry: Entry<'a>,
        algorithm: impl FnOnce(Operation<'a>) -> F + 'a,
    ) -> Result<()> {
        let mut call = pin!(entry.call(algorithm));
        loop {
            if let Poll::Ready(result) = call.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return result;
            }
            self.0()?;
        }
    }
}
