//! An open connection. Small frames are gathered and share a system call; large ones go between
//! the program's memory and the kernel with no copy of ours.

use std::io::{IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvFlags, SendAncillaryBuffer, SendFlags, sockopt};

use super::framing::{self, Deframer};
use super::liveness;
use crate::{Body, Head, Peer, Sink};

/// Up to this size, a copy costs less than giving the kernel a second piece of memory.
const COPY_BYTES: usize = 8 << 10;
/// Gathered output is written once it is this long, which is the most that one segment offload takes.
const GATHER_BYTES: usize = 63 << 10;
/// How much is read before it is known where it belongs.
const GLANCE_BYTES: usize = 20 << 10;
/// A peer that never pauses must not keep a poll from the others.
const READS_PER_POLL: usize = 8;

#[derive(Default)]
pub struct Tally {
    pub connections: u64,
    pub frames: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub writes: u64,
    pub reads: u64,
}

pub struct Link {
    peer: Peer,
    socket: OwnedFd,
    deframer: Deframer,
    /// `gathered[..gathered_len]` has been taken from the engine, but not by the kernel.
    gathered: Vec<u8>,
    gathered_len: usize,
    /// The socket was full, and has not reported room since.
    backlogged: bool,
    /// The poll after which a frame last left at once though it could have waited.
    burst: Option<u64>,
    /// Reported only when the input has been read to its end.
    write_error: Option<Errno>,
}

impl Link {
    /// A link starts out backlogged. The socket's first report of room then wakes whoever waits to send.
    pub fn new(peer: Peer, socket: OwnedFd) -> Link {
        if stays_on_this_host(&socket) {
            // No network can be congested here, and a default that paces only adds delay.
            // Any user may choose Reno; should it be refused, the default works too.
            let _ = sockopt::set_tcp_congestion(&socket, "reno");
        }
        Link {
            peer,
            socket,
            deframer: Deframer::default(),
            gathered: Vec::new(),
            gathered_len: 0,
            backlogged: true,
            burst: None,
            write_error: None,
        }
    }

    pub fn peer(&self) -> Peer {
        self.peer
    }

    pub fn register(&self, epoll: &OwnedFd) -> Result<(), Errno> {
        epoll::add(epoll, self, self.key(), EventFlags::IN | EventFlags::OUT)
    }

    pub fn watch_for_room(&self, epoll: &OwnedFd, watch: bool) {
        let mut flags = EventFlags::IN;
        flags.set(EventFlags::OUT, watch);
        epoll::modify(epoll, self, self.key(), flags).expect("the link is registered");
    }

    fn key(&self) -> EventData {
        EventData::new_u64(self.peer.0.into())
    }

    pub fn holds_output(&self) -> bool {
        self.gathered_len > 0
    }

    /// Whether output waits for a flush, rather than for room.
    pub fn is_held(&self) -> bool {
        self.holds_output() && !self.backlogged
    }

    pub fn is_backlogged(&self) -> bool {
        self.backlogged
    }

    /// Begins a frame. One that can wait names its `burst`, and all but the burst's first are held.
    #[inline]
    pub fn begin(
        &mut self,
        head: Head,
        body: Body<'_>,
        burst: Option<u64>,
        tally: &mut Tally,
    ) -> Option<usize> {
        if self.gathered_len >= GATHER_BYTES || self.write_error.is_some() {
            return None;
        }
        let hold = burst.is_some() && std::mem::replace(&mut self.burst, burst) == burst;
        tally.frames += 1;
        self.gather(Body::Bytes(&framing::prefix(head, body.len())));
        Some(self.put(body, hold, tally))
    }

    /// Takes what it can of the body of the frame begun.
    #[inline]
    pub fn put(&mut self, body: Body<'_>, hold: bool, tally: &mut Tally) -> usize {
        if body.len() <= COPY_BYTES && self.write_error.is_none() {
            self.gather(body);
            if !self.backlogged && (!hold || self.gathered_len >= GATHER_BYTES) {
                self.flush(tally);
            }
            return body.len();
        }
        let mut taken = 0;
        while taken < body.len() && !self.backlogged && self.write_error.is_none() {
            taken += match body.part(taken, body.len() - taken) {
                Body::Bytes(bytes) => self.write(bytes, tally),
                packed => {
                    // Even pieces leave no small one to pay for a write of its own.
                    let len = packed.len().div_ceil(packed.len().div_ceil(GATHER_BYTES));
                    self.gather(packed.part(0, len));
                    self.flush(tally);
                    len
                }
            };
        }
        taken
    }

    #[inline]
    fn gather(&mut self, body: Body<'_>) {
        let end = self.gathered_len + body.len();
        if self.gathered.len() < end {
            self.gathered.resize(end, 0);
        }
        body.copy_to(0, &mut self.gathered[self.gathered_len..end]);
        self.gathered_len = end;
    }

    #[inline]
    pub fn flush(&mut self, tally: &mut Tally) {
        self.backlogged = false;
        if self.holds_output() {
            self.write(&[], tally);
        }
    }

    /// Writes what is gathered and then `more`, and returns how much of `more` went.
    fn write(&mut self, more: &[u8], tally: &mut Tally) -> usize {
        let gathered = &self.gathered[..self.gathered_len];
        let outcome = if more.is_empty() {
            net::send(&self.socket, gathered, SendFlags::NOSIGNAL)
        } else {
            let pieces = [IoSlice::new(gathered), IoSlice::new(more)];
            let no_control = &mut SendAncillaryBuffer::default();
            net::sendmsg(&self.socket, &pieces, no_control, SendFlags::NOSIGNAL)
        };
        let written = match outcome {
            Ok(written) => written,
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => 0,
            Err(error) => {
                self.write_error = Some(error);
                self.gathered_len = 0;
                // The error need not have ended the connection, and reading must come to an end.
                let _ = net::shutdown(&self.socket, net::Shutdown::Both);
                return 0;
            }
        };
        tally.writes += 1;
        tally.bytes_sent += written as u64;
        self.backlogged = written < gathered.len() + more.len();
        let of_gathered = written.min(self.gathered_len);
        self.gathered.copy_within(of_gathered..self.gathered_len, 0);
        self.gathered_len -= of_gathered;
        written - of_gathered
    }

    /// Delivers what has arrived, and says whether anything had. An error ends the link.
    #[inline]
    pub fn receive(
        &mut self,
        scratch: &mut [u8],
        sink: &mut dyn Sink,
        tally: &mut Tally,
    ) -> Result<bool, String> {
        for round in 0..READS_PER_POLL {
            let is_long = self.deframer.owed() > COPY_BYTES;
            let landing = is_long.then(|| sink.landing(self.peer)).flatten();
            let reach = match (&landing, is_long) {
                (None, true) => scratch.len(),
                _ => GLANCE_BYTES,
            };
            let landing = landing.unwrap_or_default();
            let room = landing.len();
            let count = match read(&self.socket, landing, &mut scratch[..reach]) {
                Ok(0) => return Err(self.ending(Errno::PIPE)),
                Ok(count) => count,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(round > 0),
                Err(error) => return Err(self.ending(error)),
            };
            tally.reads += 1;
            tally.bytes_received += count as u64;
            if room > 0 {
                self.deframer.landed(self.peer, count.min(room), sink);
            }
            let beyond = &scratch[..count.saturating_sub(room)];
            let fed = self.deframer.feed(self.peer, beyond, sink);
            fed.map_err(|error| error.to_string())?;
            if beyond.len() < reach {
                break;
            }
        }
        Ok(true)
    }

    #[cold]
    fn ending(&self, read_error: Errno) -> String {
        match self.write_error.unwrap_or(read_error) {
            Errno::PIPE | Errno::CONNRESET => "it has ended, or closed the connection".into(),
            Errno::TIMEDOUT => liveness::SILENT.into(),
            error => error.to_string(),
        }
    }

    /// Frees the memory of a past burst.
    pub fn trim(&mut self) {
        if !self.holds_output() && self.gathered.len() > COPY_BYTES {
            self.gathered = Vec::new();
        }
    }

    /// One step of closing: discards input, and says whether output is still on its way.
    pub fn linger(&mut self, scratch: &mut [u8], tally: &mut Tally) -> bool {
        self.flush(tally);
        let is_open = loop {
            match read(&self.socket, &mut [], scratch) {
                Ok(1..) | Err(Errno::INTR) => {}
                ended => break ended == Err(Errno::AGAIN),
            }
        };
        let has_output = self.holds_output() || liveness::is_in_flight(self.as_fd());
        is_open && has_output && !liveness::is_cut(self.as_fd())
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[inline]
fn read(socket: &OwnedFd, landing: &mut [u8], scratch: &mut [u8]) -> Result<usize, Errno> {
    if landing.is_empty() {
        return Ok(net::recv(socket, scratch, RecvFlags::empty())?.0);
    }
    let pieces = &mut [IoSliceMut::new(landing), IoSliceMut::new(scratch)];
    let no_control = &mut RecvAncillaryBuffer::default();
    Ok(net::recvmsg(socket, pieces, no_control, RecvFlags::empty())?.bytes)
}

fn stays_on_this_host(socket: &OwnedFd) -> bool {
    let ends = [
        net::getsockname(socket).ok(),
        net::getpeername(socket).ok().flatten(),
    ];
    match ends.map(|end| SocketAddr::try_from(end?).ok()) {
        [Some(here), Some(there)] => here.ip() == there.ip(),
        _ => false,
    }
}
