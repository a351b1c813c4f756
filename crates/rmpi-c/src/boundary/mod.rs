//! The edge between C and Rust: all that reads or writes the program's memory, or calls its code.
//!
//! An implementation chooses how each argument is converted, by its type:
//!
//! | In the table | Ask for |
//! |---|---|
//! | an integer | `i32`, `i64`, `isize`, `bool`, `Rank`, `Tag`; `usize` for a count, [`Length`] for another number that cannot be negative |
//! | a handle | `Ref<T>`; `Option<Ref<T>>` if it may be null; `Handle` for an attribute key |
//! | any value | [`Value`], to convert it later or never |
//! | a pointer to one of those | [`Out`], to read or write; `Option<Out>` if it may be null |
//! | an array of those | [`Array`] |
//! | `void *` | [`Address`]; `Out<Address>` for the address of a pointer |
//! | `{buffer, count, datatype}` | `Buffer`; [`Data`] to convert it later |
//! | `{buffer, counts, displacements, datatypes}` | [`Blocks`] |
//! | `Status *` | [`CStatus`]; `Option<CStatus>` if it may be ignored; [`Statuses`] |
//! | `char *` | `String`, `&CStr`, [`OutText`] |
//! | `char *`, `char **` or `char ***` that only the root reads | [`Texts`] |
//! | a file descriptor | [`Descriptor`] |
//! | a function | [`Function`], `Option<Function>` |
#![allow(unsafe_code)]

mod allocation;
mod callbacks;
mod data;
mod enter;
pub mod plain;
mod pointers;
mod status;
mod text;
mod values;

pub use allocation::Allocation;
pub use callbacks::{AttributeCall, Fortran, Function};
pub use data::{Address, Blocks, Data, packed, room_like};
pub use enter::{Call, Owner, enter, report};
pub use pointers::{Array, Out, Pointer};
pub use status::{CStatus, Statuses};
pub use text::{OutText, Texts};
pub use values::{FromValue, Length, ToValue, Value};

use std::os::fd::{BorrowedFd, RawFd};

use crate::failure::{Result, refuse};

/// An argument of an implementation, made from a [`Value`], a [`Pointer`] or a tuple of them.
pub trait FromC<Raw>: Sized {
    /// # Safety
    /// Each pointer is null, a sentinel, or valid for all that MPI lets its call do with it. The
    /// result's safe methods rest on that.
    unsafe fn from_c(raw: Raw) -> Result<Self>;
}

impl<T: FromValue> FromC<Value> for T {
    #[inline]
    unsafe fn from_c(value: Value) -> Result<T> {
        value.get()
    }
}

/// One of the program's file descriptors, which it keeps open during the call.
pub struct Descriptor(RawFd);

impl FromC<Value> for Descriptor {
    unsafe fn from_c(Value { bits, name }: Value) -> Result<Descriptor> {
        if bits < 0 {
            refuse!(ERR_ARG, name, "it is {bits}, which is no file descriptor");
        }
        Ok(Descriptor(bits as RawFd))
    }
}

impl Descriptor {
    pub fn borrow(&self) -> BorrowedFd<'_> {
        // SAFETY: `from_c` was promised that it is valid for the call.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}
