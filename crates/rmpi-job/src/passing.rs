//! Descriptors that travel over a Unix socket, beside some bytes.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Result, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// The most that go with one call.
pub const MOST_FILES: usize = 8;
/// A socket may be set to tell its senders too.
const SPACE: usize = rustix::cmsg_space!(ScmRights(MOST_FILES), ScmCredentials(1));

pub struct Received {
    pub bytes: usize,
    pub files: Vec<OwnedFd>,
    /// The kernel drops a file for which the process has no room.
    pub has_lost_files: bool,
}

/// Says how many bytes went. The files go with the first.
pub fn send(socket: impl AsFd, bytes: &[u8], files: &[impl AsFd]) -> Result<usize> {
    let files: Vec<BorrowedFd<'_>> = files.iter().map(AsFd::as_fd).collect();
    send_with(socket, bytes, &files, SendFlags::empty())
}

pub(crate) fn send_with(
    socket: impl AsFd,
    bytes: &[u8],
    files: &[BorrowedFd<'_>],
    flags: SendFlags,
) -> Result<usize> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    assert!(attached.push(SendAncillaryMessage::ScmRights(files)));
    let bytes = &[IoSlice::new(bytes)];
    net::sendmsg(socket, bytes, &mut attached, flags | SendFlags::NOSIGNAL)
}

pub fn receive(socket: impl AsFd, room: &mut [u8], flags: RecvFlags) -> Result<Received> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let (mut attached, room) = (
        RecvAncillaryBuffer::new(&mut space),
        &mut [IoSliceMut::new(room)],
    );
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    let received = retry_on_intr(|| net::recvmsg(&socket, room, &mut attached, flags))?;
    let files = attached.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => Some(files.collect()),
        _ => None,
    });
    Ok(Received {
        bytes: received.bytes,
        files: files.unwrap_or_default(),
        has_lost_files: received.flags.contains(ReturnFlags::CTRUNC),
    })
}
