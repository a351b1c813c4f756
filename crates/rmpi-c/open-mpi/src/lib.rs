//! `libmpi.so.40`: the functions of `rmpi-c`, exported with the types of Open MPI's ABI, and what
//! else Open MPI's headers declare. Functions that only Fortran names, such as `mpi_comm_dup_fn_`,
//! are in `libmpi_mpifh.so.40`.
#![allow(unsafe_code, non_upper_case_globals)]

mod cxx;

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicI32, AtomicPtr};

use rmpi_c::{Abi, entries, mpi};
use rustix::thread::{CpuSet, sched_getaffinity};

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

const STATUS: usize = mpi::F_STATUS_SIZE.value_in(Abi::OpenMpi) as usize;

/// Fortran's sentinels are common blocks, of which only the address matters.
macro_rules! common_blocks {
    ($type:ty = $zero:expr; $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        static $name: $type = $zero;
    )*};
}
common_blocks!(AtomicI32 = AtomicI32::new(0);
    mpi_fortran_bottom_ mpi_fortran_in_place_ mpi_fortran_errcodes_ignore_
    mpi_fortran_unweighted_ mpi_fortran_weights_empty_);
common_blocks!(std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(0);
    mpi_fortran_argv_null_ mpi_fortran_argvs_null_);
common_blocks!([AtomicI32; STATUS] = [const { AtomicI32::new(0) }; STATUS];
    mpi_fortran_status_ignore_ mpi_fortran_statuses_ignore_);

macro_rules! pointers {
    ($block:ident: $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        static $name: AtomicPtr<AtomicI32> = AtomicPtr::new($block.as_ptr().cast_mut());
    )*};
}
pointers!(mpi_fortran_status_ignore_: MPI_F_STATUS_IGNORE MPI_F08_STATUS_IGNORE);
pointers!(mpi_fortran_statuses_ignore_: MPI_F_STATUSES_IGNORE MPI_F08_STATUSES_IGNORE);

type Pointer = *mut c_void;

/// The predefined functions that copy and delete attributes.
macro_rules! attribute_functions {
    ($($dup:ident $null_copy:ident $null_delete:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $dup(
            object: i64, key: i32, state: Pointer, value: Pointer, copy: Pointer, flag: Pointer,
        ) -> i32 {
            // SAFETY: the caller passes what the MPI standard demands.
            unsafe { entries::mpir_dup_fn(object, key.into(), state, value, copy, flag) }
        }

        #[unsafe(no_mangle)]
        extern "C" fn $null_copy(_: i64, _: i32, _: Pointer, _: Pointer, _: Pointer, flag: &mut i32) -> i32 {
            *flag = 0;
            0
        }

        #[unsafe(no_mangle)]
        extern "C" fn $null_delete(_: i64, _: i32, _: Pointer, _: Pointer) -> i32 {
            0
        }
    )*};
}
attribute_functions! {
    OMPI_C_MPI_DUP_FN OMPI_C_MPI_NULL_COPY_FN OMPI_C_MPI_NULL_DELETE_FN;
    OMPI_C_MPI_COMM_DUP_FN OMPI_C_MPI_COMM_NULL_COPY_FN OMPI_C_MPI_COMM_NULL_DELETE_FN;
    OMPI_C_MPI_TYPE_DUP_FN OMPI_C_MPI_TYPE_NULL_COPY_FN OMPI_C_MPI_TYPE_NULL_DELETE_FN;
    OMPI_C_MPI_WIN_DUP_FN OMPI_C_MPI_WIN_NULL_COPY_FN OMPI_C_MPI_WIN_NULL_DELETE_FN;
}

/// MPI's few functions with a result, as Fortran subroutines under each mangling.
macro_rules! subroutines {
    ($($($name:ident)* = $parameters:tt $body:block)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name $parameters $body
    )*)*};
}
subroutines! {
    MPI_AINT_ADD_F90 mpi_aint_add_f90 mpi_aint_add_f90_ mpi_aint_add_f90__ =
        (base: &i64, offset: &i64, sum: &mut i64) { *sum = base.wrapping_add(*offset) }
    MPI_AINT_DIFF_F90 mpi_aint_diff_f90 mpi_aint_diff_f90_ mpi_aint_diff_f90__ =
        (to: &i64, from: &i64, offset: &mut i64) { *offset = to.wrapping_sub(*from) }
    MPI_WTICK_F90 mpi_wtick_f90 mpi_wtick_f90_ mpi_wtick_f90__ =
        // SAFETY: it takes no pointer.
        (seconds: &mut f64) { *seconds = unsafe { entries::mpi_wtick() } }
    MPI_WTIME_F90 mpi_wtime_f90 mpi_wtime_f90_ mpi_wtime_f90__ =
        // SAFETY: it takes no pointer.
        (seconds: &mut f64) { *seconds = unsafe { entries::mpi_wtime() } }
    // Only its address is used.
    mpi_conversion_fn_null_f = () {}
}

type AffinityText = [c_char; 1024];

/// Describes the binding in words that no program parses: the launcher's, the present one, and what exists.
#[unsafe(no_mangle)]
extern "C" fn OMPI_Affinity_str(
    _format: i32,
    by_launcher: &mut AffinityText,
    present: &mut AffinityText,
    existing: &mut AffinityText,
) -> i32 {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let cpus = Vec::from_iter(cpus.map(|cpu| cpu.to_string())).join(",");
    for (place, text) in [
        (by_launcher, "see rmpirun --report-bindings"),
        (present, &format!("CPUs {cpus}")),
        (existing, "see lscpu"),
    ] {
        place.fill(0);
        let room = place.len() - 1;
        for (place, byte) in place[..room].iter_mut().zip(text.bytes()) {
            *place = byte as c_char;
        }
    }
    0
}
