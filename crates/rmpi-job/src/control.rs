//! The second channel between a rank and `rmpirun`, for what PMI cannot carry.
//!
//! Variants are only ever added at the end of the two enums, and each side skips a frame that it
//! cannot decode. That is how a newer `rmpirun` starts an older program.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::Instant;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::codec::{self, Frames};
use crate::crash::{self, Crash};
use crate::diagnosis::Testimony;
use crate::dynamic::{Question, Reply, Universe};
use crate::error::{JobError, Result};
use crate::{inherited, locked, passing};

/// The variable that holds the channel's file descriptor.
pub const FD_VARIABLE: &str = "RMPI_CONTROL_FD";
/// Raised when a message changes its meaning, so that the launcher can tell which one a rank knows.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RankMessage {
    /// The first message, answered by [`LauncherMessage::Welcome`].
    Hello {
        version: u32,
    },
    /// A line for the user, shown once however many ranks send it.
    Notice(String),
    /// Ends the job with this status.
    Abort {
        status: i32,
        reason: String,
    },
    Testimony(Testimony),
    /// Whether the rank has no session open, and so may end with status 0 without finalizing.
    MayExit(bool),
    /// The rank has used one of the sockets that came with its welcome, and wants another.
    NeedSocket,
    /// Answered by a [`LauncherMessage::Answer`] with the same ticket.
    Ask {
        ticket: u64,
        question: Question,
    },
    /// The rank is connected to a job that has failed, so its own must end too.
    EndWithOtherJob,
    /// Comes with the [`crash::Remains`], unless the rank has no descriptors to spare.
    Crashing {
        crash: Crash,
        /// The address of the crashed thread's `ucontext_t`.
        registers: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LauncherMessage {
    Welcome(Welcome),
    /// With `keep_going`: this rank has died, and the job goes on without it.
    RankFailed {
        rank: u32,
    },
    /// Asks for a [`Testimony::Portrait`].
    Portray {
        round: u64,
    },
    /// Comes with an unused Unix socket.
    Socket,
    /// Comes before the welcome.
    Universe(Universe),
    Answer {
        ticket: u64,
        reply: Reply,
    },
    /// Another job of this launcher has failed, or with `keep_going` has lost this rank.
    Lost {
        job: u64,
        rank: Option<u32>,
    },
    /// The job is about to be ended. Asks for the rest of the trace, and then a [`Testimony::Profile`].
    Flush,
}

/// What every rank is told about the job. For a rank in another network namespace than its daemon's,
/// it comes with unused Unix sockets. A socket keeps the namespace that it was made in, so with those
/// the ranks of a host find each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub id: u64,
    pub secret: Secret,
    /// The host of each rank, as an index into `host_names`.
    pub hosts: Vec<u32>,
    pub host_names: Vec<String>,
}

/// What a network peer must prove that it knows. It never prints.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(pub [u8; 32]);

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

/// Draws the identifier and the secret of a new job.
pub fn new_identity() -> Result<(u64, Secret)> {
    Ok((u64::from_le_bytes(random_bytes()?), Secret(random_bytes()?)))
}

/// Bytes that are fit for a key.
pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    const { assert!(N <= 256, "the kernel may fill a longer request in part") };
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())
        .map_err(JobError::Random)?;
    Ok(bytes)
}

/// A stream socket that does not block.
pub fn unix_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        flags,
        None,
    )?)
}

/// A rank's end of the channel. It polls as readable when [`Control::try_receive`] has work.
#[derive(Debug)]
pub struct Control {
    socket: OwnedFd,
    sending: Mutex<()>,
    received: Mutex<Frames>,
    /// `None` unless the welcome came with sockets.
    spare_sockets: Mutex<Option<Vec<OwnedFd>>>,
    /// By ticket, until their askers take them.
    replies: Mutex<BTreeMap<u64, Reply>>,
}

impl Control {
    pub(crate) fn new(socket: OwnedFd) -> Control {
        Control {
            socket,
            sending: Mutex::default(),
            received: Mutex::default(),
            spare_sockets: Mutex::default(),
            replies: Mutex::default(),
        }
    }

    /// A launcher that cannot spawn tells of no universe.
    pub(crate) fn greet(&self) -> Result<(Welcome, Option<Universe>)> {
        self.send(&RankMessage::Hello { version: VERSION })?;
        let mut universe = None;
        loop {
            match self.receive(RecvFlags::empty())? {
                Some(LauncherMessage::Welcome(welcome)) => return Ok((welcome, universe)),
                Some(LauncherMessage::Universe(told)) => universe = Some(told),
                _ => {}
            }
        }
    }

    /// Whether some asker has yet to take its answer.
    pub fn has_replies(&self) -> bool {
        !locked(&self.replies).is_empty()
    }

    pub(crate) fn take_reply(&self, ticket: u64) -> Option<Reply> {
        locked(&self.replies).remove(&ticket)
    }

    pub fn send(&self, message: &RankMessage) -> Result<()> {
        let frame = codec::frame(message)?;
        let _whole_frames = locked(&self.sending);
        Ok(inherited::send_all(self.socket.as_fd(), &frame)?)
    }

    /// [`Control::send`] for a signal handler. It says whether the message has gone by the deadline.
    pub fn send_in_crash(
        &self,
        message: &RankMessage,
        files: &[BorrowedFd<'_>],
        deadline: Instant,
    ) -> bool {
        let mut sender = crash::Sender::new(self.socket.as_fd(), files, deadline);
        crash::try_lock(&self.sending)
            .is_some_and(|_whole_frames| codec::write_frame(message, &mut sender))
    }

    /// A socket of the daemon's, if this rank needs those. `WouldBlock` until the next has come.
    pub(crate) fn take_socket(&self) -> Option<io::Result<OwnedFd>> {
        let Some(socket) = locked(&self.spare_sockets).as_mut()?.pop() else {
            return Some(Err(io::ErrorKind::WouldBlock.into()));
        };
        let asked = self.send(&RankMessage::NeedSocket);
        Some(asked.map(|()| socket).map_err(io::Error::other))
    }

    /// The next message other than an answer, without waiting. Call it until it gives `None` before
    /// polling again. An error means that the launcher is gone.
    pub fn try_receive(&self) -> Result<Option<LauncherMessage>> {
        self.receive(RecvFlags::DONTWAIT)
    }

    fn receive(&self, flags: RecvFlags) -> Result<Option<LauncherMessage>> {
        let mut frames = locked(&self.received);
        loop {
            while let Some(body) = frames.next_body()? {
                match codec::decode(body) {
                    Ok(LauncherMessage::Answer { ticket, reply }) => {
                        locked(&self.replies).insert(ticket, reply);
                    }
                    Ok(message) => return Ok(Some(message)),
                    Err(_) => {}
                }
            }
            let mut bytes = [0; 4096];
            // Reading no further than the frame keeps the socket readable while messages wait.
            let wanted = frames.missing().min(bytes.len());
            let received = match passing::receive(&self.socket, &mut bytes[..wanted], flags) {
                Err(Errno::AGAIN) => return Ok(None),
                Ok(received) if received.bytes == 0 => Err(Errno::CONNRESET),
                Ok(received) if received.has_lost_files => Err(Errno::MFILE),
                received => received,
            };
            let received = received.map_err(io::Error::from)?;
            frames.extend(&bytes[..received.bytes]);
            for socket in received.files {
                locked(&self.spare_sockets)
                    .get_or_insert_default()
                    .push(socket);
            }
        }
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
