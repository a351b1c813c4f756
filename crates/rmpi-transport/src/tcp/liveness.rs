//! Telling a cut link from a peer that is only stopped or busy, whose kernel still answers.
//!
//! Keepalive probes cover an idle connection. `TCP_USER_TIMEOUT` would cover a busy one, but it also
//! ends a connection whose peer answers and merely does not read. So we judge the kernel's counters.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::net::sockopt;

/// How often [`is_cut`] is to be asked. With the silence allowed, a cut is found within 19 s.
pub const INSPECTION_PERIOD: Duration = Duration::from_secs(3);
const SILENCE_MILLISECONDS: u32 = 16_000;
pub const SILENT: &str = "its host has not answered for 16 s. Check the host, the link between \
                          the two, and any firewall";

pub fn keep_alive(socket: BorrowedFd<'_>) -> rustix::io::Result<()> {
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(5))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs(1))?;
    // Enough that `is_cut` speaks first, in better words than "timed out".
    sockopt::set_tcp_keepcnt(socket, 20)?;
    sockopt::set_socket_keepalive(socket, true)
}

/// Whether the other host has been silent for long, though asked again and again.
pub fn is_cut(socket: BorrowedFd<'_>) -> bool {
    let Some(info) = tcp_info(socket) else {
        return false;
    };
    // The times are ages. A peer with a full window answers each retransmission, however rare they get.
    let silence = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    let data_unanswered =
        info.tcpi_retransmits >= 3 && (1000..silence).contains(&info.tcpi_last_data_sent);
    silence >= SILENCE_MILLISECONDS && (info.tcpi_probes >= 3 || data_unanswered)
}

/// Whether the peer's kernel has yet to acknowledge something that was written.
pub fn is_in_flight(socket: BorrowedFd<'_>) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket, TIOCOUTQ writes one int.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    status == 0 && bytes > 0
}

fn tcp_info(socket: BorrowedFd<'_>) -> Option<libc::tcp_info> {
    // SAFETY: the struct holds only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut len = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `info`.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut len,
        )
    };
    (status == 0).then_some(info)
}
