//! What the engine does with each frame that a transport delivers.

use std::mem;

use rmpi_transport::{Head, Peer, Sink, Token, TransportError};

use super::bundle::Bundle;
use super::early::{Contents, Kept};
use super::operations::Stage;
use super::outbox::Outgoing;
use super::payload::{Landing, Payload};
use super::receive::{outcome, store};
use super::short::Direct;
use super::wire::{Frame, Supply, Terms};
use super::{FollowUp, Key, OperationId, Protocol};
use crate::Status;

/// Above any transport's packet, which bounds an offer and a bundle.
const LONGEST_GATHERED: usize = 1 << 20;

/// Where the rest of a peer's unfinished frame goes.
#[derive(Default)]
pub enum Incoming {
    /// Nowhere: there is no such frame, or its peer has failed.
    #[default]
    Nothing,
    /// A receive, and how much of the frame is left.
    Payload(OperationId, usize),
    /// An eager message with no receive yet. It joins the early ones only when it is whole.
    Unmatched(Key, Partial),
    /// An offer or a bundle, which is read only when it is whole.
    Gathered(Head, Partial),
}

/// The start of a body, and the size of the whole.
pub struct Partial {
    bytes: Vec<u8>,
    size: usize,
}

impl Sink for Protocol {
    fn frame(&mut self, from: Peer, head: Head, len: usize, first: &[u8]) {
        self.frames.received += 1;
        if first.len() != len || self.arrive_short(head, first).is_none() {
            self.any_frame(from, head, len, first);
        }
    }

    fn more(&mut self, from: Peer, part: &[u8]) {
        self.end_direct();
        match mem::take(&mut self.endpoints.get(from).incoming) {
            Incoming::Nothing => {}
            Incoming::Payload(receive, left) => self.take_payload(from, receive, left, part),
            Incoming::Unmatched(key, kept) => self.take_eager(from, key, kept, part),
            Incoming::Gathered(head, mut kept) => {
                kept.bytes.extend_from_slice(part);
                match kept.bytes.len() < kept.size {
                    true => self.endpoints.get(from).incoming = Incoming::Gathered(head, kept),
                    false => self.any_frame(from, head, kept.size, &kept.bytes),
                }
            }
        }
    }

    fn landing(&mut self, from: Peer) -> Option<&mut [u8]> {
        let Incoming::Payload(receive, left) = self.endpoints.get(from).incoming else {
            return None;
        };
        let operation = &self.operations[receive];
        let room = operation.buffer.bytes().checked_sub(operation.moved)?;
        Payload(&operation.buffer).landing(operation.moved, left.min(room))
    }

    fn landed(&mut self, from: Peer, len: usize) {
        if let Incoming::Payload(receive, left) = mem::take(&mut self.endpoints.get(from).incoming)
        {
            self.count_payload(from, receive, left, len);
        }
    }

    #[inline]
    fn is_satisfied(&self) -> bool {
        self.satisfied
    }

    fn transferred(&mut self, token: Token, outcome: Result<(), TransportError>) {
        let id = OperationId(token.0 as u32);
        match (self.operations[id].stage, outcome) {
            (Stage::Fetching, Ok(())) => self.end_fetch(id),
            (Stage::Fetching, Err(_)) => self.ask_for_data(id),
            (_, outcome) => self.finish(id, outcome.map(|()| Status::EMPTY).map_err(Into::into)),
        }
    }

    fn link_event(&mut self) {
        if !matches!(self.follow_ups.last(), Some(FollowUp::TendSessions)) {
            self.follow_ups.push(FollowUp::TendSessions);
        }
    }

    fn lost(&mut self, peer: Peer, why: TransportError) {
        self.follow_ups.push(FollowUp::Fail(peer, why));
    }
}

impl Protocol {
    /// What has come may be the awaited message in another form, which no later one may overtake.
    fn end_direct(&mut self) {
        if matches!(self.direct, Direct::Awaited(..)) {
            (self.direct, self.satisfied) = (Direct::None, true);
        }
    }

    #[inline(always)]
    fn take_whole(&mut self, from: Peer, key: Key, message: &[u8]) {
        let Some(receive) = self.posted.take(key) else {
            return self.keep_early(key, from, Contents::of(message));
        };
        let buffer = &self.operations[receive].buffer;
        match Landing::of(buffer).filter(|it| it.holds(message)) {
            Some(landing) => landing.store(message),
            None => store(buffer, 0, message),
        }
        self.finish(receive, outcome(key, message.len(), buffer));
        self.satisfied = self.posted.is_empty();
    }

    #[inline(never)]
    fn any_frame(&mut self, from: Peer, head: Head, len: usize, first: &[u8]) {
        self.end_direct();
        if self.faults.exist() && self.check_peer(from).is_err() {
            return;
        }
        match Frame::parse_eager(head).filter(|_| first.len() == len) {
            Some(key) => self.take_whole(from, key, first),
            None => self.uncommon_frame(from, head, len, first),
        }
    }

    #[inline(never)]
    fn uncommon_frame(&mut self, from: Peer, head: Head, len: usize, first: &[u8]) {
        let taken = Frame::parse(head).and_then(|frame| self.take_frame(from, frame, len, first));
        if taken.is_none() {
            let why = format!(
                "it sent a frame that fits nothing here ({head:x?}); its memory may be corrupt"
            );
            self.lost(from, TransportError(why));
        }
    }

    /// `None` if the frame makes no sense here.
    fn take_frame(&mut self, from: Peer, frame: Frame, len: usize, first: &[u8]) -> Option<()> {
        let begun = |bytes| Partial { bytes, size: len };
        match frame {
            Frame::Eager(key) => self.take_eager(from, key, begun(Vec::new()), first),
            Frame::Offer(_) | Frame::Bundle if first.len() < len => {
                let kept = (len <= LONGEST_GATHERED).then(|| begun(first.to_vec()))?;
                self.endpoints.get(from).incoming = Incoming::Gathered(frame.head(), kept);
            }
            Frame::Offer(key) => self.take_offer(from, key, Terms::decode(first)?),
            Frame::Bundle => {
                let mut rest = first;
                while !rest.is_empty() {
                    let (head, body) =
                        Bundle::take_first(&mut rest).filter(|it| it.0 != frame.head())?;
                    self.frame(from, head, body.len(), body);
                }
            }
            Frame::Ready(send, receive, bytes) => {
                self.expect_offered(from, send)?;
                let operation = &mut self.operations[send];
                (operation.stage, operation.partner) = (Stage::Sending, receive);
                operation.wanted = bytes.min(operation.size);
                self.enqueue(from, Outgoing::Data(send));
            }
            Frame::Data(receive) => {
                (self.operations.stage_with(from, receive)? == Stage::Receiving).then_some(())?;
                self.take_payload(from, receive, len, first);
            }
            Frame::Fetched(send) => {
                self.expect_offered(from, send)?;
                // Only memory that was exposed needs a transport to close it.
                match self.operations[send].rare {
                    Some(_) => self.end_send_later(send, Ok(Status::EMPTY)),
                    None => self.finish(send, Ok(Status::EMPTY)),
                }
            }
            Frame::Retract(send) => {
                if self.discard_offer(from, send) {
                    self.enqueue(from, Outgoing::Control(Frame::Retracted(send)));
                }
            }
            Frame::Retracted(send) => {
                self.expect_offered(from, send)?;
                let error = self.operations[send].rare().retracted_for.take();
                self.end_send_later(send, error.map_or(Ok(Status::CANCELLED), Err));
            }
            Frame::Throttle | Frame::Resume => {
                let endpoint = self.endpoints.get(from);
                endpoint.throttles_us = frame == Frame::Throttle;
                endpoint.update();
            }
            Frame::Courtesy(courtesy) => self.hear_courtesy(from, courtesy),
            Frame::Revoke(context) => self.hear_revocation(from, context),
            Frame::Stamp(send, stamp) => {
                if let Some(observer) = &mut self.observer {
                    observer.stamp_arrived(from, send, stamp);
                }
            }
        }
        Some(())
    }

    fn expect_offered(&self, peer: Peer, send: OperationId) -> Option<()> {
        let stage = self.operations.stage_with(peer, send)?;
        matches!(stage, Stage::Offered | Stage::Retracting).then_some(())
    }

    /// Takes the next `part` of an eager message, of which `kept` came before. A receive that was
    /// posted meanwhile gets the rest with no second copy.
    fn take_eager(&mut self, from: Peer, key: Key, kept: Partial, part: &[u8]) {
        let Partial { mut bytes, size } = kept;
        if let Some(receive) = self.posted.take(key) {
            let operation = self.bind(receive, from, key, size);
            store(&operation.buffer, 0, &bytes);
            operation.moved = bytes.len();
            return self.take_payload(from, receive, size - bytes.len(), part);
        }
        bytes.reserve_exact(size - bytes.len());
        bytes.extend_from_slice(part);
        if bytes.len() < size {
            self.endpoints.get(from).incoming = Incoming::Unmatched(key, Partial { bytes, size });
        } else {
            self.keep_early(key, from, Contents::Copied(bytes.into()));
        }
    }

    fn take_offer(&mut self, from: Peer, key: Key, terms: Terms<'_>) {
        if let Some(receive) = self.posted.take(key) {
            return self.accept(receive, from, key, terms, self.polled_link);
        }
        let kept = match terms.supply {
            Supply::OnRequest => None,
            Supply::Remote(key) => Some(Kept::Remote(self.polled_link, key)),
            Supply::Enclosed(payload) => Some(Kept::Enclosed(payload.into())),
        };
        let (send, size, kept) = (terms.send, terms.size, kept.map(Box::new));
        self.keep_early(key, from, Contents::Offered { send, size, kept });
    }

    fn take_payload(&mut self, from: Peer, receive: OperationId, left: usize, part: &[u8]) {
        let operation = &self.operations[receive];
        store(&operation.buffer, operation.moved, part);
        self.count_payload(from, receive, left, part.len());
    }

    /// Notes that `len` of the `left` bytes of a payload frame are in place.
    fn count_payload(&mut self, from: Peer, receive: OperationId, left: usize, len: usize) {
        let operation = &mut self.operations[receive];
        operation.moved += len;
        if len < left {
            self.endpoints.get(from).incoming = Incoming::Payload(receive, left - len);
        } else if operation.moved >= operation.wanted {
            self.end_receive(receive);
        }
    }
}
