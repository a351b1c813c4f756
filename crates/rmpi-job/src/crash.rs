//! What a rank says as it crashes. Nothing here that a rank calls allocates, or waits without a limit.

use std::fmt;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};

use crate::passing;

/// The signals that mean a crash.
pub const SIGNALS: [(i32, &str); 6] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGTRAP, "SIGTRAP"),
    (libc::SIGABRT, "SIGABRT"),
];

/// How long a crashed rank waits for a lock, which the crashed thread may itself hold.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// The kernel raised it, with this `si_code` and `si_addr`.
    Fault {
        code: i32,
        address: u64,
    },
    StackOverflow {
        address: u64,
    },
    /// By a process other than the rank.
    Sent {
        process: i32,
    },
    Raised,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crash {
    pub signal: i32,
    pub origin: Origin,
}

/// The files that come with [`crate::RankMessage::Crashing`], in this order. With them its stack can
/// be read even where no process may trace another.
pub struct Remains {
    /// The rank dies when this is closed.
    pub hold: OwnedFd,
    /// Its `/proc/self/maps` and `/proc/self/mem`.
    pub maps: OwnedFd,
    pub memory: OwnedFd,
    /// In Python, the interpreter's own traceback.
    pub traceback: Option<OwnedFd>,
}

impl Remains {
    pub fn from_files(files: Vec<OwnedFd>) -> Option<Remains> {
        let mut files = files.into_iter();
        Some(Remains {
            hold: files.next()?,
            maps: files.next()?,
            memory: files.next()?,
            traceback: files.next(),
        })
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = SIGNALS.iter().find(|it| it.0 == self.signal);
        let name = known.map_or("a signal", |it| it.1);
        let (code, address) = match self.origin {
            Origin::Raised => return out.write_str(name),
            Origin::Sent { process } => return write!(out, "{name}, sent by process {process}"),
            Origin::StackOverflow { address } => {
                return write!(out, "{name}: stack overflow at address {address:#x}");
            }
            Origin::Fault { code, address } => (code, address),
        };
        // The codes are those of sigaction(2), which the libc crate leaves out.
        let cause = match (self.signal, code) {
            (libc::SIGSEGV | libc::SIGBUS, libc::SI_KERNEL) => {
                return write!(
                    out,
                    "{name}: a wild or misaligned pointer, whose value the CPU does not tell"
                );
            }
            (libc::SIGSEGV, 1) => "nothing is mapped",
            (libc::SIGSEGV, _) => "the access is not allowed",
            (libc::SIGBUS, libc::BUS_ADRALN) => "a misaligned access",
            (libc::SIGBUS, libc::BUS_ADRERR) => "a mapped file ends, or its disk is full,",
            (libc::SIGBUS, _) => "a hardware error",
            (libc::SIGFPE, 1) => "integer division by zero",
            (libc::SIGFPE, 3) => "floating-point division by zero",
            (libc::SIGFPE, 4) => "floating-point overflow",
            (libc::SIGFPE, 7) => "an invalid floating-point operation",
            (libc::SIGFPE, _) => "an arithmetic error",
            (libc::SIGILL, _) => "a trap, or an instruction that this CPU lacks,",
            _ => "a trap",
        };
        write!(out, "{name}: {cause} at address {address:#x}")
    }
}

pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(_) => return None,
        }
    }
}

/// Says whether the descriptor has become ready, or been hung up on, by the deadline.
pub fn await_ready(fd: impl AsFd, wanted: PollFlags, deadline: Instant) -> bool {
    let left = deadline.checked_duration_since(Instant::now());
    (left.and_then(|left| Timespec::try_from(left).ok()))
        .is_some_and(|left| poll(&mut [PollFd::new(&fd, wanted)], Some(&left)) == Ok(1))
}

/// Writes to a socket through a buffer of its own. The files go with the first bytes.
pub(crate) struct Sender<'a> {
    socket: BorrowedFd<'a>,
    files: &'a [BorrowedFd<'a>],
    deadline: Instant,
    buffer: [u8; 4096],
    filled: usize,
}

impl<'a> Sender<'a> {
    pub fn new(socket: BorrowedFd<'a>, files: &'a [BorrowedFd<'a>], deadline: Instant) -> Self {
        Sender {
            socket,
            files,
            deadline,
            buffer: [0; 4096],
            filled: 0,
        }
    }
}

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filled == self.buffer.len() {
            self.flush()?;
        }
        let count = (&mut self.buffer[self.filled..]).write(bytes)?;
        self.filled += count;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut bytes = &self.buffer[..std::mem::take(&mut self.filled)];
        while !bytes.is_empty() {
            match passing::send_with(self.socket, bytes, self.files, SendFlags::DONTWAIT) {
                Ok(count) => (bytes, self.files) = (&bytes[count..], &[]),
                Err(Errno::AGAIN) if await_ready(self.socket, PollFlags::OUT, self.deadline) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
