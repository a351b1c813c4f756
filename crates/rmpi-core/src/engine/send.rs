//! The start and the end of a send.

use std::sync::atomic::Ordering::Relaxed;

use rmpi_datatype::Buffer;
use rmpi_job::diagnosis::Role;
use rmpi_transport::Peer;

use super::bundle::Bundle;
use super::early::Contents;
use super::operations::{Operation, Stage};
use super::outbox::Outgoing;
use super::payload::Payload;
use super::short::BURST_WEIGHT;
use super::wire::{Frame, Supply, Terms};
use super::{Engine, FollowUp, Key, OperationId, Protocol};
use crate::{Error, Mode, Result, Status};

/// A rank that only sends still polls after this many bytes, so that it hears of a full receiver.
const LISTEN_INTERVAL: usize = 1 << 20;
/// What a message counts for beside its payload.
const MESSAGE_BYTES: usize = 256;
/// A non-blocking send to oneself is buffered up to this size; a blocking one always is.
const SELF_EAGER_LIMIT: usize = 64 << 10;

impl Engine {
    /// The general way. Returns the operation, unless the send has ended already. `waits` says whether
    /// the caller will block on it.
    pub fn send(
        &mut self,
        buffer: &Buffer,
        to: Peer,
        key: Key,
        mut mode: Mode,
        waits: bool,
    ) -> Result<Option<OperationId>> {
        if mode == Mode::Standard && self.send_short(buffer, to, key).is_some() {
            return Ok(None);
        }
        if mode == Mode::Synchronous
            && let Some(id) = self.offer_short(buffer, to, key)
        {
            return Ok(Some(id));
        }
        let is_burst = !waits && self.unpolled > 0;
        if self.unpolled > LISTEN_INTERVAL {
            // That is no pause in a flood.
            let burst_left = self.protocol.burst_left;
            self.take_turn(true);
            self.protocol.burst_left = burst_left.min(self.protocol.burst_left);
        }
        if self.protocol.faults.exist() {
            self.protocol.check_send(to, key)?;
        }
        let stamp = (self.protocol.observer.as_mut()).and_then(|it| it.sending(buffer, to, key));
        if stamp.is_some() {
            mode = Mode::Synchronous;
        }
        let fetched_above = self.protocol.endpoints.get(to).limits.fetched_in_burst;
        let prefers_fetch = is_burst && fetched_above.is_some_and(|size| buffer.bytes() > size);
        if mode == Mode::Standard
            && !prefers_fetch
            && let Some(rest) = self.send_eagerly(buffer, to, key)
        {
            return Ok(rest);
        }
        let protocol = &mut self.protocol;
        let id = if to == protocol.me {
            let buffered = mode == Mode::Standard && (waits || buffer.bytes() <= SELF_EAGER_LIMIT);
            protocol.send_to_self(buffer, key, buffered)
        } else {
            let send = protocol.new_send(buffer, to, key, Stage::Queued(mode));
            protocol.operations[send].prefers_fetch = prefers_fetch;
            if let Some(stamp) = stamp {
                protocol.enqueue(to, Outgoing::Control(Frame::Stamp(send, stamp)));
            }
            protocol.enqueue(to, Outgoing::Message(send));
            Some(send)
        };
        if let Some(id) = id.filter(|_| stamp.is_some()) {
            protocol.observe(id, |observer, send| observer.started(id, send, Role::Send));
        }
        if id.is_some() && !waits {
            protocol.signals.request_service();
        }
        protocol.signals.notify();
        self.unpolled += MESSAGE_BYTES * 16;
        self.catch_up();
        Ok(id)
    }

    /// A synchronous send whose offer, with the payload in it, leaves at once. Only its answer is to come.
    fn offer_short(&mut self, buffer: &Buffer, to: Peer, key: Key) -> Option<OperationId> {
        let (protocol, payload) = (&mut self.protocol, Payload(buffer).bytes()?);
        let (send, size, supply) = (
            protocol.operations.next(),
            payload.len(),
            Supply::Enclosed(payload),
        );
        self.terms.clear();
        (Terms::FIXED_BYTES + size < protocol.endpoints.0.get_mut(to)?.short_below).then_some(())?;
        Terms { send, size, supply }.encode(&mut self.terms);
        let terms = std::mem::take(&mut self.terms);
        let sent = self.send_frame(to, Frame::Offer(key), &terms);
        self.terms = terms;
        sent.map(|()| {
            self.protocol
                .operations
                .insert(Stage::Offered, buffer, key, to)
        })
    }

    /// Hands a message to its link or, in a flood, to a bundle, with no operation unless a part is
    /// left over. `None` if it must queue.
    fn send_eagerly(&mut self, buffer: &Buffer, to: Peer, key: Key) -> Option<Option<OperationId>> {
        let (payload, size, protocol) = (Payload(buffer), buffer.bytes(), &mut self.protocol);
        let (head, body) = (Frame::Eager(key).head(), payload.body(0, size));
        let endpoint = protocol.endpoints.get(to);
        let (link, limits) = (endpoint.link, endpoint.limits);
        if !(endpoint.is_open() && endpoint.outbox.has_no_queue() && size < endpoint.eager_below())
        {
            return None;
        }
        self.unpolled += size + MESSAGE_BYTES;
        let is_burst = protocol.is_plain && protocol.burst_left <= 0;
        if is_burst && limits.flood.is_none() {
            self.unpolled += BURST_WEIGHT as usize * limits.packet;
            protocol.burst_left = BURST_WEIGHT;
        }
        let flood = (limits.flood).filter(|_| is_burst && Bundle::suits(size, limits.packet));
        if flood.is_some_and(|flood| endpoint.pace.begin(flood))
            && endpoint.outbox.bundle.has_room(size, limits.packet)
        {
            protocol.backlog(to).bundle.push(head, body);
            protocol.frames.sent += 1;
            self.note_held_output();
            return Some(None);
        }
        self.catch_up();
        let endpoint = self.protocol.endpoints.get(to);
        let taken = (endpoint.short_below > 0).then(|| self.links[link].send(to, head, body))??;
        if flood.is_some() {
            endpoint.pace.end();
        }
        self.protocol.frames.sent += 1;
        self.links.busiest = link;
        if limits.buffers_output {
            self.watch_output();
        }
        Some((taken < size).then(|| {
            let id = self.protocol.new_send(buffer, to, key, Stage::Sending);
            self.protocol.operations[id].moved = taken;
            self.protocol.resume_payload(to, id, size - taken);
            self.protocol.signals.request_service();
            self.protocol.signals.notify();
            id
        }))
    }

    #[inline(never)]
    pub(super) fn watch_output(&mut self) {
        if self.links.holds_output() {
            self.note_held_output();
        }
    }

    /// The next wait then takes a turn, and failing that the service thread does.
    fn note_held_output(&mut self) {
        self.may_hold_output.store(true, Relaxed);
        self.protocol.waits_left = 0;
        self.protocol.signals.request_service();
        self.protocol.signals.notify();
    }

    /// Closes the send's memory to the peer, if it was open.
    pub(super) fn end_send(&mut self, id: OperationId, outcome: Result<Status>) {
        self.withdraw(id);
        self.protocol.finish(id, outcome);
    }

    pub(super) fn withdraw(&mut self, id: OperationId) {
        let rare = self.protocol.operations[id].rare.as_mut();
        if let Some((link, key)) = rare.and_then(|rare| rare.exposed.take()) {
            self.links.withdraw(link, key);
        }
    }

    pub fn cancel(&mut self, id: OperationId) {
        self.protocol.abandon(id, None);
        self.catch_up();
    }
}

impl Protocol {
    pub fn new_send(&mut self, buffer: &Buffer, to: Peer, key: Key, stage: Stage) -> OperationId {
        let id = self.operations.insert(stage, buffer, key, to);
        self.operations.serve(id);
        id
    }

    fn send_to_self(&mut self, buffer: &Buffer, key: Key, buffered: bool) -> Option<OperationId> {
        if let Some(receive) = self.posted.take(key) {
            let outcome = copy_locally(buffer, key, &self.operations[receive].buffer);
            self.finish(receive, outcome);
            return None;
        }
        let id = (!buffered).then(|| self.new_send(buffer, self.me, key, Stage::Offered));
        let size = buffer.bytes();
        let contents = match id {
            Some(send) => Contents::Local { send, size },
            None => Contents::Copied(buffer.to_vec().into()),
        };
        self.keep_early(key, self.me, contents);
        id
    }

    /// Undoes an operation if it can still be undone. It then ends as cancelled, or with `error`.
    pub(super) fn abandon(&mut self, id: OperationId, error: Option<Error>) {
        let Operation { stage, peer, .. } = self.operations[id];
        let outcome = error.clone().map_or(Ok(Status::CANCELLED), Err);
        match stage {
            Stage::Posted => {
                self.posted.remove(id);
                self.finish(id, outcome);
            }
            Stage::Watching => self.stop_watching(id, outcome),
            Stage::Queued(_) => {
                self.dequeue(peer, id);
                self.end_send_later(id, outcome);
            }
            Stage::Offered if peer == self.me && self.discard_offer(peer, id) => {
                self.finish(id, outcome);
            }
            Stage::Offered if peer != self.me => {
                self.operations[id].stage = Stage::Retracting;
                self.operations[id].rare().retracted_for = error;
                self.enqueue(peer, Outgoing::Control(Frame::Retract(id)));
            }
            _ => {}
        }
    }

    pub(super) fn end_send_later(&mut self, id: OperationId, outcome: Result<Status>) {
        // No frame and no failure looks for an operation at this stage.
        self.operations[id].stage = Stage::Manual;
        self.follow_ups.push(FollowUp::Withdraw(id, outcome));
    }
}

/// Gives a message to a receive of the same process.
pub(super) fn copy_locally(message: &Buffer, key: Key, into: &Buffer) -> Result<Status> {
    if message.bytes() <= into.bytes() {
        into.copy_from(message);
    } else {
        into.unpack(0, &message.to_vec()[..into.bytes()]);
    }
    super::receive::outcome(key, message.bytes(), into)
}
