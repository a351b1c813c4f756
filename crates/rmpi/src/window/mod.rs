//! One-sided communication: memory that other ranks read and write without this one's help.
//!
//! ```
//! use rmpi::op::Sum;
//!
//! # let world = rmpi::init()?;
//! let mut counter = world.window::<u64>(1)?;
//! let ticket = counter.lock_shared(0, |epoch| epoch.fetch_and_op(1, (0, 0), Sum))?;
//! assert!(ticket < world.size() as u64);
//!
//! let mut ring = world.window::<usize>(1)?;
//! let (rank, right) = (world.rank(), (world.rank() + 1) % world.size());
//! ring.fence(|epoch| epoch.put(&rank, (right, 0)))?;
//! let from_left = ring.local(|part| part[0])?;
//! assert_eq!((from_left + 1) % world.size(), rank);
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! An [`Epoch`] is a scope, which completes its operations on exit. Their buffers are borrowed
//! until then:
//!
//! ```compile_fail,E0503
//! # let world = rmpi::init()?;
//! let mut window = world.window::<u32>(1)?;
//! let mut value = 0u32;
//! window.fence(|epoch| {
//!     epoch.get(&mut value, (0, 0))?;
//!     Ok(value + 1) // the get may not have arrived
//! })?;
//! # Ok::<(), rmpi::Error>(())
//! ```
//!
//! A reference into the window exists only within [`Window::local`], which keeps every peer out:
//!
//! ```compile_fail
//! # let world = rmpi::init()?;
//! let mut window = world.window::<u32>(1)?;
//! let escaped = window.local(|part| &part[0])?;
//! # Ok::<(), rmpi::Error>(())
//! ```
#![allow(unsafe_code)]

mod dynamic;
mod epoch;
mod padding;
mod scopes;
mod target;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use rmpi_datatype::Buffer;

pub use dynamic::Address;
pub use epoch::Epoch;
pub use target::Target;

use crate::engine::rma::{self, Memory};
use crate::engine::{Collective, Comm, Rank};
use crate::{Communicator, Datatype, Error, ErrorClass, LayoutError, Result, world};

/// An array of `T` on each rank of a communicator, which every rank can access in an [`Epoch`].
///
/// Making one is collective. Dropping it does not wait: peers can use this rank's part until they
/// have all dropped theirs.
pub struct Window<T> {
    core: rma::Window,
    /// Only in a shared window. Its barriers serve [`Window::read_all`] alone, so passing one proves
    /// that every rank is in that call.
    readers: Option<Comm>,
    /// Set when an epoch could not be closed, after which a peer may write at any time.
    broken: bool,
    item: PhantomData<T>,
}

/// # Windows
impl Communicator {
    /// A window with `len` zeroes on this rank (`MPI_Win_allocate`). It is the fastest kind: ranks
    /// of one host access it by plain loads, stores and CPU atomics.
    #[track_caller]
    pub fn window<T: Datatype>(&self, len: usize) -> Result<Window<T>> {
        Window::new(self, Memory::Allocated(bytes_of::<T>(len)?))
    }

    /// A window over `items`, which are not copied (`MPI_Win_create`).
    #[track_caller]
    pub fn window_from<T: Datatype>(&self, items: Vec<T>) -> Result<Window<T>> {
        Window::new(self, Memory::Created(into_bytes(items)))
    }

    /// A window whose parts form one array, for ranks of one host (`MPI_Win_allocate_shared`).
    /// See [`Window::read_all`].
    #[track_caller]
    pub fn shared_window<T: Datatype>(&self, len: usize) -> Result<Window<T>> {
        let mut window = Window::new(self, Memory::Shared(bytes_of::<T>(len)?))?;
        // Of the window's own communicator, so that no call of the program's can pass for this one.
        let readers = window.core.comm().duplicate();
        window.readers = Some(self.construct("shared_window", readers)?);
        Ok(window)
    }

    /// A window without memory until a rank [attaches](Window::attach) some (`MPI_Win_create_dynamic`).
    #[track_caller]
    pub fn dynamic_window<T: Datatype>(&self) -> Result<Window<T>> {
        Window::new(self, Memory::Dynamic)
    }
}

impl<T: Datatype> Window<T> {
    #[track_caller]
    fn new(comm: &Communicator, memory: Memory) -> Result<Window<T>> {
        const { assert!(size_of::<T>() > 0, "the items of a window must have a size") };
        let _call = comm.enter("window");
        let unit = if matches!(memory, Memory::Dynamic) {
            1
        } else {
            size_of::<T>()
        };
        let core = rma::Window::new(comm.core(), memory, unit)?;
        Ok(Window {
            core,
            readers: None,
            broken: false,
            item: PhantomData,
        })
    }

    /// How many items `rank` has. In a dynamic window that is not known, and this gives zero.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.core.part(crate::address::rank(rank)?)?.bytes / size_of::<T>())
    }

    /// Lends this rank's items to `body`, under an exclusive lock that peers wait for.
    #[track_caller]
    pub fn local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let me = self.core.comm().rank();
        let items = self.items_from(me, self.core.part(me)?.bytes)?;
        self.lock(me.index(), |_| {
            // SAFETY: the lock excludes passive epochs, and the others need this rank to be in a
            // scope of its own, which `&mut self` rules out.
            let items = unsafe { &mut *items };
            let outcome = body(items);
            padding::freeze(items);
            Ok(outcome)
        })
    }

    /// Collective. Lends every rank's items of a shared window to `body` as one slice, with no copy.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// let mut table = world.shared_window::<usize>(1)?;
    /// table.local(|part| part[0] = world.rank())?;
    /// table.read_all(|all| assert!(all.iter().copied().eq(0..world.size())))?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[track_caller]
    pub fn read_all<R>(&mut self, body: impl FnOnce(&[T]) -> R) -> Result<R> {
        let _call = world::enter("read_all");
        let not_shared = || {
            Error::new(
                ErrorClass::RmaFlavor,
                "only a window from `shared_window` is one array",
            )
        };
        let readers = self.readers.clone().ok_or_else(not_shared)?;
        let lens = (0..readers.size()).map(|rank| Ok(self.core.part(Rank::at(rank))?.bytes));
        let items = self.items_from(Rank(0), lens.sum::<Result<_>>()?)?;
        let meet = |_: &rma::Window| readers.run(&Collective::Barrier);
        // SAFETY: between the two barriers every rank is here, so none has an epoch or writes.
        self.scoped(meet, meet, |_| Ok(body(unsafe { &*items })))
    }

    /// The items in `bytes` from the start of `rank`'s part, which must all be mapped here.
    fn items_from(&self, rank: Rank, bytes: usize) -> Result<*mut [T]> {
        let dynamic = || {
            Error::new(
                ErrorClass::RmaFlavor,
                "a dynamic window has no part of its own; get from it, or detach",
            )
        };
        let first = self.core.part(rank)?.base.ok_or_else(dynamic)?.cast::<T>();
        if !first.is_aligned() {
            return Err(Error::new(
                ErrorClass::Type,
                "the part is misaligned; make the window with one type on every rank",
            ));
        }
        Ok(std::ptr::slice_from_raw_parts_mut(
            first,
            bytes / size_of::<T>(),
        ))
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window")
            .field("comm", self.core.comm())
            .finish_non_exhaustive()
    }
}

fn bytes_of<T>(len: usize) -> Result<usize> {
    Ok(len
        .checked_mul(size_of::<T>())
        .ok_or(LayoutError::Overflow)?)
}

fn into_bytes<T: Datatype>(mut items: Vec<T>) -> Buffer {
    padding::zero(&mut items);
    // SAFETY: the vector's memory does not move, and only the buffer can reach it.
    unsafe { Buffer::from_raw_bytes(items.as_mut_ptr().cast(), size_of::<T>() * items.len()) }
        .kept_alive_by(Arc::new(items))
}
