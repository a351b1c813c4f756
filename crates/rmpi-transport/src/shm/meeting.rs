//! How two ranks of a host meet: a writer connects to its reader's abstract Unix socket and passes
//! the ring's file. The socket then stays open, to carry wake-ups and to show the other's death.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use super::segment::FileAddress;
use crate::{Peer, WIRE_VERSION};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// What a writer says as it passes its ring.
#[derive(Clone, Copy)]
pub struct Hello {
    pub version: u32,
    pub from: Peer,
    pub data_capacity: u32,
    pub arena: Option<FileAddress>,
}

impl Hello {
    pub fn new(from: Peer, data_capacity: u32, arena: Option<FileAddress>) -> Self {
        Self {
            version: WIRE_VERSION,
            from,
            data_capacity,
            arena,
        }
    }
}

fn address(job: u64, rank: Peer) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(
        format!("rmpi/{job:016x}/{}", rank.0).as_bytes(),
    )?)
}

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        FLAGS,
        None,
    )?)
}

pub fn listen(job: u64, me: Peer) -> io::Result<OwnedFd> {
    let listener = socket()?;
    net::bind(&listener, &address(job, me)?)?;
    net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

/// The process at the other end, if we can see it. Another user's is an error.
fn counterpart(socket: &OwnedFd) -> io::Result<Option<i32>> {
    let (process, user) = super::credentials::of_peer(socket.as_fd())?;
    if user != rustix::process::geteuid().as_raw() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "another user is at the other end",
        ));
    }
    Ok((process != 0).then_some(process))
}

/// `WouldBlock` means that the reader's backlog is full.
pub fn connect(job: u64, to: Peer) -> io::Result<(OwnedFd, Option<i32>)> {
    let socket = socket()?;
    net::connect(&socket, &address(job, to)?)?;
    let process = counterpart(&socket)?;
    Ok((socket, process))
}

/// The next caller of our own user. Others are dropped.
pub fn accept(listener: &OwnedFd) -> io::Result<Option<(OwnedFd, Option<i32>)>> {
    loop {
        match net::accept_with(listener, FLAGS) {
            Ok(socket) => {
                if let Ok(process) = counterpart(&socket) {
                    return Ok(Some((socket, process)));
                }
            }
            Err(Errno::AGAIN) => return Ok(None),
            Err(Errno::INTR | Errno::CONNABORTED) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

pub fn send_hello(socket: &OwnedFd, hello: Hello, ring: BorrowedFd<'_>) -> io::Result<()> {
    let arena = hello.arena.unwrap_or_default();
    let words = [
        hello.version,
        hello.from.0,
        hello.data_capacity,
        arena.process,
        arena.descriptor,
        arena.inode,
    ];
    let (mut space, files) = (
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
        [ring],
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(
        socket,
        &[IoSlice::new(bytemuck::bytes_of(&words))],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

/// `WouldBlock` if it has not come yet, and `InvalidData` if what came is no hello.
pub fn receive_hello(socket: &OwnedFd) -> io::Result<(Hello, OwnedFd)> {
    let (mut words, mut space) = (
        [0u32; 6],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
    );
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let bytes = &mut [IoSliceMut::new(bytemuck::bytes_of_mut(&mut words))];
    let received = net::recvmsg(socket, bytes, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let ring = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let [version, from, data_capacity, process, descriptor, inode] = words;
    let arena = (process != 0).then_some(FileAddress {
        process,
        descriptor,
        inode,
    });
    match ring {
        Some(ring) if received.bytes == size_of_val(&words) => Ok((
            Hello {
                version,
                from: Peer(from),
                data_capacity,
                arena,
            },
            ring,
        )),
        // The kernel drops a file for which the process has no room.
        None if received.flags.contains(ReturnFlags::CTRUNC) => Err(Errno::MFILE.into()),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

#[cold]
pub fn wake(socket: &OwnedFd) {
    // If the socket is full, the peer is due to wake already; if it is closed, servicing will tell.
    let _ = net::send(socket, &[0], SendFlags::NOSIGNAL);
}

/// Takes the wake-ups that have come. False if the other end has closed.
pub fn drain(socket: &OwnedFd) -> bool {
    matches!(
        net::recv(socket, &mut [0; 256], RecvFlags::empty()),
        Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR)
    )
}
