//! Attributes, which Fortran passes as integers of either width.

use crate::handles::Kind;
use crate::{Pointer, c, pointer, read, write};

/// The type of an attribute, and of the state of its callbacks.
pub trait Integer: Copy + Default + Into<i64> {
    /// How the C library's hooks name it.
    const TYPE: i32;

    fn from_c(bits: Pointer) -> Self;

    fn to_c(self) -> Pointer {
        self.into() as Pointer
    }
}

impl Integer for i64 {
    const TYPE: i32 = 1;

    fn from_c(bits: Pointer) -> i64 {
        bits as i64
    }
}

impl Integer for i32 {
    const TYPE: i32 = 3;

    fn from_c(bits: Pointer) -> i32 {
        bits as i32
    }
}

macro_rules! accessors {
    ($($kind:ident $integer:ty: $set:ident $c_set:ident, $get:ident $c_get:ident;)*) => {$(
        pub unsafe fn $set(object: <c::$kind as Kind>::C, keyval: i32, value: Pointer) -> i32 {
            c::$c_set(object, keyval, read::<$integer>(value).to_c(), <$integer>::TYPE)
        }

        pub unsafe fn $get(object: <c::$kind as Kind>::C, keyval: i32, value: Pointer, flag: Pointer) -> i32 {
            let mut bits = std::ptr::null_mut();
            let code = c::$c_get(object, keyval, pointer(&mut bits), flag, <$integer>::TYPE);
            if code == c::MPI_SUCCESS && read::<i32>(flag) != 0 {
                write(value, <$integer>::from_c(bits));
            }
            code
        }
    )*};
}

accessors! {
    Comm i32: mpi_attr_put MPII_Comm_set_attr, mpi_attr_get MPII_Comm_get_attr;
    Comm i64: mpi_comm_set_attr MPII_Comm_set_attr, mpi_comm_get_attr MPII_Comm_get_attr;
    Datatype i64: mpi_type_set_attr MPII_Type_set_attr, mpi_type_get_attr MPII_Type_get_attr;
    Win i64: mpi_win_set_attr MPII_Win_set_attr, mpi_win_get_attr MPII_Win_get_attr;
}
