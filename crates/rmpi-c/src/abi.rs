//! Which of the two ABIs this library has, and constants whose value depends on that.
#![allow(unsafe_code)]

// Each library defines this, so link-time optimisation removes every test of it.
#[cfg(not(test))]
unsafe extern "Rust" {
    safe static RMPI_STANDARD_ABI: bool;
}
#[cfg(test)]
static RMPI_STANDARD_ABI: bool = false;

/// Whether this is the MPI 5.0 standard ABI rather than MPICH's.
#[inline]
pub fn is_standard() -> bool {
    RMPI_STANDARD_ABI
}

/// A constant of the headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constant {
    pub name: &'static str,
    pub mpich: i64,
    pub standard: i64,
}

impl Constant {
    /// The value of a constant in an ABI that lacks it. No `int` or handle equals it.
    pub const ABSENT: i64 = i64::MIN;

    #[inline]
    pub fn value(self) -> i64 {
        if is_standard() {
            self.standard
        } else {
            self.mpich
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
