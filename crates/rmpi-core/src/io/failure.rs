//! The system's file errors as MPI's classes.

use std::io;
use std::path::Path;

use rustix::io::Errno;

use crate::{Error, ErrorClass};

/// `action` completes "cannot ...".
#[cold]
pub(super) fn describe(action: &str, path: &Path, error: impl Into<io::Error>) -> Error {
    let error = error.into();
    let (class, cure) = match Errno::from_io_error(&error) {
        Some(Errno::NOENT) => (
            ErrorClass::NoSuchFile,
            ". The path must exist on every host that uses it",
        ),
        Some(Errno::EXIST) => (
            ErrorClass::FileExists,
            ". Remove it, or do not open it exclusively",
        ),
        Some(Errno::ACCESS | Errno::PERM) => (
            ErrorClass::Access,
            ". Check its permissions and its folder's",
        ),
        Some(Errno::NOSPC) => (
            ErrorClass::NoSpace,
            ". Free some space; what was written before is intact",
        ),
        Some(Errno::DQUOT) => (
            ErrorClass::Quota,
            ". Free some space; what was written before is intact",
        ),
        Some(Errno::ROFS) => (ErrorClass::ReadOnly, ""),
        Some(Errno::BUSY | Errno::TXTBSY) => (ErrorClass::FileInUse, ""),
        Some(Errno::NAMETOOLONG | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => {
            (ErrorClass::BadFile, "")
        }
        _ => (ErrorClass::Io, ""),
    };
    Error::new(
        class,
        format!("cannot {action} {}: {error}{cure}", path.display()),
    )
}
