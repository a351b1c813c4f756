//! Starting, cancelling and freeing requests, and generalized requests.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rmpi_core::{Completion, State, Status};
use rmpi_job::locked;

use super::OutRequest;
use crate::boundary::{Address, Array, Function, Owner};
use crate::failure::{Result, refuse};
use crate::handles::{Handle, Ref};
use crate::objects::{Generalized, Request, RequestKind, Watched};
use crate::process;

pub fn start(request: OutRequest) -> Result {
    request.get()?.start()
}

pub fn startall(count: usize, requests: Array<Ref<Request>>) -> Result {
    (0..count).try_for_each(|index| start(requests.at(index)?))
}

pub fn cancel(request: OutRequest) -> Result {
    request.get()?.cancel()
}

pub fn request_free(place: OutRequest) -> Result {
    let request = place.get()?;
    let freed = match &request.kind {
        RequestKind::Generalized(generalized) if generalized.request.is_done() => {
            generalized.free()
        }
        RequestKind::Watched(_) => {
            Watched::keep_until_ended(request.keep());
            Ok(())
        }
        _ => Ok(()),
    };
    place.free().and(freed)
}

pub fn grequest_start(
    query: Function,
    free: Function,
    cancel: Function,
    state: Address,
    place: OutRequest,
) -> Result {
    let (request, completer) = process::runtime()?.manual_request();
    let kind = RequestKind::Generalized(Box::new(Generalized {
        query,
        cancel,
        free: Mutex::new(Some(free)),
        state: state.bits(),
        is_fortran: AtomicBool::new(false),
        request,
        unfinished: Mutex::new(None),
    }));
    let request = Ref::new(Request {
        kind,
        owner: Owner::Default,
    })?;
    *locked(&generalized(&request)?.unfinished) = Some((completer, request.keep()));
    place.set(request)
}

fn generalized(request: &Request) -> Result<&Generalized> {
    match &request.kind {
        RequestKind::Generalized(generalized) => Ok(generalized),
        _ => refuse!(ERR_REQUEST, "request", "it is not from MPI_Grequest_start"),
    }
}

pub fn grequest_complete(request: Ref<Request>) -> Result {
    let Some((completer, _kept)) = locked(&generalized(&request)?.unfinished).take() else {
        refuse!(ERR_REQUEST, "request", "it is complete already");
    };
    completer.complete(Ok(Status::EMPTY));
    Ok(())
}

pub fn mpii_grequest_set_lang_f77(request: Ref<Request>) -> Result {
    generalized(&request)?
        .is_fortran
        .store(true, Ordering::Relaxed);
    Ok(())
}

/// Replaces a request with one that stands for it.
pub fn mpii_request_watch(
    place: OutRequest,
    follow: Function,
    release: Function,
    state: Address,
) -> Result {
    let request = place.get()?;
    let watched = Watched {
        request: request.keep(),
        follow,
        release,
        state: state.bits(),
    };
    let owner = request.owner;
    place.free()?;
    place.create(Request {
        kind: RequestKind::Watched(Box::new(watched)),
        owner,
    })
}

pub fn mpix_request_is_complete(request: Handle) -> i64 {
    (!matches!(Ref::<Request>::find(request).state(), State::Pending)).into()
}
