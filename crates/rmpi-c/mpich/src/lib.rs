//! `libmpi.so.12`: the functions of `rmpi-c`, exported with the types of the MPICH ABI, and the
//! variables that MPICH's header and its Fortran library refer to.
#![allow(unsafe_code)]

use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::{AtomicI32, AtomicPtr};

use rmpi_c::{Abi, Constant, mpi};

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// A C pointer variable, which MPICH's Fortran library may assign.
type Variable = AtomicPtr<AtomicI32>;
type FortranStatus = [AtomicI32; 5];

const fn sentinel(constant: Constant) -> Variable {
    AtomicPtr::new(without_provenance_mut(
        constant.value_in(Abi::Standard) as usize
    ))
}

// These sentinels are variables here, and constants in the standard ABI. They get the same values.
#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: Variable = sentinel(mpi::UNWEIGHTED);
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: Variable = sentinel(mpi::WEIGHTS_EMPTY);
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: Variable = sentinel(mpi::T_PVAR_ALL_HANDLES);

#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: Variable = AtomicPtr::new(null_mut());
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: Variable = AtomicPtr::new(null_mut());

#[unsafe(no_mangle)]
static MPIR_F08_MPI_STATUS_IGNORE_OBJ: FortranStatus = [const { AtomicI32::new(0) }; 5];
#[unsafe(no_mangle)]
static MPIR_F08_MPI_STATUSES_IGNORE_OBJ: FortranStatus = [const { AtomicI32::new(0) }; 5];
#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: Variable =
    AtomicPtr::new(MPIR_F08_MPI_STATUS_IGNORE_OBJ.as_ptr().cast_mut());
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: Variable =
    AtomicPtr::new(MPIR_F08_MPI_STATUSES_IGNORE_OBJ.as_ptr().cast_mut());

#[unsafe(export_name = "MPIR_fortran_true")]
static FORTRAN_TRUE: AtomicI32 = AtomicI32::new(1);
#[unsafe(export_name = "MPIR_fortran_false")]
static FORTRAN_FALSE: AtomicI32 = AtomicI32::new(0);
