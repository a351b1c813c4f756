//! The transport between ranks of one host.
//!
//! Each ordered pair that talks has a ring ([`ring`]), opened on first use ([`sockets`]). A large
//! message may skip the ring and be copied once ([`direct`]); [`copies`] decides.

mod assist;
mod backoff;
mod blocks;
mod connections;
mod copies;
mod direct;
mod ends;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod memory;
#[cfg(all(loom, test))]
mod models;
mod polling;
mod ring;
mod segment;
mod sockets;
mod stores;
#[cfg(all(test, not(loom)))]
mod strangers;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
#[cfg(not(loom))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Instant;

#[cfg(loom)]
use loom::sync::atomic::AtomicU64;
use rustix::event::epoll;
use rustix::process::{Resource, getrlimit, setrlimit};

pub use backoff::{Backoff, spin_until};
use blocks::Blocks;
pub use connections::explain;
use direct::Key;
use ends::{Inlet, Outlet};
use polling::RECENT_RINGS;
pub use segment::{Segment, Ticket};
pub use sockets::has_ended;
pub use stores::{STREAMABLE, Store, StoreChoice};

use crate::auth::Identity;
use crate::{
    Access, Body, Column, Directory, Head, Limits, Peer, Region, RemoteKey, Sink, Transfer,
    Transport, TransportError,
};

pub(crate) const CARD_KEY: &str = "shm";
/// All the rings that a rank writes share this much data memory, within the bounds for one.
const DATA_BYTES_PER_RANK: usize = 2 << 20;
const DATA_BYTES_PER_RING: (usize, usize) = (32 << 10, 512 << 10);
/// From about this size, pinning pages costs less than a second copy that misses the caches.
const FETCHED_IN_BURST: usize = 96 << 10;

pub struct Options {
    pub directory: &'static Directory,
    pub identity: Identity,
    /// The host of each rank.
    pub hosts: Arc<[u32]>,
    pub single_copy: bool,
    /// Whether ranks outnumber CPUs, so that a poll is followed by a yield and should miss nothing.
    pub crowded: bool,
}

/// A rank of this host that this one has dealt with.
#[derive(Default)]
struct Neighbour {
    inlet: Option<usize>,
    access: Option<direct::Access>,
    /// How many of our messages it may be copying now.
    exposed_messages: usize,
    is_gone: bool,
}

pub struct SharedMemory {
    directory: &'static Directory,
    identity: Identity,
    me: Peer,
    single_copy: bool,
    crowded: bool,
    data_capacity: u32,
    hosts: Arc<[u32]>,
    ranks_on_host: usize,
    neighbours: Column<Neighbour>,
    outlets: Column<Outlet>,
    inlets: Vec<Inlet>,
    recent: [usize; RECENT_RINGS],
    next_other: usize,
    /// Whether a frame has been sent since the last wait, so that an answer may be on its way.
    has_spoken: bool,
    copies: VecDeque<copies::Copy>,
    /// The neighbours that may be copying a message of ours.
    readers_of_messages: Vec<Peer>,
    listener: OwnedFd,
    callers: Vec<connections::Caller>,
    /// Holds the listener and the callers, and is itself in `wake_epoll` beside the rings' sockets.
    service_epoll: OwnedFd,
    wake_epoll: OwnedFd,
    armed: bool,
    /// Set when a connection has had to wait, for which nothing will wake us.
    must_retry: bool,
    retry_at: Option<Instant>,
    losses: Vec<(Peer, TransportError)>,
    /// What has skipped the rings.
    copied_bytes: u64,
}

impl SharedMemory {
    /// Neighbours can connect as soon as this returns.
    pub fn open(options: Options) -> Result<Self, TransportError> {
        let me = options.identity.me();
        let failure = |error| format!("{me} cannot set up shared memory: {}", explain(&error));
        Self::listen(options).map_err(|error| TransportError(failure(error)))
    }

    fn listen(options: Options) -> io::Result<Self> {
        let (identity, hosts) = (options.identity, options.hosts);
        let me = identity.me();
        let ranks_on_host = hosts.iter().filter(|&&it| it == hosts[me.index()]).count();
        make_room_for_sockets(2 * ranks_on_host);
        let listener = sockets::listen(options.directory, &identity)?;
        let service_epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let wake_epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        connections::watch_for_callers(&service_epoll, &listener)?;
        connections::watch_for_callers(&wake_epoll, &service_epoll)?;
        let share = (DATA_BYTES_PER_RANK / ranks_on_host.next_power_of_two())
            .clamp(DATA_BYTES_PER_RING.0, DATA_BYTES_PER_RING.1);
        Ok(Self {
            directory: options.directory,
            identity,
            me,
            single_copy: options.single_copy,
            crowded: options.crowded,
            data_capacity: share as u32,
            hosts,
            ranks_on_host,
            neighbours: Column::default(),
            outlets: Column::default(),
            inlets: Vec::new(),
            recent: [0; RECENT_RINGS],
            next_other: 0,
            has_spoken: false,
            copies: VecDeque::new(),
            readers_of_messages: Vec::new(),
            listener,
            callers: Vec::new(),
            service_epoll,
            wake_epoll,
            armed: false,
            must_retry: false,
            retry_at: None,
            losses: Vec::new(),
            copied_bytes: 0,
        })
    }

    fn is_neighbour(&self, peer: Peer) -> bool {
        let guests = &self.directory.guests;
        match self.hosts.get(peer.index()) {
            Some(&host) => host == self.hosts[self.me.index()],
            None => guests.is_beside(peer) && guests.card(peer, CARD_KEY).is_some(),
        }
    }

    fn neighbour(&mut self, peer: Peer) -> &mut Neighbour {
        self.neighbours[peer].get_or_insert_default()
    }

    #[inline(never)]
    fn send_bytes(&mut self, to: Peer, head: Head, body: &[u8]) -> bool {
        let write =
            |(outlet, blocks)| Outlet::write_piece(outlet, Some(head), Body::Bytes(body), blocks);
        self.outlet(to).is_some_and(write)
    }

    #[inline(always)]
    fn outlet(&mut self, to: Peer) -> Option<(&mut Outlet, Option<&mut Blocks>)> {
        if self.outlets[to].is_none() {
            self.connect(to);
        }
        let inlet = self
            .neighbours
            .get_mut(to)
            .and_then(|it| self.inlets.get_mut(it.inlet?));
        Some((
            self.outlets.get_mut(to)?,
            inlet.map(|it| &mut it.reader.blocks),
        ))
    }
}

/// Raises the soft limit on open files if our sockets would take much of it.
pub fn make_room_for_sockets(sockets: usize) {
    let mut limit = getrlimit(Resource::Nofile);
    if let Some(soft) = limit.current.filter(|&soft| sockets as u64 > soft / 8) {
        limit.current = Some((soft + sockets as u64).min(limit.maximum.unwrap_or(u64::MAX)));
        // If it fails and the files do run out, that error names the cure.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

impl Transport for SharedMemory {
    fn name(&self) -> &'static str {
        "shm"
    }

    fn route(&mut self, peer: Peer) -> Result<String, TransportError> {
        match self.is_neighbour(peer) {
            true => Ok("same host".into()),
            false => Err(TransportError("another host".into())),
        }
    }

    fn limits(&self) -> Limits {
        let capacity = self.data_capacity as usize;
        // An emptied ring may have an eighth that its reader has not told of, and a piece lost at its end.
        let sure_to_fit = capacity - capacity / 8 - (capacity / 4).min(blocks::BLOCK_BYTES);
        Limits {
            eager: if self.crowded {
                capacity / 2
            } else {
                sure_to_fit
            },
            // Once a burst outgrows the caches, one copy beats two.
            fetched_in_burst: (self.single_copy && rmpi_copy::kernel_copies_as_fast())
                .then_some(FETCHED_IN_BURST),
            packet: STREAMABLE - 1,
            remote_memory: self.single_copy,
            ..Limits::default()
        }
    }

    fn send(&mut self, to: Peer, head: Head, body: Body<'_>) -> Option<usize> {
        self.has_spoken = true;
        let (outlet, blocks) = self.outlet(to)?;
        outlet.write(Some(head), body, blocks)
    }

    fn send_short(&mut self, to: Peer, head: Head, body: &[u8]) -> bool {
        self.has_spoken = true;
        match self.outlets.get_mut(to) {
            // Apart from the others, this case compiles to a few stores.
            Some(outlet) if body.len() <= ring::INLINE_BYTES => {
                outlet.write_piece(Some(head), Body::Bytes(body), None)
            }
            _ => self.send_bytes(to, head, body),
        }
    }

    fn send_more(&mut self, to: Peer, rest: Body<'_>) -> usize {
        (self
            .outlet(to)
            .and_then(|(it, blocks)| it.write(None, rest, blocks)))
        .unwrap_or(0)
    }

    fn poll_peer(&mut self, from: Peer, may_spin: bool, sink: &mut dyn Sink) -> bool {
        let inlet = self.neighbours.get_mut(from).and_then(|it| it.inlet);
        let Some(inlet) = inlet.and_then(|it| self.inlets.get_mut(it)) else {
            return false;
        };
        if may_spin {
            inlet.await_piece(std::mem::take(&mut self.has_spoken));
        }
        inlet.deliver(sink)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let has_more = !(self.copies.is_empty()
            && self.readers_of_messages.is_empty()
            && self.losses.is_empty());
        self.poll_rings(sink) | (has_more && self.poll_the_rest(sink))
    }

    fn arm(&mut self) -> bool {
        self.announce_sleep(true);
        fence(SeqCst);
        let has_room = |outlet: &mut Outlet| {
            outlet.blocked
                && outlet.writer.has_room_for_any_piece()
                && std::mem::take(&mut outlet.blocked)
        };
        !(self.inlets.iter().any(|inlet| inlet.reader.has_piece())
            || self.outlets.iter_mut().any(has_room)
            || self.can_copy()
            || !self.losses.is_empty()
            || std::mem::take(&mut self.must_retry))
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.wake_epoll.as_fd())
    }

    fn service_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.service_epoll.as_fd())
    }

    fn service(&mut self, sink: &mut dyn Sink) -> bool {
        let news = self.serve_sockets();
        if !self.armed {
            return news;
        }
        let delivered = self.poll_rings(sink);
        // After a mere timeout the announcement stands, so no writer can miss it a second time.
        if news || delivered {
            self.announce_sleep(false);
        }
        news || delivered
    }

    fn expose(
        &mut self,
        region: Region,
        _: Access,
        reader: Option<Peer>,
    ) -> Result<RemoteKey, TransportError> {
        if let Some(reader) = reader {
            self.expose_message(reader);
        }
        Ok(RemoteKey::from(Key {
            address: region.base().addr(),
            reader: reader.map(Peer::index),
            // With too few CPUs the two ranks do not run at once, and a single copy is the least work.
            ring_is_faster: reader.is_some()
                && !self.crowded
                && !rmpi_copy::kernel_copies_as_fast(),
        }))
    }

    fn withdraw(&mut self, key: RemoteKey) {
        if let Some(reader) = Key::from(key).reader {
            self.withdraw_message(Peer(reader as u32));
        }
    }

    fn transfer(&mut self, with: Peer, transfer: Transfer) -> Result<(), TransportError> {
        // A connection tells us the neighbour's process.
        self.outlet(with);
        self.begin_copy(with, transfer)
    }

    fn knows(&self, peer: Peer) -> bool {
        self.neighbours[peer].is_some()
    }

    fn forget(&mut self, peer: Peer) {
        self.close_rings(peer);
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        vec![("copied_bytes", self.copied_bytes)]
    }
}
