//! How an operation ended.

use scoll_runtime::Received;
use scoll_runtime::raw::Outcome;

use crate::Result;

/// What an operation reports in its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Nothing, as for a send, a collective or an inactive request.
    Empty,
    /// A receive or a probe named `MPI_PROC_NULL`.
    NoProcess,
    /// A receive was cancelled before a message matched it.
    Cancelled,
    /// The message that a receive got, cut to its room, or that a probe found.
    Received(Received),
}

/// A status with a result, since an operation that fails may have a status too.
pub type Completion = (Status, Result);

#[inline(always)]
pub(crate) fn completion((outcome, result): (Outcome, scoll_runtime::Result<()>)) -> Completion {
    let status = match outcome {
        Outcome::Nothing => Status::Empty,
        Outcome::Received(received) => Status::Received(received),
        Outcome::Withdrawn => Status::Cancelled,
    };
    (status, result.map_err(Into::into))
}
