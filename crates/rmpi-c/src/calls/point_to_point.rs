//! Sends, receives and probes.

use rmpi_core::{Message, Mode, Persistent, Rank, Status, Tag};
use rmpi_datatype::Buffer;

use super::{Comm, OutRequest};
use crate::boundary::{CStatus, Out, Owner};
use crate::failure::Result;
use crate::handles::{Handle, Kind, Ref, Reserved, Serial};
use crate::mpi;
use crate::objects::{Matched, Request, RequestKind, report};
use crate::process;

#[inline(always)]
pub fn send(buffer: Buffer, dest: Rank, tag: Tag, comm: Comm) -> Result {
    Ok(comm.channel().send(&buffer, dest, tag, Mode::Standard)?)
}

pub fn ssend(buffer: Buffer, dest: Rank, tag: Tag, comm: Comm) -> Result {
    Ok(comm.channel().send(&buffer, dest, tag, Mode::Synchronous)?)
}

#[inline(always)]
pub fn recv(buffer: Buffer, source: Rank, tag: Tag, comm: Comm, status: Option<CStatus>) -> Result {
    report(Some(comm.channel().recv(&buffer, source, tag)), status)
}

#[inline(always)]
pub fn isend(buffer: Buffer, dest: Rank, tag: Tag, comm: Comm, request: OutRequest) -> Result {
    let send = comm.channel().isend(&buffer, dest, tag, Mode::Standard)?;
    Request::create_send(&request, send, comm)
}

pub fn issend(buffer: Buffer, dest: Rank, tag: Tag, comm: Comm, request: OutRequest) -> Result {
    request.create(Request::once(
        comm.channel()
            .isend(&buffer, dest, tag, Mode::Synchronous)?,
        comm,
    ))
}

#[inline(always)]
pub fn irecv(buffer: Buffer, source: Rank, tag: Tag, comm: Comm, request: OutRequest) -> Result {
    let reserved = Reserved::new()?;
    let receive = comm.channel().irecv(&buffer, source, tag)?;
    request.set(reserved.fill_with(|| Request::once(receive, comm)))
}

pub fn send_init(buffer: Buffer, dest: Rank, tag: Tag, comm: Comm, request: OutRequest) -> Result {
    let send = Persistent::send(comm.channel(), buffer, dest, tag, Mode::Standard)?;
    request.create(Request::persistent(send, comm))
}

pub fn ssend_init(buffer: Buffer, dest: Rank, tag: Tag, comm: Comm, request: OutRequest) -> Result {
    let send = Persistent::send(comm.channel(), buffer, dest, tag, Mode::Synchronous)?;
    request.create(Request::persistent(send, comm))
}

pub fn recv_init(
    buffer: Buffer,
    source: Rank,
    tag: Tag,
    comm: Comm,
    request: OutRequest,
) -> Result {
    request.create(Request::persistent(
        Persistent::recv(comm.channel(), buffer, source, tag)?,
        comm,
    ))
}

#[inline]
pub fn sendrecv(
    outgoing: Buffer,
    dest: Rank,
    sendtag: Tag,
    incoming: Buffer,
    source: Rank,
    recvtag: Tag,
    comm: Comm,
    status: Option<CStatus>,
) -> Result {
    report(
        Some(
            comm.channel()
                .sendrecv(&outgoing, dest, sendtag, &incoming, source, recvtag),
        ),
        status,
    )
}

pub fn sendrecv_replace(
    buffer: Buffer,
    dest: Rank,
    sendtag: Tag,
    source: Rank,
    recvtag: Tag,
    comm: Comm,
    status: Option<CStatus>,
) -> Result {
    let outcome = comm
        .channel()
        .sendrecv_replace(&buffer, dest, sendtag, source, recvtag);
    report(Some(outcome), status)
}

pub fn isendrecv(
    outgoing: Buffer,
    dest: Rank,
    sendtag: Tag,
    incoming: Buffer,
    source: Rank,
    recvtag: Tag,
    comm: Comm,
    request: OutRequest,
) -> Result {
    let channel = comm.channel();
    channel.check_receive(source, recvtag)?;
    let send = channel.isend(&outgoing, dest, sendtag, Mode::Standard)?;
    let receive = channel.irecv(&incoming, source, recvtag)?;
    let both = comm.runtime().spawn(async move {
        let (sent, received) = (send.await, receive.await);
        sent.and(received)
    });
    request.create(Request::once(both, comm))
}

pub fn isendrecv_replace(
    buffer: Buffer,
    dest: Rank,
    sendtag: Tag,
    source: Rank,
    recvtag: Tag,
    comm: Comm,
    request: OutRequest,
) -> Result {
    isendrecv(
        crate::boundary::packed(&buffer),
        dest,
        sendtag,
        buffer,
        source,
        recvtag,
        comm,
        request,
    )
}

pub fn probe(source: Rank, tag: Tag, comm: Comm, status: Option<CStatus>) -> Result {
    report(Some(comm.channel().probe(source, tag)), status)
}

pub fn iprobe(
    source: Rank,
    tag: Tag,
    comm: Comm,
    flag: Out<bool>,
    status: Option<CStatus>,
) -> Result {
    let found = comm.channel().iprobe(source, tag)?;
    flag.set(found.is_some())?;
    found.map_or(Ok(()), |found| report(Some(Ok(found)), status))
}

type OutMessage = Out<Ref<Matched>>;

pub fn mprobe(
    source: Rank,
    tag: Tag,
    comm: Comm,
    message: OutMessage,
    status: Option<CStatus>,
) -> Result {
    hand_over(comm.channel().mprobe(source, tag)?, comm, &message, status)
}

pub fn improbe(
    source: Rank,
    tag: Tag,
    comm: Comm,
    flag: Out<bool>,
    message: OutMessage,
    status: Option<CStatus>,
) -> Result {
    let found = comm.channel().improbe(source, tag)?;
    flag.set(found.is_some())?;
    match found {
        Some(found) => hand_over(found, comm, &message, status),
        None => message.set_null(),
    }
}

fn hand_over(found: Message, comm: Comm, message: &OutMessage, status: Option<CStatus>) -> Result {
    report(Some(Ok(found.status())), status)?;
    if found.status() == Status::NULL {
        return message.set_handle(Handle::of(mpi::MESSAGE_NO_PROC));
    }
    message.create(Matched {
        message: Serial::new(Some(found)),
        comm: comm.handle(),
    })
}

#[inline]
fn take_message(place: &OutMessage) -> Result<(Message, Owner)> {
    let take = |it: &Matched| {
        (
            it.message.with(Option::take),
            Owner::Object(Kind::Comm, it.comm),
        )
    };
    let (message, owner) = match Ref::free_near(place.handle(), |it| Some(take(it))) {
        Some(taken) => taken,
        None if place.handle().is(mpi::MESSAGE_NO_PROC) => (None, Owner::Default),
        None => {
            let matched = place.get()?;
            let taken = take(&matched);
            matched.free()?;
            taken
        }
    };
    place.set_null()?;
    let runtime = process::runtime()?;
    Ok((message.unwrap_or_else(|| Message::null(runtime)), owner))
}

pub fn mrecv(buffer: Buffer, message: OutMessage, status: Option<CStatus>) -> Result {
    let (message, owner) = take_message(&message)?;
    report(Some(message.receive_now(&buffer)), status).map_err(|failure| failure.raised_on(owner))
}

pub fn imrecv(buffer: Buffer, message: OutMessage, request: OutRequest) -> Result {
    let (message, owner) = take_message(&message)?;
    request.create(Request {
        kind: RequestKind::Once(message.receive(&buffer)),
        owner,
    })
}
