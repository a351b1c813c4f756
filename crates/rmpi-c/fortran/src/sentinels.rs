//! Constants such as `MPI_IN_PLACE`, which in Fortran are variables that we know by their addresses.

use crate::{Pointer, c, second_copies};

#[derive(Clone, Copy)]
enum Sentinel {
    Bottom,
    InPlace,
    Status,
    Statuses,
    ErrorCodes,
    Arguments,
    ArgumentLists,
    Unweighted,
    NoWeights,
}

/// The common blocks of MPICH's and Intel's `mpif.h`, and so of ours.
#[cfg(mpich)]
#[allow(non_upper_case_globals)]
mod blocks {
    use super::{Pointer, Sentinel};

    /// Defines each block under the names that compilers give it, and a function for their addresses.
    macro_rules! blocks {
        ($($function:ident: $bytes:literal, $($symbol:ident)*;)*) => {$(
            $(
                #[unsafe(no_mangle)]
                static mut $symbol: [u8; $bytes] = [0; $bytes];
            )*
            #[inline]
            pub fn $function() -> [Pointer; 3] {
                [$((&raw mut $symbol).cast()),*]
            }
        )*};
    }

    blocks! {
        first: 28, mpipriv1_ mpipriv1 MPIPRIV1;
        second: 24, mpipriv2_ mpipriv2 MPIPRIV2;
        characters: 2, mpiprivc_ mpiprivc MPIPRIVC;
        unweighted: 4, mpifcmb5_ mpifcmb5 MPIFCMB5;
        no_weights: 4, mpifcmb9_ mpifcmb9 MPIFCMB9;
        automatic: 4, mpifcmba_ mpifcmba MPIFCMBA;
    }

    #[inline]
    pub(super) fn addresses(sentinel: Sentinel) -> [Pointer; 3] {
        let (blocks, offset) = match sentinel {
            Sentinel::Bottom => (first(), 0),
            Sentinel::InPlace => (first(), 4),
            Sentinel::Status => (first(), 8),
            Sentinel::Statuses => (second(), 0),
            Sentinel::ErrorCodes => (second(), 20),
            Sentinel::ArgumentLists => (characters(), 0),
            Sentinel::Arguments => (characters(), 1),
            Sentinel::Unweighted => (unweighted(), 0),
            Sentinel::NoWeights => (no_weights(), 0),
        };
        blocks.map(|block| block.wrapping_byte_add(offset))
    }

    unsafe extern "C" {
        static mut MPI_F_STATUS_IGNORE: Pointer;
        static mut MPI_F_STATUSES_IGNORE: Pointer;
        static mut MPIR_F08_MPI_STATUS_IGNORE_OBJ: u8;
        static mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ: u8;
    }

    #[inline]
    pub fn is_f08_status(status: Pointer) -> bool {
        status.cast() == &raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ
            || status.cast() == &raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ
    }

    #[used]
    #[unsafe(link_section = ".init_array")]
    static AT_LOAD: extern "C" fn() = tell_c;

    extern "C" fn tell_c() {
        // SAFETY: no Fortran has run yet, so C has no status of Fortran's to compare with these.
        unsafe {
            MPI_F_STATUS_IGNORE = addresses(Sentinel::Status)[0];
            MPI_F_STATUSES_IGNORE = addresses(Sentinel::Statuses)[0];
        }
    }
}

/// Open MPI has a block for each, which its C library defines.
#[cfg(not(mpich))]
mod blocks {
    use super::{Pointer, Sentinel};

    macro_rules! address {
        ($symbol:ident) => {{
            unsafe extern "C" {
                static mut $symbol: u8;
            }
            [(&raw mut $symbol).cast()]
        }};
    }

    #[inline]
    pub(super) fn addresses(sentinel: Sentinel) -> [Pointer; 1] {
        match sentinel {
            Sentinel::Bottom => address!(mpi_fortran_bottom_),
            Sentinel::InPlace => address!(mpi_fortran_in_place_),
            Sentinel::Status => address!(mpi_fortran_status_ignore_),
            Sentinel::Statuses => address!(mpi_fortran_statuses_ignore_),
            Sentinel::ErrorCodes => address!(mpi_fortran_errcodes_ignore_),
            Sentinel::ArgumentLists => address!(mpi_fortran_argvs_null_),
            Sentinel::Arguments => address!(mpi_fortran_argv_null_),
            Sentinel::Unweighted => address!(mpi_fortran_unweighted_),
            Sentinel::NoWeights => address!(mpi_fortran_weights_empty_),
        }
    }
}

#[inline]
fn is(argument: Pointer, sentinel: Sentinel) -> bool {
    let argument = second_copies::in_first_copy(argument);
    blocks::addresses(sentinel)
        .into_iter()
        .any(|address| address == argument)
}

pub fn buffer(buffer: Pointer) -> Pointer {
    match buffer {
        _ if is(buffer, Sentinel::Bottom) => c::MPI_BOTTOM,
        _ if is(buffer, Sentinel::InPlace) => c::MPI_IN_PLACE,
        #[cfg(mpich)]
        _ if blocks::automatic().contains(&second_copies::in_first_copy(buffer)) => {
            c::MPI_BUFFER_AUTOMATIC
        }
        _ => buffer,
    }
}

/// A status has the same layout in both languages.
pub fn status(status: Pointer) -> Pointer {
    match status {
        _ if is(status, Sentinel::Status) || is(status, Sentinel::Statuses) => c::MPI_STATUS_IGNORE,
        #[cfg(mpich)]
        _ if blocks::is_f08_status(second_copies::in_first_copy(status)) => c::MPI_STATUS_IGNORE,
        _ => status,
    }
}

pub fn weights(weights: Pointer) -> Pointer {
    match weights {
        _ if is(weights, Sentinel::Unweighted) => c::MPI_UNWEIGHTED,
        _ if is(weights, Sentinel::NoWeights) => c::MPI_WEIGHTS_EMPTY,
        _ => weights,
    }
}

pub fn error_codes(codes: Pointer) -> Pointer {
    match is(codes, Sentinel::ErrorCodes) {
        true => c::MPI_ERRCODES_IGNORE,
        false => codes,
    }
}

pub fn is_no_arguments(arguments: Pointer) -> bool {
    is(arguments, Sentinel::Arguments) || is(arguments, Sentinel::ArgumentLists)
}

/// Where C stores the address of a detached buffer, which may be its own `MPI_BUFFER_AUTOMATIC`.
#[cfg(mpich)]
pub struct Detached(pub Pointer);

#[cfg(mpich)]
impl Detached {
    pub fn as_c(&self) -> Pointer {
        self.0
    }
}

#[cfg(mpich)]
impl Drop for Detached {
    fn drop(&mut self) {
        // SAFETY: the argument is a `TYPE(C_PTR)`.
        let address = unsafe { &mut *self.0.cast::<Pointer>() };
        if *address == c::MPI_BUFFER_AUTOMATIC {
            *address = blocks::automatic()[0];
        }
    }
}
