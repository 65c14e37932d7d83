//! Non-blocking calls on borrowed buffers.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;

use scoll::kernels::Pod;
use scoll::{Call, Span, SpanMut};
use slab::Slab;

use super::operation::Operation;
use super::transfers::Channel;
use super::{Received, Team};
use crate::Result;
use crate::health::Subject;
use crate::wait::Waiter;

/// Starts calls whose buffers stay borrowed until [`Team::scope`] returns.
pub struct Scope<'env> {
    team: &'env Team,
    operations: RefCell<Slab<Operation<'env>>>,
    /// Keeps `'env` from shrinking to a borrow that ends within the scope.
    invariant: PhantomData<&'env mut &'env ()>,
}

/// A call in flight. One that is never waited for is finished at the end of its scope.
pub struct Request<'scope, 'env, T = ()> {
    scope: &'scope Scope<'env>,
    key: usize,
    outcome: fn(&Operation<'env>) -> T,
}

impl Team {
    /// Runs `body`, which may start any number of calls, and then waits for them all. Whenever the
    /// rank waits for anything, they advance. If `body` fails or panics, those still in flight are
    /// cancelled, and cancelling a collective fails the team.
    ///
    /// ```
    /// # use scoll_runtime::{Call, Max, Sum};
    /// # scoll_runtime::threads(3, |world| {
    /// let (mut sum, mut max) = ([1], [world.rank() as u32]);
    /// world.scope(|scope| {
    ///     let first = scope.start(Call::allreduce(&mut sum, Sum))?;
    ///     scope.start(Call::allreduce(&mut max, Max))?;
    ///     first.wait()
    /// })?;
    /// assert_eq!((sum, max), ([3], [2]));
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn scope<'env, R>(&'env self, body: impl FnOnce(&Scope<'env>) -> Result<R>) -> Result<R> {
        let scope = Scope {
            team: self,
            operations: Slab::with_capacity(16).into(),
            invariant: PhantomData,
        };
        let result = body(&scope)?;
        for (_, operation) in &mut scope.operations.into_inner() {
            operation.wait()?;
        }
        Ok(result)
    }

    /// Hands a call to the rank's table of requests. Returns its key, unless it has succeeded.
    ///
    /// # Safety
    /// What `call` borrows stays valid and untouched until the table has forgotten the key.
    #[inline(always)]
    pub(super) unsafe fn start_collective(&self, call: Call<'_>) -> Result<Option<usize>> {
        let _not_nested = self.calls.enter()?;
        self.heed()?;
        // SAFETY: the caller keeps the buffers. The inner team is on the heap, and `Team::drop`
        // removes what is left of its calls.
        unsafe { self.process().requests.start(self.inner(), &self.calls, call) }
            .map_err(|error| self.trace(error))
    }

    /// Waits for as long as `advance` returns the number of a non-blocking call that is in the way.
    #[inline(never)]
    pub(super) fn wait_behind(&self, advance: impl Fn() -> Option<u32>) -> Result<()> {
        let mut waiting: Option<(u32, Waiter<'_>)> = None;
        while let Some(oldest) = advance() {
            waiting.take_if(|(call, _)| *call != oldest);
            let new = || Waiter::new(self.process(), self.journal(), Subject::Call(oldest));
            let (_, waiter) = waiting.get_or_insert_with(|| (oldest, new()));
            if let Err(error) = waiter.idle() {
                let error = self.inner().fail(error);
                // The calls of a team that has failed all end at their next poll.
                advance();
                return Err(self.trace(error));
            }
        }
        Ok(())
    }
}

impl<'env> Scope<'env> {
    fn add<T>(
        &self,
        operation: Operation<'env>,
        outcome: fn(&Operation<'env>) -> T,
    ) -> Request<'_, 'env, T> {
        Request { scope: self, key: self.operations.borrow_mut().insert(operation), outcome }
    }

    /// Starts a collective. All ranks start the team's collectives in the same order, blocking or
    /// not, and may wait for them in any.
    pub fn start(&self, call: Call<'env>) -> Result<Request<'_, 'env>> {
        // SAFETY: `'env` outlives `Team::scope`, which owns the scope and drops its operations.
        Ok(self.add(unsafe { Operation::collective(self.team, call) }?, |_| ()))
    }

    /// Starts a [send](Team::send).
    pub fn send<T: Pod>(&self, data: &'env [T], to: usize, tag: u32) -> Result<Request<'_, 'env>> {
        // SAFETY: as in `start`.
        Ok(self.add(
            unsafe { Operation::send(self.team, Channel::Main, Span::new(data), to, tag, false) }?,
            |_| (),
        ))
    }

    /// Starts a [receive](Team::receive).
    pub fn receive<T: Pod>(
        &self,
        buffer: &'env mut [T],
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<'_, 'env, Received>> {
        // SAFETY: as in `start`.
        let operation = unsafe {
            Operation::receive(
                self.team,
                Channel::Main,
                SpanMut::new(buffer),
                from.into(),
                tag.into(),
            )
        }?;
        Ok(self.add(operation, Operation::delivered))
    }
}

impl<T> Request<'_, '_, T> {
    /// Advances all of the rank's calls, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.scope.operations.borrow_mut()[self.key].test()
    }

    /// Returns when this rank's part of the call is done.
    pub fn wait(self) -> Result<T> {
        let mut operation = self.scope.operations.borrow_mut().remove(self.key);
        operation.wait().map(|()| (self.outcome)(&operation))
    }
}
