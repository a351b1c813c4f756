//! The handle of an operation in progress.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::tasks::Driver;
use crate::engine::{OperationId, Started};
use crate::{Error, ErrorClass, Result, Runtime, Status};

/// An operation that was started. Dropping it lets the operation go on unobserved.
///
/// It is a future on any executor; under a foreign one, the service thread drives the engine.
/// Once its outcome has been taken, it stays done with an empty status.
#[must_use]
pub struct Request {
    runtime: &'static Runtime,
    /// An [`OperationId`] or [`SPENT`], as a whole word so that a request moves in two registers.
    operation: usize,
}

/// Done, with an empty status.
const SPENT: usize = usize::MAX;

impl Request {
    #[inline]
    pub(crate) fn running(runtime: &'static Runtime, id: OperationId) -> Self {
        let operation = id.0 as usize;
        Self { runtime, operation }
    }

    #[inline]
    pub(crate) fn spent(runtime: &'static Runtime) -> Self {
        let operation = SPENT;
        Self { runtime, operation }
    }

    #[inline]
    pub fn finished(runtime: &'static Runtime, outcome: Result<Status>) -> Self {
        if matches!(outcome, Ok(Status::EMPTY)) {
            return Self::spent(runtime);
        }
        let id = (runtime.engine().protocol).operation_of(Started::Ended(outcome));
        Self::running(runtime, id)
    }

    #[inline]
    pub fn runtime(&self) -> &'static Runtime {
        self.runtime
    }

    #[inline]
    pub(super) fn id(&self) -> Option<OperationId> {
        (self.operation != SPENT).then_some(OperationId(self.operation as u32))
    }

    /// Whether it is done and has nothing to tell, as a small send is from the start.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.operation == SPENT
    }

    /// Makes no progress.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        let Some(id) = self.id() else { return true };
        let done = (self.runtime).step(|engine| Some(engine.protocol.operations.is_done(id)));
        done.unwrap_or_else(|| is_done(self.runtime, id))
    }

    /// The outcome if there is one yet, left in place. Makes no progress.
    pub fn outcome(&self) -> Option<Result<Status>> {
        let Some(id) = self.id() else {
            return Some(Ok(Status::EMPTY));
        };
        let outcome = self.runtime.engine().protocol.operations.outcome(id)?;
        self.excuse_from_checks();
        Some(outcome)
    }

    /// `--check` stops watching its buffer, and no longer expects a wait for it.
    #[inline]
    pub(crate) fn excuse_from_checks(&self) {
        if let Some(id) = self.id().filter(|_| self.runtime.settings().check) {
            (self.runtime.engine().protocol).observe(id, |observer, it| observer.ended(id, it));
        }
    }

    #[inline(always)]
    pub fn wait(mut self) -> Result<Status> {
        if let Some(status) = self.wait_short() {
            return Ok(status);
        }
        let (runtime, id) = (self.runtime, self.id());
        mem::forget(self);
        let Some(id) = id else {
            runtime.release_held_output();
            return Ok(Status::EMPTY);
        };
        runtime.wait_for(id)
    }

    /// Takes the status of a plain operation that has succeeded, or does within a microsecond or two.
    #[inline(always)]
    pub fn wait_short(&mut self) -> Option<Status> {
        let (runtime, id) = (self.runtime, self.id()?);
        let status = runtime.step_with_link(
            #[inline(always)]
            |engine| engine.wait_short(id, || runtime.may_spin()),
        )?;
        self.operation = SPENT;
        Some(status)
    }

    /// Takes the outcome, after one turn of the engine if there is none yet.
    #[inline]
    pub fn test(&mut self) -> Option<Result<Status>> {
        self.runtime.try_for_some(|| self.take())
    }

    /// Asks for the operation to be undone. It must still be waited for, and its status says whether
    /// it was: a receive that has matched and a send that has left are not.
    pub fn cancel(&self) {
        if let Some(id) = self.id() {
            self.runtime.engine().cancel(id);
        }
    }

    /// A request that ends with this one, once `next` has been told whether it succeeded.
    pub fn then(self, next: impl FnOnce(bool) + Send + 'static) -> Request {
        self.runtime.spawn(self.followed_by(next))
    }

    /// Leaves it to end by itself, even while the program computes, and then calls `next`.
    pub fn leave(self, next: impl FnOnce() + Send + 'static) {
        drop(self.runtime.spawn_served(self.followed_by(|_| next())));
    }

    async fn followed_by(self, next: impl FnOnce(bool)) -> Result<Status> {
        let outcome = self.await;
        next(outcome.is_ok());
        outcome
    }

    /// Takes the outcome if there is one yet. Makes no progress.
    #[inline(always)]
    pub fn take(&mut self) -> Option<Result<Status>> {
        let Some(id) = self.id() else {
            return Some(Ok(Status::EMPTY));
        };
        let mut engine = self.runtime.engine();
        let outcome = engine.protocol.take(id)?;
        self.operation = SPENT;
        Some(outcome)
    }

    /// Leaves a waker with an operation that has not ended.
    fn register(
        &mut self,
        id: OperationId,
        is_foreign: bool,
        waker: &Waker,
    ) -> Poll<Result<Status>> {
        if is_foreign {
            self.runtime.turn();
        }
        // Cloning and dropping a waker run foreign code, so neither happens under the lock.
        let waker = waker.clone();
        let _unused = (self.runtime.engine().protocol).set_waker(id, waker, is_foreign);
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
        match (self.id(), Driver::of(context)) {
            (Some(id), driver @ (Driver::Task | Driver::Foreign)) => {
                self.register(id, driver == Driver::Foreign, context.waker())
            }
            _ => Poll::Pending,
        }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id() {
            detach(self.runtime, id);
        }
    }
}

#[inline(never)]
fn is_done(runtime: &Runtime, id: OperationId) -> bool {
    runtime.engine().protocol.operations.is_done(id)
}

#[inline(never)]
fn detach(runtime: &Runtime, id: OperationId) {
    runtime.engine().protocol.detach(id);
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
            let message = "the operation was abandoned before its end";
            let error = Error::new(ErrorClass::Request, message);
            self.runtime.engine().protocol.finish(id, Err(error));
        }
    }
}

impl Runtime {
    /// A request that ends when its completer says so, from any thread.
    pub fn manual_request(&'static self) -> (Request, Completer) {
        let id = self.engine().protocol.operations.manual();
        let (request, runtime, id) = (Request::running(self, id), self, Some(id));
        (request, Completer { runtime, id })
    }
}
