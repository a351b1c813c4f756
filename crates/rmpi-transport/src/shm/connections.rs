//! Opening rings on first use, and noticing the end of a neighbour.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rmpi_job::passing;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::SharedMemory;
use super::blocks::Blocks;
use super::direct::Access;
use super::ends::{Inlet, Outlet};
use super::memory::Mapped;
use super::ring::{Reader, Writer};
use super::segment::open_file;
use super::sockets::{self, Hello};
use crate::readiness::ready_events;
use crate::{Peer, Sink, TransportError};

/// What an epoll event is about, in the top half of its data. The bottom half says which.
const INLET: u64 = 1 << 32;
const OUTLET: u64 = 2 << 32;
const CALLER: u64 = 3 << 32;

/// How many more connections than neighbours may await their hello.
const MOST_STRANGERS: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// A connection whose hello has not come yet.
pub struct Caller {
    socket: OwnedFd,
    process: Option<i32>,
}

pub fn watch(epoll: &OwnedFd, socket: &OwnedFd, about: u64) -> io::Result<()> {
    let data = EventData::new_u64(about);
    Ok(epoll::add(epoll, socket, data, EventFlags::IN)?)
}

pub fn watch_for_callers(epoll: &OwnedFd, listener: &OwnedFd) -> io::Result<()> {
    watch(epoll, listener, CALLER)
}

/// Adds the cure to an error that has one.
pub fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => {
            format!("{error}. Raise the limit on open files (ulimit -n), or close some")
        }
        _ => error.to_string(),
    }
}

impl SharedMemory {
    /// Opens the ring to a neighbour, unless that has to wait or fails.
    #[cold]
    pub(super) fn connect(&mut self, to: Peer) {
        if self.neighbour(to).is_gone {
            return;
        }
        if self.retry_at.is_some_and(|time| Instant::now() < time) {
            self.must_retry = true;
            return;
        }
        match self.open_outlet(to) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.back_off(),
            Err(error) => {
                let why = match error.kind() {
                    io::ErrorKind::ConnectionRefused if self.directory.job.control().is_none() && !self.directory.guests.is_guest(to) => "its process has ended, or is in another network namespace, which only rmpirun bridges".into(),
io::ErrorKind::ConnectionRefused => "its process has ended".into(),
                    _ => self.cannot_share(&error),
                };
                self.give_up(to, why);
            }
        }
    }

    /// Most likely too many rings are in passage. The limit on those is that on open files, and
    /// taking our own makes room too.
    fn back_off(&mut self) {
        super::make_room_for_sockets(self.ranks_on_host.pow(2));
        self.admit_callers();
        self.retry_at = Some(Instant::now() + RETRY_PAUSE);
        self.must_retry = true;
    }

    fn open_outlet(&mut self, peer: Peer) -> io::Result<()> {
        let (socket, process) = sockets::connect(self.directory, &self.identity, peer)?;
        let (memory, file) = Mapped::create(self.data_capacity)?;
        let (writer, reader) = sockets::pairing(self.directory, &self.identity, peer);
        let hello = Hello::new(&writer, self.data_capacity);
        sockets::send_hello(&socket, &writer, reader, hello, Some(file.as_fd()))?;
        watch(&self.wake_epoll, &socket, OUTLET | u64::from(peer.0))?;
        self.outlets[peer] = Some(Box::new(Outlet {
            writer: Writer::new(memory),
            socket,
            stores: Default::default(),
            blocked: false,
        }));
        let neighbour = self.neighbour(peer);
        neighbour.access.get_or_insert(Access::new(process));
        self.share_blocks(peer);
        Ok(())
    }

    /// Takes effect when the second of the two rings with `peer` has been opened.
    fn share_blocks(&mut self, peer: Peer) {
        if let (Some(inlet), Some(outlet)) = (self.neighbour(peer).inlet, &self.outlets[peer]) {
            let reader = &mut self.inlets[inlet].reader;
            reader.blocks = Blocks::new(outlet.writer.memory.blocks(), reader.memory.blocks());
        }
    }

    fn cannot_share(&self, error: &io::Error) -> String {
        format!(
            "{} cannot share memory with it: {}",
            self.me,
            explain(error)
        )
    }

    fn give_up(&mut self, peer: Peer, why: String) {
        if !std::mem::replace(&mut self.neighbour(peer).is_gone, true) {
            self.losses.push((peer, TransportError(why)));
        }
    }

    /// Deals with every socket that is readable, and says whether that brought anything new.
    pub(super) fn serve_sockets(&mut self) -> bool {
        let mut room = [MaybeUninit::uninit(); 64];
        let events = ready_events(&self.wake_epoll, &mut room);
        let mut news = false;
        for about in events.iter().map(|event| event.data.u64()) {
            let index = about as u32 as usize;
            let (peer, socket) = match about & !u64::from(u32::MAX) {
                INLET => (self.inlets[index].peer, &self.inlets[index].socket),
                OUTLET => {
                    let outlet = self.outlets[Peer(index as u32)].as_ref();
                    (Peer(index as u32), &outlet.expect("it is watched").socket)
                }
                _ => {
                    news |= self.admit_callers();
                    continue;
                }
            };
            if let Err(why) = sockets::drain(socket) {
                let _ = epoll::delete(&self.wake_epoll, socket);
                self.give_up(peer, why.into());
                news = true;
            }
        }
        news
    }

    fn admit_callers(&mut self) -> bool {
        let known = self.inlets.len();
        if let Err(error) = self.try_to_admit_callers() {
            // We cannot tell who called, and any neighbour may now be waiting for us in vain.
            let why = self.cannot_share(&error);
            let ranks = (0..self.hosts.len() as u32).map(Peer);
            for peer in ranks.chain(self.directory.guests.living()) {
                let may_call = peer != self.me && self.is_neighbour(peer);
                if may_call && self.neighbour(peer).inlet.is_none() {
                    self.give_up(peer, why.clone());
                }
            }
            let _ = epoll::delete(&self.service_epoll, &self.listener);
        }
        self.inlets.len() > known || !self.losses.is_empty()
    }

    fn try_to_admit_callers(&mut self) -> io::Result<()> {
        for caller in std::mem::take(&mut self.callers) {
            self.hear(caller)?;
        }
        while let Some((socket, process)) = sockets::accept(&self.listener)? {
            watch(&self.service_epoll, &socket, CALLER)?;
            self.hear(Caller { socket, process })?;
        }
        Ok(())
    }

    fn hear(&mut self, caller: Caller) -> io::Result<()> {
        let hello = match sockets::receive_hello(&caller.socket, self.directory, &self.identity) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return self.await_hello(caller);
            }
            hello => hello,
        };
        epoll::delete(&self.service_epoll, &caller.socket)?;
        match hello {
            Ok((hello, Some(ring))) => self.open_inlet(caller, hello, &ring),
            Ok((hello, None)) => {
                // An asker that gets no file goes on without the segment.
                let file = open_file("self", hello.wanted).ok();
                let _ = passing::send(&caller.socket, &[0], file.as_slice());
                Ok(())
            }
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                sockets::turn_away(&caller.socket);
                Err(error)
            }
            Err(_) => Ok(()),
        }
    }

    /// Keeps silent strangers from using up our files.
    fn await_hello(&mut self, caller: Caller) -> io::Result<()> {
        if self.callers.len() >= self.ranks_on_host + self.directory.guests.count() + MOST_STRANGERS
        {
            // A neighbour calls only once, so a process that calls again is the first to go.
            let again = (self.callers.iter()).position(|it| it.process == caller.process);
            let dropped = self.callers.remove(again.unwrap_or(0));
            epoll::delete(&self.service_epoll, &dropped.socket)?;
        }
        self.callers.push(caller);
        Ok(())
    }

    fn open_inlet(&mut self, caller: Caller, hello: Hello, ring: &OwnedFd) -> io::Result<()> {
        let (Caller { socket, process }, peer) = (caller, hello.from);
        if !self.is_neighbour(peer) || self.neighbour(peer).inlet.is_some() {
            return Ok(());
        }
        if let Err(mismatch) = self.identity.compare_versions(peer, hello.version) {
            self.give_up(peer, mismatch.to_string());
            return Ok(());
        }
        let memory = Mapped::open(ring.as_fd(), hello.data_capacity)?;
        let inlet = self.inlets.len();
        watch(&self.wake_epoll, &socket, INLET | inlet as u64)?;
        self.inlets.push(Inlet {
            peer,
            reader: Reader::new(memory),
            socket,
            backoff: Default::default(),
            board_in_use: false,
            next_copies: Default::default(),
        });
        let neighbour = self.neighbour(peer);
        neighbour.inlet = Some(inlet);
        neighbour.access = Some(Access::new(process));
        self.share_blocks(peer);
        Ok(())
    }

    /// No copy to or from the neighbour may be under way.
    pub(super) fn close_rings(&mut self, peer: Peer) {
        // A forked child may share a socket, which closing would then leave in the epoll.
        if let Some(outlet) = self.outlets[peer].take() {
            let _ = epoll::delete(&self.wake_epoll, &outlet.socket);
        }
        self.losses.retain(|(lost, _)| *lost != peer);
        let Some(at) = self.neighbours[peer].take().and_then(|it| it.inlet) else {
            return;
        };
        let _ = epoll::delete(&self.wake_epoll, self.inlets.swap_remove(at).socket);
        self.recent = Default::default();
        if let Some(Inlet { peer, socket, .. }) = self.inlets.get(at) {
            // It fails if that neighbour has ended too, and is no longer watched.
            let about = EventData::new_u64(INLET | at as u64);
            let _ = epoll::modify(&self.wake_epoll, socket, about, EventFlags::IN);
            self.neighbours[*peer].get_or_insert_default().inlet = Some(at);
            self.move_boards(self.inlets.len(), at);
        }
    }

    /// Reports the neighbours that are gone, after all that they sent.
    #[cold]
    pub(super) fn report_losses(&mut self, sink: &mut dyn Sink) {
        self.admit_callers();
        for (peer, why) in std::mem::take(&mut self.losses) {
            if let Some(inlet) = self.neighbour(peer).inlet {
                while self.inlets[inlet].deliver(sink) {}
            }
            sink.lost(peer, why);
        }
    }
}
