//! MPI's C interface, written once for all ABIs. It converts arguments and keeps what only C has
//! (handles, attributes, info objects, error handlers); the semantics are `rmpi-core`'s.
//!
//! A call goes from a library's export (`../mpich`, `../standard`, `../open-mpi`) to its generated entry, which
//! converts each argument to the type that the function of the same name under `calls` asks for.
//! So adding a call is writing that function. The `boundary` module lists the types it may ask for.

mod abi;
mod boundary;
mod calls;
mod error_codes;
mod failure;
mod handles;
mod locality;
mod mixing;
mod objects;
mod process;
mod rust;
mod stdio;

pub use abi::{Abi, Constant, Face, Object};
pub use mixing::refuse_mixed_abis;
pub use rust::bridge;

/// The constants of `table/constants.txt`, without their `MPI_`.
pub mod mpi {
    use crate::Constant;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

/// One function for each call of `table/calls.txt`. All are unsafe for one reason: their pointers
/// must be what the MPI standard demands of that call's.
#[allow(unsafe_code, unused, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod entries {
    use std::ffi::c_void;

    use crate::Abi;
    use crate::boundary::{Call, FromC, Owner, Pointer, Value, enter};
    use crate::calls::Form;
    use crate::failure::Failure;
    use crate::handles::{Handle, Kind};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
