//! A descriptor that never blocks the daemon: what cannot be written yet waits in a queue.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rmpi_job::passing;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::Pid;

pub struct Port {
    /// `None` once either end has closed.
    fd: Option<OwnedFd>,
    unsent: VecDeque<u8>,
    /// They go with the next bytes that a socket takes.
    files: Vec<OwnedFd>,
}

impl Port {
    pub const CLOSED: Port = Port {
        fd: None,
        unsent: VecDeque::new(),
        files: Vec::new(),
    };

    pub fn new(fd: impl Into<OwnedFd>) -> io::Result<Port> {
        let fd = fd.into();
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Port {
            fd: Some(fd),
            unsent: VecDeque::new(),
            files: Vec::new(),
        })
    }

    /// A socket pair: our end, which knows its senders, and the rank's.
    pub fn socket() -> io::Result<(Port, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        net::sockopt::set_socket_passcred(&ours, true)?;
        Ok((Port::new(ours)?, theirs.into()))
    }

    /// Who wrote the next byte of a [`Port::socket`], if there is one. The stream's end closes the port.
    pub fn next_sender(&mut self) -> Option<Pid> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
        let (mut notes, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
        let byte = &mut [IoSliceMut::new(&mut byte)];
        match net::recvmsg(self.fd.as_ref()?, byte, &mut notes, RecvFlags::PEEK) {
            Ok(message) if message.bytes > 0 => {
                return notes.drain().find_map(|note| match note {
                    RecvAncillaryMessage::ScmCredentials(sender) => Some(sender.pid),
                    _ => None,
                });
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => self.close(),
        }
        None
    }

    pub fn inode(&self) -> Option<u64> {
        Some(rustix::fs::fstat(self.fd.as_ref()?).ok()?.st_ino)
    }

    pub fn is_open(&self) -> bool {
        self.fd.is_some()
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn close(&mut self) {
        *self = Port::CLOSED;
    }

    /// What to poll for, if anything.
    pub fn interest(&self, wants_to_read: bool) -> Option<PollFd<'_>> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, wants_to_read);
        flags.set(PollFlags::OUT, self.has_unsent());
        self.fd
            .as_ref()
            .filter(|_| !flags.is_empty())
            .map(|fd| PollFd::new(fd, flags))
    }

    /// The bytes that are ready, which may be none. The end of the stream closes the port.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> &'a [u8] {
        self.read_by(buffer, |fd, room| rustix::io::read(fd, room))
    }

    /// The same for a [`Port::socket`]. Files that come take the place of `files`.
    pub fn read_with_files<'a>(
        &mut self,
        buffer: &'a mut [u8],
        files: &mut Vec<OwnedFd>,
    ) -> &'a [u8] {
        self.read_by(buffer, |fd, room| {
            let received = passing::receive(fd, room, RecvFlags::empty())?;
            if !received.files.is_empty() {
                *files = received.files;
            }
            Ok(received.bytes)
        })
    }

    fn read_by<'a>(
        &mut self,
        buffer: &'a mut [u8],
        read: impl FnOnce(&OwnedFd, &mut [u8]) -> Result<usize, Errno>,
    ) -> &'a [u8] {
        match self.fd.as_ref().map(|fd| read(fd, buffer)) {
            Some(Ok(count @ 1..)) => return &buffer[..count],
            Some(Err(Errno::AGAIN | Errno::INTR)) | None => {}
            Some(_) => self.close(),
        }
        &[]
    }

    pub fn queue(&mut self, bytes: &[u8]) {
        if self.is_open() {
            self.unsent.extend(bytes);
        }
    }

    /// Writes what the descriptor takes. Gives false if the reader is gone, and drops the rest.
    pub fn flush(&mut self) -> bool {
        while let Some(fd) = self.fd.as_ref().filter(|_| self.has_unsent()) {
            let written = match (self.unsent.as_slices().0, &self.files[..]) {
                (bytes, []) => rustix::io::write(fd, bytes),
                (bytes, files) => passing::send(fd, bytes, files),
            };
            match written {
                Ok(count) => {
                    self.unsent.drain(..count);
                    self.files.clear();
                }
                // The user has too many files in passage, until some rank takes its own.
                Err(Errno::AGAIN | Errno::INTR | Errno::TOOMANYREFS) => break,
                Err(_) => {
                    self.unsent.clear();
                    return false;
                }
            }
        }
        true
    }

    /// Any past the most that can go at once are dropped.
    pub fn attach(&mut self, files: Vec<OwnedFd>) {
        self.files.extend(files);
        self.files.truncate(passing::MOST_FILES);
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.queue(bytes);
        self.flush();
    }
}
