//! MPI's Fortran bindings, built once for each ABI that has any. They convert arguments and call the
//! C library's `PMPI_` functions, and know nothing else of rmpi.
//!
//! The functions themselves are generated from the table. Fortran passes everything by address, so
//! every `unsafe fn` here relies on one promise: its pointers are arguments as MPI demands them.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

mod attributes;
mod callbacks;
mod handles;
mod lengths;
mod numbers;
mod predefined;
mod second_copies;
#[cfg(mpich)]
mod sections;
mod sentinels;
mod text;

type Pointer = *mut std::ffi::c_void;

#[allow(dead_code, clippy::all, clippy::undocumented_unsafe_blocks)]
mod c {
    use std::ffi::c_void;

    include!(concat!(env!("OUT_DIR"), "/imports.rs"));
}

#[allow(non_snake_case, unused_variables, clippy::all)]
mod bindings {
    use std::ptr::null_mut;

    use crate::handles::{Handles, Kind};
    use crate::numbers::{Indices, TextLength, Widened};
    #[cfg(mpich)]
    use crate::sections::{Choice, Use};
    #[cfg(mpich)]
    use crate::sentinels::Detached;
    use crate::text::{InText, OutText, Texts};
    use crate::*;

    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(clippy::upper_case_acronyms)]
enum Intent {
    IN,
    OUT,
    INOUT,
}

unsafe fn read<T>(argument: Pointer) -> T {
    argument.cast::<T>().read()
}

unsafe fn write<T>(argument: Pointer, value: T) {
    argument.cast::<T>().write(value);
}

fn pointer<T>(place: &mut T) -> Pointer {
    std::ptr::from_mut(place).cast()
}

/// `ierror` is optional in `mpi_f08`.
unsafe fn set_error(ierror: Pointer, code: i32) {
    if !ierror.is_null() {
        write(ierror, code);
    }
}
