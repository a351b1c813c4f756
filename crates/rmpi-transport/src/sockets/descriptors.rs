//! Getting file descriptors, and what to say when there are none left.

use std::net::IpAddr;
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, getrlimit, setrlimit};

pub const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Calls `make`, and once more with the soft limit on open files raised if that stood in the way.
pub fn create(make: impl Fn() -> Result<OwnedFd>) -> Result<OwnedFd> {
    match make() {
        Err(Errno::MFILE) => {
            let mut limit = getrlimit(Resource::Nofile);
            limit.current = limit.maximum;
            setrlimit(Resource::Nofile, limit).map_err(|_| Errno::MFILE)?;
            make()
        }
        made => made,
    }
}

pub fn socket(for_address: IpAddr) -> Result<OwnedFd> {
    let family = match for_address {
        IpAddr::V4(_) => AddressFamily::INET,
        IpAddr::V6(_) => AddressFamily::INET6,
    };
    let socket =
        create(|| rustix::net::socket_with(family, SocketType::STREAM, SOCKET_FLAGS, None))?;
    // BBR paces a message by a timer, at a rate that it learns from a flow with no pauses, and so
    // holds up bursts. Any user may choose Reno; should that be refused, the default works too.
    if sockopt::tcp_congestion(&socket).is_ok_and(|name| name.starts_with("bbr")) {
        let _ = sockopt::set_tcp_congestion(&socket, "reno");
    }
    Ok(socket)
}

pub fn explain(error: Errno) -> String {
    match (error, getrlimit(Resource::Nofile).current) {
        (Errno::MFILE, Some(limit)) => format!(
            "this rank has run out of open files: the limit is {limit}, and each TCP peer takes \
             one. Raise nofile in limits.conf on its host"
        ),
        _ => error.to_string(),
    }
}
