//! Shortcuts for small messages on an engine where nothing unusual is going on. Each does all of its
//! call or changes nothing, and none leaves debts, so they need only the cheapest form of the lock.

use rmpi_datatype::Buffer;
use rmpi_transport::{Body, Peer};

use super::operations::Stage;
use super::payload::Payload;
use super::receive::ATTENDED_SIZE;
use super::send::{LISTEN_INTERVAL, MESSAGE_WEIGHT};
use super::wire::Frame;
use super::{Engine, Key, OperationId};
use crate::Status;

impl Engine {
    #[inline(always)]
    pub fn is_untroubled(&self) -> bool {
        !self.protocol.trouble.exists()
    }

    #[inline(always)]
    fn is_ordinary(&self) -> bool {
        self.is_untroubled() && self.protocol.observers.is_none() && !self.may_hold_output
    }

    /// Whether a frame may pass without a poll. If not, the long way round makes one.
    #[inline(always)]
    fn may_skip_poll(&self) -> bool {
        self.is_ordinary()
            && self.protocol.backlogged.is_empty()
            && (self.unheard <= LISTEN_INTERVAL)
    }

    #[inline(always)]
    pub fn send_express(&mut self, buffer: &Buffer, to: Peer, key: Key) -> bool {
        let (payload, size) = (Payload(buffer), buffer.bytes());
        let allowed = self.may_skip_poll() && (self.protocol.throttling_peers == 0);
        let sent = match (payload.body(0, size), self.links.first()) {
            (Body::Bytes(bytes), Some(link)) if allowed => {
                link.send_whole(to, Frame::Eager(key).head(), bytes)
            }
            _ => false,
        };
        if sent {
            self.protocol.frames.sent += 1;
            self.unheard += size + MESSAGE_WEIGHT;
        }
        sent
    }

    /// A blocking receive with no other before it needs no operation: the sender's next frame is its
    /// message or nobody's yet. Returns the size, if the message came promptly and whole.
    #[inline(always)]
    pub fn receive_express(&mut self, buffer: &Buffer, from: Peer, key: Key) -> Option<usize> {
        let protocol = &self.protocol;
        let is_alone = protocol.posted.is_empty()
            && protocol.early.queue.is_empty()
            && (protocol.operations.attended == 0);
        if !(is_alone && self.may_skip_poll()) {
            return None;
        }
        let (link, into) = (self.links.first()?, Payload(buffer).whole()?);
        let size = link.take_next(from, Frame::Eager(key).head(), into)?;
        self.count_taken(size);
        Some(size)
    }

    #[inline(always)]
    fn count_taken(&mut self, size: usize) {
        self.protocol.frames.received += 1;
        self.unheard += size + MESSAGE_WEIGHT;
    }

    /// Posts a small receive that no early message can match.
    #[inline(always)]
    pub fn post_express(&mut self, buffer: &Buffer, from: Peer, key: Key) -> Option<OperationId> {
        if !(self.is_ordinary()
            && self.protocol.early.queue.is_empty()
            && buffer.bytes() < ATTENDED_SIZE)
        {
            return None;
        }
        let id = self
            .protocol
            .operations
            .insert(Stage::Posted, buffer, key, from);
        self.protocol.posted.push(key, id);
        Some(id)
    }

    /// Frees an operation that holds nothing, if it has succeeded or is the only receive and
    /// `may_spin` lets it wait for a prompt message.
    #[inline(always)]
    pub fn take_express(
        &mut self,
        id: OperationId,
        may_spin: impl FnOnce() -> bool,
    ) -> Option<Status> {
        if !self.is_ordinary() {
            return None;
        }
        if self.protocol.operations.is_done(id) {
            return self.protocol.operations.take_plain(id);
        }
        may_spin().then(|| self.take_only_receive(id))?
    }

    /// With no other receive, the sender's next frame is this one's or nobody's yet.
    #[inline(always)]
    fn take_only_receive(&mut self, id: OperationId) -> Option<Status> {
        let is_next =
            self.protocol.posted.only() == Some(id) && self.protocol.operations.attended == 0;
        if !(is_next && self.may_skip_poll()) {
            return None;
        }
        let receive = &self.protocol.operations[id];
        let key = receive.key;
        if !(receive.buffer.is_plain() && receive.rare.is_none() && key.is_exact()) {
            return None;
        }
        let (link, into) = (self.links.first()?, Payload(&receive.buffer).whole()?);
        let size = link.take_next(receive.peer, Frame::Eager(key).head(), into)?;
        self.count_taken(size);
        self.protocol.posted.remove_oldest();
        self.protocol.operations.free_plain(id);
        Some(key.status(size))
    }
}
