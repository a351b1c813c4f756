//! Slices in memory that the runtime allocated.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;

use rmpi_core::Allocation;

use crate::{Datatype, Result};

/// A slice in the runtime's own memory (`MPI_Alloc_mem`), which the transports move fastest.
///
/// ```
/// # let world = rmpi::init()?;
/// let mut samples = rmpi::Memory::<f32>::zeroed(1 << 16)?;
/// samples[7] = 1.5;
/// world.broadcast(&mut samples[..8], 0)?;
/// # Ok::<(), rmpi::Error>(())
/// ```
pub struct Memory<T> {
    allocation: Allocation,
    len: usize,
    item: PhantomData<T>,
}

impl<T: Datatype> Memory<T> {
    /// `len` items, all zero.
    pub fn zeroed(len: usize) -> Result<Memory<T>> {
        const { assert!(align_of::<T>() <= 64, "allocations are aligned to 64 bytes") };
        let bytes = (size_of::<T>().checked_mul(len)).ok_or_else(|| super::no_memory::<T>(len))?;
        Ok(Memory {
            allocation: Allocation::new(bytes)?,
            len,
            item: PhantomData,
        })
    }
}

impl<T> Deref for Memory<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the allocation is aligned, holds `len` datatype values, and began as zeroes.
        unsafe { slice::from_raw_parts(self.allocation.base().cast(), self.len) }
    }
}

impl<T> DerefMut for Memory<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and only `self` reaches the allocation.
        unsafe { slice::from_raw_parts_mut(self.allocation.base().cast(), self.len) }
    }
}

impl<T> AsRef<[T]> for Memory<T> {
    #[inline]
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for Memory<T> {
    #[inline]
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: fmt::Debug> fmt::Debug for Memory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
