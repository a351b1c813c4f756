//! The procedures that MPI defines for Fortran alone.

use crate::{Pointer, c, read, set_error, write};

/// `MPI_COMM_DUP_FN` and its kin, for attributes of type `T`.
pub unsafe fn copy<T>(
    _object: Pointer,
    _keyval: Pointer,
    _state: Pointer,
    value: Pointer,
    copy: Pointer,
    flag: Pointer,
    ierror: Pointer,
) {
    write(copy, read::<T>(value));
    write(flag, 1i32);
    set_error(ierror, c::MPI_SUCCESS);
}

pub unsafe fn copy_nothing(
    _object: Pointer,
    _keyval: Pointer,
    _state: Pointer,
    _value: Pointer,
    _copy: Pointer,
    flag: Pointer,
    ierror: Pointer,
) {
    write(flag, 0i32);
    set_error(ierror, c::MPI_SUCCESS);
}

pub unsafe fn delete_nothing(_: Pointer, _: Pointer, _: Pointer, _: Pointer, ierror: Pointer) {
    set_error(ierror, c::MPI_SUCCESS);
}

/// `MPI_CONVERSION_FN_NULL` is only a name, which a program may not call.
pub unsafe fn convert_nothing(
    _: Pointer,
    _: Pointer,
    _: Pointer,
    _: Pointer,
    _: Pointer,
    _: Pointer,
    ierror: Pointer,
) {
    set_error(ierror, c::MPI_ERR_CONVERSION);
}

/// `MPI_F_sync_reg` works by being out of the compiler's sight.
pub fn sync_register(_buffer: Pointer) {}

pub unsafe fn size_of<const BYTES: i32>(_variable: Pointer, size: Pointer, ierror: Pointer) {
    write(size, BYTES);
    set_error(ierror, c::MPI_SUCCESS);
}

#[cfg(mpich)]
pub unsafe fn compare<const EQUAL: bool>(one: Pointer, other: Pointer) -> i32 {
    ((read::<i32>(one) == read::<i32>(other)) == EQUAL).into()
}
