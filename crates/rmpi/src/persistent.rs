//! Operations that are set up once and started many times.

use std::fmt;
use std::future::poll_fn;

use crate::operation::Plan;
use crate::{Communicator, Error, ErrorClass, Report, Request, Result, Status, engine, world};

/// An operation that owns its buffers `B` and can be started again and again.
///
/// ```
/// use rmpi::op::Sum;
///
/// # let world = rmpi::init()?;
/// let mut total = world.prepare().allreduce_in_place(vec![0], Sum).persistent()?;
/// for step in 0..3 {
///     total.buffers()?[0] = step;
///     total.start()?;
///     assert_eq!(total.wait()?[0], step * world.size());
/// }
/// # Ok::<(), rmpi::Error>(())
/// ```
///
/// Dropping it while it is started is like dropping a [`Request`].
pub struct Persistent<B: Send + 'static, R = ()> {
    comm: Communicator,
    plan: Plan<B>,
    /// Exactly one of these two holds the buffers.
    idle: Option<B>,
    started: Option<Request<B, R>>,
}

impl<B: Send + 'static, R: Report> Persistent<B, R> {
    pub(crate) fn new(comm: Communicator, plan: Plan<B>, buffers: B) -> Self {
        Persistent {
            comm,
            plan,
            idle: Some(buffers),
            started: None,
        }
    }

    pub(crate) fn request(&self) -> Option<&Request<B, R>> {
        self.started.as_ref()
    }

    /// The buffers, to fill or read between runs. It is an error while the operation is started.
    pub fn buffers(&mut self) -> Result<&mut B> {
        self.idle.as_mut().ok_or_else(still_started)
    }

    /// Gives up the operation and returns its buffers, after waiting if it is started.
    #[track_caller]
    pub fn into_buffers(mut self) -> Result<B> {
        self.wait()?;
        self.idle.take().ok_or_else(still_started)
    }

    /// Starts the operation. It is an error if the last start has not been waited for.
    #[track_caller]
    pub fn start(&mut self) -> Result<()> {
        let _call = self.comm.enter("start");
        let buffers = self.idle.take().ok_or_else(still_started)?;
        match self.plan.launch(&self.comm, buffers) {
            Ok(request) => self.started = Some(request),
            Err((buffers, error)) => {
                self.idle = Some(buffers);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Blocks until it is done, and lends out the buffers, with the status of a receive.
    /// If it is not started, this returns at once.
    #[track_caller]
    pub fn wait(&mut self) -> Result<R::With<&mut B>> {
        let _call = world::enter("wait");
        let ending = self.started.as_mut().map(Request::finish);
        self.settle(ending)
    }

    /// Like [`wait`](Self::wait), as a future. Dropping it leaves the operation started.
    pub async fn wait_async(&mut self) -> Result<R::With<&mut B>> {
        let ending = match &mut self.started {
            Some(request) => Some(poll_fn(|context| request.poll_finish(context)).await),
            None => None,
        };
        self.settle(ending)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.request().is_none_or(Request::test)
    }

    /// Asks to cancel a started receive, as [`Request::cancel`] does.
    pub fn cancel(&self) {
        self.request().inspect(|request| request.cancel());
    }

    fn settle(&mut self, ending: Option<(B, Result<Status>)>) -> Result<R::With<&mut B>> {
        let mut status = Status(engine::Status::EMPTY);
        if let Some((buffers, outcome)) = ending {
            (self.idle, self.started) = (Some(buffers), None);
            status = outcome?;
        }
        Ok(R::with(self.buffers()?, status))
    }
}

fn still_started() -> Error {
    let message = "the persistent operation is started; wait for it first";
    Error::new(ErrorClass::Request, message)
}

impl<B: Send + 'static, R> fmt::Debug for Persistent<B, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Persistent").field(&self.started).finish()
    }
}
