//! Memory that joins and leaves a window while the window exists.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::{fmt, slice};

use super::{Window, into_bytes};
use crate::{Datatype, Layout, Result};

/// Where an item lies in a rank's part of a dynamic window. It is a datatype, so it can be sent to
/// peers or kept in a window. The target checks every use.
#[repr(transparent)]
pub struct Address<T>(usize, PhantomData<T>);

impl<T> Address<T> {
    /// The address `items` further on.
    pub fn offset(self, items: usize) -> Address<T> {
        Address(
            self.0.saturating_add(items.saturating_mul(size_of::<T>())),
            PhantomData,
        )
    }

    pub(super) fn bytes(self) -> usize {
        self.0
    }
}

// SAFETY: it is a `usize`.
unsafe impl<T: Datatype> Datatype for Address<T> {
    type Element = Self;

    fn layout() -> Layout {
        usize::layout()
    }
}

impl<T> Clone for Address<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Address<T> {}

impl<T> fmt::Debug for Address<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// # Dynamic windows
impl<T: Datatype> Window<T> {
    /// Opens `items` to the other ranks, and returns the address of the first.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// let mut window = world.dynamic_window::<u32>()?;
    /// let mine = window.attach(vec![0, 0])?;
    /// let addresses = world.allgather(&mine)?;
    /// let right = (world.rank() + 1) % world.size();
    /// window.fence(|epoch| epoch.put(&7u32, (right, addresses[right].offset(1))))?;
    /// assert_eq!(window.detach(mine)?, [0, 7]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    pub fn attach(&mut self, mut items: Vec<T>) -> Result<Address<T>> {
        // Even an empty region needs an address of its own.
        items.reserve(usize::from(items.is_empty()));
        let region = into_bytes(items);
        let address = Address(region.base().addr(), PhantomData);
        self.core.attach(region).map(|()| address)
    }

    /// Waits for the epochs that peers have on this rank, and takes back the items attached at `address`.
    #[track_caller]
    pub fn detach(&mut self, address: Address<T>) -> Result<Vec<T>> {
        let region = self.lock(self.core.comm().rank().index(), |epoch| {
            epoch.core().detach(address.0)
        })?;
        // SAFETY: the region is a vector that `attach` was given, and no peer reaches it any more.
        Ok(
            unsafe { slice::from_raw_parts(region.base().cast(), region.bytes() / size_of::<T>()) }
                .to_vec(),
        )
    }
}
