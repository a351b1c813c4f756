//! Sends, receives and waits that can go by the core's short path. None can fail or block.
//! The core declines every negative rank and tag, whatever the ABI means by it.

use rmpi_core::{Rank, Status, Tag};

use super::{Items, bytes, object, place};
use crate::boundary::{CStatus, FromC, Pointer, Value};
use crate::failure::Result;
use crate::handles::Ref;
use crate::mpi;
use crate::objects::{Communicator, Request};

#[inline(always)]
unsafe fn status_unless_ignored(status: Pointer) -> Option<Option<CStatus>> {
    let is_valid = !status.address.is_null() || mpi::STATUS_IGNORE.is(0);
    // SAFETY: the program's promise.
    is_valid.then(|| unsafe { Option::from_c(status) }.ok())?
}

#[inline(always)]
pub unsafe fn send(items: Items, dest: Value, tag: Value, comm: Value) -> Option<Result> {
    // SAFETY: the program's promise.
    let (buffer, comm) = (unsafe { bytes(items, 1) }?, object::<Communicator>(comm)?);
    let (dest, tag) = (Rank(dest.bits as i32), Tag(tag.bits as i32));
    comm.channel().send_short(&buffer, dest, tag).map(Ok)
}

#[inline(always)]
pub unsafe fn isend(
    items: Items,
    dest: Value,
    tag: Value,
    comm: Value,
    request: Pointer,
) -> Option<Result> {
    // SAFETY: the program's promise.
    let (place, sent) = unsafe { (place(request)?, send(items, dest, tag, comm)?) };
    Some(sent.and_then(|()| Request::create_sent(&place)))
}

#[inline(always)]
pub unsafe fn recv(
    items: Items,
    source: Value,
    tag: Value,
    comm: Value,
    status: Pointer,
) -> Option<Result> {
    // SAFETY: the program's promise.
    let (buffer, status) = unsafe { (bytes(items, 1)?, status_unless_ignored(status)?) };
    let (source, tag) = (Rank(source.bits as i32), Tag(tag.bits as i32));
    let comm = object::<Communicator>(comm)?;
    let bytes = comm.channel().receive_short(&buffer, source, tag)?;
    if let Some(status) = status {
        status.set(Status {
            source,
            tag,
            bytes,
            cancelled: false,
        });
    }
    Some(Ok(()))
}

#[inline(always)]
pub unsafe fn irecv(
    items: Items,
    source: Value,
    tag: Value,
    comm: Value,
    request: Pointer,
) -> Option<Result> {
    // SAFETY: the program's promise.
    let (buffer, place) = unsafe { (bytes(items, 1)?, place::<Ref<Request>>(request)?) };
    let (source, tag) = (Rank(source.bits as i32), Tag(tag.bits as i32));
    let comm = object::<Communicator>(comm)?;
    let handle = Ref::new_near(
        #[inline(always)]
        || {
            Some(Request::once(
                comm.channel().post_short(&buffer, source, tag)?,
                comm,
            ))
        },
    )?;
    Some(place.set_handle(handle))
}

#[inline(always)]
pub unsafe fn wait(request: Pointer, status: Pointer) -> Option<Result> {
    // SAFETY: the program's promise.
    let (place, status) = unsafe { (place(request)?, status_unless_ignored(status)?) };
    Request::wait_short(&place, status).map(Ok)
}

#[inline(always)]
pub unsafe fn wait_sent(request: Pointer, status: Pointer) -> Option<Result> {
    // SAFETY: the program's promise.
    let (place, status) = unsafe { (place(request)?, status_unless_ignored(status)?) };
    Request::wait_sent(&place, status).map(Ok)
}
