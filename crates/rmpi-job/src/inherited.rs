//! The sockets that a launcher leaves open in a rank: claiming them, and talking over them.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, FdFlags, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};

/// Takes over an inherited socket, and hides it from this process's children.
///
/// Gives `None` if `fd` is not one: a rank's child inherits the variables but not the sockets.
pub fn claim(fd: RawFd) -> Option<OwnedFd> {
    if fd < 0 {
        return None;
    }
    // SAFETY: the number is only passed to calls that report a closed descriptor as an error.
    let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
    let came_through_exec = !rustix::io::fcntl_getfd(borrowed)
        .ok()?
        .contains(FdFlags::CLOEXEC);
    let kind = FileType::from_raw_mode(rustix::fs::fstat(borrowed).ok()?.st_mode);
    if !came_through_exec || kind != FileType::Socket {
        return None;
    }
    rustix::io::fcntl_setfd(borrowed, FdFlags::CLOEXEC).ok()?;
    // SAFETY: the launcher opened this socket for us, and close-on-exec now marks it as claimed.
    Some(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Whether the nearest ancestor that has the socket `fd` is a wrapper, which never claimed it,
/// rather than a rank, which did.
pub fn is_held_by_wrapper(fd: RawFd) -> bool {
    let field = |path: String, name: &str, radix| {
        let text = std::fs::read_to_string(path).ok()?;
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        u32::from_str_radix(value.trim(), radix).ok()
    };
    let parent = |process: &u32| field(format!("/proc/{process}/status"), "PPid:", 10);
    let is_socket = |process: &u32| {
        rustix::fs::stat(format!("/proc/{process}/fd/{fd}"))
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
    };
    std::iter::successors(parent(&std::process::id()), parent)
        .find(is_socket)
        .and_then(|process| field(format!("/proc/{process}/fdinfo/{fd}"), "flags:", 8))
        .is_some_and(|flags| flags & OFlags::CLOEXEC.bits() == 0)
}

/// Sends every byte. A vanished launcher is an error, where `write` would raise SIGPIPE.
pub fn send_all(socket: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let sent = retry_on_intr(|| rustix::net::send(socket, bytes, SendFlags::NOSIGNAL))?;
        bytes = &bytes[sent..];
    }
    Ok(())
}

/// Receives at least one byte; the end of the stream is an error.
pub fn receive(socket: BorrowedFd, bytes: &mut [u8], flags: RecvFlags) -> io::Result<usize> {
    match retry_on_intr(|| rustix::net::recv(socket, &mut *bytes, flags))? {
        (0, _) => Err(Errno::CONNRESET.into()),
        (count, _) => Ok(count),
    }
}
