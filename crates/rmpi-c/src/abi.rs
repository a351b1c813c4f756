//! Which ABI this library has, and all that depends on it: constants, and how handles and statuses
//! are encoded.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;

use crate::mpi;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    /// MPI 5.0's.
    Standard,
    /// Of Open MPI 4.1 and 5.
    OpenMpi,
}

/// What a library tells this crate of itself.
pub struct Face {
    pub abi: Abi,
    /// The first word of each [`Object`], by its handle.
    pub objects: &'static [Option<&'static AtomicU64>],
}

// Each library defines this, so link-time optimisation removes every test of it.
#[cfg(not(test))]
unsafe extern "Rust" {
    safe static RMPI_FACE: Face;
}
#[cfg(test)]
static RMPI_FACE: Face = Face {
    abi: Abi::Mpich,
    objects: &[],
};

/// What a handle of Open MPI's ABI points to. Its first word is the handle that we know it by,
/// which comes along when the loader copies the object into the program.
#[repr(C, align(32))]
pub struct Object<const WORDS: usize>(pub [AtomicU64; WORDS]);

impl<const WORDS: usize> Object<WORDS> {
    pub const fn new(handle: u32) -> Self {
        let mut words = [const { AtomicU64::new(0) }; WORDS];
        words[0] = AtomicU64::new(handle as u64);
        Object(words)
    }

    pub const fn start(&self) -> &AtomicU64 {
        &self.0[0]
    }
}

/// Linux maps nothing below this.
const LOWEST_ADDRESS: i64 = 0x1000;

/// Which `int`s of a status hold what programs cannot name.
pub struct HiddenWords {
    /// The low half of the byte count. Its high half follows.
    pub bytes: usize,
    /// With `None`, the cancelled bit lies below the count's high half.
    pub cancelled: Option<usize>,
}

impl Abi {
    #[inline]
    pub fn ours() -> Abi {
        RMPI_FACE.abi
    }

    pub fn title(self) -> &'static str {
        match self {
            Abi::Mpich => "the MPICH ABI",
            Abi::Standard => "the MPI 5.0 standard ABI",
            Abi::OpenMpi => "the Open MPI ABI",
        }
    }

    /// The 32 bits of a handle that C passed. What cannot be a handle becomes all ones.
    #[inline]
    pub(crate) fn decode_handle(self, bits: i64) -> u32 {
        match self {
            Abi::Mpich => bits as u32,
            Abi::Standard if bits == i64::from(bits as u32) => bits as u32,
            Abi::OpenMpi if bits >= LOWEST_ADDRESS => {
                let object = std::ptr::with_exposed_provenance::<u64>(bits as usize);
                // SAFETY: MPI demands a valid handle, and one that is an address is an `Object`'s.
                unsafe { object.read_unaligned() as u32 }
            }
            _ if bits == i64::from(bits as i32) => bits as u32,
            _ => u32::MAX,
        }
    }

    /// In Open MPI's ABI, the handle of an object that the program made is negative, and so no address.
    #[inline]
    pub(crate) fn encode_handle(self, handle: u32) -> i64 {
        if self != Abi::OpenMpi {
            return handle.into();
        }
        match RMPI_FACE
            .objects
            .get(handle.wrapping_sub(mpi::FIRST_OBJECT) as usize)
        {
            Some(object) => object.map_or(0, |it| it.as_ptr().expose_provenance() as i64),
            None => (handle as i32).into(),
        }
    }

    /// A handle as Fortran and `MPI_Comm_toint` have it.
    #[inline]
    pub(crate) fn handle_to_int(self, handle: u32) -> i32 {
        match handle as i32 {
            0.. if self == Abi::OpenMpi => match handle.checked_sub(mpi::FIRST_OBJECT) {
                Some(index) => (index % mpi::FORTRAN_NUMBERS) as i32,
                None => -1,
            },
            integer => integer,
        }
    }

    /// The reverse, for the kind whose null handle is `null`.
    #[inline]
    pub(crate) fn handle_from_int(self, null: u32, integer: i32) -> u32 {
        match integer as u32 {
            number if self != Abi::OpenMpi || integer < 0 => number,
            number if number < mpi::FORTRAN_NUMBERS => null - null % mpi::FORTRAN_NUMBERS + number,
            _ => u32::MAX,
        }
    }

    #[inline]
    pub(crate) fn hidden_words(self) -> HiddenWords {
        let (bytes, cancelled) = match self {
            Abi::Mpich => (0, None),
            Abi::Standard => (3, None),
            Abi::OpenMpi => (4, Some(3)),
        };
        HiddenWords { bytes, cancelled }
    }
}

/// A constant of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constant {
    pub name: &'static str,
    /// In the order of [`Abi`]. A handle's is the decoded one.
    pub values: [i64; 3],
}

impl Constant {
    /// The value of a constant in an ABI that lacks it. No `int` or handle equals it.
    pub const ABSENT: i64 = i64::MIN;

    #[inline]
    pub const fn value_in(self, abi: Abi) -> i64 {
        self.values[abi as usize]
    }

    #[inline]
    pub fn value(self) -> i64 {
        self.value_in(Abi::ours())
    }

    /// For a sentinel that is a variable in the MPICH ABI. We give that the standard ABI's value.
    pub fn sentinel(self) -> i64 {
        match Abi::ours() {
            Abi::Mpich => self.value_in(Abi::Standard),
            _ => self.value(),
        }
    }

    #[inline]
    pub fn int(self) -> i32 {
        self.value() as i32
    }

    /// For sizes and limits.
    #[inline]
    pub fn size(self) -> usize {
        self.value() as usize
    }

    #[inline]
    pub fn is(self, value: impl Into<i64>) -> bool {
        self.value() == value.into()
    }
}
