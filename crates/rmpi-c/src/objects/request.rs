//! Requests of every sort, and how each starts and ends.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use rmpi_core::{Completer, Completion, Partitioned, Persistent, Runtime, State, Status};
use rmpi_job::locked;

use super::Watched;
use crate::Constant;
use crate::boundary::{CStatus, Fortran, Function, Out, Owner};
use crate::failure::{Failure, Result, refuse};
use crate::handles::{Handle, Object, Owned, Ref, Reserved, Serial, object};
use crate::process::{self};

pub struct Request {
    pub kind: RequestKind,
    /// Whose error handler hears if the operation fails.
    pub owner: Owner,
}

pub enum RequestKind {
    Once(rmpi_core::Request),
    Persistent(Box<Serial<Persistent>>, Option<Partitioned>),
    Generalized(Box<Generalized>),
    Watched(Box<Watched>),
}

object!(Request, Request);

/// The one handle of all sends that ended as they started, which spares them a row each.
const SENT: Constant = crate::mpi::MPIR_REQUEST_SENT;

impl Request {
    pub fn predefine(runtime: &'static Runtime) {
        let kind = RequestKind::Once(rmpi_core::Request::finished(runtime, Ok(Status::EMPTY)));
        Ref::predefine(
            SENT,
            Request {
                kind,
                owner: Owner::Default,
            },
        );
    }

    /// Gives the program a handle to a send that has ended.
    #[inline(always)]
    pub fn create_sent(place: &Out<Ref<Request>>) -> Result {
        place.set_handle(Handle::of(SENT))
    }

    /// Gives the program a handle to a send that was started on `owner`.
    #[inline(always)]
    pub fn create_send<T: Object>(
        place: &Out<Ref<Request>>,
        send: rmpi_core::Request,
        owner: Ref<T>,
    ) -> Result {
        match send.is_spent() {
            true => Request::create_sent(place),
            false => place.set(Reserved::new()?.fill_with(|| Request::once(send, owner))),
        }
    }

    /// An operation that was started on `owner`.
    #[inline]
    pub fn once<T: Object>(request: rmpi_core::Request, owner: Ref<T>) -> Request {
        Request {
            kind: RequestKind::Once(request),
            owner: Owner::of(owner),
        }
    }

    pub fn persistent<T: Object>(persistent: Persistent, owner: Ref<T>) -> Request {
        let kind = RequestKind::Persistent(Box::new(Serial::new(persistent)), None);
        Request {
            kind,
            owner: Owner::of(owner),
        }
    }

    pub fn partitioned<T: Object>(partitioned: Partitioned, owner: Ref<T>) -> Request {
        let persistent = Box::new(Serial::new(partitioned.persistent()));
        let kind = RequestKind::Persistent(persistent, Some(partitioned));
        Request {
            kind,
            owner: Owner::of(owner),
        }
    }

    #[inline]
    pub fn start(&self) -> Result {
        if let RequestKind::Watched(watched) = &self.kind {
            return watched.start();
        }
        let RequestKind::Persistent(persistent, _) = &self.kind else {
            refuse!(
                ERR_REQUEST,
                "request",
                "only a persistent request can be started"
            );
        };
        let started = persistent.with(Persistent::start);
        started.map_err(|error| Failure::from(error).raised_on(self.owner))
    }

    pub fn cancel(&self) -> Result {
        match &self.kind {
            RequestKind::Once(request) => request.cancel(),
            RequestKind::Persistent(persistent, _) => persistent.with(|it| it.cancel()),
            RequestKind::Generalized(generalized) => generalized.cancel()?,
            RequestKind::Watched(watched) => watched.request.cancel()?,
        }
        Ok(())
    }

    /// Reports on a request that is not pending, and leaves it as it is.
    pub fn inspect(&self, status: Option<CStatus>) -> Result {
        let outcome = match &self.kind {
            RequestKind::Once(request) => request.outcome(),
            RequestKind::Persistent(persistent, _) => persistent.with(|it| it.active()?.outcome()),
            RequestKind::Generalized(generalized) => return generalized.query(status),
            RequestKind::Watched(watched) => {
                watched.has_ended();
                return watched.request.inspect(status);
            }
        };
        report(outcome, status).map_err(|failure| failure.raised_on(self.owner))
    }

    /// The short path of [`Request::wait`], which takes a plain operation that has succeeded or is about to.
    #[inline(always)]
    pub fn wait_short(place: &Out<Ref<Request>>, status: Option<CStatus>) -> Option<()> {
        let ended = Request::free_if(
            place.handle(),
            #[inline(always)]
            |it| it.wait_short(),
        )?;
        status.inspect(|status| status.set(ended));
        place.set_null().ok()
    }

    #[inline(always)]
    pub fn is_sent(place: &Out<Ref<Request>>) -> bool {
        place.handle().is(SENT)
    }

    /// As [`Request::wait_short`], for a send that ended as it started.
    #[inline(always)]
    pub fn wait_sent(place: &Out<Ref<Request>>, status: Option<CStatus>) -> Option<()> {
        (Request::is_sent(place) && !process::started()?.holds_output()).then_some(())?;
        status.inspect(|status| status.set(Status::EMPTY));
        place.set_null().ok()
    }

    /// Waits for the request at `place` and ends it; a persistent one becomes inactive.
    #[inline(never)]
    pub fn wait(place: &Out<Ref<Request>>, status: Option<CStatus>) -> Result {
        let runtime = process::runtime()?;
        if let Some(request) = Ref::<Request>::find_near(place.handle())
            && let RequestKind::Persistent(persistent, _) = &request.kind
            && let Some(ended) = persistent.with(Persistent::wait_short)
        {
            return report(Some(Ok(ended)), status);
        }
        let spent = rmpi_core::Request::finished(runtime, Ok(Status::EMPTY));
        if Request::is_sent(place) {
            place.set_null()?;
            return report(Some(spent.wait()), status);
        }
        let Some(request) = place.get_unless_null()? else {
            return report(None, status);
        };
        let owner = request.owner;
        // Where another thread may cancel it, a pending operation must stay in its table.
        let take = |it: &mut rmpi_core::Request| {
            (!process::is_threaded() || it.is_done()).then(|| std::mem::replace(it, spent))
        };
        match Request::free_if(place.handle(), take) {
            Some(operation) => {
                place.set_null()?;
                report(Some(operation.wait()), status).map_err(|failure| failure.raised_on(owner))
            }
            None => Request::wait_in_place(request, place, status),
        }
    }

    /// Frees a request of one operation, if `spend` gives something and leaves the operation spent.
    #[inline(always)]
    fn free_if<R>(
        handle: Handle,
        spend: impl FnOnce(&mut rmpi_core::Request) -> Option<R>,
    ) -> Option<R> {
        Ref::<Request>::free_near(
            handle,
            #[inline(always)]
            |request| match &mut request.kind {
                RequestKind::Once(operation) => spend(operation),
                _ => None,
            },
        )
    }

    fn wait_in_place(
        request: Ref<Request>,
        place: &Out<Ref<Request>>,
        status: Option<CStatus>,
    ) -> Result {
        let owner = request.owner;
        process::runtime()?.wait_all(&[request]);
        let reported = match &request.kind {
            RequestKind::Persistent(persistent, _) => {
                let ended = persistent.with(Persistent::take);
                report(ended.map(rmpi_core::Request::wait), status)
            }
            RequestKind::Once(operation) => report(operation.outcome(), status).and(place.free()),
            RequestKind::Generalized(generalized) => generalized
                .query(status)
                .and(generalized.free())
                .and(place.free()),
            RequestKind::Watched(watched) => {
                let _kept = request.keep();
                watched.has_ended();
                return Request::wait_in_place(*watched.request, place, status);
            }
        };
        reported.map_err(|failure| failure.raised_on(owner))
    }
}

/// Stores an outcome in a status. `None` is that of a null or inactive request.
#[inline(always)]
pub fn report(outcome: Option<rmpi_core::Result<Status>>, status: Option<CStatus>) -> Result {
    match (&outcome, status) {
        (Some(Ok(ended)), Some(status)) => status.set(*ended),
        (Some(Err(error)), Some(status)) => status.set(error.status().unwrap_or(Status::EMPTY)),
        (None, Some(status)) => status.set_empty(),
        (_, None) => {}
    }
    outcome.transpose()?;
    Ok(())
}

impl Completion for Ref<Request> {
    #[inline(always)]
    fn state(&self) -> State {
        match &self.kind {
            RequestKind::Once(request) => request.state(),
            RequestKind::Persistent(persistent, _) => persistent.with(|it| it.state()),
            RequestKind::Generalized(generalized) => generalized.request.state(),
            RequestKind::Watched(watched) => watched.state(),
        }
    }

    fn wake_at_end(&self, waker: &Waker) -> bool {
        match &self.kind {
            RequestKind::Once(request) => request.wake_at_end(waker),
            RequestKind::Persistent(persistent, _) => persistent.with(|it| it.wake_at_end(waker)),
            RequestKind::Generalized(generalized) => generalized.request.wake_at_end(waker),
            RequestKind::Watched(watched) => watched.request.wake_at_end(waker),
        }
    }
}

/// A request for work that the program does itself.
pub struct Generalized {
    pub query: Function,
    pub cancel: Function,
    /// `None` once it has been called.
    pub free: Mutex<Option<Function>>,
    pub state: usize,
    pub is_fortran: AtomicBool,
    pub request: rmpi_core::Request,
    /// Until `MPI_Grequest_complete`, which may come after `MPI_Request_free`, it keeps itself.
    pub unfinished: Mutex<Option<(Completer, Owned<Request>)>>,
}

impl Generalized {
    fn query(&self, status: Option<CStatus>) -> Result {
        let code = CStatus::or_scratch(status, |status| {
            status.set(Status::EMPTY);
            match self.is_fortran.load(Ordering::Relaxed) {
                true => self
                    .query
                    .fortran_request(self.state, Some(Fortran::Status(status))),
                false => self.query.query_request(self.state, status),
            }
        });
        Failure::check_callback(code, "request query")
    }

    fn cancel(&self) -> Result {
        let complete = self.request.is_done();
        let code = match self.is_fortran.load(Ordering::Relaxed) {
            true => self
                .cancel
                .fortran_request(self.state, Some(Fortran::Logical(complete))),
            false => self.cancel.cancel_request(self.state, complete),
        };
        Failure::check_callback(code, "request cancel")
    }

    pub fn free(&self) -> Result {
        let Some(function) = locked(&self.free).take() else {
            return Ok(());
        };
        let code = match self.is_fortran.load(Ordering::Relaxed) {
            true => function.fortran_request(self.state, None),
            false => function.free_request(self.state),
        };
        Failure::check_callback(code, "request free")
    }
}

impl Drop for Generalized {
    fn drop(&mut self) {
        // The program freed the request before completing it, so no call is left to fail.
        let _ = self.free();
    }
}
