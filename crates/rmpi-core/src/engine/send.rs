//! The start and the end of a send.

use rmpi_datatype::Buffer;
use rmpi_transport::{Peer, Urgency};

use super::early::{Contents, Envelope};
use super::operations::{Operation, Stage};
use super::outbox::Outgoing;
use super::payload::Payload;
use super::wire::Frame;
use super::{Chore, Engine, Key, OperationId, Protocol};
use crate::{Error, Mode, Result, Status};

/// A rank that only sends still polls after this many bytes, so that it hears of a full receiver.
pub const LISTEN_INTERVAL: usize = 1 << 20;
/// What a message counts for beside its payload.
pub const MESSAGE_WEIGHT: usize = 256;
/// A non-blocking send to oneself is buffered up to this size; a blocking one always is.
const SELF_EAGER_LIMIT: usize = 64 << 10;

impl Engine {
    /// Returns the operation, unless the send has ended already.
    #[inline(always)]
    pub fn send(
        &mut self,
        buffer: &Buffer,
        to: Peer,
        key: Key,
        mode: Mode,
        urgency: Urgency,
    ) -> Result<Option<OperationId>> {
        match self.protocol.observers {
            None => self.send_unobserved(buffer, to, key, mode, urgency),
            Some(_) => self.send_observed(buffer, to, key, mode, urgency),
        }
    }

    #[inline(always)]
    pub(super) fn send_unobserved(
        &mut self,
        buffer: &Buffer,
        to: Peer,
        key: Key,
        mode: Mode,
        urgency: Urgency,
    ) -> Result<Option<OperationId>> {
        let size = buffer.bytes();
        if self.protocol.trouble.exists() {
            self.protocol.check_send(to, key)?;
        }
        let peer = self.protocol.peers.get(to);
        if let Some(link) = peer.link
            && size < peer.eager_below
            && mode == Mode::Standard
            && peer.outbox.is_empty()
            && let Some(taken) = self.links[link].send(
                to,
                Frame::Eager(key).head(),
                Payload(buffer).body(0, size),
                urgency,
            )
        {
            self.protocol.frames.sent += 1;
            self.links.busiest = link;
            if taken < size {
                return Ok(Some(self.continue_eager(buffer, to, key, taken)));
            }
            if self.links[link].holds_output() {
                self.may_hold_output = true;
                self.protocol.signals.summon();
                self.protocol.signals.stir();
            }
            self.count_unheard(size);
            return Ok(None);
        }
        Ok(self.send_slowly(buffer, to, key, mode, urgency))
    }

    /// Notes a message that passed without a poll.
    #[inline]
    fn count_unheard(&mut self, size: usize) {
        self.unheard += size + MESSAGE_WEIGHT;
        if self.unheard > LISTEN_INTERVAL {
            self.listen();
        }
    }

    #[cold]
    fn listen(&mut self) {
        self.may_hold_output = true;
        self.turn();
    }

    #[inline(never)]
    fn continue_eager(&mut self, buffer: &Buffer, to: Peer, key: Key, taken: usize) -> OperationId {
        let id = self.protocol.new_send(buffer, to, key, Stage::Sending);
        self.protocol.operations[id].moved = taken;
        self.protocol.resume_payload(to, id, buffer.bytes() - taken);
        self.protocol.signals.stir();
        id
    }

    #[inline(never)]
    fn send_slowly(
        &mut self,
        buffer: &Buffer,
        to: Peer,
        key: Key,
        mode: Mode,
        urgency: Urgency,
    ) -> Option<OperationId> {
        let id = if to == self.protocol.me {
            let buffered = mode == Mode::Standard
                && (urgency == Urgency::Now || buffer.bytes() <= SELF_EAGER_LIMIT);
            self.protocol.send_to_self(buffer, key, buffered)
        } else {
            let id = self.protocol.new_send(buffer, to, key, Stage::Queued(mode));
            self.protocol.enqueue(to, Outgoing::Message(id));
            Some(id)
        };
        self.catch_up();
        self.protocol.signals.stir();
        self.count_unheard(MESSAGE_WEIGHT * 16);
        id
    }

    /// Closes the send's memory to the peer, if it was open.
    pub(super) fn end_send(&mut self, id: OperationId, outcome: Result<Status>) {
        self.withdraw(id);
        self.protocol.finish(id, outcome);
    }

    pub(super) fn withdraw(&mut self, id: OperationId) {
        if let Some((link, key)) = self.protocol.operations[id]
            .rare
            .as_mut()
            .and_then(|rare| rare.exposed.take())
        {
            self.links.withdraw(link, key);
        }
    }

    pub fn cancel(&mut self, id: OperationId) {
        self.protocol.abandon(id, None);
        self.catch_up();
    }
}

impl Protocol {
    pub(super) fn new_send(
        &mut self,
        buffer: &Buffer,
        to: Peer,
        key: Key,
        stage: Stage,
    ) -> OperationId {
        let id = self.operations.insert(stage, buffer, key, to);
        self.operations.attend(id);
        id
    }

    fn send_to_self(&mut self, buffer: &Buffer, key: Key, buffered: bool) -> Option<OperationId> {
        if let Some(receive) = self.posted.take(key) {
            let outcome = copy_locally(buffer, key, &self.operations[receive].buffer);
            self.finish(receive, outcome);
            return None;
        }
        let id = (!buffered).then(|| self.new_send(buffer, self.me, key, Stage::Offered));
        let contents = match id {
            Some(send) => Contents::Local {
                send,
                size: buffer.bytes(),
            },
            None => Contents::copied(buffer),
        };
        self.keep_early(
            key,
            Envelope {
                from: self.me,
                contents,
            },
        );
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
                self.enqueue(peer, Outgoing::Control(Frame::Retract { send: id }));
            }
            _ => {}
        }
    }

    pub(super) fn end_send_later(&mut self, id: OperationId, outcome: Result<Status>) {
        // No frame and no failure looks for an operation at this stage.
        self.operations[id].stage = Stage::Manual;
        self.chores.push(Chore::Withdraw(id, outcome));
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
