//! Operations in flight on borrowed buffers.
//!
//! The scope holds every request and waits for it on exit. A handle is only an index, so dropping
//! or forgetting one changes nothing.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use crate::kept::Kept;
use crate::{
    Communicator, Data, DataMut, Destination, Error, Report, Result, Source, Status, engine, panic,
    world,
};

/// A stretch of code within which operations may use borrowed buffers. See
/// [`Communicator::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    comm: &'env Communicator,
    slots: RefCell<Slots>,
    kept: Kept,
    // As in `std::thread::Scope`, neither lifetime may shrink.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

/// An operation in flight in a [`Scope`]. If it is dropped, the scope waits for the operation.
pub struct Pending<'scope, B, R = ()> {
    slots: &'scope RefCell<Slots>,
    index: usize,
    /// Hidden, since a live `&mut` would claim that nothing else writes the buffer.
    buffers: MaybeUninit<B>,
    report: PhantomData<fn() -> R>,
}

/// The buffers of an operation that can start in a [`Scope`]: references.
///
/// # Safety
/// What it dereferences to stays in place when it is moved or forgotten.
#[diagnostic::on_unimplemented(
    message = "an operation in a scope borrows its buffers, but `{Self}` owns one",
    note = "pass references or `scope.keep(data)`, or use `start()` for owned buffers"
)]
pub unsafe trait Borrowed {}

// SAFETY: it has no buffer.
unsafe impl Borrowed for () {}
// SAFETY: the referent is borrowed for the reference's lifetime.
unsafe impl<D: ?Sized> Borrowed for &D {}
// SAFETY: the referent is borrowed for the reference's lifetime.
unsafe impl<D: ?Sized> Borrowed for &mut D {}
// SAFETY: it holds for each half.
unsafe impl<S: Borrowed, R: Borrowed> Borrowed for (S, R) {}

#[derive(Default)]
struct Slots {
    requests: Vec<Option<engine::Request>>,
    vacant: Vec<usize>,
}

thread_local! {
    /// The emptied slots of the thread's last scope, so that the next allocates nothing.
    static SPARE: Cell<Slots> = Cell::default();
}

/// # Overlapping
impl Communicator {
    /// Runs `body`, in which operations may start on borrowed buffers, and waits for them all.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// # let (left, right) = (world.rank(), world.rank());
    /// let mut row = [0, 1, 2, 3, 0];
    /// let [left_ghost, first, middle, last, right_ghost] = &mut row;
    /// world.scope(|scope| {
    ///     scope.recv(left_ghost, (left, 0))?;
    ///     scope.recv(right_ghost, (right, 1))?;
    ///     scope.send(last, (right, 0))?;
    ///     scope.send(first, (left, 1))?;
    ///     *middle *= 10; // work on the rest while the messages travel
    ///     Ok(())
    /// })?;
    /// assert_eq!(row, [3, 1, 20, 3, 1]);
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    ///
    /// The result is the first error of `body` or of an operation. After an error, what has not yet
    /// been matched is cancelled. A panic that leaves `body` with operations in flight ends the job.
    ///
    /// In `body`, `?` takes an `io::Error` too. For other errors see [`try_scope`](Self::try_scope).
    #[inline]
    #[track_caller]
    pub fn scope<'env, T>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T>,
    ) -> Result<T> {
        self.try_scope(body)
    }

    /// [`scope`](Self::scope) with an error type of the caller's choice.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// let steps = world.try_scope(|scope| -> Result<u32, Box<dyn std::error::Error>> {
    ///     scope.send(&1, None)?;
    ///     Ok("100".parse()?)
    /// })?;
    /// # assert_eq!(steps, 100);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn try_scope<'env, T, E: From<Error>>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T, E>,
    ) -> Result<T, E> {
        let scope = Scope {
            comm: self,
            slots: RefCell::new(SPARE.try_with(Cell::take).unwrap_or_default()),
            kept: Kept::default(),
            scope: PhantomData,
            env: PhantomData,
        };
        let _guard = EndJobIfInFlight(&scope.slots);
        let outcome = body(&scope);
        let _call = self.enter("scope");
        let finished = scope.slots.borrow_mut().finish_all(outcome.is_err());
        // While the thread is exiting there is no next scope to spare an allocation.
        let _ = SPARE.try_with(|spare| spare.set(scope.slots.take()));
        outcome.and_then(|value| finished.map(|()| value).map_err(E::from))
    }
}

/// Lives in the frame of `scope`, where the program cannot forget it.
struct EndJobIfInFlight<'a>(&'a RefCell<Slots>);

impl Drop for EndJobIfInFlight<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.0.borrow().requests.iter().any(Option::is_some) {
            let reason = "a panic left a scope while its operations were using borrowed buffers";
            panic::end_job(world::runtime(), reason);
        }
    }
}

impl Slots {
    #[inline]
    fn insert(&mut self, request: engine::Request) -> usize {
        if let Some(index) = self.vacant.pop() {
            self.requests[index] = Some(request);
            return index;
        }
        self.requests.push(Some(request));
        self.requests.len() - 1
    }

    fn finish_all(&mut self, failed: bool) -> Result<()> {
        if failed {
            self.cancel_all();
        }
        let mut first_error = None;
        for index in 0..self.requests.len() {
            if let Some(Err(error)) = self.requests[index].take().map(engine::Request::wait)
                && first_error.is_none()
            {
                first_error = Some(error);
                self.cancel_all();
            }
        }
        self.requests.clear();
        self.vacant.clear();
        first_error.map_or(Ok(()), Err)
    }

    fn cancel_all(&self) {
        (self.requests.iter().flatten()).for_each(engine::Request::cancel);
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a send on the scope's communicator. For a view that is made on the spot, as `a.row(0)`
    /// is, see [`send_view`](Self::send_view). For any other operation or communicator, see
    /// [`Operation::start_in`](crate::Operation::start_in).
    #[inline]
    #[track_caller]
    pub fn send<D: Data + ?Sized>(
        &'scope self,
        data: &'scope D,
        to: impl Into<Destination>,
    ) -> Result<Pending<'scope, &'scope D>> {
        let _call = self.comm.enter("isend");
        let (rank, tag) = to.into().to_core()?;
        self.adopt(data, |data| {
            // SAFETY: a send only reads, and the scope ends it within the borrow.
            let buffer = unsafe { D::buffer(data) };
            (self.comm.channel()).isend(&buffer, rank, tag, engine::Mode::Standard)
        })
    }

    /// Starts a receive on the scope's communicator.
    #[inline]
    #[track_caller]
    pub fn recv<D: DataMut + ?Sized>(
        &'scope self,
        data: &'scope mut D,
        from: impl Into<Source>,
    ) -> Result<Pending<'scope, &'scope mut D, Status>> {
        let _call = self.comm.enter("irecv");
        let (rank, tag) = from.into().to_core()?;
        self.adopt(data, |data| {
            // SAFETY: the scope ends the receive within the borrow.
            (self.comm.channel()).irecv(&unsafe { D::buffer_mut(data) }, rank, tag)
        })
    }

    /// [`send`](Self::send) for a view, or any other data, by value.
    #[track_caller]
    pub fn send_view<D: Data + 'scope>(
        &'scope self,
        view: D,
        to: impl Into<Destination>,
    ) -> Result<Pending<'scope, &'scope D>> {
        self.send(self.keep(view), to)
    }

    /// [`recv`](Self::recv) into a view by value.
    #[track_caller]
    pub fn recv_view<D: DataMut + 'scope>(
        &'scope self,
        view: D,
        from: impl Into<Source>,
    ) -> Result<Pending<'scope, &'scope mut D, Status>> {
        self.recv(self.keep(view), from)
    }

    /// Holds a view, or any other data, until the scope ends, so that any operation can borrow it.
    ///
    /// ```
    /// # let world = rmpi::init()?;
    /// let (mut grid, column) = ([1, 2, 3, 4], rmpi::Shape::strided(0, 2, 2)?);
    /// world.scope(|scope| {
    ///     let view = scope.keep(column.of_mut(&mut grid)?);
    ///     world.prepare().allreduce_in_place(view, rmpi::op::Sum).start_in(scope)?;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), rmpi::Error>(())
    /// ```
    #[allow(clippy::mut_from_ref)]
    pub fn keep<D: Data + 'scope>(&'scope self, data: D) -> &'scope mut D {
        self.kept.keep(data)
    }

    /// Keeps `buffers` borrowed and untouched until the request from `start` has ended.
    /// If `start` fails, it must have left nothing in flight.
    #[inline]
    pub(crate) fn adopt<B: Borrowed + 'scope, R>(
        &'scope self,
        buffers: B,
        start: impl FnOnce(&mut B) -> Result<engine::Request>,
    ) -> Result<Pending<'scope, B, R>> {
        let mut buffers = MaybeUninit::new(buffers);
        // SAFETY: it was just initialised.
        let request = start(unsafe { buffers.assume_init_mut() })?;
        Ok(Pending {
            slots: &self.slots,
            index: self.slots.borrow_mut().insert(request),
            buffers,
            report: PhantomData,
        })
    }
}

impl<B, R> Pending<'_, B, R> {
    pub(crate) fn with_core<T>(&self, look: impl FnOnce(&engine::Request) -> T) -> T {
        let slots = self.slots.borrow();
        look((slots.requests[self.index].as_ref()).expect("only its handle empties a slot"))
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.with_core(|request| world::runtime().test_all(&[request]))
    }

    /// Asks to cancel a receive, as [`Request::cancel`](crate::Request::cancel) does.
    pub fn cancel(&self) {
        self.with_core(engine::Request::cancel);
    }
}

impl<B, R: Report> Pending<'_, B, R> {
    /// Blocks until the operation is done, and gives the buffers back for further use in the scope,
    /// with the status of a receive.
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<R::With<B>> {
        let _call = world::enter("wait");
        let mut slots = self.slots.borrow_mut();
        slots.vacant.push(self.index);
        let request = slots.requests[self.index].take();
        drop(slots);
        let status = request.expect("only its handle empties a slot").wait()?;
        // SAFETY: `adopt` initialised them, and the operation has ended.
        Ok(R::with(
            unsafe { self.buffers.assume_init() },
            Status(status),
        ))
    }
}

impl<B, R> fmt::Debug for Pending<'_, B, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = self.with_core(engine::Request::is_done);
        f.debug_struct("Pending").field("done", &done).finish()
    }
}
