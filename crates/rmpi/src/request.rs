//! Operations in flight that own their buffers.
//!
//! The buffers sit in a heap allocation that is freed only after the operation has ended, so
//! forgetting a request leaks them and harms nothing.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, ready};

use rmpi_datatype::Buffer;

use crate::engine::{Channel, Turn};
use crate::{DataMut, Error, Result, Status, engine, world};

/// What an operation reports beside its buffers: a [`Status`] for a receive, and otherwise `()`.
pub trait Report: 'static {
    /// Its result, given the buffers: `(B, Status)` or `B`.
    type With<B>;

    #[doc(hidden)]
    fn with<B>(buffers: B, status: Status) -> Self::With<B>;
}

impl Report for () {
    type With<B> = B;

    #[inline]
    fn with<B>(buffers: B, _: Status) -> B {
        buffers
    }
}

impl Report for Status {
    type With<B> = (B, Status);

    #[inline]
    fn with<B>(buffers: B, status: Status) -> (B, Status) {
        (buffers, status)
    }
}

/// An operation in flight that owns its buffers `B`, and hands them back when it is done.
///
/// Either [`wait`](Self::wait) for it or await it. As a future it works on any executor, and
/// sleeps until the runtime's service thread wakes it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> rmpi::Result<()> {
/// # let world = rmpi::init()?;
/// # let peer = world.rank();
/// let incoming = world.irecv(vec![0; 3], peer)?;
/// let outgoing = world.isend(vec![1, 2, 3], peer)?;
///
/// let (received, _status) = incoming.await?;
/// assert_eq!(received, outgoing.await?);
/// # Ok(())
/// # }
/// ```
///
/// # Dropping it
/// A send or a collective goes on to its end. A receive is cancelled; if a message had already
/// matched it, the drop waits for the rest of that message and makes it receivable again.
/// Only a message that was too long for the buffer is gone.
#[must_use = "a request reports its errors and returns its buffers only when it is waited for"]
pub struct Request<B: Send + 'static, R = ()> {
    flight: Option<Flight<B>>,
    report: PhantomData<fn() -> R>,
}

struct Flight<B> {
    request: engine::Request,
    buffers: Lent<B>,
    receive: Option<Receive>,
}

/// What it takes to give a receive's message back.
pub(crate) struct Receive {
    pub channel: Channel,
    pub turn: Turn,
    pub buffer: Buffer,
}

/// A box that claims no exclusive access, and that leaks unless it is reclaimed.
struct Lent<B>(NonNull<B>);

// SAFETY: it owns the `B`.
unsafe impl<B: Send> Send for Lent<B> {}
// SAFETY: a shared reference to it gives no access to the `B`.
unsafe impl<B> Sync for Lent<B> {}

impl<B> Lent<B> {
    /// # Safety
    /// No operation uses the buffers any more.
    unsafe fn reclaim(self) -> B {
        // SAFETY: the pointer came from a box, and nothing else reaches its contents.
        *unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

impl<B> Flight<B> {
    fn finish(self) -> (B, Result<Status>) {
        let outcome = self.request.wait().map(Status);
        // SAFETY: the operation has ended.
        (unsafe { self.buffers.reclaim() }, outcome)
    }
}

impl<B: Send + 'static, R> Request<B, R> {
    /// Moves `buffers` to where they stay, untouched, until the request from `start` has ended.
    /// If `start` fails, it must have left nothing in flight.
    pub(crate) fn launch(
        buffers: B,
        start: impl FnOnce(&mut B) -> Result<engine::Request>,
    ) -> Result<Self> {
        Self::try_launch(buffers, |buffers| Ok((start(buffers)?, None))).map_err(|(_, error)| error)
    }

    /// [`launch`](Self::launch) for a receive into `data` of the message that has this turn.
    pub(crate) fn launch_receive(
        channel: &Channel,
        turn: Turn,
        data: B,
        start: impl FnOnce(&Buffer) -> Result<engine::Request>,
    ) -> Result<Self>
    where
        B: DataMut,
    {
        let launched = Self::try_launch(data, |data| {
            // SAFETY: the data stays in place and untouched for as long as the flight has it.
            let (buffer, channel) = (unsafe { data.buffer_mut() }, channel.clone());
            Ok((
                start(&buffer)?,
                Some(Receive {
                    channel,
                    turn,
                    buffer,
                }),
            ))
        });
        launched.map_err(|(_, error)| error)
    }

    /// The general form of [`launch`](Self::launch), which returns the buffers if `start` fails.
    pub(crate) fn try_launch(
        buffers: B,
        start: impl FnOnce(&mut B) -> Result<(engine::Request, Option<Receive>)>,
    ) -> Result<Self, (B, Error)> {
        let mut buffers = Lent(NonNull::from(Box::leak(Box::new(buffers))));
        // SAFETY: nothing else has the pointer yet.
        match start(unsafe { buffers.0.as_mut() }) {
            Ok((request, receive)) => Ok(Request {
                flight: Some(Flight {
                    request,
                    buffers,
                    receive,
                }),
                report: PhantomData,
            }),
            // SAFETY: no operation began.
            Err(error) => Err((unsafe { buffers.reclaim() }, error)),
        }
    }

    /// Waits, and returns the buffers whatever the outcome.
    pub(crate) fn finish(&mut self) -> (B, Result<Status>) {
        (self.flight.take().expect("the request has completed")).finish()
    }

    /// The core's request, until the buffers have been handed back.
    pub(crate) fn core(&self) -> Option<&engine::Request> {
        self.flight.as_ref().map(|flight| &flight.request)
    }

    /// Ready when [`finish`](Self::finish) would not wait.
    pub(crate) fn poll_finish(&mut self, context: &mut Context<'_>) -> Poll<(B, Result<Status>)> {
        let flight = self.flight.as_mut().expect("the request has completed");
        let outcome = ready!(Pin::new(&mut flight.request).poll(context));
        let flight = self.flight.take().expect("it was there a moment ago");
        // SAFETY: the operation has ended.
        Poll::Ready((unsafe { flight.buffers.reclaim() }, outcome.map(Status)))
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        (self.core()).is_none_or(|request| world::runtime().test_all(&[request]))
    }

    /// Asks to cancel a receive that no message has matched. The request must still be waited for,
    /// and then [`Status::is_cancelled`] tells whether it worked.
    pub fn cancel(&self) {
        if let Some(request) = self.core() {
            request.cancel();
        }
    }
}

impl<B: Send + 'static, R: Report> Request<B, R> {
    /// Blocks until the operation is done, and returns the buffers, with the status of a receive.
    #[track_caller]
    pub fn wait(mut self) -> Result<R::With<B>> {
        let _call = world::enter("wait");
        let (buffers, status) = self.finish();
        Ok(R::with(buffers, status?))
    }
}

impl<B: Send + 'static, R> Unpin for Request<B, R> {}

impl<B: Send + 'static, R: Report> Future for Request<B, R> {
    type Output = Result<R::With<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (buffers, status) = ready!(self.poll_finish(context));
        Poll::Ready(Ok(R::with(buffers, status?)))
    }
}

impl<B: Send + 'static, R> Drop for Request<B, R> {
    fn drop(&mut self) {
        let Some(mut flight) = self.flight.take() else {
            return;
        };
        if let Some(receive) = flight.receive.take() {
            flight.request.cancel();
            // Waiting here keeps a later receive from overtaking the message.
            if let Ok(status) = flight.request.wait() {
                let mut payload = Vec::new();
                receive.buffer.pack_onto(0, status.bytes, &mut payload);
                receive.channel.give_back(receive.turn, status, payload);
            }
            // SAFETY: the operation has ended.
            drop(unsafe { flight.buffers.reclaim() });
        } else if flight.request.is_done() {
            drop(flight.finish());
        } else {
            let Flight {
                request, buffers, ..
            } = flight;
            // SAFETY: by then the operation has ended.
            request.leave(move || drop(unsafe { buffers.reclaim() }));
        }
    }
}

impl<B: Send + 'static, R> fmt::Debug for Request<B, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = self.core().is_none_or(engine::Request::is_done);
        f.debug_struct("Request").field("done", &done).finish()
    }
}
