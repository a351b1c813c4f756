//! A ring that a busy peer fills by RDMA write and that we poll, which spares each small packet a
//! receive request and a completion. Each lies in a [`slot`].
//!
//! A write wakes nobody, so the reader closes the ring before it sleeps. The writer may be
//! computing, so the handshake needs only the writer's device, and a mailbox in the writer's memory:
//!
//! ```text
//! writer                                   reader
//!   store `claimed`; fence                   RDMA write `revoked`
//!   load `revoked`: if set, do not write     RDMA read `claimed`: closed once it has taken as many
//! ```
//!
//! Either the writer sees the revocation, or the reader sees the claim.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::device::{Pinned, RemoteAddress};
use super::packet::Header;
use super::slot::{self, Form, Whole};
use super::sys::ibv_sge;
use crate::session::{Start, after};

pub const SLOTS: u16 = 32;

/// After the slots come the two ends of the reader's handshake.
const CLAIMED_COPY: usize = SLOTS as usize * slot::BYTES;
const REVOCATION: usize = CLAIMED_COPY + 8;
pub const RING_BYTES: usize = REVOCATION + 8;

/// The word `claimed`, then a word whose first byte is the last epoch that was revoked.
pub const MAILBOX_BYTES: usize = 16;
pub const MAILBOXES_PER_PAGE: usize = 256;
const REVOKED: usize = 8;

/// Small packets in a row, with no sleep between them, that make a peer busy.
const BUSY: u32 = 16;
const MAX_THRESHOLD: u32 = 1 << 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    ring: RemoteAddress,
    epoch: u8,
    padding: [u8; 3],
}

#[inline]
fn slot_end(number: u16) -> usize {
    (usize::from(number % SLOTS) + 1) * slot::BYTES
}

/// The right to write one packet.
#[derive(Clone, Copy)]
pub struct Claim {
    offer: Offer,
    pub number: u16,
}

impl Claim {
    #[inline]
    pub fn target(&self, form: Form) -> RemoteAddress {
        self.offer.ring.plus(slot_end(self.number) - form.sent())
    }
}

/// One mailbox of a page of them.
#[derive(Clone)]
pub struct Mailbox(Arc<Pinned>, u8);

impl Mailbox {
    pub fn at(page: Arc<Pinned>, place: usize) -> Self {
        Self(page, place as u8)
    }

    pub fn wipe(&self) {
        self.words().iter().for_each(|word| word.store(0, Relaxed));
    }

    pub fn address(&self) -> RemoteAddress {
        self.0.remote().plus(usize::from(self.1) * MAILBOX_BYTES)
    }

    #[inline(always)]
    fn words(&self) -> &[AtomicU64] {
        (self.0).words(usize::from(self.1) * MAILBOX_BYTES, MAILBOX_BYTES / 8)
    }
}

/// Our end of the peer's ring. Its counts run on from one offer to the next.
#[derive(Default)]
pub struct Writer {
    offer: Option<(Offer, Mailbox)>,
    written: u16,
    taken: u16,
    /// Where in the stream the last packet ended.
    pub end: u64,
}

impl Writer {
    pub fn accept(&mut self, offer: Offer, mailbox: Mailbox) {
        self.offer = Some((offer, mailbox));
    }

    /// The form of a packet with `payload` bytes, if it is the next.
    #[inline(always)]
    pub fn form(&self, position: u64, start: Start, payload: usize) -> Form {
        let is_brief = position == self.end && start.is_some_and(|(_, len)| len == payload);
        Form { payload, is_brief }
    }

    /// Notes the reader's count, unless a later one has overtaken it on another lane.
    #[inline]
    pub fn note_taken(&mut self, taken: u16) {
        if taken.wrapping_sub(self.taken) <= self.written.wrapping_sub(self.taken) {
            self.taken = taken;
        }
    }

    /// Claims the next slot if there is room. It must then be written or given back.
    #[inline(always)]
    pub fn claim(&mut self) -> Option<Claim> {
        let ((offer, mailbox), number) = (self.offer.as_ref()?, self.written);
        (number.wrapping_sub(self.taken) < SLOTS).then_some(())?;
        self.written = number.wrapping_add(1);
        let words = mailbox.words();
        words[0].store(self.written.into(), Relaxed);
        Pinned::fence();
        let [revoked, ..] = words[1].load(Relaxed).to_ne_bytes();
        if revoked.wrapping_sub(offer.epoch).cast_signed() < 0 {
            let offer = *offer;
            return Some(Claim { offer, number });
        }
        self.give_back();
        self.offer = None;
        None
    }

    #[cold]
    pub fn give_back(&mut self) {
        self.written = self.written.wrapping_sub(1);
        if let Some((_, mailbox)) = &self.offer {
            mailbox.words()[0].store(self.written.into(), Relaxed);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Closed,
    Open,
    /// The handshake's read is on its way.
    Closing,
}

/// Our ring for one peer.
pub struct Reader {
    pub state: State,
    memory: Option<Pinned>,
    epoch: u8,
    taken: u16,
    reported: u16,
    /// As in the [`Writer`].
    end: u64,
    /// Small packets since our last sleep, and which sleep that was.
    streak: (u32, u64),
    threshold: u32,
    carried: u64,
    carried_at_last_look: u64,
}

impl Reader {
    pub fn new() -> Self {
        Self {
            state: State::Closed,
            memory: None,
            epoch: 0,
            taken: 0,
            reported: 0,
            end: 0,
            streak: (0, 0),
            threshold: BUSY,
            carried: 0,
            carried_at_last_look: 0,
        }
    }

    /// Counts a small packet that came as a send, and says whether the peer now deserves a ring.
    #[inline]
    pub fn count_small_packet(&mut self, sleeps: u64) -> bool {
        let (so_far, since) = self.streak;
        let streak = if since == sleeps { so_far + 1 } else { 1 };
        self.streak = (streak % self.threshold, sleeps);
        streak >= self.threshold && self.state == State::Closed
    }

    /// Wipes `memory`, and words the offer of it.
    pub fn offer(&self, memory: &mut Pinned) -> Offer {
        memory.bytes_mut(0, RING_BYTES).fill(0);
        Offer {
            ring: memory.remote(),
            epoch: self.epoch.wrapping_add(1),
            padding: [0; 3],
        }
    }

    /// Follows the sending of the offer.
    pub fn open(&mut self, memory: Pinned, offer: Offer) {
        self.memory = Some(memory);
        self.epoch = offer.epoch;
        (self.carried, self.carried_at_last_look) = (0, 0);
        self.state = State::Open;
    }

    fn memory(&self) -> &Pinned {
        self.memory
            .as_ref()
            .expect("only a closed ring has no memory")
    }

    /// Shows `read` the next packet's header and payload, once it is whole.
    #[inline(always)]
    pub fn take(&mut self, read: impl FnOnce(&Header, &[u8])) -> Option<Header> {
        let (memory, end) = (self.memory.as_ref()?, slot_end(self.taken));
        let whole = Whole::take(memory.words(end - slot::BYTES, slot::WORDS), self.taken)?;
        (self.taken, self.carried) = (self.taken.wrapping_add(1), self.carried + 1);
        let sent = whole.form.sent();
        let (header, payload) = whole.read(memory.bytes(end - sent, sent), self.end);
        self.end = after(header.position, header.start(), payload.len());
        read(&header, payload);
        Some(header)
    }

    #[inline]
    pub fn taken(&self) -> u16 {
        self.taken
    }

    /// Notes that a packet with our count has left.
    #[inline]
    pub fn reported(&mut self) {
        self.reported = self.taken;
    }

    /// Whether the writer should hear of its room even if we have nothing else to say.
    #[inline]
    pub fn owes_report(&self) -> bool {
        self.taken.wrapping_sub(self.reported) >= SLOTS / 2
    }

    /// Whether nothing came since the last time that this was asked.
    pub fn is_idle(&mut self) -> bool {
        std::mem::replace(&mut self.carried_at_last_look, self.carried) == self.carried
    }

    /// The handshake: what to write where, and then what to read where from.
    pub fn revoke(&mut self, mailbox: RemoteAddress) -> [(ibv_sge, RemoteAddress); 2] {
        self.state = State::Closing;
        let memory = self.memory();
        memory.words(REVOCATION, 1)[0].store(u64::from_ne_bytes([self.epoch; 8]), Relaxed);
        [
            (memory.local(REVOCATION, 1), mailbox.plus(REVOKED)),
            (memory.local(CLAIMED_COPY, 8), mailbox),
        ]
    }

    /// After the handshake's read: whether every claimed packet has been taken.
    pub fn is_drained(&self) -> bool {
        self.memory().words(CLAIMED_COPY, 1)[0].load(Relaxed) == u64::from(self.taken)
    }

    /// Gives up the memory. A ring that did not repay its handshake makes the next one wait longer.
    pub fn close(&mut self) -> Option<Pinned> {
        let repaid = self.carried >= 2 * u64::from(SLOTS);
        let doubled = MAX_THRESHOLD.min(2 * self.threshold);
        self.threshold = if repaid { BUSY } else { doubled };
        self.streak.0 = 0;
        self.state = State::Closed;
        self.memory.take()
    }
}
