//! What a request waits for, unless that is one send or one receive.

use std::task::Poll;

use scoll_runtime::raw::{Operation, SharedTeam, Transfer};

use crate::collective::Epilogue;
use crate::transfers::Transfers;
use crate::{Completion, Result, Status};

pub(super) enum Job<'c> {
    Collective(Operation<'c>, Epilogue<'c>),
    /// The status is the one given, or else that of the last transfer.
    Transfers(Transfers<'c>, Option<Status>),
    /// It is complete when the function says so, which is then not called again.
    Task(Box<dyn FnMut() -> Poll<Result> + 'c>),
    Ended(Completion),
}

impl Job<'_> {
    pub(super) fn is_pending(&mut self) -> bool {
        let polled = match self {
            Self::Collective(operation, epilogue) => operation.poll().map(|it| epilogue.apply(it)),
            Self::Transfers(transfers, _) => return transfers.awaited().is_some(),
            Self::Task(task) => task(),
            Self::Ended(_) => return false,
        };
        polled.map(|result| *self = Self::Ended((Status::Empty, result))).is_pending()
    }

    /// The transfer that it is waiting for, if any.
    pub(super) fn awaited(&mut self) -> Option<Transfer> {
        if let Self::Transfers(transfers, _) = self { transfers.awaited() } else { None }
    }

    /// See [`Request::test`](super::Request::test).
    pub(super) fn test(&mut self, team: &SharedTeam) -> bool {
        if let Self::Collective(operation, _) = self {
            return operation.test() && !self.is_pending();
        }
        if !self.is_pending() {
            team.advance();
        } else if let Some(transfer) = self.awaited() {
            // A test also succeeds for a transfer that is not done and never can be.
            if team.test(transfer) && !team.is_done(transfer) {
                return true;
            }
        } else if let Err(error) = team.progress() {
            *self = Self::Ended((Status::Empty, Err(error.into())));
        }
        !self.is_pending()
    }

    pub(super) fn wait(&mut self, team: &SharedTeam) -> Completion {
        match self {
            Self::Collective(operation, epilogue) => {
                (Status::Empty, epilogue.apply(operation.wait()))
            }
            Self::Transfers(transfers, status) => {
                let (last, result) = transfers.finish();
                (status.unwrap_or(last), result)
            }
            Self::Task(_) => match team.wait_until(|| !self.is_pending()) {
                Ok(()) => self.wait(team),
                Err(error) => (Status::Empty, Err(error.into())),
            },
            Self::Ended(completion) => completion.clone(),
        }
    }
}
