//! Frames that wait for their transport, in order for each peer.
//!
//! A queued message becomes eager or an offer only as it leaves, so a receiver that has filled up
//! meanwhile is heard in time.

use std::collections::VecDeque;

use rmpi_transport::{Access, Body, MAX_FRAME_BYTES, Peer, RemoteKey, TransportError, Urgency};

use super::links::LinkId;
use super::operations::Stage;
use super::payload::Payload;
use super::wire::{Frame, Terms};
use super::{Chore, Engine, OperationId, Protocol};
use crate::{Mode, Status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outgoing {
    Message(OperationId),
    /// The payload of a send whose receiver is ready.
    Data(OperationId),
    Control(Frame),
    /// Where a message was that has been cancelled.
    Gap,
}

/// The rest of a frame that its transport has begun.
enum Unfinished {
    Payload { send: OperationId, left: usize },
    Terms(Vec<u8>),
}

#[derive(Default)]
pub struct Outbox {
    unfinished: Option<Unfinished>,
    queue: VecDeque<Outgoing>,
    /// The ticket of the queue's front. Tickets count up from there, and wrap.
    front: u32,
    /// Whether the peer is among the backlogged.
    listed: bool,
}

impl Outbox {
    /// Whether a frame may go straight to the transport.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.listed
    }

    fn pop(&mut self) {
        self.queue.pop_front();
        self.front = self.front.wrapping_add(1);
    }

    pub fn clear(&mut self) {
        self.unfinished = None;
        self.queue.clear();
    }
}

impl Protocol {
    pub(super) fn enqueue(&mut self, to: Peer, outgoing: Outgoing) {
        if self.peers.get(to).failure.is_none() {
            let outbox = self.backlog(to);
            let ticket = outbox.front.wrapping_add(outbox.queue.len() as u32);
            outbox.queue.push_back(outgoing);
            if let Outgoing::Message(send) = outgoing {
                self.operations[send].ticket = ticket;
            }
        }
    }

    /// Takes back a message of which nothing has left.
    pub(super) fn dequeue(&mut self, to: Peer, send: OperationId) {
        let outbox = &mut self.peers.get(to).outbox;
        let at = self.operations[send].ticket.wrapping_sub(outbox.front);
        // The outbox of a lost peer has been cleared.
        if let Some(outgoing) = outbox.queue.get_mut(at as usize) {
            debug_assert!(*outgoing == Outgoing::Message(send));
            *outgoing = Outgoing::Gap;
        }
    }

    pub(super) fn resume_payload(&mut self, to: Peer, send: OperationId, left: usize) {
        self.backlog(to).unfinished = Some(Unfinished::Payload { send, left });
    }

    fn backlog(&mut self, peer: Peer) -> &mut Outbox {
        let outbox = &mut self.peers.get(peer).outbox;
        if !std::mem::replace(&mut outbox.listed, true) {
            self.backlogged.push(peer);
        }
        outbox
    }

    /// Notes that a transport took `taken` of the `left` bytes of a payload frame.
    fn advance_payload(&mut self, to: Peer, send: OperationId, taken: usize, left: usize) {
        let operation = &mut self.operations[send];
        operation.stage = Stage::Sending;
        operation.moved += taken;
        if taken < left {
            self.resume_payload(to, send, left - taken);
        } else if operation.moved < operation.wanted {
            self.enqueue(to, Outgoing::Data(send));
        } else {
            self.finish(send, Ok(Status::EMPTY));
        }
    }
}

impl Engine {
    /// Says whether anything left.
    pub(super) fn flush_outboxes(&mut self) -> bool {
        let (mut active, mut at) = (false, 0);
        while let Some(&peer) = self.protocol.backlogged.get(at) {
            active |= self.flush(peer);
            let outbox = &mut self.protocol.peers.get(peer).outbox;
            if outbox.unfinished.is_none() && outbox.queue.is_empty() {
                outbox.listed = false;
                self.protocol.backlogged.swap_remove(at);
            } else {
                at += 1;
            }
        }
        active
    }

    fn flush(&mut self, to: Peer) -> bool {
        let Some(link) = self.link_to(to) else {
            return false;
        };
        let mut active = false;
        loop {
            if let Some(unfinished) = self.protocol.peers.get(to).outbox.unfinished.take() {
                active |= self.continue_frame(link, to, unfinished) > 0;
            }
            let outbox = &mut self.protocol.peers.get(to).outbox;
            let (None, Some(&outgoing)) = (&outbox.unfinished, outbox.queue.front()) else {
                break;
            };
            let urgency = if outbox.queue.len() > 1 {
                Urgency::Soon
            } else {
                Urgency::Now
            };
            self.may_hold_output |= urgency == Urgency::Soon;
            if self.begin_frame(link, to, outgoing, urgency).is_none() {
                break;
            }
            self.protocol.peers.get(to).outbox.pop();
            self.protocol.frames.sent += u64::from(outgoing != Outgoing::Gap);
            active = true;
            if self.protocol.peers.get(to).outbox.unfinished.is_some() {
                break;
            }
        }
        if active {
            self.links.busiest = link;
        }
        active
    }

    fn continue_frame(&mut self, link: LinkId, to: Peer, unfinished: Unfinished) -> usize {
        match unfinished {
            Unfinished::Payload { send, left } => {
                let operation = &self.protocol.operations[send];
                let taken = self.links[link]
                    .send_more(to, Payload(&operation.buffer).body(operation.moved, left));
                self.protocol.advance_payload(to, send, taken, left);
                taken
            }
            Unfinished::Terms(rest) => {
                let taken = self.links[link].send_more(to, Body::Bytes(&rest));
                self.keep_terms(to, &rest[taken..]);
                taken
            }
        }
    }

    fn keep_terms(&mut self, to: Peer, rest: &[u8]) {
        if !rest.is_empty() {
            self.protocol.backlog(to).unfinished = Some(Unfinished::Terms(rest.to_vec()));
        }
    }

    /// `None` if the transport is busy.
    fn begin_frame(
        &mut self,
        link: LinkId,
        to: Peer,
        outgoing: Outgoing,
        urgency: Urgency,
    ) -> Option<()> {
        let (send, frame) = match outgoing {
            Outgoing::Gap => return Some(()),
            Outgoing::Control(frame) => {
                return self.links[link]
                    .send(to, frame.head(), Body::Bytes(&[]), urgency)
                    .map(drop);
            }
            Outgoing::Data(send) => {
                self.withdraw(send);
                (
                    send,
                    Frame::Data {
                        receive: self.protocol.operations[send].partner,
                    },
                )
            }
            Outgoing::Message(send) => {
                let operation = &self.protocol.operations[send];
                if operation.stage == Stage::Queued(Mode::Synchronous)
                    || operation.size >= self.protocol.peers.get(to).eager_below
                {
                    return self.offer(link, to, send, urgency);
                }
                (send, Frame::Eager(operation.key))
            }
        };
        let operation = &self.protocol.operations[send];
        let len = (operation.wanted - operation.moved).min(MAX_FRAME_BYTES);
        let payload = Payload(&operation.buffer);
        let taken = self.links[link].send(
            to,
            frame.head(),
            payload.body(operation.moved, len),
            urgency,
        )?;
        self.protocol.advance_payload(to, send, taken, len);
        Some(())
    }

    fn offer(&mut self, link: LinkId, to: Peer, send: OperationId, urgency: Urgency) -> Option<()> {
        let remote = self.expose_message(link, to, send);
        let operation = &mut self.protocol.operations[send];
        let (terms, len) = Terms {
            send,
            bytes: operation.size,
            remote,
        }
        .encode();
        let head = Frame::Offer(operation.key).head();
        let taken = self.links[link].send(to, head, Body::Bytes(&terms[..len]), urgency)?;
        operation.stage = Stage::Offered;
        self.keep_terms(to, &terms[taken..len]);
        Some(())
    }

    /// Lets the receiver fetch a large message itself, where that can be done. Otherwise it asks for frames.
    fn expose_message(&mut self, link: LinkId, to: Peer, send: OperationId) -> Option<RemoteKey> {
        let operation = &mut self.protocol.operations[send];
        if let Some((_, key)) = operation.rare.as_ref().and_then(|rare| rare.exposed) {
            return Some(key);
        }
        let limits = self.links[link].limits();
        if !limits.remote_memory || operation.size <= limits.eager {
            return None;
        }
        let region = Payload(&operation.buffer).region(operation.size)?;
        let key = self.links[link]
            .expose(region, Access::Message, Some(to))
            .ok()?;
        operation.rare().exposed = Some((link, key));
        Some(key)
    }

    /// The peer's link, chosen now if this is the first time. `None` if it has failed or none reaches it.
    pub(super) fn link_to(&mut self, peer: Peer) -> Option<LinkId> {
        let state = self.protocol.peers.get(peer);
        match (state.link, &state.failure) {
            (_, Some(_)) => None,
            (Some(link), None) => Some(link),
            (None, None) => match self.links.route(peer, LinkId(0), self.job) {
                Ok(link) => {
                    self.use_link(peer, link);
                    Some(link)
                }
                Err(why) => {
                    let me = self.protocol.me;
                    let why = format!(
                        "no transport takes {me} to {peer} ({why}). Allow more with --mca btl"
                    );
                    self.protocol
                        .chores
                        .push(Chore::Bury(peer, TransportError(why)));
                    None
                }
            },
        }
    }

    /// The largest message that the peer's link sends without asking first, if there is a link.
    pub fn eager_limit(&mut self, peer: Peer) -> Option<usize> {
        if peer == self.protocol.me {
            return None;
        }
        self.link_to(peer)?;
        Some(self.protocol.peers.get(peer).link_eager_limit)
    }

    fn use_link(&mut self, peer: Peer, link: LinkId) {
        let state = self.protocol.peers.get(peer);
        state.link = Some(link);
        state.link_eager_limit = self.links[link].limits().eager.min(MAX_FRAME_BYTES);
        state.set_throttled_by_peer(false);
    }

    /// The peer's link could not connect: tries the next one.
    pub(super) fn reroute(&mut self, peer: Peer, why: &TransportError) {
        let Some(failed) = self.protocol.peers.get(peer).link else {
            return;
        };
        let Ok(link) = self.links.route(peer, LinkId(failed.0 + 1), self.job) else {
            return self.bury(peer, why);
        };
        if let Some(job) = self.job {
            job.notice(&format!(
                "warning: {why}; using {} instead",
                self.links[link].name()
            ));
        }
        for outgoing in self.protocol.peers.get(peer).outbox.queue.clone() {
            if let Outgoing::Message(send) = outgoing {
                self.withdraw(send);
            }
        }
        self.use_link(peer, link);
    }
}
