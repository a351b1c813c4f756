//! The start of a receive, and what follows once it has matched.

use rmpi_datatype::Buffer;
use rmpi_job::diagnosis::Role;
use rmpi_transport::{Direction, Peer, RemoteKey, Token, Transfer};

use super::early::{Contents, Envelope, Kept};
use super::links::LinkId;
use super::matching::Place;
use super::operations::{Operation, Stage};
use super::outbox::Outgoing;
use super::payload::Payload;
use super::send::copy_locally;
use super::wire::{Frame, Supply, Terms};
use super::{Claimed, Engine, FollowUp, Key, OperationId, Protocol, Started};
use crate::{Error, Members, Result, Status};

/// A smaller standard send ends with no help from its receiver, so the service thread leaves it be.
pub const SERVED_SIZE: usize = 8 << 10;

/// Whose message a receive can match.
#[derive(Clone, Copy)]
pub enum Senders<'a> {
    One(Peer),
    AnyOf(&'a Members),
}

/// How a receive into `buffer` of a message of `size` bytes ends.
#[inline]
pub fn outcome(key: Key, size: usize, buffer: &Buffer) -> Result<Status> {
    match buffer.bytes() {
        room if size <= room => Ok(key.status(size)),
        room => Err(Error::truncated(key.status(room), size)),
    }
}

/// Stores what fits of the part of a message that starts at `offset`.
#[inline(always)]
pub fn store(buffer: &Buffer, offset: usize, part: &[u8]) {
    let fits = buffer.bytes().saturating_sub(offset).min(part.len());
    if fits > 0 {
        buffer.unpack(offset, &part[..fits]);
    }
}

impl Engine {
    #[inline(always)]
    pub fn receive(&mut self, buffer: &Buffer, senders: Senders, pattern: Key) -> Result<Started> {
        let protocol = &mut self.protocol;
        if let Some(place) = protocol.find_early(senders, pattern)? {
            return Ok(self.receive_early(place, buffer));
        }
        let id = protocol.new_receive(Stage::Posted, buffer, senders, pattern);
        protocol.posted.push(pattern, id);
        Ok(Started::Running(id))
    }

    #[inline(never)]
    fn receive_early(&mut self, place: Place, buffer: &Buffer) -> Started {
        let claimed = self.protocol.remove_early(place);
        self.receive_claimed(claimed, buffer)
    }

    #[inline(always)]
    pub fn receive_claimed(&mut self, claimed: Claimed, buffer: &Buffer) -> Started {
        let (Claimed { key, envelope, .. }, protocol) = (claimed, &mut self.protocol);
        // The send whose buffer held it may have ended with the runtime.
        if let Err(error) = protocol.check_open() {
            return Started::Ended(Err(error));
        }
        // Observers follow a receive by its operation.
        let is_direct = protocol.observer.is_none();
        let copied = is_direct.then(|| protocol.copy_out(key, &envelope, buffer));
        let started = match copied.flatten() {
            Some(outcome) => Started::Ended(outcome),
            None => {
                let senders = Senders::One(envelope.from);
                let id = protocol.new_receive(Stage::Receiving, buffer, senders, key);
                protocol.deliver(id, key, envelope);
                Started::Running(id)
            }
        };
        self.catch_up();
        started
    }

    /// Leaves a receive for a request to end. It goes on while the program computes, if its message may need that.
    #[inline(always)]
    pub fn leave_receive(&mut self, started: Started) -> OperationId {
        let id = self.protocol.operation_of(started);
        let operations = &mut self.protocol.operations;
        if operations[id].wanted >= SERVED_SIZE && !operations.is_done(id) {
            operations.serve(id);
            self.protocol.signals.request_service();
        }
        id
    }

    /// Whether some receive is being copied out of its sender's memory.
    pub fn is_fetching(&self) -> bool {
        let mut running = self.protocol.operations.running();
        running.any(|(_, operation)| operation.stage == Stage::Fetching)
    }

    /// Answers that are due together go by the outbox, where they may share a packet.
    pub(super) fn answer(&mut self, to: Peer, send: OperationId) {
        let (frame, is_lone) = (Frame::Fetched(send), self.protocol.follow_ups.is_empty());
        if !is_lone || self.send_frame(to, frame, &[]).is_none() {
            self.protocol.enqueue(to, Outgoing::Control(frame));
        }
    }

    pub(super) fn fetch(&mut self, receive: OperationId, link: LinkId, key: RemoteKey) {
        let operation = &self.protocol.operations[receive];
        let region = Payload(&operation.buffer).region(operation.wanted);
        let started = region.is_some_and(|local| {
            let transfer = Transfer {
                direction: Direction::Get,
                local,
                key,
                offset: 0,
                token: Token(receive.0.into()),
            };
            !self.links.seals_memory && self.links[link].transfer(operation.peer, transfer).is_ok()
        });
        if started {
            self.links.busiest = link;
            self.protocol.signals.notify();
        } else {
            self.protocol.ask_for_data(receive);
        }
    }
}

impl Protocol {
    #[inline(always)]
    pub(super) fn new_receive(
        &mut self,
        stage: Stage,
        buffer: &Buffer,
        senders: Senders<'_>,
        pattern: Key,
    ) -> OperationId {
        let peer = match senders {
            Senders::One(peer) => peer,
            Senders::AnyOf(_) => self.me,
        };
        let id = self.operations.insert(stage, buffer, pattern, peer);
        if let Senders::AnyOf(members) = senders {
            self.operations[id].rare().any_of = Some(members.clone());
        }
        self.observe(id, |observer, it| observer.started(id, it, Role::Receive));
        id
    }

    /// Gives `buffer` a payload that is at hand. `None` for an offer.
    #[inline]
    fn copy_out(
        &mut self,
        key: Key,
        envelope: &Envelope,
        buffer: &Buffer,
    ) -> Option<Result<Status>> {
        let payload = match envelope.contents {
            Contents::Tiny { len, ref bytes } => &bytes[..len.into()],
            Contents::Copied(ref bytes) => bytes,
            Contents::Local { send, .. } => {
                let outcome = copy_locally(&self.operations[send].buffer, key, buffer);
                self.finish(send, Ok(Status::EMPTY));
                return Some(outcome);
            }
            Contents::Offered { .. } => return None,
        };
        store(buffer, 0, payload);
        Some(outcome(key, payload.len(), buffer))
    }

    /// Notes which message a receive has matched.
    pub(super) fn bind(
        &mut self,
        receive: OperationId,
        from: Peer,
        key: Key,
        size: usize,
    ) -> &mut Operation {
        let operation = &mut self.operations[receive];
        (operation.stage, operation.peer, operation.key) = (Stage::Receiving, from, key);
        (operation.size, operation.wanted) = (size, size);
        operation
    }

    /// Gives a message to the receive that has matched it.
    pub(super) fn deliver(&mut self, receive: OperationId, key: Key, envelope: Envelope) {
        let Contents::Offered { send, size, kept } = envelope.contents else {
            let buffer = self.operations[receive].buffer.clone();
            if let Some(outcome) = self.copy_out(key, &envelope, &buffer) {
                self.finish(receive, outcome);
            }
            return self.signals.drop_later(buffer);
        };
        let (link, supply) = match kept.as_deref() {
            None => (LinkId::default(), Supply::OnRequest),
            Some(&Kept::Remote(link, key)) => (link, Supply::Remote(key)),
            Some(Kept::Enclosed(payload)) => (LinkId::default(), Supply::Enclosed(payload)),
        };
        let terms = Terms { send, size, supply };
        self.accept(receive, envelope.from, key, terms, link);
    }

    /// Answers an offer that came by `link`, and that `receive` has matched.
    pub(super) fn accept(
        &mut self,
        receive: OperationId,
        from: Peer,
        key: Key,
        terms: Terms<'_>,
        link: LinkId,
    ) {
        let operation = self.bind(receive, from, key, terms.size);
        operation.partner = terms.send;
        operation.wanted = terms.size.min(operation.buffer.bytes());
        let wanted = operation.wanted;
        self.observe(receive, |observer, it| observer.matched(receive, it));
        match terms.supply {
            _ if wanted == 0 => self.end_fetch(receive),
            Supply::Enclosed(payload) => {
                store(&self.operations[receive].buffer, 0, payload);
                self.end_fetch(receive);
            }
            Supply::Remote(key) if self.check_peer(from).is_ok() => {
                self.operations[receive].stage = Stage::Fetching;
                self.follow_ups.push(FollowUp::Fetch(receive, link, key));
            }
            _ => self.ask_for_data(receive),
        }
    }

    pub(super) fn ask_for_data(&mut self, receive: OperationId) {
        let operation = &mut self.operations[receive];
        operation.stage = Stage::Receiving;
        let from = operation.peer;
        let ready = Frame::Ready(operation.partner, receive, operation.wanted);
        match self.endpoints.get(from).failure().cloned() {
            Some(error) => self.finish(receive, Err(error)),
            None => self.enqueue(from, Outgoing::Control(ready)),
        }
    }

    pub(super) fn end_fetch(&mut self, receive: OperationId) {
        let Operation { peer, partner, .. } = self.operations[receive];
        self.follow_ups.push(FollowUp::Answer(peer, partner));
        self.end_receive(receive);
    }

    pub(super) fn end_receive(&mut self, receive: OperationId) {
        let operation = &self.operations[receive];
        let outcome = outcome(operation.key, operation.size, &operation.buffer);
        self.finish(receive, outcome);
        self.satisfied = self.posted.is_empty();
    }
}
