//! The sockets that a launcher leaves open in a rank: claiming them, and talking over them.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, FdFlags, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{Pid, getpid};

use crate::ancestry;

/// Takes over an inherited socket, and hides it from this process's children.
///
/// Gives `None` if `fd` is not one: a rank's child inherits the variables but not the sockets.
pub fn claim(fd: RawFd) -> Option<OwnedFd> {
    let (borrowed, _) = socket(fd).filter(|(_, flags)| !flags.contains(FdFlags::CLOEXEC))?;
    rustix::io::fcntl_setfd(borrowed, FdFlags::CLOEXEC).ok()?;
    // SAFETY: the launcher opened this socket for us, and close-on-exec now marks it as claimed.
    Some(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Whether `fd` is a socket that this process has claimed, or opened itself.
pub fn is_claimed(fd: RawFd) -> bool {
    socket(fd).is_some_and(|(_, flags)| flags.contains(FdFlags::CLOEXEC))
}

fn socket(fd: RawFd) -> Option<(BorrowedFd<'static>, FdFlags)> {
    // SAFETY: the number is only passed to calls that report a closed descriptor as an error.
    let borrowed = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?;
    let flags = rustix::io::fcntl_getfd(borrowed).ok()?;
    let kind = FileType::from_raw_mode(rustix::fs::fstat(borrowed).ok()?.st_mode);
    (kind == FileType::Socket).then_some((borrowed, flags))
}

/// Whether an ancestor was given the socket `fd`, as we were told, and has claimed it.
pub fn is_claimed_by_ancestor(fd: RawFd) -> bool {
    let variable = format!("PMI_FD={fd}");
    let has_claimed = |process: Pid| {
        let folder = format!("/proc/{}", process.as_raw_nonzero());
        let mode = rustix::fs::stat(format!("{folder}/fd/{fd}")).ok()?.st_mode;
        let flags = ancestry::field(process, &format!("fdinfo/{fd}"), "flags:")?;
        let variables = std::fs::read(format!("{folder}/environ")).ok()?;
        Some(
            FileType::from_raw_mode(mode) == FileType::Socket
                && u32::from_str_radix(&flags, 8).ok()? & OFlags::CLOEXEC.bits() != 0
                && variables
                    .split(|&byte| byte == 0)
                    .any(|it| it == variable.as_bytes()),
        )
    };
    ancestry::ancestors(getpid()).any(|process| has_claimed(process) == Some(true))
}

pub fn is_hung_up(socket: BorrowedFd) -> bool {
    let mut state = [PollFd::new(&socket, PollFlags::empty())];
    poll(&mut state, Some(&Timespec::default())) == Ok(1)
}

/// The process that made the other end of a Unix socket, if our namespace shows it.
pub fn peer_process(socket: BorrowedFd) -> Option<Pid> {
    Pid::from_raw(peer_credentials(socket).ok()?.pid)
}

/// rustix's type cannot hold the id 0, which stands for a process of another PID namespace.
pub fn peer_credentials(socket: BorrowedFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (fd, place) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `size` bytes, which is the size of `peer`.
    match unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            place,
            &raw mut size,
        )
    } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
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
