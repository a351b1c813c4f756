//! Buffered sends, and the buffers of the process, of sessions and of communicators.

use std::sync::Arc;

use rmpi_core::{Persistent, Rank, SendBuffer, Status, Tag};
use rmpi_datatype::Buffer;
use rmpi_job::locked;

use super::{Comm, OutRequest};
use crate::boundary::{Address, Length, Out, Owner, Value};
use crate::failure::{Failure, Result, refuse};
use crate::handles::Ref;
use crate::mpi;
use crate::objects::{BufferSlot, Communicator, Request, RequestKind, Session};
use crate::process;

static PROCESS_BUFFER: BufferSlot = BufferSlot::new(None);

fn attached(slot: &BufferSlot) -> Option<Arc<SendBuffer>> {
    locked(slot).as_ref().map(|(buffer, ..)| Arc::clone(buffer))
}

/// Sends through the nearest buffer, and returns a request that has already ended.
fn send_through(
    comm: &Communicator,
    data: &Buffer,
    dest: Rank,
    tag: Tag,
) -> rmpi_core::Result<rmpi_core::Request> {
    let nearest = attached(&comm.buffer)
        .or_else(|| attached(&comm.session.as_ref()?.buffer))
        .or_else(|| attached(&PROCESS_BUFFER));
    match nearest {
        Some(buffer) => buffer.send(comm.channel(), data, dest, tag)?,
        None => SendBuffer::with_capacity(0).send(comm.channel(), data, dest, tag)?,
    }
    Ok(rmpi_core::Request::finished(
        comm.runtime(),
        Ok(Status::EMPTY),
    ))
}

pub fn bsend(data: Buffer, dest: Rank, tag: Tag, comm: Comm) -> Result {
    send_through(&comm, &data, dest, tag)?.wait()?;
    Ok(())
}

pub fn ibsend(data: Buffer, dest: Rank, tag: Tag, comm: Comm, request: OutRequest) -> Result {
    request.create(Request::once(send_through(&comm, &data, dest, tag)?, comm))
}

pub fn bsend_init(data: Buffer, dest: Rank, tag: Tag, comm: Comm, request: OutRequest) -> Result {
    comm.channel().check_send(dest, tag)?;
    let kept = comm.keep();
    let send = Persistent::with(move || send_through(&kept, &data, dest, tag));
    request.create(Request::persistent(send, comm))
}

fn attach(slot: &BufferSlot, address: Address, size: Value) -> Result {
    let (buffer, size) = match address.is(mpi::BUFFER_AUTOMATIC) {
        true => (SendBuffer::unlimited(), 0),
        false => size
            .get()
            .map(|Length(size)| (SendBuffer::with_capacity(size), size))?,
    };
    let mut slot = locked(slot);
    if slot.is_some() {
        refuse!(
            ERR_BUFFER,
            "buffer",
            "another is attached already: detach it first"
        );
    }
    *slot = Some((Arc::new(buffer), address.bits(), size));
    Ok(())
}

fn detach(slot: &BufferSlot, address: &Out<Address>, size: &Out<usize>) -> Result {
    flush(slot)?;
    let (base, length) = locked(slot)
        .take()
        .map_or((0, 0), |(_, base, length)| (base, length));
    address.set_pointer(base)?;
    size.set(length)
}

fn start_flush(slot: &BufferSlot) -> Result<rmpi_core::Request> {
    let buffer = attached(slot).unwrap_or_else(|| Arc::new(SendBuffer::unlimited()));
    Ok(buffer.flush(process::runtime()?))
}

pub(super) fn flush(slot: &BufferSlot) -> Result {
    start_flush(slot)?.wait().map(drop).map_err(Failure::from)
}

pub fn buffer_attach(buffer: Address, size: Value) -> Result {
    attach(&PROCESS_BUFFER, buffer, size)
}

pub fn buffer_detach(buffer_addr: Out<Address>, size: Out<usize>) -> Result {
    detach(&PROCESS_BUFFER, &buffer_addr, &size)
}

pub fn buffer_flush() -> Result {
    flush(&PROCESS_BUFFER)
}

pub fn buffer_iflush(request: OutRequest) -> Result {
    let kind = RequestKind::Once(start_flush(&PROCESS_BUFFER)?);
    request.create(Request {
        kind,
        owner: Owner::Default,
    })
}

pub fn comm_attach_buffer(comm: Comm, buffer: Address, size: Value) -> Result {
    attach(&comm.buffer, buffer, size)
}

pub fn comm_detach_buffer(comm: Comm, buffer_addr: Out<Address>, size: Out<usize>) -> Result {
    detach(&comm.buffer, &buffer_addr, &size)
}

pub fn comm_flush_buffer(comm: Comm) -> Result {
    flush(&comm.buffer)
}

pub fn comm_iflush_buffer(comm: Comm, request: OutRequest) -> Result {
    request.create(Request::once(start_flush(&comm.buffer)?, comm))
}

pub fn session_attach_buffer(session: Ref<Session>, buffer: Address, size: Value) -> Result {
    attach(&session.buffer, buffer, size)
}

pub fn session_detach_buffer(
    session: Ref<Session>,
    buffer_addr: Out<Address>,
    size: Out<usize>,
) -> Result {
    detach(&session.buffer, &buffer_addr, &size)
}

pub fn session_flush_buffer(session: Ref<Session>) -> Result {
    flush(&session.buffer)
}

pub fn session_iflush_buffer(session: Ref<Session>, request: OutRequest) -> Result {
    request.create(Request::once(start_flush(&session.buffer)?, session))
}
