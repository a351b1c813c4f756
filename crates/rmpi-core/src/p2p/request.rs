//! The handle of an operation in progress.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::engine::{OperationId, Started};
use crate::runtime::Driver;
use crate::{Error, ErrorClass, Result, Runtime, Status};

/// An operation that was started. Dropping it lets the operation go on unobserved.
///
/// It is a future on any executor; under a foreign one, the service thread drives the engine.
/// Once its outcome has been taken, it stays done with an empty status.
#[must_use]
pub struct Request {
    runtime: &'static Runtime,
    state: Started,
}

impl Request {
    #[inline]
    pub(crate) fn new(runtime: &'static Runtime, state: Started) -> Self {
        Self { runtime, state }
    }

    #[inline]
    pub fn finished(runtime: &'static Runtime, outcome: Result<Status>) -> Self {
        Self::new(runtime, Started::Ended(outcome))
    }

    #[inline]
    pub fn runtime(&self) -> &'static Runtime {
        self.runtime
    }

    /// Makes no progress.
    #[inline]
    pub fn is_done(&self) -> bool {
        match self.state {
            Started::Ended(_) => true,
            Started::Running(id) => self.runtime.engine().protocol.operations.is_done(id),
        }
    }

    /// The outcome if there is one yet, left in place. Makes no progress.
    pub fn outcome(&self) -> Option<Result<Status>> {
        match &self.state {
            Started::Ended(outcome) => Some(outcome.clone()),
            Started::Running(id) => {
                let outcome = self.runtime.engine().protocol.operations.outcome(*id)?;
                self.excuse_from_checks();
                Some(outcome)
            }
        }
    }

    /// `--check` stops watching its buffer, and no longer expects a wait for it.
    #[inline]
    pub(crate) fn excuse_from_checks(&self) {
        if let Started::Running(id) = self.state
            && self.runtime.settings().check
        {
            self.runtime.engine().protocol.observe_end(id);
        }
    }

    #[inline]
    pub fn wait(mut self) -> Result<Status> {
        match self.take_state() {
            Started::Ended(outcome) => {
                self.runtime.release_held_output();
                outcome
            }
            Started::Running(id) => self.runtime.wait_for(self.runtime.engine(), id),
        }
    }

    /// Takes the outcome, after one turn of the engine if there is none yet.
    #[inline]
    pub fn test(&mut self) -> Option<Result<Status>> {
        self.runtime.try_for_some(|| self.take())
    }

    /// Asks for the operation to be undone. It must still be waited for, and its status says whether
    /// it was: a receive that has matched and a send that has left are not.
    pub fn cancel(&self) {
        if let Started::Running(id) = self.state {
            self.runtime.engine().cancel(id);
        }
    }

    /// Takes the outcome if there is one yet. Makes no progress.
    #[inline]
    pub fn take(&mut self) -> Option<Result<Status>> {
        if let Started::Running(id) = self.state {
            self.state = Started::Ended(self.runtime.engine().protocol.take(id)?);
        }
        match self.take_state() {
            Started::Ended(outcome) => Some(outcome),
            Started::Running(_) => None,
        }
    }

    #[inline]
    fn take_state(&mut self) -> Started {
        mem::replace(&mut self.state, Started::Ended(Ok(Status::EMPTY)))
    }

    /// Leaves a waker with an operation that has not ended.
    fn register(
        &mut self,
        id: OperationId,
        driver: Driver,
        context: &Context<'_>,
    ) -> Poll<Result<Status>> {
        if driver == Driver::Foreign {
            self.runtime.turn();
        }
        // Cloning and dropping a waker run foreign code, so neither happens under the lock.
        let waker = context.waker().clone();
        let _unused = self
            .runtime
            .engine()
            .protocol
            .notify(id, waker, driver == Driver::Foreign);
        self.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Future for Request {
    type Output = Result<Status>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(outcome) = self.take() {
            return Poll::Ready(outcome);
        }
        match (&self.state, Driver::of(context)) {
            (&Started::Running(id), driver @ (Driver::Task | Driver::Foreign)) => {
                self.register(id, driver, context)
            }
            _ => Poll::Pending,
        }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if let Started::Running(id) = self.state {
            self.runtime.engine().protocol.detach(id);
        }
    }
}

/// Ends a request that stands for work outside the engine. Dropping it ends the request with an error.
pub struct Completer {
    runtime: &'static Runtime,
    id: Option<OperationId>,
}

impl Completer {
    pub fn complete(mut self, outcome: Result<Status>) {
        if let Some(id) = self.id.take() {
            self.runtime.engine().protocol.finish(id, outcome);
        }
    }
}

impl Drop for Completer {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            let error = Error::new(
                ErrorClass::Request,
                "the operation was abandoned before its end",
            );
            self.runtime.engine().protocol.finish(id, Err(error));
        }
    }
}

impl Runtime {
    /// A request that ends when its completer says so, from any thread.
    pub fn manual_request(&'static self) -> (Request, Completer) {
        let id = self.engine().protocol.operations.manual();
        (
            Request::new(self, Started::Running(id)),
            Completer {
                runtime: self,
                id: Some(id),
            },
        )
    }
}
