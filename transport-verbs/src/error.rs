//! What can go wrong, and what to do about it.

use std::{fmt, io};

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The machine has no RDMA device that this process can use.
#[derive(Debug)]
pub struct NoDevice(pub(crate) Option<io::Error>);

/// A failure. A connection that has given one is of no further use.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Error {
    /// There is no device at all.
    NoDevice(NoDevice),
    /// No port or address is as wanted, or the two ends do not fit. The text says what there is.
    Unsuitable(String),
    /// `bytes` more could not be locked in memory, under a `limit` in bytes.
    Memlock { bytes: usize, limit: u64 },
    /// The library or the kernel refused the call `verb`.
    Refused { verb: &'static str, cause: io::Error },
    /// The device could not complete a request, for the reason `status`.
    Completion { status: String },
}

impl Error {
    /// For a verb that returns 0 or the number of an error.
    pub(crate) fn check(verb: &'static str, code: i32) -> Result<()> {
        let cause = || {
            if code > 0 { io::Error::from_raw_os_error(code) } else { io::Error::last_os_error() }
        };
        if code == 0 { Ok(()) } else { Err(Self::Refused { verb, cause: cause() }) }
    }

    /// For a verb that has failed to lock `bytes`, and has set `errno`.
    pub(crate) fn locking(verb: &'static str, bytes: usize) -> Self {
        let cause = io::Error::last_os_error();
        match rustix::process::getrlimit(rustix::process::Resource::Memlock).current {
            Some(limit)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::OutOfMemory | io::ErrorKind::PermissionDenied
                ) =>
            {
                Self::Memlock { bytes, limit }
            }
            _ => Self::Refused { verb, cause },
        }
    }
}

impl fmt::Display for NoDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no RDMA device was found")?;
        if let Some(cause) = &self.0 {
            write!(f, " ({cause})")?;
        }
        f.write_str(
            ": load the adapter's driver and ib_uverbs, and install its libibverbs provider",
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDevice(error) => error.fmt(f),
            Self::Unsuitable(text) => f.write_str(text),
            Self::Memlock { bytes, limit } => write!(
                f,
                "RDMA needs {bytes} more bytes locked in memory, but the memlock limit is {limit}: raise it \
                 with `ulimit -l unlimited`, in /etc/security/limits.conf, or with LimitMEMLOCK for a service"
            ),
            Self::Refused { verb, cause } => write!(f, "{verb} failed: {cause}"),
            Self::Completion { status } => write!(f, "the RDMA device reports: {status}"),
        }
    }
}

impl std::error::Error for NoDevice {}
impl std::error::Error for Error {}
