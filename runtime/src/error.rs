//! The runtime's errors.

use std::fmt;
use std::io::Write;

/// The result of a call to the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. `Debug` shows the message too, so that returning it from `main` reads well.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A call failed. [`scoll::Error`] says whether its team is still usable.
    Call(scoll::Error),
    /// A setting or a tuning file is wrong, or differs between ranks.
    Setting(String),
    /// The rank could not join its job.
    Start(String),
    /// A rank cannot be reached, or the link to it has failed.
    Network(String),
    /// Ranks wait for each other in a circle, which the text describes.
    Deadlock(String),
    /// A call on the symmetric heap or on an active set was refused, or its PEs disagreed.
    Symmetric(String),
}

impl From<scoll::Error> for Error {
    fn from(error: scoll::Error) -> Self {
        Self::Call(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(f),
            Self::Setting(message)
            | Self::Network(message)
            | Self::Deadlock(message)
            | Self::Symmetric(message) => f.write_str(message),
            Self::Start(message) => write!(f, "cannot start: {message}"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Tells the user of something that is no call's error, in one piece.
pub(crate) fn warn(line: fmt::Arguments<'_>) {
    _ = std::io::stderr().write_all(format!("scoll: {line}\n").as_bytes());
}

/// Says what start-up was doing when the system refused.
pub(crate) trait While<T> {
    fn during(self, doing: &str) -> Result<T>;
}

impl<T, E: fmt::Display> While<T> for Result<T, E> {
    fn during(self, doing: &str) -> Result<T> {
        self.map_err(|cause| Error::Start(format!("{doing}: {cause}")))
    }
}
