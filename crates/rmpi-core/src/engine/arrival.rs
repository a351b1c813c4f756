//! What the engine does with each frame that a transport delivers.

use std::mem;

use rmpi_transport::{Head, Peer, Sink, Token, TransportError};

use super::early::{Contents, Envelope};
use super::operations::Stage;
use super::outbox::Outgoing;
use super::payload::Payload;
use super::receive::{outcome, store};
use super::wire::{Frame, Terms};
use super::{Chore, Key, OperationId, Protocol};
use crate::Status;

/// Where the rest of a peer's unfinished frame goes.
#[derive(Default)]
pub enum Incoming {
    /// Nowhere: there is no such frame, or its peer has failed.
    #[default]
    Nothing,
    Payload {
        receive: OperationId,
        left: usize,
    },
    /// An eager message with no receive yet. It joins the early ones only when it is whole.
    Unmatched {
        key: Key,
        bytes: Vec<u8>,
        size: usize,
    },
    Terms {
        key: Key,
        bytes: Vec<u8>,
        size: usize,
    },
}

impl Sink for Protocol {
    #[inline]
    fn frame(&mut self, from: Peer, head: Head, len: usize, first: &[u8]) {
        self.frames.received += 1;
        if self.trouble.exists() && self.peers.get(from).failure.is_some() {
            return;
        }
        match Frame::parse_eager(head) {
            Some(key) if first.len() == len => match self.posted.take(key) {
                Some(receive) => {
                    let buffer = &self.operations[receive].buffer;
                    match buffer.store_whole(first) {
                        true => self.finish(receive, Ok(key.status(len))),
                        false => self.store_and_finish(receive, key, first),
                    }
                    self.satisfied = self.posted.is_empty();
                }
                None => self.keep_early(
                    key,
                    Envelope {
                        from,
                        contents: Contents::of(first),
                    },
                ),
            },
            _ => self.uncommon_frame(from, head, len, first),
        }
    }

    fn more(&mut self, from: Peer, part: &[u8]) {
        match mem::take(&mut self.peers.get(from).incoming) {
            Incoming::Nothing => {}
            Incoming::Payload { receive, left } => self.take_payload(from, receive, left, part),
            Incoming::Unmatched { key, bytes, size } => {
                self.take_eager(from, key, size, bytes, part)
            }
            Incoming::Terms {
                key,
                mut bytes,
                size,
            } => {
                bytes.extend_from_slice(part);
                self.take_terms(from, key, size, &bytes);
            }
        }
    }

    fn landing(&mut self, from: Peer) -> Option<&mut [u8]> {
        let Incoming::Payload { receive, left } = self.peers.get(from).incoming else {
            return None;
        };
        let operation = &self.operations[receive];
        let room = operation.buffer.bytes().checked_sub(operation.moved)?;
        Payload(&operation.buffer).landing(operation.moved, left.min(room))
    }

    fn landed(&mut self, from: Peer, len: usize) {
        if let Incoming::Payload { receive, left } = mem::take(&mut self.peers.get(from).incoming) {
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

    fn unreachable(&mut self, peer: Peer, why: TransportError) {
        if self.peers.get(peer).link == Some(self.polled_link) {
            self.chores.push(Chore::Reroute(peer, why));
        }
    }

    fn lost(&mut self, peer: Peer, why: TransportError) {
        self.chores.push(Chore::Bury(peer, why));
    }
}

impl Protocol {
    #[inline(never)]
    fn store_and_finish(&mut self, receive: OperationId, key: Key, message: &[u8]) {
        let buffer = &self.operations[receive].buffer;
        store(buffer, 0, message);
        self.finish(receive, outcome(key, message.len(), buffer));
    }

    #[inline(never)]
    fn uncommon_frame(&mut self, from: Peer, head: Head, len: usize, first: &[u8]) {
        if Frame::parse(head)
            .and_then(|frame| self.take_frame(from, frame, len, first))
            .is_none()
        {
            let why = format!(
                "it sent a frame that fits nothing here ({head:x?}); its memory may be corrupt"
            );
            self.lost(from, TransportError(why));
        }
    }

    /// `None` if the frame makes no sense here.
    fn take_frame(&mut self, from: Peer, frame: Frame, len: usize, first: &[u8]) -> Option<()> {
        match frame {
            Frame::Eager(key) => self.take_eager(from, key, len, Vec::new(), first),
            Frame::Offer(key) if len <= Terms::MAX_BYTES => self.take_terms(from, key, len, first),
            Frame::Offer(_) => return None,
            Frame::Ready {
                send,
                receive,
                bytes,
            } => {
                self.expect_offered(from, send)?;
                let operation = &mut self.operations[send];
                (operation.stage, operation.partner) = (Stage::Sending, receive);
                operation.wanted = bytes.min(operation.size);
                self.enqueue(from, Outgoing::Data(send));
            }
            Frame::Data { receive } => {
                self.operations
                    .stage_with(from, receive)
                    .filter(|&stage| stage == Stage::Receiving)?;
                self.take_payload(from, receive, len, first);
            }
            Frame::Fetched { send } => {
                self.expect_offered(from, send)?;
                self.end_send_later(send, Ok(Status::EMPTY));
            }
            Frame::Retract { send } => {
                if self.discard_offer(from, send) {
                    self.enqueue(from, Outgoing::Control(Frame::Retracted { send }));
                }
            }
            Frame::Retracted { send } => {
                self.expect_offered(from, send)?;
                let error = self.operations[send].rare().retracted_for.take();
                self.end_send_later(send, error.map_or(Ok(Status::CANCELLED), Err));
            }
            Frame::Throttle | Frame::Resume => {
                let throttled = frame == Frame::Throttle;
                self.throttling_peers = if throttled {
                    self.throttling_peers + 1
                } else {
                    self.throttling_peers.checked_sub(1)?
                };
                self.peers.get(from).set_throttled_by_peer(throttled);
            }
            Frame::Revoke(context) => self.hear_revocation(from, context),
            Frame::Stamp { send, stamp } => {
                if let Some(checker) = self.checker() {
                    checker.stamp_arrived(from, send, stamp);
                }
            }
        }
        Some(())
    }

    fn expect_offered(&self, peer: Peer, send: OperationId) -> Option<()> {
        matches!(
            self.operations.stage_with(peer, send)?,
            Stage::Offered | Stage::Retracting
        )
        .then_some(())
    }

    /// Takes the next `part` of an eager message, of which `kept` came before. A receive that was
    /// posted meanwhile gets the rest with no second copy.
    fn take_eager(&mut self, from: Peer, key: Key, size: usize, mut kept: Vec<u8>, part: &[u8]) {
        if let Some(receive) = self.posted.take(key) {
            let operation = self.bind(receive, from, key, size);
            store(&operation.buffer, 0, &kept);
            operation.moved = kept.len();
            return self.take_payload(from, receive, size - kept.len(), part);
        }
        kept.reserve_exact(size - kept.len());
        kept.extend_from_slice(part);
        if kept.len() < size {
            self.peers.get(from).incoming = Incoming::Unmatched {
                key,
                bytes: kept,
                size,
            };
        } else {
            self.keep_early(
                key,
                Envelope {
                    from,
                    contents: Contents::Copied(kept.into()),
                },
            );
        }
    }

    fn take_terms(&mut self, from: Peer, key: Key, size: usize, bytes: &[u8]) {
        let Some(Terms {
            send,
            bytes: size,
            remote,
        }) = Terms::decode(bytes).filter(|_| bytes.len() == size)
        else {
            self.peers.get(from).incoming = Incoming::Terms {
                key,
                bytes: bytes.to_vec(),
                size,
            };
            return;
        };
        let remote = remote.map(|remote| (self.polled_link, remote));
        if let Some(receive) = self.posted.take(key) {
            self.accept(receive, from, key, send, size, remote);
        } else {
            let contents = Contents::Offered {
                send,
                size,
                remote: remote.map(Box::new),
            };
            self.keep_early(key, Envelope { from, contents });
        }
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
            self.peers.get(from).incoming = Incoming::Payload {
                receive,
                left: left - len,
            };
        } else if operation.moved >= operation.wanted {
            self.end_receive(receive);
        }
    }
}
