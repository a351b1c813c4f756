//! The calls that take Fortran procedures. C gets a function of ours, which calls the procedure.

use std::mem::transmute;
use std::ptr::null_mut;

use crate::attributes::Integer;
use crate::handles::Kind;
use crate::{Pointer, c, pointer, read, write};

/// Calls a Fortran procedure, which takes everything by address.
macro_rules! call {
    ($procedure:expr, $($argument:expr),*) => {
        transmute::<Pointer, unsafe extern "C" fn($(call!(@type $argument)),*)>($procedure)($($argument),*)
    };
    (@type $argument:expr) => { Pointer };
}

type Datatype = <c::Datatype as Kind>::C;

pub unsafe fn mpi_op_create(procedure: Pointer, commute: i32, op: Pointer) -> i32 {
    c::PMPIX_Op_create_x(reduce as Pointer, null_mut(), commute, procedure, op)
}

unsafe extern "C" fn reduce(
    mut input: Pointer,
    mut inout: Pointer,
    mut count: i64,
    datatype: Datatype,
    procedure: Pointer,
) {
    loop {
        let part = count.min(i32::MAX.into());
        call!(
            procedure,
            input,
            inout,
            pointer(&mut (part as i32)),
            pointer(&mut c::Datatype::from_c(datatype))
        );
        count -= part;
        if count == 0 {
            return;
        }
        let (mut lower, mut extent) = (0i64, 0i64);
        c::PMPI_Type_get_extent(datatype, pointer(&mut lower), pointer(&mut extent));
        [input, inout] = [input, inout].map(|it| it.wrapping_byte_offset((part * extent) as isize));
    }
}

/// Where there are large counts, a datatype is the same in both languages.
#[cfg(mpich)]
pub use c::PMPI_Op_create_c as mpi_op_create_c;

macro_rules! error_handlers {
    ($($kind:ident: $name:ident $c_name:ident;)*) => {$(
        pub unsafe fn $name(procedure: Pointer, errhandler: Pointer) -> i32 {
            c::$c_name(handle_error::<c::$kind> as Pointer, null_mut(), procedure, errhandler)
        }
    )*};
}

error_handlers! {
    Comm: mpi_comm_create_errhandler PMPIX_Comm_create_errhandler_x;
    Comm: mpi_errhandler_create PMPIX_Comm_create_errhandler_x;
    File: mpi_file_create_errhandler PMPIX_File_create_errhandler_x;
    Session: mpi_session_create_errhandler PMPIX_Session_create_errhandler_x;
    Win: mpi_win_create_errhandler PMPIX_Win_create_errhandler_x;
}

unsafe extern "C" fn handle_error<K: Kind>(object: K::C, mut code: i32, procedure: Pointer) {
    call!(
        procedure,
        pointer(&mut K::from_c(object)),
        pointer(&mut code)
    );
}

macro_rules! keyvals {
    ($($kind:ident $integer:ty: $name:ident $c_name:ident;)*) => {$(
        pub unsafe fn $name(copy: Pointer, delete: Pointer, keyval: Pointer, state: Pointer) -> i32 {
            match c::$c_name(copy, delete, keyval, read::<$integer>(state).to_c()) {
                c::MPI_SUCCESS => c::MPII_Keyval_set_proxy(
                    read(keyval),
                    copy_attribute::<c::$kind, $integer> as Pointer,
                    delete_attribute::<c::$kind, $integer> as Pointer,
                ),
                code => code,
            }
        }
    )*};
}

keyvals! {
    Comm i32: mpi_keyval_create PMPI_Comm_create_keyval;
    Comm i64: mpi_comm_create_keyval PMPI_Comm_create_keyval;
    Datatype i64: mpi_type_create_keyval PMPI_Type_create_keyval;
    Win i64: mpi_win_create_keyval PMPI_Win_create_keyval;
}

unsafe extern "C" fn copy_attribute<K: Kind, I: Integer>(
    procedure: Pointer,
    object: K::C,
    mut keyval: i32,
    state: Pointer,
    _type: i32,
    value: Pointer,
    copy: Pointer,
    flag: Pointer,
) -> i32 {
    let (mut object, mut code) = (K::from_c(object), c::MPI_SUCCESS);
    let (mut state, mut value, mut made) = (I::from_c(state), I::from_c(value), I::default());
    call!(
        procedure,
        pointer(&mut object),
        pointer(&mut keyval),
        pointer(&mut state),
        pointer(&mut value),
        pointer(&mut made),
        flag,
        pointer(&mut code)
    );
    write(copy, made.to_c());
    code
}

unsafe extern "C" fn delete_attribute<K: Kind, I: Integer>(
    procedure: Pointer,
    object: K::C,
    mut keyval: i32,
    _type: i32,
    value: Pointer,
    state: Pointer,
) -> i32 {
    let (mut object, mut code) = (K::from_c(object), c::MPI_SUCCESS);
    let (mut state, mut value) = (I::from_c(state), I::from_c(value));
    call!(
        procedure,
        pointer(&mut object),
        pointer(&mut keyval),
        pointer(&mut value),
        pointer(&mut state),
        pointer(&mut code)
    );
    code
}

/// The procedures get the program's own state, not a copy, as in MPICH and Open MPI.
pub unsafe fn mpi_grequest_start(
    query: Pointer,
    free: Pointer,
    cancel: Pointer,
    state: Pointer,
    request: Pointer,
) -> i32 {
    match c::PMPI_Grequest_start(query, free, cancel, state, request) {
        c::MPI_SUCCESS => c::MPII_Grequest_set_lang_f77(read(request)),
        code => code,
    }
}

/// The C library calls none of these functions, and accepts only null for the conversions.
pub unsafe fn mpi_register_datarep(
    name: Pointer,
    read: Pointer,
    write: Pointer,
    extent: Pointer,
    state: Pointer,
) -> i32 {
    let [read, write] = [read, write].map(|it| if is_no_conversion(it) { null_mut() } else { it });
    c::PMPI_Register_datarep(name, read, write, extent, state)
}

#[cfg(mpich)]
pub use mpi_register_datarep as mpi_register_datarep_c;

/// Asks the loader, because a program may have its own address for a function of ours.
unsafe fn is_no_conversion(procedure: Pointer) -> bool {
    let names = [
        c"mpi_conversion_fn_null_",
        c"mpi_conversion_fn_null__",
        c"mpi_conversion_fn_null",
        c"MPI_CONVERSION_FN_NULL",
        c"mpi_conversion_fn_null_c_",
        c"__mpi_f08_callbacks_MOD_mpi_conversion_fn_null",
    ];
    names
        .iter()
        .any(|name| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) == procedure)
}
