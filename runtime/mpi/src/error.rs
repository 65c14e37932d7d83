//! Errors, sorted into the standard's classes.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use scoll_core_types::Error as CallError;

/// An [`Error`] of a [`Class`], with a message. It captures by value, which keeps the variables of
/// a call that does not fail in registers.
macro_rules! fail {
    ($class:ident, $($message:tt)*) => {
        $crate::Error::make(move || ($crate::Class::$class, format!($($message)*)))
    };
}

macro_rules! ensure {
    ($condition:expr, $($failure:tt)*) => {
        if !$condition {
            return Err(fail!($($failure)*));
        }
    };
}

/// The result of a call to this crate.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// The standard's error classes that this crate gives. `Buffer` is `MPI_ERR_BUFFER`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the standard defines them")]
pub enum Class {
    Arg,
    Buffer,
    Comm,
    Count,
    Dims,
    Group,
    InfoNoKey,
    NoMem,
    NotSame,
    Op,
    Other,
    ProcAborted,
    Rank,
    Request,
    Root,
    Tag,
    Topology,
    Truncate,
    Type,
    ValueTooLarge,
    /// A code in the binding's own numbering, such as one that a callback returned.
    Code(i32),
}

/// A failed call. It is one word, so that results stay in registers.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    class: Class,
    message: String,
    object: Option<Arc<dyn Any + Send + Sync>>,
}

impl Error {
    /// An error with the class and message that `describe` gives, which runs out of line.
    #[cold]
    #[inline(never)]
    pub fn make(describe: impl FnOnce() -> (Class, String)) -> Self {
        let (class, message) = describe();
        Self(Box::new(Details { class, message, object: None }))
    }

    /// Its class.
    pub fn class(&self) -> Class {
        self.0.class
    }

    /// This error, moved to another class.
    #[must_use]
    pub fn with_class(mut self, class: Class) -> Self {
        self.0.class = class;
        self
    }

    /// Names the binding's object whose error handler is to get this error.
    #[must_use]
    pub fn on(mut self, object: Arc<dyn Any + Send + Sync>) -> Self {
        self.0.object = Some(object);
        self
    }

    /// The object that [`on`](Self::on) named, if it is a `T`.
    pub fn into_object<T: Any + Send + Sync>(self) -> Option<Arc<T>> {
        self.0.object?.downcast().ok()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.class)
    }
}

impl std::error::Error for Error {}

impl From<scoll_runtime::Error> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: scoll_runtime::Error) -> Self {
        let class = match &error {
            scoll_runtime::Error::Call(error) => match error {
                CallError::RootOutOfRange { .. } => Class::Root,
                CallError::RankOutOfRange { .. } => Class::Rank,
                CallError::UnsupportedOp { .. } => Class::Op,
                CallError::Length { .. } => Class::Count,
                CallError::Overlap => Class::Buffer,
                CallError::Invalid(_) => Class::Arg,
                CallError::Truncated { .. } => Class::Truncate,
                CallError::Mismatch { .. } => Class::NotSame,
                CallError::PeerLost { .. } => Class::ProcAborted,
                _ => Class::Other,
            },
            _ => Class::Other,
        };
        Self::make(|| (class, error.to_string()))
    }
}

impl From<CallError> for Error {
    #[cold]
    fn from(error: CallError) -> Self {
        scoll_runtime::Error::Call(error).into()
    }
}
