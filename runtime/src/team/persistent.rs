//! Collectives that own their buffers and can be started again and again.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use scoll::Call;

use super::Team;
use super::operation::Operation;
use crate::Result;

/// A collective with its buffers, from [`Team::persistent`]. Dropping it in flight cancels the
/// call, which fails the team.
pub struct Persistent<'t, B> {
    team: &'t Team,
    /// A leaked box, so that it neither moves nor goes if this is forgotten.
    buffers: NonNull<B>,
    describe: for<'b> fn(&'b mut B) -> Call<'b>,
    operation: Option<Operation<'t>>,
}

/// One run of a [`Persistent`] call, which keeps its buffers borrowed.
#[must_use = "wait for it, to learn whether it succeeded"]
pub struct InFlight<'p, 't, B>(&'p mut Persistent<'t, B>);

impl Team {
    /// Prepares a call on buffers that it owns. `describe` makes the call out of them; counts,
    /// roots and user ops can be among them too. It does not communicate, and each start is a call
    /// on the team like any other.
    ///
    /// ```
    /// # use scoll_runtime::{Call, Sum};
    /// # scoll_runtime::threads(3, |world| {
    /// let mut total = world.persistent(vec![0; 8], |buffer| Call::allreduce(buffer, Sum))?;
    /// for step in 0..4 {
    ///     total.buffers()?.fill(step);
    ///     let in_flight = total.start()?;
    ///     assert_eq!(*in_flight.wait()?, [3 * step; 8]);
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn persistent<B: 'static>(
        &self,
        mut buffers: B,
        describe: for<'b> fn(&'b mut B) -> Call<'b>,
    ) -> Result<Persistent<'_, B>> {
        self.inner().check(describe(&mut buffers))?;
        let buffers = NonNull::from(Box::leak(Box::new(buffers)));
        Ok(Persistent { team: self, buffers, describe, operation: None })
    }
}

impl<'t, B> Persistent<'t, B> {
    /// The buffers. If a run is still in flight, this first waits for it.
    pub fn buffers(&mut self) -> Result<&mut B> {
        if let Some(mut operation) = self.operation.take() {
            operation.wait()?;
        }
        // SAFETY: the box is this value's own, and no call is using it.
        Ok(unsafe { self.buffers.as_mut() })
    }

    /// Starts a run.
    pub fn start(&mut self) -> Result<InFlight<'_, 't, B>> {
        let (team, describe) = (self.team, self.describe);
        // SAFETY: the call borrows only the box, which holds no borrows. It is reached or freed
        // only after the operation has been dropped, and never if that is leaked.
        self.operation = Some(unsafe { Operation::collective(team, describe(self.buffers()?)) }?);
        Ok(InFlight(self))
    }
}

impl<B> Drop for Persistent<'_, B> {
    fn drop(&mut self) {
        self.operation = None;
        // SAFETY: it came from a box, and no call is using it.
        drop(unsafe { Box::from_raw(self.buffers.as_ptr()) });
    }
}

impl<'p, B> InFlight<'p, '_, B> {
    /// Advances all of the rank's calls, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&mut self) -> bool {
        self.0.operation.as_mut().is_none_or(Operation::test)
    }

    /// Returns the buffers when this rank's part of the call is done.
    pub fn wait(self) -> Result<&'p mut B> {
        self.0.buffers()
    }
}
