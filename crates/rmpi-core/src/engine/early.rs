//! Messages that arrived before their receive, and the budget for their payload.
//!
//! An envelope is always accepted. When payload passes the budget, each sender of more is told to
//! offer its messages instead, until half the budget is free again.

use rmpi_datatype::Buffer;
use rmpi_transport::{Peer, RemoteKey};

use super::links::LinkId;
use super::matching::{Order, Place, Queue};
use super::offers::Offers;
use super::operations::Stage;
use super::outbox::Outgoing;
use super::wire::Frame;
use super::{Engine, Key, OperationId, Protocol, Senders, Started};
use crate::{Result, Status};

/// A payload up to this size lies in its envelope.
pub const TINY: usize = 22;

/// The most that glibc adds to a block. It counts against the budget, since it can double a small one.
const ALLOCATOR_OVERHEAD: usize = 24;

pub enum Contents {
    Tiny {
        len: u8,
        bytes: [u8; TINY],
    },
    Copied(Box<[u8]>),
    /// The sender waits to hear of the match.
    Offered {
        send: OperationId,
        size: usize,
        kept: Option<Box<Kept>>,
    },
    /// The payload is in the buffer of a send of our own.
    Local {
        send: OperationId,
        size: usize,
    },
}

/// The [`Supply`](super::wire::Supply) of an offer that has to wait.
pub enum Kept {
    Remote(LinkId, RemoteKey),
    Enclosed(Box<[u8]>),
}

impl Contents {
    #[inline]
    pub fn of(payload: &[u8]) -> Self {
        let mut bytes = [0; TINY];
        match bytes.get_mut(..payload.len()) {
            Some(used) => used.copy_from_slice(payload),
            None => return Self::Copied(payload.into()),
        }
        let len = payload.len() as u8;
        Self::Tiny { len, bytes }
    }

    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Tiny { len, .. } => usize::from(*len),
            Self::Copied(bytes) => bytes.len(),
            Self::Offered { size, .. } | Self::Local { size, .. } => *size,
        }
    }

    #[inline]
    fn cost(&self) -> usize {
        match self {
            Self::Copied(bytes) => bytes.len() + ALLOCATOR_OVERHEAD,
            Self::Offered { kept, .. } => match kept.as_deref() {
                Some(Kept::Enclosed(it)) => it.len() + size_of::<Kept>() + 2 * ALLOCATOR_OVERHEAD,
                _ => 0,
            },
            _ => 0,
        }
    }
}

pub struct Envelope {
    pub from: Peer,
    pub contents: Contents,
}

/// A message taken out of matching.
pub struct Claimed {
    pub(super) key: Key,
    order: Order,
    pub(super) envelope: Envelope,
}

impl Claimed {
    /// A message that has been received, to be restored.
    pub fn received(key: Key, order: Order, from: Peer, payload: Vec<u8>) -> Self {
        let contents = Contents::Copied(payload.into());
        Self {
            key,
            order,
            envelope: Envelope { from, contents },
        }
    }

    pub fn order(&self) -> Order {
        self.order
    }

    pub fn status(&self) -> Status {
        self.key.status(self.envelope.contents.size())
    }
}

#[derive(Default)]
pub struct Early {
    pub(super) queue: Queue<Envelope>,
    offers: Offers,
    budget: usize,
    held: usize,
    throttled: Vec<Peer>,
    /// Probes that await a message.
    watchers: Vec<OperationId>,
}

impl Early {
    /// Frees the hash tables, if no message is left in them.
    pub fn free_memory(&mut self) {
        if self.queue.is_empty() {
            (self.queue, self.offers) = Default::default();
        }
    }

    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            ..Self::default()
        }
    }
}

impl Protocol {
    pub(super) fn keep_early(&mut self, key: Key, from: Peer, contents: Contents) {
        let cost = contents.cost();
        self.early.queue.push(key, Envelope { from, contents });
        self.early.held += cost;
        if cost > 0
            && self.early.held > self.early.budget
            && from != self.me
            && !std::mem::replace(&mut self.endpoints.get(from).is_throttled, true)
        {
            self.early.throttled.push(from);
            self.enqueue(from, Outgoing::Control(Frame::Throttle));
        }
        self.announce(key);
    }

    /// Tells the probes that await a message with this key.
    fn announce(&mut self, key: Key) {
        let fits = |it: &Self, id: OperationId| it.operations[id].key.matches(key);
        while let Some(&id) = self.early.watchers.iter().find(|&&id| fits(self, id)) {
            self.stop_watching(id, Ok(Status::EMPTY));
        }
        self.signals.notify();
    }

    #[inline]
    pub(super) fn remove_early(&mut self, place: Place) -> Claimed {
        let order = self.early.queue.order(place);
        let (key, envelope) = self.early.queue.remove(place);
        self.early.held -= envelope.contents.cost();
        if !self.early.throttled.is_empty() && self.early.held <= self.early.budget / 2 {
            self.resume_senders();
        }
        Claimed {
            key,
            order,
            envelope,
        }
    }

    #[cold]
    fn resume_senders(&mut self) {
        while let Some(peer) = self.early.throttled.pop() {
            self.endpoints.get(peer).is_throttled = false;
            self.enqueue(peer, Outgoing::Control(Frame::Resume));
        }
        self.signals.request_service();
    }

    /// Forgets an offer, unless it has been matched.
    pub(super) fn discard_offer(&mut self, from: Peer, id: OperationId) -> bool {
        let place = self.early.offers.take(&mut self.early.queue, (from, id));
        place.map(|place| self.remove_early(place)).is_some()
    }

    /// The oldest message that fits, or an error if there is none and none can come.
    #[inline]
    pub fn find_early(&mut self, senders: Senders, pattern: Key) -> Result<Option<Place>> {
        let found = self.early.queue.first_match(pattern);
        if self.faults.exist() {
            self.check_receive(senders, pattern, found.is_some())?;
        }
        Ok(found)
    }

    pub fn peek(&mut self, senders: Senders<'_>, pattern: Key) -> Result<Option<Status>> {
        Ok(self.find_early(senders, pattern)?.map(|place| {
            let (key, envelope) = self.early.queue.get(place);
            key.status(envelope.contents.size())
        }))
    }

    #[inline]
    pub fn claim(&mut self, senders: Senders<'_>, pattern: Key) -> Result<Option<Box<Claimed>>> {
        let found = self.find_early(senders, pattern)?;
        Ok(found.map(|place| Box::new(self.remove_early(place))))
    }

    /// The order of the oldest message that fits, or else one that suits the next to arrive.
    pub fn order_of_next(&mut self, pattern: Key) -> Order {
        let queue = &mut self.early.queue;
        match queue.first_match(pattern) {
            Some(place) => queue.order(place),
            None => queue.reserve_order(),
        }
    }

    /// An operation that ends once a message that fits has arrived.
    pub fn watch(&mut self, senders: Senders<'_>, pattern: Key) -> Result<Started> {
        if self.find_early(senders, pattern)?.is_some() {
            return Ok(Started::Ended(Ok(Status::EMPTY)));
        }
        let id = self.new_receive(Stage::Watching, &Buffer::empty(), senders, pattern);
        self.early.watchers.push(id);
        Ok(Started::Running(id))
    }

    pub(super) fn stop_watching(&mut self, id: OperationId, outcome: Result<Status>) {
        self.early.watchers.retain(|&watcher| watcher != id);
        self.finish(id, outcome);
    }
}

impl Engine {
    /// Makes a claimed message receivable again.
    pub fn restore(&mut self, claimed: Claimed) {
        let (key, envelope) = (claimed.key, claimed.envelope);
        let protocol = &mut self.protocol;
        if protocol.check_open().is_err() {
            return;
        }
        if let Some(receive) = protocol.posted.take(key) {
            protocol.deliver(receive, key, envelope);
        } else {
            protocol.early.held += envelope.contents.cost();
            protocol.early.queue.restore(key, claimed.order, envelope);
            protocol.early.offers = Offers::default();
            protocol.announce(key);
        }
        self.catch_up();
    }
}
