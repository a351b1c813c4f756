//! `MPI_Status`, which is an array of `int` whose order depends on the ABI.

use rmpi_core::Status;

use super::{FromC, Pointer, ToValue};
use crate::abi::HiddenWords;
use crate::failure::{Result, refuse};
use crate::{Abi, Constant, mpi};

/// A status in the program's memory.
#[derive(Clone, Copy)]
pub struct CStatus(*mut i32);

impl FromC<Pointer> for Option<CStatus> {
    #[inline]
    unsafe fn from_c(pointer: Pointer) -> Result<Option<CStatus>> {
        if mpi::STATUS_IGNORE.is(pointer.address as i64) {
            return Ok(None);
        }
        Ok(Some(CStatus(pointer.required()?.address.cast())))
    }
}

impl FromC<Pointer> for CStatus {
    unsafe fn from_c(pointer: Pointer) -> Result<CStatus> {
        // SAFETY: our caller's promise.
        match unsafe { Option::from_c(pointer) }? {
            Some(status) => Ok(status),
            None => refuse!(ERR_ARG, pointer.name, "it cannot be MPI_STATUS_IGNORE"),
        }
    }
}

impl CStatus {
    /// Lends `work` the program's status, or one of our own if it passed none.
    pub fn or_scratch<R>(status: Option<CStatus>, work: impl FnOnce(CStatus) -> R) -> R {
        // The largest status, aligned as Open MPI's is.
        let mut scratch = [0u64; mpi::F_STATUS_SIZE.value_in(Abi::Standard) as usize / 2];
        work(status.unwrap_or(CStatus(scratch.as_mut_ptr().cast())))
    }

    pub(super) fn as_ptr(self) -> *mut i32 {
        self.0
    }

    /// `field` is `F_SOURCE`, `F_TAG` or `F_ERROR`.
    pub fn field(self, field: Constant) -> i32 {
        self.word(field.size())
    }

    #[inline]
    pub fn set_field(self, field: Constant, value: i32) {
        self.set_word(field.size(), value);
    }

    /// Leaves `MPI_ERROR` alone, as calls that end one operation must.
    #[inline]
    pub fn set(self, status: Status) {
        self.set_field(mpi::F_SOURCE, status.source.to_value(false) as i32);
        self.set_field(mpi::F_TAG, status.tag.to_value(false) as i32);
        self.set_hidden(status.bytes, status.cancelled);
    }

    /// The status of a null or inactive request.
    pub fn set_empty(self) {
        self.set(Status::EMPTY);
        self.set_field(mpi::F_ERROR, 0);
    }

    pub fn bytes(self) -> usize {
        let HiddenWords { bytes, cancelled } = Abi::ours().hidden_words();
        let [low, high] = [0, 1].map(|word| self.word(bytes + word) as u32 as usize);
        (high >> usize::from(cancelled.is_none())) << 32 | low
    }

    pub fn is_cancelled(self) -> bool {
        let HiddenWords { bytes, cancelled } = Abi::ours().hidden_words();
        self.word(cancelled.unwrap_or(bytes + 1)) & 1 == 1
    }

    #[inline]
    pub fn set_hidden(self, count: usize, is_cancelled: bool) {
        let HiddenWords { bytes, cancelled } = Abi::ours().hidden_words();
        let (high, flag) = ((count >> 32) as i32, i32::from(is_cancelled));
        self.set_word(bytes, count as i32);
        match cancelled {
            Some(cancelled) => {
                self.set_word(bytes + 1, high);
                self.set_word(cancelled, flag);
            }
            None => self.set_word(bytes + 1, high << 1 | flag),
        }
    }

    pub fn copy_from(self, other: CStatus) {
        (0..mpi::F_STATUS_SIZE.size()).for_each(|index| self.set_word(index, other.word(index)));
    }

    fn word(self, index: usize) -> i32 {
        assert!(index < mpi::F_STATUS_SIZE.size());
        // SAFETY: `from_c` was promised a whole status.
        unsafe { self.0.add(index).read() }
    }

    #[inline]
    fn set_word(self, index: usize, value: i32) {
        assert!(index < mpi::F_STATUS_SIZE.size());
        // SAFETY: `from_c` was promised a whole status.
        unsafe { self.0.add(index).write(value) }
    }
}

/// An array of statuses, or `MPI_STATUSES_IGNORE`.
#[derive(Clone, Copy)]
pub struct Statuses(Pointer);

impl FromC<Pointer> for Statuses {
    #[inline]
    unsafe fn from_c(pointer: Pointer) -> Result<Statuses> {
        Ok(Statuses(pointer))
    }
}

impl Statuses {
    #[inline]
    pub fn at(self, index: usize) -> Result<Option<CStatus>> {
        // SAFETY: `from_c` was promised a status for each request.
        let first: Option<CStatus> = unsafe { FromC::from_c(self.0) }?;
        Ok(first.map(|first| CStatus(first.0.wrapping_add(index * mpi::F_STATUS_SIZE.size()))))
    }
}
