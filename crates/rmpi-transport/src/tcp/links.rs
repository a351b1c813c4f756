//! The open links, and which of their sockets a poll asks.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventFlags};

use super::link::{Failure, Link, Receiving};
use super::outlet::Sending;
use super::output::Output;
use crate::readiness::ready_events;
use crate::session::{Event, LinkKey, Stream};
use crate::sockets::descriptors;
use crate::{Column, Peer, Sink};

/// While the hot link keeps delivering, the others are still asked once in this many polls.
const FAIR_SHARE: u64 = 8;
/// After this many empty polls, the kernel is asked only once in [`IDLE_PACE`]. A rank that talks
/// through shared memory for a while then pays little for its sockets.
const IDLE_POLLS: u32 = 512;
const IDLE_PACE: Duration = Duration::from_micros(3);

pub struct Links {
    pub open: Column<Link>,
    count: usize,
    /// They wait for the session to close them.
    failed: BTreeMap<LinkKey, Box<Link>>,
    pub events: VecDeque<Event>,
    /// Watches the open links.
    pub epoll: OwnedFd,
    /// The peer that spoke last. A direct read of its socket saves asking the epoll first.
    hot: Peer,
    /// How many links have more output than a socket takes.
    backlogged: usize,
    pub receiving: Receiving,
    pub sending: Sending,
    polls: u64,
    empty_polls: u32,
    last_idle_look: Instant,
}

impl Links {
    pub fn new() -> Result<Links, String> {
        Ok(Links {
            open: Column::default(),
            count: 0,
            failed: BTreeMap::new(),
            events: VecDeque::new(),
            epoll: descriptors::create(|| epoll::create(epoll::CreateFlags::CLOEXEC))
                .map_err(descriptors::explain)?,
            hot: Peer(0),
            backlogged: 0,
            receiving: Receiving::default(),
            sending: Sending::default(),
            polls: 0,
            empty_polls: 0,
            last_idle_look: Instant::now(),
        })
    }

    pub fn insert(&mut self, link: Link) {
        let peer = link.key.peer;
        self.open[peer] = Some(Box::new(link));
        self.count += 1;
        self.write(peer, Output::catch_up);
        self.make_hot(peer);
        self.watch(peer);
    }

    /// Takes out a link that is open, or has failed.
    pub fn remove(&mut self, key: LinkKey) -> Option<Box<Link>> {
        let Some(mut link) = self.open[key.peer].take_if(|link| link.key == key) else {
            return self.failed.remove(&key);
        };
        self.count -= 1;
        self.backlogged -= usize::from(link.output.is_backlogged());
        // Closing alone would leave the socket in the epoll if the program has forked.
        link.unwatch(&self.epoll);
        if self.hot == key.peer {
            let survivor = self.open.iter().next();
            self.hot = survivor.map_or(key.peer, |it| it.key.peer);
        }
        Some(link)
    }

    #[cold]
    fn fail(&mut self, peer: Peer, failure: Failure) {
        let key = self.open.get_mut(peer).map(|link| link.key);
        if let Some(link) = key.and_then(|key| self.remove(key)) {
            self.events.push_back(link.failure_event(failure));
            self.failed.insert(link.key, link);
        }
    }

    pub fn watch(&mut self, peer: Peer) {
        if let Some(Err(failure)) = self.open.get_mut(peer).map(|it| it.watch(&self.epoll)) {
            self.fail(peer, failure);
        }
    }

    /// Runs `write` on the peer's output, and keeps track of what it leaves behind.
    #[inline]
    pub fn write<T>(
        &mut self,
        peer: Peer,
        write: impl FnOnce(&mut Output, &mut Stream, &mut Sending) -> T,
    ) -> Option<T> {
        let link = self.open.get_mut(peer)?;
        let was_backlogged = link.output.is_backlogged();
        let outcome = write(&mut link.output, &mut link.stream, &mut self.sending);
        let is_backlogged = link.output.is_backlogged();
        self.backlogged =
            self.backlogged + usize::from(is_backlogged) - usize::from(was_backlogged);
        if is_backlogged != was_backlogged || is_backlogged && link.has_stripes() {
            self.watch(peer);
        }
        self.empty_polls = 0;
        Some(outcome)
    }

    /// Reads one socket of the peer's link, or else those that are worth it.
    #[inline]
    fn read(&mut self, peer: Peer, socket: Option<usize>, sink: &mut dyn Sink) -> bool {
        let Some(link) = self.open.get_mut(peer) else {
            return false;
        };
        let received = match socket {
            Some(socket) => link.read(socket, &mut self.receiving, sink),
            None => link.receive(&mut self.receiving, sink),
        };
        match received {
            Ok(false) => return false,
            Ok(true) if link.note_receipts() => _ = self.write(peer, Output::catch_up),
            Ok(true) if link.has_stripes() => self.watch(peer),
            Ok(true) => {}
            Err(failure) => self.fail(peer, failure),
        }
        true
    }

    /// Asks the kernel which sockets have input or room, and serves them.
    pub fn serve_ready(&mut self, sink: &mut dyn Sink) -> bool {
        if self.count == 0 {
            return false;
        }
        let mut room = [MaybeUninit::uninit(); 64];
        let events = ready_events(&self.epoll, &mut room);
        for event in events {
            let (key, flags) = (event.data.u64(), event.flags);
            let (peer, socket) = (Peer(key as u32), (key >> 32) as usize);
            if flags.contains(EventFlags::OUT) {
                self.write(peer, |output, stream, sending| {
                    output.outlets[socket].backlogged = false;
                    output.catch_up(stream, sending);
                });
            }
            if flags != EventFlags::OUT && self.read(peer, Some(socket), sink) && peer != self.hot {
                self.make_hot(peer);
            }
        }
        !events.is_empty()
    }

    fn make_hot(&mut self, peer: Peer) {
        if self.open.get_mut(peer).is_some() {
            self.hot = peer;
        }
    }

    fn idle_look_is_due(&mut self) -> bool {
        let now = Instant::now();
        let due = now - self.last_idle_look >= IDLE_PACE;
        if due {
            self.last_idle_look = now;
        }
        due
    }

    #[inline]
    pub fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        if self.count == 0 {
            return false;
        }
        self.polls += 1;
        let mut busy = false;
        if self.empty_polls < IDLE_POLLS {
            let arrived = self.read(self.hot, None, sink);
            let others = self.count > 1 || self.backlogged > 0;
            if others && (!arrived || self.polls.is_multiple_of(FAIR_SHARE)) {
                busy |= self.serve_ready(sink);
            }
            busy |= arrived;
        } else if self.idle_look_is_due() {
            busy |= self.serve_ready(sink);
        }
        let one_more = self.empty_polls.saturating_add(1);
        self.empty_polls = if busy { 0 } else { one_more };
        busy
    }

    pub fn holds_output(&self) -> bool {
        let holds = |link: &Link| link.output.outlets.iter().any(|it| it.holds_bytes());
        self.backlogged > 0 && self.open.iter().any(holds)
    }

    pub fn inspect(&mut self) {
        self.sending.trim();
        let inspect =
            |link: &mut Link| Some((link.key.peer, link.inspect(&mut self.sending).err()?));
        for (peer, failure) in self.open.iter_mut().filter_map(inspect).collect::<Vec<_>>() {
            self.fail(peer, failure);
        }
        let quiet = |link: &mut Link| link.stream.has_fallen_quiet().then_some(link.key.peer);
        for peer in self.open.iter_mut().filter_map(quiet).collect::<Vec<_>>() {
            self.write(peer, |output, _, sending| {
                output.outlets.iter_mut().for_each(|it| it.probe(sending));
            });
        }
    }
}

/// Input that meets a closed socket resets it, and a reset discards whatever the peer has not yet
/// acknowledged. So a link closes only once it has nothing on the way.
impl Drop for Links {
    fn drop(&mut self) {
        let mut links: Vec<_> = self.open.iter_mut().collect();
        let mut pause = Duration::from_micros(50);
        loop {
            links.retain_mut(|link| link.linger(&mut self.receiving, &mut self.sending));
            if links.is_empty() {
                return;
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(5));
        }
    }
}
