//! Sends memory without copying it, by lending its pages to the socket through a pipe.
//!
//! The kernel reads lent pages whenever it likes until the peer has received them, so the caller
//! must keep them unchanged until the peer says so.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::pipe::{self, IoSliceRaw, PipeFlags, SpliceFlags};

/// The receiver starts on one pipeful while the next is being pinned.
const PIPE_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Lender {
    /// Its two ends, for reading and for writing. It is empty between calls.
    pipe: Option<(OwnedFd, OwnedFd)>,
    /// Some containers forbid `vmsplice`.
    is_forbidden: bool,
}

/// What came of offering the start of some bytes to a socket.
pub struct Offer {
    pub len: usize,
    pub taken: Result<usize, Errno>,
}

impl Lender {
    pub fn is_forbidden(&self) -> bool {
        self.is_forbidden
    }

    /// `None` if the bytes have to be copied after all.
    pub fn lend(&mut self, socket: &OwnedFd, bytes: &[u8]) -> Option<Offer> {
        let (outlet, inlet) = self.pipe.take().or_else(new_pipe)?;
        let pieces = [IoSliceRaw::from_slice(bytes)];
        // SAFETY: given the writing end of a pipe, vmsplice only reads the memory.
        let pinned = unsafe { pipe::vmsplice(&inlet, &pieces, SpliceFlags::NONBLOCK) };
        self.is_forbidden |= matches!(pinned, Err(Errno::PERM | Errno::NOSYS));
        let len = pinned.ok()?;
        let silence = SigpipeSilence::begin();
        let taken = pipe::splice(&outlet, None, socket, None, len, SpliceFlags::NONBLOCK);
        if taken == Ok(len) {
            self.pipe = Some((outlet, inlet));
        } else {
            silence.discard_pending();
        }
        Some(Offer { len, taken })
    }
}

fn new_pipe() -> Option<(OwnedFd, OwnedFd)> {
    let ends = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    // A user past the kernel's quota for pipes gets one too small to pay.
    pipe::fcntl_setpipe_size(&ends.1, PIPE_BYTES).ok()?;
    Some(ends)
}

/// Blocks SIGPIPE on this thread while it lives, since `splice` has no `MSG_NOSIGNAL`.
struct SigpipeSilence {
    sigpipe: libc::sigset_t,
    before: libc::sigset_t,
}

impl SigpipeSilence {
    fn begin() -> Self {
        // SAFETY: a zeroed signal set is valid, and both sets outlive the calls.
        unsafe {
            let mut sets: Self = std::mem::zeroed();
            libc::sigemptyset(&raw mut sets.sigpipe);
            libc::sigaddset(&raw mut sets.sigpipe, libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, &sets.sigpipe, &raw mut sets.before);
            sets
        }
    }

    fn discard_pending(&self) {
        // SAFETY: a zeroed timespec means no wait, and the signal's details may be left unasked for.
        unsafe { libc::sigtimedwait(&self.sigpipe, std::ptr::null_mut(), &std::mem::zeroed()) };
    }
}

impl Drop for SigpipeSilence {
    fn drop(&mut self) {
        // SAFETY: the set is valid, and the old mask may be left unasked for.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, std::ptr::null_mut()) };
    }
}
