//! The one-sided operations.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::slice;

use rmpi_datatype::{Buffer, BuiltinOp};

use super::Target;
use crate::data::{zeroed, zeroed_vec};
use crate::engine::rma::{self, Update, WindowOp};
use crate::kept::Kept;
use crate::op::{Integer, Reduction};
use crate::{Data, DataMut, Datatype, Error, ErrorClass, Request, Result, address, engine};

/// A stretch of code within which a rank may access a [`Window`](super::Window).
///
/// Calls that borrow a buffer only start their operation, and the end of the epoch completes it.
/// Calls that return values wait for them. Puts and gets are not ordered, nor atomic; the other
/// operations are atomic for each number, and one rank's take effect in the order of its calls.
pub struct Epoch<'scope, 'env: 'scope, T> {
    core: &'scope rma::Window,
    kept: &'scope Kept,
    // As in `std::thread::Scope`, neither lifetime may shrink.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
    /// Two threads could put to the same item at once.
    not_sync: PhantomData<Cell<T>>,
}

impl<'scope, T: Datatype> Epoch<'scope, '_, T> {
    #[inline]
    pub(super) fn new(core: &'scope rma::Window, kept: &'scope Kept) -> Self {
        Epoch {
            core,
            kept,
            scope: PhantomData,
            env: PhantomData,
            not_sync: PhantomData,
        }
    }

    pub(super) fn core(&self) -> &rma::Window {
        self.core
    }

    /// Holds a view, or any other data, until the epoch ends, so that an operation can borrow it:
    /// `epoch.put(epoch.keep(a.row(0)), to)`.
    pub fn keep<D: Data + 'scope>(&self, data: D) -> &'scope mut D {
        self.kept.keep(data)
    }

    /// Starts writing `data` to the target.
    #[inline]
    pub fn put<'a, D: Data<Item = T> + ?Sized>(
        &self,
        data: &'scope D,
        to: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        // SAFETY: a put only reads, and the epoch ends it within the borrow.
        self.start(
            WindowOp::Put(&unsafe { data.buffer() }),
            data.items(),
            to.into(),
        )
    }

    /// Starts reading the target into `data`.
    #[inline]
    pub fn get<'a, D: DataMut<Item = T> + ?Sized>(
        &self,
        data: &'scope mut D,
        from: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        let items = data.items();
        // SAFETY: the epoch ends the get within the borrow.
        self.start(
            WindowOp::Get(&unsafe { data.buffer_mut() }),
            items,
            from.into(),
        )
    }

    /// Starts combining `data` into the target with a predefined operation.
    #[inline]
    pub fn accumulate<'a, D: Data<Item = T> + ?Sized>(
        &self,
        data: &'scope D,
        to: impl Into<Target<'a, T>>,
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.start_update(data, to.into(), predefined(op)?)
    }

    /// Starts writing `data` to the target, atomically and in order (`MPI_REPLACE`).
    #[inline]
    pub fn store<'a, D: Data<Item = T> + ?Sized>(
        &self,
        data: &'scope D,
        to: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        self.start_update(data, to.into(), BuiltinOp::Replace)
    }

    /// Writes `data` to the target. On return the data is free again, and a flush or the end of the
    /// epoch makes it visible.
    #[inline]
    pub fn write<'a, D: Data<Item = T> + ?Sized>(
        &self,
        data: &D,
        to: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        // SAFETY: a put only reads, and it ends here.
        self.perform(
            WindowOp::Put(&unsafe { data.buffer() }),
            data.items(),
            to.into(),
        )
    }

    /// Reads the target into `data`, and waits for it.
    #[inline]
    pub fn read<'a, D: DataMut<Item = T> + ?Sized>(
        &self,
        data: &mut D,
        from: impl Into<Target<'a, T>>,
    ) -> Result<()> {
        let items = data.items();
        // SAFETY: the get ends here.
        self.perform(
            WindowOp::Get(&unsafe { data.buffer_mut() }),
            items,
            from.into(),
        )
    }

    /// Combines `data` into the target, and returns what that held before.
    pub fn get_accumulate<'a, D: Data<Item = T> + ?Sized>(
        &self,
        data: &D,
        at: impl Into<Target<'a, T>>,
        op: impl Reduction<T>,
    ) -> Result<Vec<T>> {
        let mut previous = zeroed_vec(data.items())?;
        // SAFETY: the operand is only read, and the update ends here.
        let operand = &unsafe { data.buffer() };
        let update = Update::Combine {
            op: predefined(op)?,
            operand,
        };
        self.fetch(update, &mut previous, at.into())
            .map(|()| previous)
    }

    /// Combines `value` into one item, and returns what that held before.
    #[inline]
    pub fn fetch_and_op<'a>(
        &self,
        value: T,
        at: impl Into<Target<'a, T>>,
        op: impl Reduction<T>,
    ) -> Result<T> {
        self.fetch_one(value, at.into(), predefined(op)?)
    }

    /// Reads one item atomically.
    #[inline]
    pub fn load<'a>(&self, at: impl Into<Target<'a, T>>) -> Result<T> {
        self.fetch_one(zeroed(), at.into(), BuiltinOp::NoOp)
    }

    /// Writes one item atomically, and returns what it held before.
    #[inline]
    pub fn swap<'a>(&self, value: T, at: impl Into<Target<'a, T>>) -> Result<T> {
        self.fetch_one(value, at.into(), BuiltinOp::Replace)
    }

    /// Writes `new` to one item if that holds `expected`, and returns what it held before.
    #[inline]
    pub fn compare_and_swap<'a>(
        &self,
        expected: T,
        new: T,
        at: impl Into<Target<'a, T>>,
    ) -> Result<T>
    where
        T: Integer,
    {
        let mut previous = zeroed();
        // SAFETY: both are only read, and the update ends here.
        let (expected, new) = unsafe { (&one(&expected), &one(&new)) };
        self.fetch(
            Update::CompareAndSwap { expected, new },
            slice::from_mut(&mut previous),
            at.into(),
        )?;
        Ok(previous)
    }

    /// [`put`](Self::put) from owned data, which the request hands back when it is free again.
    pub fn rput<'a, D: Data<Item = T> + Send + 'static>(
        &self,
        data: D,
        to: impl Into<Target<'a, T>>,
    ) -> Result<Request<D>> {
        Request::launch(data, |data| {
            // SAFETY: a put only reads, and the request keeps the data in place until it has ended.
            let buffer = unsafe { D::buffer(data) };
            self.request(WindowOp::Put(&buffer), D::items(data), to.into())
        })
    }

    /// [`get`](Self::get) into owned data, which the request hands back when it has arrived.
    pub fn rget<'a, D: DataMut<Item = T> + Send + 'static>(
        &self,
        data: D,
        from: impl Into<Target<'a, T>>,
    ) -> Result<Request<D>> {
        let items = data.items();
        Request::launch(data, |data| {
            // SAFETY: the request keeps the data in place and untouched until it has ended.
            let buffer = unsafe { D::buffer_mut(data) };
            self.request(WindowOp::Get(&buffer), items, from.into())
        })
    }

    /// [`accumulate`](Self::accumulate) from owned data, which the request hands back when it is free again.
    pub fn raccumulate<'a, D: Data<Item = T> + Send + 'static>(
        &self,
        data: D,
        to: impl Into<Target<'a, T>>,
        op: impl Reduction<T>,
    ) -> Result<Request<D>> {
        Request::launch(data, |data| {
            // SAFETY: the operand is only read, and the request keeps it in place until it has ended.
            let operand = &unsafe { D::buffer(data) };
            let update = Update::Combine {
                op: predefined(op)?,
                operand,
            };
            self.request(
                WindowOp::Update {
                    update,
                    previous: None,
                },
                D::items(data),
                to.into(),
            )
        })
    }

    /// Under a lock, completes the operations on `rank` so far.
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.core.flush(address::rank(rank)?)
    }

    /// Under a lock, completes all operations so far.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.core.flush_all()
    }

    /// Under a lock, waits until the operations so far have left this rank, or brought their results.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.core.flush_local_all()
    }

    #[inline(always)]
    fn start_update<D: Data + ?Sized>(
        &self,
        data: &'scope D,
        to: Target<'_, T>,
        op: BuiltinOp,
    ) -> Result<()> {
        // SAFETY: the operand is only read, and the epoch ends the update within the borrow.
        let operand = &unsafe { data.buffer() };
        let update = Update::Combine { op, operand };
        self.start(
            WindowOp::Update {
                update,
                previous: None,
            },
            data.items(),
            to,
        )
    }

    #[inline(always)]
    fn fetch_one(&self, value: T, at: Target<'_, T>, op: BuiltinOp) -> Result<T> {
        let mut previous = zeroed();
        // SAFETY: the operand is only read, and the update ends here.
        let operand = &unsafe { one(&value) };
        let update = Update::Combine { op, operand };
        self.fetch(update, slice::from_mut(&mut previous), at)
            .map(|()| previous)
    }

    #[inline(always)]
    fn fetch(&self, update: Update<'_>, previous: &mut [T], at: Target<'_, T>) -> Result<()> {
        // SAFETY: the update ends here.
        let previous = &unsafe { previous.buffer_mut() };
        self.perform(
            WindowOp::Update {
                update,
                previous: Some(previous),
            },
            previous.count(),
            at,
        )
    }

    /// Returns when the operation no longer uses its buffers.
    #[inline(always)]
    fn perform(&self, access: WindowOp<'_>, items: usize, target: Target<'_, T>) -> Result<()> {
        let dense = T::layout();
        let place = target.place(items, &dense)?;
        self.core.access(access, place)?;
        self.core.await_results(place.rank)
    }

    #[inline(always)]
    fn start(&self, access: WindowOp<'_>, items: usize, target: Target<'_, T>) -> Result<()> {
        self.core.access(access, target.place(items, &T::layout())?)
    }

    fn request(
        &self,
        access: WindowOp<'_>,
        items: usize,
        target: Target<'_, T>,
    ) -> Result<engine::Request> {
        self.core
            .request(access, target.place(items, &T::layout())?)
    }
}

/// # Safety
/// As for [`Data::buffer`].
#[inline(always)]
unsafe fn one<T: Datatype>(value: &T) -> Buffer {
    // SAFETY: the caller's promise.
    unsafe { slice::from_ref(value).buffer() }
}

#[inline(always)]
fn predefined<T: Datatype>(op: impl Reduction<T>) -> Result<BuiltinOp> {
    let closure = || {
        Error::new(
            ErrorClass::Op,
            "the target cannot run a closure; use a predefined operation, or lock it and read and write",
        )
    };
    op.into_op().0.as_builtin().ok_or_else(closure)
}
