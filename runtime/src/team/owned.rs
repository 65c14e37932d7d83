//! Non-blocking collectives that own their buffers, and so are tied to no scope and no thread.
#![allow(unsafe_code)]

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Poll;

use scoll::Call;

use super::Team;
use crate::health::{Journal, Subject};
use crate::process::Process;
use crate::wait::{Polling, Waiter};
use crate::{Error, Result};

/// A collective in flight that owns its buffers, from [`Team::start_owned`]. It can be stored
/// anywhere, and tested or waited for on any thread.
///
/// If it is dropped or forgotten, the call goes on and nobody learns its result. After a drop the
/// buffers are freed once it has ended.
#[must_use = "wait for it, to get the buffers back and to learn whether it succeeded"]
pub struct OwnedRequest<B: Send + 'static> {
    process: Arc<Process>,
    journal: Arc<Journal>,
    /// The call's number on its team.
    sequence: u32,
    polling: Polling,
    state: State,
    /// Only `wait` and `drop` take them.
    buffers: Option<Lent<B>>,
}

enum State {
    /// Its key among the rank's requests.
    Running(usize),
    Ended(Result<()>),
}

/// The error of an [`OwnedRequest`], with the buffers that it owned. `?` turns it into the error.
#[non_exhaustive]
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// The buffers. If the call had started, any part of its output may have been written.
    pub buffers: B,
}

/// A box that may be moved while a call points into it.
struct Lent<B>(NonNull<B>);

// SAFETY: it owns its value, as a box does.
unsafe impl<B: Send> Send for Lent<B> {}

impl<B> Lent<B> {
    /// # Safety
    /// No call uses the value any more.
    unsafe fn into_inner(self) -> B {
        // SAFETY: it came from a box, which `drop` will not free.
        *unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl<B> Drop for Lent<B> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and its owners keep it until the call has ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Team {
    /// Starts a collective on buffers that it takes over. `describe` makes the call out of them.
    /// Like every non-blocking call, it advances whenever the rank waits or tests.
    ///
    /// The request may outlive the team. Dropping the team first waits for its owned calls.
    ///
    /// ```
    /// # use scoll_runtime::{Call, Sum};
    /// # scoll_runtime::threads(3, |world| {
    /// let request = world.start_owned(vec![1; 8], |buffer| Call::allreduce(buffer, Sum))?;
    /// let sums = std::thread::spawn(move || request.wait()).join().unwrap()?;
    /// assert_eq!(sums, [3; 8]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn start_owned<B: Send + 'static>(
        &self,
        buffers: B,
        describe: impl for<'b> FnOnce(&'b mut B) -> Call<'b>,
    ) -> Result<OwnedRequest<B>, Failed<B>> {
        let buffers = Lent(NonNull::from(Box::leak(Box::new(buffers))));
        // SAFETY: the call borrows only the box, which holds no borrows. That is reached or freed
        // only after the call has ended, and never if the request is leaked.
        let started = unsafe { self.start_collective(describe(&mut *buffers.0.as_ptr())) };
        let (process, sequence) = (self.process().clone(), self.journal().latest());
        let state = match started {
            Ok(Some(key)) => {
                process.requests.outlive_team(key, &self.calls, sequence);
                State::Running(key)
            }
            Ok(None) => State::Ended(Ok(())),
            // SAFETY: the call did not start.
            Err(error) => return Err(Failed { error, buffers: unsafe { buffers.into_inner() } }),
        };
        let (journal, polling) = (self.parts().journal.clone(), Polling::new());
        Ok(OwnedRequest { process, journal, sequence, polling, state, buffers: Some(buffers) })
    }

    /// Waits for the team's owned calls, whose requests are told of any error.
    pub(super) fn finish_owned(&self) {
        _ = self.wait_behind(|| self.process().requests.advance_owned(&self.calls));
    }
}

impl<B: Send + 'static> OwnedRequest<B> {
    /// Advances all of the rank's calls, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&mut self) -> bool {
        if !self.poll() {
            let idled = self.polling.idle(&self.process, &self.journal, self.subject());
            idled.unwrap_or_else(|error| self.stop(error));
        }
        matches!(self.state, State::Ended(_))
    }

    /// Returns the buffers when this rank's part of the call is done.
    pub fn wait(mut self) -> Result<B, Failed<B>> {
        let (process, journal) = (self.process.clone(), self.journal.clone());
        let mut waiter = Waiter::new(&process, &journal, self.subject());
        while !self.poll() {
            waiter.idle().unwrap_or_else(|error| self.stop(error));
        }
        let buffers = self.buffers.take().expect("only this and `drop` take the buffers");
        // SAFETY: the call has ended.
        let buffers = unsafe { buffers.into_inner() };
        match &self.state {
            State::Ended(Err(error)) => Err(Failed { error: error.clone(), buffers }),
            _ => Ok(buffers),
        }
    }

    fn subject(&self) -> Subject<'static> {
        Subject::Call(self.sequence)
    }

    /// Says whether the call has ended.
    fn poll(&mut self) -> bool {
        if let State::Running(key) = self.state {
            match self.process.requests.poll(key) {
                Poll::Ready(Ok(())) => self.state = State::Ended(Ok(())),
                Poll::Ready(Err(error)) => self.stop(error),
                Poll::Pending => return false,
            }
        }
        true
    }

    /// Ends the call, and fails its team if it was unfinished.
    #[cold]
    fn stop(&mut self, error: scoll::Error) {
        let State::Running(key) = self.state else { return };
        // The key is spent from here on, even if finding the cause should panic.
        let ended = self.process.requests.stop(key, error);
        self.state = State::Ended(ended.map_err(Error::from));
        if let Err(error) = ended {
            let cause = self.process.endpoint.health().trace_failure(&self.journal, error);
            self.state = State::Ended(Err(cause));
        }
    }
}

impl<B: Send + 'static> Drop for OwnedRequest<B> {
    fn drop(&mut self) {
        if let State::Running(key) = self.state {
            self.process.requests.detach(key, Box::new(self.buffers.take()));
        }
    }
}

impl<B: Send + 'static> fmt::Debug for OwnedRequest<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnedRequest").field("call", &self.sequence).finish_non_exhaustive()
    }
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failed<B> {}

static_assertions::assert_impl_all!(OwnedRequest<Vec<u8>>: Send);
