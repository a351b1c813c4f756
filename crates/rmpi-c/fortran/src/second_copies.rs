//! Sentinels where Fortran is in modules that are opened apart, as Python's extensions are.
//!
//! Each module defines the common blocks itself, and we are bound to those of the first. So that
//! later ones do not each use their own, this library makes itself global. They are then bound to the
//! libraries' definitions, and we accept those as well.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use crate::Pointer;

/// The variables that hold sentinels, under gfortran's and flang's names, and their bytes.
#[cfg(mpich)]
const VARIABLES: &[(&CStr, usize)] = &[
    (c"mpipriv1_", 28),
    (c"mpipriv2_", 24),
    (c"mpiprivc_", 2),
    (c"mpifcmb5_", 1),
    (c"mpifcmb9_", 1),
    (c"mpifcmba_", 1),
    (c"MPIR_F08_MPI_STATUS_IGNORE_OBJ", 1),
    (c"MPIR_F08_MPI_STATUSES_IGNORE_OBJ", 1),
];
#[cfg(not(mpich))]
const VARIABLES: &[(&CStr, usize)] = &[
    (c"mpi_fortran_bottom_", 1),
    (c"mpi_fortran_in_place_", 1),
    (c"mpi_fortran_status_ignore_", 1),
    (c"mpi_fortran_statuses_ignore_", 1),
    (c"mpi_fortran_errcodes_ignore_", 1),
    (c"mpi_fortran_argvs_null_", 1),
    (c"mpi_fortran_argv_null_", 1),
    (c"mpi_fortran_unweighted_", 1),
    (c"mpi_fortran_weights_empty_", 1),
];

struct Copies {
    first: usize,
    second: usize,
    bytes: usize,
}

static COPIES: OnceLock<Vec<Copies>> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: unsafe extern "C" fn() = find_copies;

unsafe extern "C" fn find_copies() {
    let mut own = MaybeUninit::<libc::Dl_info>::uninit();
    if libc::dladdr(find_copies as Pointer, own.as_mut_ptr()) == 0 {
        return;
    }
    let open = |scope| {
        libc::dlopen(
            own.assume_init().dli_fname,
            libc::RTLD_LAZY | libc::RTLD_NOLOAD | scope,
        )
    };
    let (ours, program) = (
        open(libc::RTLD_LOCAL),
        libc::dlopen(std::ptr::null(), libc::RTLD_LAZY),
    );
    let copies = VARIABLES.iter().filter_map(|&(name, bytes)| {
        let find = |scope| libc::dlsym(scope, name.as_ptr()).expose_provenance();
        // Every module shares what is global already.
        (find(program) == 0).then(|| Copies {
            first: find(libc::RTLD_DEFAULT),
            second: find(ours),
            bytes,
        })
    });
    let copies = Vec::from_iter(copies);
    if !copies.is_empty() {
        COPIES.get_or_init(|| copies);
        open(libc::RTLD_GLOBAL);
    }
}

/// An argument, or if it is in the second copy of a variable, that place in the first.
#[inline]
pub fn in_first_copy(argument: Pointer) -> Pointer {
    let in_first = |it: &Copies| {
        let offset = argument.addr().wrapping_sub(it.second);
        (offset < it.bytes).then(|| std::ptr::with_exposed_provenance_mut(it.first + offset))
    };
    let found = COPIES.get().and_then(|all| all.iter().find_map(in_first));
    found.unwrap_or(argument)
}
