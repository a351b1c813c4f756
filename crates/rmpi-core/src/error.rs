//! The one error type: an MPI error class, and words that name the cause.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

use rmpi_datatype::DatatypeError;
use rmpi_job::JobError;
use rmpi_transport::TransportError;

use crate::Status;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// MPI's error classes: `Truncate` is `MPI_ERR_TRUNCATE`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum ErrorClass {
    Access,
    Amode,
    Arg,
    Assert,
    BadFile,
    Base,
    Buffer,
    Comm,
    Conversion,
    Count,
    Dims,
    Disp,
    DupDatarep,
    Errhandler,
    File,
    FileExists,
    FileInUse,
    Group,
    InStatus,
    Info,
    InfoKey,
    InfoNokey,
    InfoValue,
    Intern,
    Io,
    Keyval,
    Locktype,
    Name,
    NoMem,
    NoSpace,
    NoSuchFile,
    NotSame,
    Op,
    Other,
    Pending,
    Port,
    ProcAborted,
    ProcFailed,
    ProcFailedPending,
    Quota,
    Rank,
    ReadOnly,
    Request,
    Revoked,
    RmaAttach,
    RmaConflict,
    RmaFlavor,
    RmaRange,
    RmaShared,
    RmaSync,
    Root,
    Service,
    Session,
    Size,
    Spawn,
    Tag,
    Topology,
    Truncate,
    Type,
    Unknown,
    UnsupportedDatarep,
    UnsupportedOperation,
    ValueTooLarge,
    Win,
}

/// One word wide, so that results stay cheap on the fast path.
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    class: ErrorClass,
    message: String,
    status: Option<Status>,
    /// The program's own error that this one stands for. It is only ever read.
    wrapped: Option<AssertUnwindSafe<Foreign>>,
}

type Foreign = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    #[cold]
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self::with_status(class, message.into(), None)
    }

    /// Any other error as one of ours, with its words. [`downcast_ref`](Self::downcast_ref) finds it again.
    #[cold]
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::wrapping(ErrorClass::Other, error.into())
    }

    fn wrapping(class: ErrorClass, error: Foreign) -> Self {
        Self(Arc::new(Details {
            class,
            message: error.to_string(),
            status: None,
            wrapped: Some(AssertUnwindSafe(error)),
        }))
    }

    /// The error that this one was made from, by [`other`](Self::other) or by `?` on an `io::Error`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.wrapped.as_ref()?.downcast_ref()
    }

    /// A message of `sent` bytes met a buffer that took only `status.bytes` of them.
    #[cold]
    pub(crate) fn truncated(status: Status, sent: usize) -> Self {
        let (source, tag, bytes) = (status.source, status.tag, status.bytes);
        let message = format!(
            "message truncated: rank {source} sent {sent} bytes with tag {tag}, but the receive \
             buffer holds {bytes}. Give it a larger buffer, or probe for the size first"
        );
        Self::with_status(ErrorClass::Truncate, message, Some(status))
    }

    #[doc(hidden)]
    #[cold]
    pub fn with_status(class: ErrorClass, message: String, status: Option<Status>) -> Self {
        Self(Arc::new(Details {
            class,
            message,
            status,
            wrapped: None,
        }))
    }

    pub fn class(&self) -> ErrorClass {
        self.0.class
    }

    /// What a truncated receive did receive.
    pub fn status(&self) -> Option<Status> {
        self.0.status
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.message)
    }
}

// `main` and `unwrap` show an error through `Debug`, so that is a sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({:?})", self.0.message, self.0.class)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.wrapped.as_ref()?.source()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::wrapping(ErrorClass::Io, error.into())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = (error.downcast_ref()).map_or(io::ErrorKind::Other, io::Error::kind);
        io::Error::new(kind, error)
    }
}

impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        Self::new(ErrorClass::Other, error.to_string())
    }
}

impl From<TransportError> for Error {
    fn from(error: TransportError) -> Self {
        Self::new(ErrorClass::Other, error.0)
    }
}

impl From<DatatypeError> for Error {
    fn from(error: DatatypeError) -> Self {
        Self::new(ErrorClass::Type, error.to_string())
    }
}
