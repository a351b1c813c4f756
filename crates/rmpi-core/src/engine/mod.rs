//! The point-to-point state machine: matching, eager and rendezvous protocols, the budget for early
//! messages, and failures. It does no I/O but through the transport contract, and never waits.

mod arrival;
mod bundle;
mod early;
mod endpoint;
mod failure;
mod guests;
mod links;
mod matching;
mod observation;
mod offers;
mod operations;
mod outbox;
mod payload;
mod receive;
mod remote;
mod revocation;
mod send;
mod short;
mod signals;
pub(crate) mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rmpi_transport::{Peer, RemoteKey, TransportError};

pub use early::Claimed;
use early::Early;
use endpoint::Table;
use failure::Faults;
pub use links::{LinkId, Links};
use matching::Posted;
pub use matching::{Key, Order};
pub use observation::Observer;
pub use operations::{Operation, OperationId, Operations, Stage, Started};
pub use receive::Senders;
use revocation::Revocations;
use short::{BURST_WEIGHT, Direct, WAITS_PER_TURN};
pub use signals::{ServiceMode, Signals, Wakeup};

use crate::{Result, Status};

/// A step that an arrival calls for but that needs a transport, and so waits until the poll is over.
enum FollowUp {
    /// Copy a receive's payload out of its sender's memory.
    Fetch(OperationId, LinkId, RemoteKey),
    /// Tell a sender that its payload has been taken.
    Answer(Peer, OperationId),
    /// End a send once its memory is closed to the peer.
    Withdraw(OperationId, Result<Status>),
    TendSessions,
    Fail(Peer, TransportError),
}

/// Frames begun and frames seen. Over all ranks they balance when nothing is in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameCounts {
    pub sent: u64,
    pub received: u64,
}

/// Everything but the transports, which call into it while they are polled.
pub struct Protocol {
    me: Peer,
    pub operations: Operations,
    pub signals: Signals,
    pub frames: FrameCounts,
    posted: Posted,
    direct: Direct,
    early: Early,
    endpoints: Table,
    /// Peers whose outbox may hold something.
    backlogged: Vec<Peer>,
    follow_ups: Vec<FollowUp>,
    polled_link: LinkId,
    /// Set when the last posted receive has just ended.
    satisfied: bool,
    faults: Faults,
    /// Set if the job is checked or recorded.
    observer: Option<Box<dyn Observer>>,
    /// Whether there is neither a fault nor an observer.
    pub is_plain: bool,
    /// What the short path may still do before a turn. Both are 0 unless the engine is plain.
    burst_left: i32,
    waits_left: i32,
    revocations: Revocations,
}

pub struct Engine {
    // Declared first, so that transports let go of memory before operations do.
    pub links: Links,
    pub protocol: Protocol,
    /// The weight of the messages since the last turn.
    unpolled: usize,
    /// Room to word an offer in.
    terms: Vec<u8>,
    /// Whether bytes that the program has finished sending may need a turn to leave.
    pub may_hold_output: Arc<AtomicBool>,
}

impl Protocol {
    /// Keeps every message off the short path from now on.
    fn end_plainness(&mut self) {
        (self.is_plain, self.burst_left, self.waits_left) = (false, 0, 0);
    }
}

impl Engine {
    pub fn new(me: Peer, early_budget: usize) -> Self {
        let protocol = Protocol {
            me,
            operations: Operations::default(),
            signals: Signals::default(),
            frames: FrameCounts::default(),
            posted: Posted::default(),
            direct: Direct::default(),
            early: Early::new(early_budget),
            endpoints: Table::default(),
            backlogged: Vec::new(),
            follow_ups: Vec::new(),
            polled_link: LinkId::default(),
            satisfied: false,
            faults: Faults::default(),
            observer: None,
            is_plain: true,
            burst_left: 0,
            waits_left: 0,
            revocations: Revocations::default(),
        };
        Self {
            links: Links::default(),
            protocol,
            unpolled: 0,
            terms: Vec::new(),
            may_hold_output: Arc::default(),
        }
    }

    /// Takes what has arrived and sends what can leave. Says whether anything happened.
    #[inline]
    pub fn turn(&mut self) -> bool {
        self.take_turn(self.may_hold_output.load(Relaxed))
    }

    /// A turn for a thread that gives its CPU away if the turn is idle, and so must miss nothing.
    #[inline(never)]
    pub fn last_turn(&mut self) -> bool {
        self.take_turn(true)
    }

    /// A `thorough` turn passes over no link.
    #[inline]
    fn take_turn(&mut self, thorough: bool) -> bool {
        let protocol = &mut self.protocol;
        (self.unpolled, protocol.satisfied) = (0, false);
        if protocol.is_plain {
            (protocol.burst_left, protocol.waits_left) = (BURST_WEIGHT, WAITS_PER_TURN);
        }
        if thorough {
            self.may_hold_output.store(false, Relaxed);
        }
        // What was held leaves before the answer to it is looked for.
        let active = (thorough && self.catch_up())
            | self.links.poll(&mut self.protocol, thorough)
            | self.catch_up();
        if active {
            self.protocol.signals.notify();
        }
        active
    }

    /// A turn that also does the transports' slow work.
    pub fn service(&mut self) -> bool {
        let active = self.links.service(&mut self.protocol) | self.take_turn(true);
        // Servicing may have used up what a sleeping thread had armed.
        if active || self.protocol.signals.has_sleepers() && !self.links.arm() {
            self.protocol.signals.notify();
        }
        active
    }

    /// Does what the protocol has left for the transports.
    #[inline]
    fn catch_up(&mut self) -> bool {
        (!self.protocol.follow_ups.is_empty() || !self.protocol.backlogged.is_empty())
            && self.run_follow_ups()
    }

    #[inline(never)]
    fn run_follow_ups(&mut self) -> bool {
        let mut active = false;
        loop {
            while let Some(follow_up) = self.protocol.follow_ups.pop() {
                // A tick that finds nothing is no event, or no wait would last long enough to show a deadlock.
                active |= !matches!(follow_up, FollowUp::TendSessions);
                match follow_up {
                    FollowUp::Fetch(receive, link, key) => self.fetch(receive, link, key),
                    FollowUp::Answer(to, send) => self.answer(to, send),
                    FollowUp::Withdraw(id, outcome) => self.end_send(id, outcome),
                    FollowUp::TendSessions => active |= self.tend_sessions(),
                    FollowUp::Fail(peer, why) => self.note_loss(peer, why),
                }
            }
            active |= self.flush_outboxes();
            if self.protocol.follow_ups.is_empty() {
                break;
            }
        }
        if self.has_output() {
            self.protocol.signals.request_service();
        }
        active
    }

    /// Gives back the memory of a closed engine.
    pub fn free_memory(&mut self) {
        let protocol = &mut self.protocol;
        (protocol.posted, protocol.early, protocol.endpoints) =
            (Posted::default(), Early::new(0), Table::default());
        protocol.operations.free_memory();
    }

    /// Whether frames are still to leave.
    pub fn has_output(&self) -> bool {
        !self.protocol.backlogged.is_empty() || self.links.holds_output()
    }

    /// Whether something would stall if nobody took turns.
    pub fn needs_turns(&self) -> bool {
        self.protocol.operations.served > 0 || self.has_output()
    }
}
