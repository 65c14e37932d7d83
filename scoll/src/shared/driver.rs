//! Runs an algorithm as a call of its team. A blocking call polls the algorithm's future on the
//! stack, and any other stores it in an arena.

use core::future::poll_fn;
use core::ops::Range;
use core::pin::pin;
use core::task::Poll;

use super::form::{Form, General};
use super::ring::{Operation, Ring, poll_once};
use crate::{Arena, Args, Error, Result, SpanMut, Task};

/// A call that has not begun.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) ring: &'a Ring<'a>,
    pub(super) args: &'a Args<'a>,
    pub(super) scratch: SpanMut<'a>,
}

/// What runs an algorithm.
pub(super) trait Driver<'a, F: Form> {
    type Output;

    /// Runs `algorithm` on the first `len` bytes of the call's operand, or of each of its blocks.
    fn drive(
        self,
        entry: Entry<'a>,
        len: usize,
        algorithm: impl AsyncFnOnce(&mut Operation<'a, F>, Range<usize>) + 'a,
    ) -> Self::Output;
}

/// A blocking call, with what its caller does whenever it has to wait. No other call of the team is
/// running, and the algorithm waits in place, so its future is polled only once.
pub(super) struct Blocking<'a>(pub(super) &'a dyn Fn() -> Result<()>);

impl<'a, F: Form> Driver<'a, F> for Blocking<'a> {
    type Output = Result<()>;

    #[inline(always)]
    fn drive(
        self,
        entry: Entry<'a>,
        len: usize,
        algorithm: impl AsyncFnOnce(&mut Operation<'a, F>, Range<usize>) + 'a,
    ) -> Result<()> {
        let Entry { ring, args, scratch } = entry;
        if poll_once(algorithm(&mut ring.begin(args, scratch, Some(self.0))?, 0..len)).is_pending()
        {
            return Err(ring.error().unwrap_or(Error::Abandoned));
        }
        ring.end();
        Ok(())
    }
}

impl<'a> Driver<'a, General> for Arena<'a> {
    type Output = Result<Task<'a>>;

    /// The task waits for the team's earlier calls first.
    #[inline(always)]
    fn drive(
        self,
        entry: Entry<'a>,
        len: usize,
        algorithm: impl AsyncFnOnce(&mut Operation<'a>, Range<usize>) + 'a,
    ) -> Self::Output {
        let Entry { ring, args, scratch } = entry;
        let ticket = ring.queue.join();
        self.place(async move {
            poll_fn(
                |_| if ring.queue.is_serving(ticket) { Poll::Ready(()) } else { Poll::Pending },
            )
            .await;
            let mut op = ring.begin(args, scratch, None)?;
            let mut work = pin!(algorithm(&mut op, 0..len));
            poll_fn(|cx| match work.as_mut().poll(cx) {
                Poll::Ready(()) => Poll::Ready(Ok(())),
                Poll::Pending => {
                    ring.error().map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
                }
            })
            .await?;
            ring.end();
            ring.queue.leave(ticket);
            Ok(())
        })
    }
}
