//! Handles: the numbers by which a program names objects.
//!
//! A predefined handle has the value that the table gives it. Any other is the same 32 bits in every
//! ABI: two set bits, the kind (4 bits) and an index into that kind's [`Table`] (26).

mod reference;
mod serial;
mod table;

pub(crate) use reference::object;
pub use reference::{Object, Owned, Ref, Reserved};
pub use serial::Serial;
pub use table::Table;

use crate::{Abi, Constant, mpi};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(u32);

/// The sorts of object, numbered as MPICH numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    Comm = 1,
    Group = 2,
    Datatype = 3,
    File = 4,
    Errhandler = 5,
    Op = 6,
    Info = 7,
    Win = 8,
    Keyval = 9,
    Request = 11,
    Message = 12,
    Session = 14,
}

impl Kind {
    /// Its null handle, and the class of error for a bad one.
    #[inline]
    fn constants(self) -> (Constant, Constant) {
        match self {
            Kind::Comm => (mpi::COMM_NULL, mpi::ERR_COMM),
            Kind::Group => (mpi::GROUP_NULL, mpi::ERR_GROUP),
            Kind::Datatype => (mpi::DATATYPE_NULL, mpi::ERR_TYPE),
            Kind::File => (mpi::FILE_NULL, mpi::ERR_FILE),
            Kind::Errhandler => (mpi::ERRHANDLER_NULL, mpi::ERR_ERRHANDLER),
            Kind::Op => (mpi::OP_NULL, mpi::ERR_OP),
            Kind::Info => (mpi::INFO_NULL, mpi::ERR_INFO),
            Kind::Win => (mpi::WIN_NULL, mpi::ERR_WIN),
            Kind::Keyval => (mpi::KEYVAL_INVALID, mpi::ERR_KEYVAL),
            Kind::Request => (mpi::REQUEST_NULL, mpi::ERR_REQUEST),
            Kind::Message => (mpi::MESSAGE_NULL, mpi::ERR_REQUEST),
            Kind::Session => (mpi::SESSION_NULL, mpi::ERR_SESSION),
        }
    }

    #[inline]
    pub fn null(self) -> Constant {
        self.constants().0
    }

    pub fn error_class(self) -> Constant {
        self.constants().1
    }

    /// Whether its handles take 64 bits in C.
    pub fn is_wide(self) -> bool {
        self == Kind::File || Abi::ours() != Abi::Mpich
    }
}

impl Handle {
    const MADE: u32 = 0b11 << 30;
    const INDEX_BITS: u32 = 26;

    /// From a handle as C passed it, which is no attribute key.
    #[inline]
    pub fn from_c(bits: i64) -> Handle {
        Handle(Abi::ours().decode_handle(bits))
    }

    /// Like [`Handle::from_c`] for any kind. Attribute keys are `int`s in every ABI.
    #[inline]
    pub fn of_kind(kind: Kind, bits: i64) -> Handle {
        match kind {
            Kind::Keyval => Handle(bits as u32),
            _ => Handle::from_c(bits),
        }
    }

    #[inline]
    pub fn of(constant: Constant) -> Handle {
        Handle(constant.value() as u32)
    }

    #[inline]
    pub fn to_c(self) -> i64 {
        Abi::ours().encode_handle(self.0)
    }

    #[inline]
    pub fn from_int(kind: Kind, integer: i32) -> Handle {
        Handle(Abi::ours().handle_from_int(Handle::of(kind.null()).0, integer))
    }

    #[inline]
    pub fn to_int(self) -> i32 {
        Abi::ours().handle_to_int(self.0)
    }

    #[inline]
    pub fn is(self, constant: Constant) -> bool {
        !constant.is(Constant::ABSENT) && self == Handle::of(constant)
    }

    #[inline]
    pub fn is_predefined(self) -> bool {
        self.0 < Handle::MADE
    }

    #[inline]
    fn made(kind: Kind, index: u32) -> Handle {
        Handle(Handle::MADE | (kind as u32) << Handle::INDEX_BITS | index)
    }

    /// Predefined handles of a kind differ in their low byte, but for MPICH's pair datatypes, which
    /// have the top bit set.
    #[inline]
    fn index(self) -> u32 {
        if self.is_predefined() {
            (self.0 & 0xff) ^ (self.0 >> 24 & 0x80)
        } else {
            self.0 & ((1 << Handle::INDEX_BITS) - 1)
        }
    }
}
