//! Communicators as C and Fortran have them.
#![allow(unsafe_code)]

use std::fmt;

use crate::engine::{Comm, Handle};
use crate::{Communicator, Result};

/// An `MPI_Comm` for a [`Communicator`], from [`to_c`](Communicator::to_c).
///
/// Dropping it is `MPI_Comm_free`, which runs the callbacks of attributes and so may be collective.
/// If C has set any, drop it on a thread that C's thread level allows to call MPI.
/// Keep it for as long as the C objects that were made with it.
pub struct CommHandle(Handle);

impl CommHandle {
    /// The `MPI_Comm`. `raw() as _` gives its type in any ABI.
    pub fn raw(&self) -> usize {
        self.0.0
    }

    /// The `INTEGER` that Fortran and `MPI_Comm_f2c` take.
    pub fn fortran(&self) -> i32 {
        self.0.1
    }
}

impl fmt::Debug for CommHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CommHandle({:#x})", self.raw())
    }
}

/// # With C, Fortran and Python
///
/// These need the feature `c`. None of them communicates. Both sides then have the same communicator,
/// with its tags and its order of collectives, so a library should [`duplicate`](Self::duplicate) it.
impl Communicator {
    /// A handle for C. That of the world is `MPI_COMM_WORLD`; any other is new, with no attributes
    /// and the default error handler.
    pub fn to_c(&self) -> Result<CommHandle> {
        self.core().to_c().map(CommHandle)
    }

    /// The communicator of an `MPI_Comm`, given `as usize`, or of mpi4py's `comm.handle`. It stays
    /// usable after `MPI_Comm_free`. A null handle is an error; a freed one is too, or names a later communicator.
    ///
    /// # Safety
    /// `handle` is or was an `MPI_Comm` of this process, which no other thread frees during the call.
    pub unsafe fn from_c(handle: usize) -> Result<Communicator> {
        // SAFETY: the caller's promise.
        unsafe { Comm::from_c(handle) }.map(Communicator::new)
    }

    /// Like [`from_c`](Self::from_c), for Fortran's `INTEGER` or mpi4py's `comm.py2f()`.
    ///
    /// # Safety
    /// No other thread frees the handle during the call.
    pub unsafe fn from_fortran(handle: i32) -> Result<Communicator> {
        // SAFETY: the caller's promise.
        unsafe { Comm::from_fortran(handle) }.map(Communicator::new)
    }
}
