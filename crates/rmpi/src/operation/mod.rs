//! An operation as a value, and the four ways to carry one out.
#![allow(unsafe_code)]

mod form;
mod prepare;
mod reduce;
mod side;

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use form::{Form, Work};
pub(crate) use prepare::Gather;
pub use prepare::Prepare;
pub(crate) use side::Side;
use side::StandIn;

use crate::engine::PersistentCollective;
use crate::request::Receive;
use crate::{
    Borrowed, Communicator, Data, DataMut, Datatype, Error, Pending, Persistent, Report, Request,
    Result, Scope, Status, engine,
};

/// A send, receive or collective with its buffers `B`, which has not begun.
///
/// [`Communicator::prepare`] makes one, and one of these methods carries it out. Each gives the
/// buffers back in the end.
///
/// | Method | Form | Buffers |
/// |---|---|---|
/// | [`run`](Self::run) | blocking | any |
/// | [`start_in`](Self::start_in) | non-blocking, within a [`Scope`] | borrowed |
/// | [`start`](Self::start) | non-blocking, as a future | owned |
/// | [`persistent`](Self::persistent) | started many times | owned |
///
/// ```
/// use rmpi::op::Sum;
///
/// # let world = rmpi::init()?;
/// let (mine, mut total) = ([1, 2], [0, 0]);
/// world.prepare().allreduce(&mine, &mut total, Sum).run()?;
///
/// world.scope(|scope| {
///     world.prepare().allreduce(&mine, &mut total, Sum).start_in(scope)?;
///     Ok(())
/// })?;
///
/// let request = world.prepare().allreduce(vec![1, 2], vec![0, 0], Sum).start()?;
/// let (_mine, owned_total) = request.wait()?;
/// assert_eq!(owned_total, total);
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// As in MPI, a blocking collective on one rank does not match a non-blocking one on another.
#[must_use = "an operation does nothing until it is run or started"]
pub struct Operation<'c, B, R = ()> {
    comm: &'c Communicator,
    name: &'static str,
    buffers: B,
    plan: Plan<B>,
    report: PhantomData<fn() -> R>,
}

/// A buffer that an operation reads: anything that dereferences to [`Data`].
pub trait Input: Deref<Target: Data<Item = <Self as Input>::Item>> {
    /// What the data consists of.
    type Item: Datatype;
}

impl<S: Deref<Target: Data>> Input for S {
    type Item = <S::Target as Data>::Item;
}

/// A buffer that an operation writes: anything that dereferences mutably to [`DataMut`].
pub trait Output: Input + DerefMut<Target: DataMut> {}

impl<R: DerefMut<Target: DataMut>> Output for R {}

/// An operation without its buffers.
pub(crate) struct Plan<B> {
    form: Form,
    sides: unsafe fn(&mut B) -> Sides,
    /// The place among the communicator's persistent collectives, if it is one.
    place: Option<PersistentCollective>,
}

/// The memory that an operation reads, unless it works in place, and the memory that it writes.
type Sides = (Option<Side>, Side);

// The four ways in which buffers make up the sides. Each requires that the result is not used
// after the borrow has ended.

unsafe fn no_sides(_: &mut ()) -> Sides {
    (None, Side::empty())
}

#[inline]
unsafe fn read_side<S: Input>(send: &mut S) -> Sides {
    // SAFETY: the caller keeps to the borrow, and no form writes its first side.
    (
        Some(unsafe { Side::read::<S::Target>(send) }),
        Side::empty(),
    )
}

#[inline]
unsafe fn written_side<R: Output>(recv: &mut R) -> Sides {
    // SAFETY: the caller keeps to the borrow.
    (None, unsafe { Side::written::<R::Target>(recv) })
}

#[inline]
unsafe fn both_sides<S: Input, R: Output>((send, recv): &mut (S, R)) -> Sides {
    // SAFETY: the caller keeps to the borrow.
    unsafe { (read_side(send).0, written_side(recv).1) }
}

impl<B> Plan<B> {
    /// # Safety
    /// The result, and any operation made of it, is not used after the borrow has ended.
    #[inline]
    unsafe fn work(&self, comm: &Communicator, buffers: &mut B) -> Result<(Work, Option<StandIn>)> {
        // SAFETY: the caller keeps to the borrow.
        let (send, recv) = unsafe { (self.sides)(buffers) };
        let (send, recv, stand_in) =
            match recv.is_dense() && send.as_ref().is_none_or(Side::is_dense) {
                true => (send.map(|send| send.buffer), recv.buffer, None),
                false => self.form.close_gaps(comm.peers(), send, recv),
            };
        Ok((self.form.apply(send, recv)?, stand_in))
    }

    /// Starts the operation.
    ///
    /// # Safety
    /// The buffers stay in place and untouched until the request has ended.
    #[inline]
    unsafe fn start(
        &self,
        comm: &Communicator,
        buffers: &mut B,
    ) -> Result<(engine::Request, Option<Receive>)> {
        let channel = comm.channel();
        // SAFETY: the caller keeps the buffers for the operation.
        let (work, stand_in) = unsafe { self.work(comm, buffers) }?;
        Ok(match work {
            Work::Send(buffer, rank, tag, mode) => (channel.isend(&buffer, rank, tag, mode)?, None),
            Work::Recv(buffer, rank, tag) => {
                let (turn, channel) = (channel.next_turn(rank, tag)?, channel.clone());
                let request = channel.irecv(&buffer, rank, tag)?;
                (
                    request,
                    Some(Receive {
                        channel,
                        turn,
                        buffer,
                    }),
                )
            }
            Work::Collective(collective) => {
                let request = match &self.place {
                    Some(place) => place.start_with(collective)?,
                    None => comm.core().start(collective)?,
                };
                let Some(stand_in) = stand_in else {
                    return Ok((request, None));
                };
                let write_back = move |has_succeeded| {
                    if has_succeeded {
                        stand_in.write_back();
                    }
                };
                (request.then(write_back), None)
            }
        })
    }
}

impl<B: Send + 'static> Plan<B> {
    pub(crate) fn launch<R>(
        &self,
        comm: &Communicator,
        buffers: B,
    ) -> Result<Request<B, R>, (B, Error)> {
        // SAFETY: the request keeps the buffers in place and untouched until it has ended.
        Request::try_launch(buffers, |buffers| unsafe { self.start(comm, buffers) })
    }
}

impl<B, R: Report> Operation<'_, B, R> {
    /// Carries it out now.
    #[inline]
    #[track_caller]
    pub fn run(mut self) -> Result<R::With<B>> {
        let _call = self.comm.enter(self.name);
        let (channel, mut status) = (self.comm.channel(), engine::Status::EMPTY);
        // SAFETY: each of these calls is done with the buffers when it returns.
        let (work, stand_in) = unsafe { self.plan.work(self.comm, &mut self.buffers) }?;
        match work {
            Work::Send(buffer, rank, tag, mode) => channel.send(&buffer, rank, tag, mode)?,
            Work::Recv(buffer, rank, tag) => status = channel.recv(&buffer, rank, tag)?,
            Work::Collective(collective) => self.comm.core().run(&collective)?,
        }
        stand_in.inspect(StandIn::write_back);
        Ok(R::with(self.buffers, Status(status)))
    }

    /// Starts it on borrowed buffers. It ends when it is waited for, or else with the scope.
    #[inline]
    #[track_caller]
    pub fn start_in<'scope>(self, scope: &'scope Scope<'scope, '_>) -> Result<Pending<'scope, B, R>>
    where
        B: Borrowed + 'scope,
    {
        let _call = self.comm.enter(self.name);
        scope.adopt(self.buffers, |buffers| {
            // SAFETY: the scope keeps the buffers borrowed and untouched until the request has ended.
            Ok(unsafe { self.plan.start(self.comm, buffers) }?.0)
        })
    }

    /// Starts it on owned buffers.
    #[track_caller]
    pub fn start(self) -> Result<Request<B, R>>
    where
        B: Send + 'static,
    {
        let _call = self.comm.enter(self.name);
        (self.plan.launch(self.comm, self.buffers)).map_err(|(_, error)| error)
    }

    /// Keeps it, to be started many times. Ranks must make their persistent collectives in the same
    /// order, and may then start them in any.
    #[track_caller]
    pub fn persistent(mut self) -> Result<Persistent<B, R>>
    where
        B: Send + 'static,
    {
        let _call = self.comm.enter(self.name);
        // SAFETY: preparing only checks the buffers, and every start brings its own.
        let (work, _) = unsafe { self.plan.work(self.comm, &mut self.buffers) }?;
        if let Work::Collective(collective) = work {
            self.plan.place = Some(self.comm.core().prepare(collective)?);
        }
        Ok(Persistent::new(self.comm.clone(), self.plan, self.buffers))
    }
}
