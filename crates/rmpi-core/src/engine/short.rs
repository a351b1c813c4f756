//! The short path: what a small message takes between a call and its link, on every transport.
//!
//! Each step does all of its work or declines, and the general way then deals with whatever stood in
//! the way. Arrivals reach the engine by the same [`Sink`](rmpi_transport::Sink) either way.

use rmpi_datatype::Buffer;
use rmpi_transport::shm::spin_until;
use rmpi_transport::{Head, Peer};

use super::payload::{Landing, Payload};
use super::receive::SERVED_SIZE;
use super::wire::Frame;
use super::{Engine, Key, OperationId, Protocol, Stage};
use crate::Status;

/// What short sends may weigh between two polls. Then the general way counts them towards its next
/// turn, or looks whether they are a flood.
pub const BURST_WEIGHT: i32 = 64;
/// One wait in so many listens to all peers, however promptly its own answers.
pub const WAITS_PER_TURN: i32 = 128;
/// A longer message may come in pieces, which need an operation to go to.
const LONGEST_DIRECT: usize = 2000;

/// A blocking receive that no other comes before. It needs no operation, since the next frame is
/// either its whole message or the end of this arrangement.
#[derive(Default)]
pub enum Direct {
    #[default]
    None,
    Awaited(Head, Landing),
    Received(usize),
}

impl Engine {
    /// A standard send that ends at once.
    #[inline(always)]
    pub fn send_short(&mut self, buffer: &Buffer, to: Peer, key: Key) -> Option<()> {
        self.send_frame(to, Frame::Eager(key), Payload(buffer).bytes()?)
    }

    /// A short frame that nothing stands in the way of.
    #[inline(always)]
    pub(super) fn send_frame(&mut self, to: Peer, frame: Frame, payload: &[u8]) -> Option<()> {
        let protocol = &mut self.protocol;
        let endpoint = protocol.endpoints.0.get_mut(to)?;
        if payload.len() >= endpoint.short_below || protocol.burst_left <= 0 {
            return None;
        }
        protocol.burst_left -= endpoint.weight;
        self.links.busiest = endpoint.link;
        let link = self.links.get_mut(endpoint.link)?;
        (link.send_short(to, frame.head(), payload)).then_some(())?;
        protocol.frames.sent += 1;
        if endpoint.limits.buffers_output {
            self.watch_output();
        }
        Some(())
    }

    /// A blocking receive whose message is there, or comes during the spin. Returns its size.
    #[inline(always)]
    pub fn receive_short(
        &mut self,
        buffer: &Buffer,
        from: Peer,
        key: Key,
        may_spin: bool,
    ) -> Option<usize> {
        let protocol = &mut self.protocol;
        let is_first = protocol.waits_left > 0
            && protocol.posted.is_empty()
            && protocol.early.queue.is_empty();
        let landing =
            Landing::of(buffer).filter(|_| is_first && buffer.bytes() <= LONGEST_DIRECT)?;
        protocol.direct = Direct::Awaited(Frame::Eager(key).head(), landing);
        self.poll_peer(from, may_spin);
        match std::mem::take(&mut self.protocol.direct) {
            Direct::Received(size) => Some(size),
            _ => self.miss(),
        }
    }

    /// For a probe: takes what `from` or any peer has sent, or sends during a spin, if no message waits.
    #[inline]
    pub fn await_early(&mut self, from: Option<Peer>, may_spin: bool) {
        if !self.protocol.early.queue.is_empty() || self.is_turn_due() {
            return;
        }
        match from {
            Some(from) => _ = self.poll_peer(from, may_spin),
            None if may_spin => _ = spin_until(|| self.turn()),
            None => _ = self.turn(),
        }
    }

    /// A non-blocking receive that has only to be posted.
    #[inline(always)]
    pub fn post_short(&mut self, buffer: &Buffer, from: Peer, key: Key) -> Option<OperationId> {
        let protocol = &mut self.protocol;
        // With room to spare in both tables, this step makes no call.
        let is_first = protocol.is_plain && protocol.early.queue.is_empty();
        if protocol.faults.exist() {
            // A guest may have ended in good order, which leaves the engine plain.
            protocol
                .endpoints
                .0
                .get_mut(from)
                .filter(|it| it.is_open())?;
        }
        (is_first && buffer.bytes() < SERVED_SIZE && protocol.posted.has_room()).then_some(())?;
        let post = |id| protocol.posted.push(key, id);
        (protocol.operations).insert_with_room(Stage::Posted, buffer, key, from, post)
    }

    /// Frees an operation that holds nothing, if it has succeeded or does during the spin.
    #[inline(always)]
    pub fn wait_short(&mut self, id: OperationId, may_spin: impl Fn() -> bool) -> Option<Status> {
        if self.is_turn_due() {
            return None;
        }
        // While the peer keeps sending, as when it answers in another order, its message is near.
        loop {
            let operation = &self.protocol.operations[id];
            let (stage, peer) = (operation.stage, operation.peer);
            // The spin is paced for one answer, and would hold up an exchange of several messages.
            let is_lone = self.protocol.posted.is_one();
            match stage {
                Stage::Done => return self.protocol.operations.take_plain(id),
                Stage::Posted
                    if !self.is_turn_due() && self.poll_peer(peer, is_lone && may_spin()) => {}
                _ => return self.miss(),
            }
        }
    }

    #[inline(always)]
    pub fn is_turn_due(&self) -> bool {
        self.protocol.waits_left <= 0
    }

    /// The general way goes straight to a turn, and does not spin on one peer again.
    #[inline(always)]
    fn miss<T>(&mut self) -> Option<T> {
        self.protocol.waits_left = 0;
        None
    }

    /// Looks for frames from one peer, unless transfers under way need turns. Says whether any came.
    #[inline(always)]
    fn poll_peer(&mut self, from: Peer, may_spin: bool) -> bool {
        let protocol = &mut self.protocol;
        if protocol.operations.served != 0 {
            return false;
        }
        let endpoint = protocol.endpoints.0.get_mut(from);
        let link = (endpoint.filter(|it| it.is_open())).map_or(self.links.busiest, |it| it.link);
        (protocol.burst_left, protocol.waits_left) = (BURST_WEIGHT, protocol.waits_left - 1);
        (protocol.satisfied, protocol.polled_link) = (false, link);
        if (self.links.get_mut(link)).is_some_and(|it| it.poll_peer(from, may_spin, protocol)) {
            protocol.signals.notify();
            self.catch_up();
            return true;
        }
        false
    }
}

impl Protocol {
    /// Gives a whole eager message to the receive that is first in line, if it names just that
    /// message and its end takes nothing more. The poll that brought it tells whoever sleeps.
    #[inline(always)]
    pub(super) fn arrive_short(&mut self, head: Head, message: &[u8]) -> Option<()> {
        if let Direct::Awaited(awaited, landing) = self.direct {
            (awaited == head && landing.holds(message)).then_some(())?;
            (self.direct, self.satisfied) = (Direct::Received(message.len()), true);
            landing.store(message);
            return Some(());
        }
        let (key, id) = self.posted.first_of_run()?;
        let receive = &mut self.operations[id];
        let landing = Landing::of_bytes(&receive.buffer).filter(|it| it.holds(message))?;
        (Frame::Eager(key).head() == head && !receive.needs_tidying()).then_some(())?;
        receive.end(Ok(key.status(message.len())));
        self.satisfied = self.posted.remove_first_of_run();
        landing.store(message);
        Some(())
    }
}
