//! How two ranks of a host meet: a writer connects to its reader's abstract Unix socket and passes
//! the ring's file. The socket then stays open, to carry wake-ups and to show the other's death.
//!
//! A rank that the kernel keeps out of another's `/proc`, as between containers, asks there for a
//! segment's file too.
//!
//! The kernel vouches for each end's user, and a seal on the hello for the writer's job.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rmpi_job::{Kind, passing};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, sockopt};

use super::CARD_KEY;
use crate::auth::{Identity, PROOF_BYTES};
use crate::{Directory, Peer};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// Any other byte after the hello is a wake-up.
const OUT_OF_FILES: u8 = b'F';

/// An owner that has run out of open files never answers.
const ASKING_TIMEOUT: Duration = Duration::from_secs(20);
const ASKING_PAUSE: Duration = Duration::from_millis(1);

/// What a writer says as it passes its ring. With no capacity and no ring, it asks for a file.
#[derive(Clone, Copy)]
pub struct Hello {
    pub version: u32,
    pub from: Peer,
    pub data_capacity: u32,
    /// The descriptor and the inode of that file.
    pub wanted: [u32; 2],
}

impl Hello {
    pub fn new(writer: &Identity, data_capacity: u32) -> Self {
        Self {
            version: writer.version(),
            from: writer.me(),
            data_capacity,
            wanted: [0; 2],
        }
    }
}

/// Any user can take a free name, so none can be guessed from the others of its job.
fn name(member: &Identity, rank: Peer) -> Vec<u8> {
    let [unguessable, _]: [u128; 2] = bytemuck::cast(member.seal(rank, b"address"));
    format!("rmpi/{}/{unguessable:032x}", rank.0).into()
}

/// What this rank proves itself with to `peer`, and what `peer` calls itself.
pub fn pairing(directory: &Directory, member: &Identity, peer: Peer) -> (Identity, Peer) {
    (directory.guests.pairing(peer)).unwrap_or_else(|| (member.clone(), peer))
}

pub fn listen(directory: &Directory, reader: &Identity) -> io::Result<OwnedFd> {
    let (listener, name) = (directory.job.unix_socket()?, name(reader, reader.me()));
    net::bind(&listener, &SocketAddrUnix::new_abstract_name(&name)?)?;
    directory.add_card(CARD_KEY, name);
    net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

/// The process at the other end, if we can see it. Another user's is an error.
fn counterpart(socket: &OwnedFd) -> io::Result<Option<i32>> {
    let peer = rmpi_job::peer_credentials(socket.as_fd())?;
    if peer.uid != rustix::process::geteuid().as_raw() {
        let why = "another user is at the other end";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
    }
    Ok((peer.pid != 0).then_some(peer.pid))
}

/// `WouldBlock` means that the reader's backlog is full, or that no socket is at hand.
pub fn connect(
    directory: &Directory,
    writer: &Identity,
    to: Peer,
) -> io::Result<(OwnedFd, Option<i32>)> {
    let name = (directory.guests.card(to, CARD_KEY)).unwrap_or_else(|| name(writer, to));
    let socket = directory.job.unix_socket()?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(&name)?)?;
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

/// `WouldBlock` means that the writer is to connect again later.
pub fn send_hello(
    socket: &OwnedFd,
    writer: &Identity,
    to: Peer,
    hello: Hello,
    ring: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    // The length is the same in every wire version, so that a reader can name a mismatch.
    let [descriptor, inode] = hello.wanted;
    let words = [
        hello.version,
        hello.from.0,
        hello.data_capacity,
        descriptor,
        inode,
        0,
    ];
    let statement = bytemuck::bytes_of(&words);
    let sealed = [statement, &writer.seal(to, statement)].concat();
    match passing::send(socket, &sealed, ring.as_slice()) {
        Ok(_) => Ok(()),
        // All of a user's processes together may have only as many files in passage as one may
        // have open. A reader hangs up on a writer that was slow amid a crowd of silent strangers.
        Err(Errno::TOOMANYREFS | Errno::PIPE) => Err(io::ErrorKind::WouldBlock.into()),
        Err(error) => Err(error.into()),
    }
}

/// `WouldBlock` if it has not come yet, and `InvalidData` if what came is no hello of this job or a guest.
pub fn receive_hello(
    socket: &OwnedFd,
    directory: &Directory,
    reader: &Identity,
) -> io::Result<(Hello, Option<OwnedFd>)> {
    let mut bytes = [0; size_of::<[u32; 6]>() + PROOF_BYTES];
    let mut received = passing::receive(socket, &mut bytes, RecvFlags::empty())?;
    let (statement, seal) = bytes.split_last_chunk().expect("it has room for a seal");
    let [version, claimed, data_capacity, descriptor, inode, _]: [u32; 6] =
        bytemuck::pod_read_unaligned(statement);
    let holds = |pair: Option<Identity>| {
        received.bytes == bytes.len() && pair.as_ref().unwrap_or(reader).is_sealed(statement, seal)
    };
    let from =
        (directory.guests.identify(Peer(claimed), holds)).ok_or(io::ErrorKind::InvalidData)?;
    if received.has_lost_files {
        return Err(Errno::MFILE.into());
    }
    let hello = Hello {
        version,
        from,
        data_capacity,
        wanted: [descriptor, inode],
    };
    Ok((hello, received.files.pop()))
}

/// Whether the process of this host that goes by `alias` is known to listen no more.
pub fn has_ended(directory: &Directory, alias: Peer) -> bool {
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    let has_ended =
        |peer| connect(directory, &Identity::of(directory.job), peer).is_err_and(is_refused);
    directory
        .job
        .settings()
        .transports
        .allows(Kind::SharedMemory)
        && directory.guests.bearers(alias).into_iter().all(has_ended)
}

/// Waits for the owner's service thread to pass a file.
pub fn ask_for_file(directory: &Directory, owner: Peer, wanted: [u32; 2]) -> io::Result<OwnedFd> {
    let (asker, hearer) = pairing(directory, &Identity::of(directory.job), owner);
    let hello = Hello {
        wanted,
        ..Hello::new(&asker, 0)
    };
    let call = || {
        let (socket, _) = connect(directory, &asker, owner)?;
        send_hello(&socket, &asker, hearer, hello, None).map(|()| socket)
    };
    let socket = loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(ASKING_PAUSE)
            }
            called => break called?,
        }
    };
    rustix::io::ioctl_fionbio(&socket, false)?;
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(ASKING_TIMEOUT))?;
    let mut received = passing::receive(socket, &mut [0], RecvFlags::empty())?;
    (received.files.pop()).ok_or_else(|| io::ErrorKind::NotFound.into())
}

#[cold]
pub fn wake(socket: &OwnedFd) {
    // If the socket is full, the peer is due to wake already; if it is closed, servicing will tell.
    let _ = net::send(socket, &[0], SendFlags::NOSIGNAL);
}

/// Tells a writer why the socket is about to close, so that it does not report a death.
pub fn turn_away(socket: &OwnedFd) {
    let _ = net::send(socket, &[OUT_OF_FILES], SendFlags::NOSIGNAL);
}

/// Takes the wake-ups that have come, or says what has become of the other end.
pub fn drain(socket: &OwnedFd) -> Result<(), &'static str> {
    let mut bytes = [0; 256];
    match net::recv(socket, &mut bytes, RecvFlags::empty()) {
        Ok(_) if bytes.contains(&OUT_OF_FILES) => {
            Err("it has run out of open files. Raise their limit (ulimit -n), or close some")
        }
        Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
        _ => Err("its process has ended"),
    }
}
