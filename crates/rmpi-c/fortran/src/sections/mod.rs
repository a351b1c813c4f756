//! The buffers of `mpi_f08`, which may be array sections. MPI must treat the elements of one as if
//! they were contiguous, also after a non-blocking call has returned.
//!
//! Where a buffer has a count and a datatype of its own, a derived datatype picks the elements in
//! place. Otherwise the call works on a copy, which a request keeps until it ends.

mod copy;
mod datatype;
mod descriptor;

use std::ffi::CStr;
use std::sync::OnceLock;

use self::copy::Staged;
use self::datatype::Derived;
use self::descriptor::Section;
use crate::{Pointer, c, pointer, read, write};

/// For how long MPI uses a call's buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// It takes only the address of the first element.
    Address,
    Call,
    Request,
    /// Until some later call.
    Open,
}

pub enum Choice {
    Contiguous(Pointer),
    Typed(Pointer, Derived),
    Copied(Box<Staged>),
    Refused(Refusal),
}

#[derive(Clone, Copy)]
pub enum Refusal {
    UnknownCompiler,
    TooShort,
    NotContiguous,
}

impl Refusal {
    /// An error code of its own, so that it has a message.
    unsafe fn code(self) -> i32 {
        static CODES: [OnceLock<i32>; 3] = [const { OnceLock::new() }; 3];
        let (class, message): (i32, &CStr) = match self {
            Refusal::UnknownCompiler => (c::MPI_ERR_BUFFER, c"rmpi cannot read this compiler's array sections: pass a contiguous array"),
            Refusal::TooShort => (c::MPI_ERR_COUNT, c"the count is more than the array section holds"),
            Refusal::NotContiguous => (c::MPI_ERR_BUFFER, c"this call keeps its buffer, which therefore cannot be this array section: pass a contiguous array"),
        };
        *CODES[self as usize].get_or_init(|| {
            let mut code = class;
            c::PMPI_Add_error_code(class, pointer(&mut code));
            c::PMPI_Add_error_string(code, message.as_ptr().cast_mut().cast());
            code
        })
    }
}

impl Choice {
    /// `items` are the buffer's own count and datatype, if it has them.
    #[inline]
    pub unsafe fn new(section: Pointer, items: Option<(i64, i32)>, usage: Use) -> Choice {
        let section = &*section.cast::<Section>();
        match section.is_contiguous() || usage == Use::Address {
            true => Choice::Contiguous(section.address),
            false => Choice::scattered(section, items, usage),
        }
    }

    #[inline(never)]
    unsafe fn scattered(section: &Section, items: Option<(i64, i32)>, usage: Use) -> Choice {
        let Some(layout) = section.layout() else {
            return Choice::Refused(Refusal::UnknownCompiler);
        };
        if let Some((count, datatype)) = items {
            if count <= 0 || datatype == c::MPI_DATATYPE_NULL {
                return Choice::Contiguous(layout.address);
            }
            match Derived::new(&layout, count, datatype) {
                Ok(Some(derived)) => return Choice::Typed(layout.address, derived),
                Ok(None) => {}
                Err(refusal) => return Choice::Refused(refusal),
            }
        }
        match usage {
            Use::Open => Choice::Refused(Refusal::NotContiguous),
            _ => Choice::Copied(Box::new(Staged::new(layout))),
        }
    }

    #[inline]
    pub unsafe fn refusal(&self) -> Option<i32> {
        match self {
            Choice::Refused(refusal) => Some(refusal.code()),
            _ => None,
        }
    }

    #[inline]
    pub fn address(&self) -> Pointer {
        match self {
            Choice::Contiguous(address) | Choice::Typed(address, _) => *address,
            Choice::Copied(staged) => staged.address(),
            Choice::Refused(_) => std::ptr::null_mut(),
        }
    }

    #[inline]
    pub fn count<T>(&self, one: &mut T, given: Pointer) -> Pointer {
        match self {
            Choice::Typed(..) => pointer(one),
            _ => given,
        }
    }

    #[inline]
    pub fn datatype(&self, given: Pointer) -> Pointer {
        match self {
            Choice::Typed(_, derived) => (&raw const derived.0).cast_mut().cast(),
            _ => given,
        }
    }
}

/// After the call, copies go back to their sections, or are left to its request if it has one.
#[inline]
pub unsafe fn finish<const N: usize>(buffers: [Choice; N], request: Pointer, ierror: Pointer) {
    for buffer in buffers {
        match buffer {
            Choice::Copied(mut staged) if request.is_null() => staged.store(),
            Choice::Copied(staged) if read::<i32>(ierror) == c::MPI_SUCCESS => {
                write(ierror, staged.leave_to(request));
            }
            _ => {}
        }
    }
}
