//! The point-to-point state machine: matching, eager and rendezvous protocols, the budget for early
//! messages, and failures. It does no I/O but through the transport contract, and never waits.

mod arrival;
mod early;
mod express;
mod failure;
mod links;
mod matching;
mod observation;
mod offers;
mod operations;
mod outbox;
mod payload;
mod peers;
mod receive;
mod remote;
mod revocation;
mod send;
mod signals;
pub(crate) mod wire;

use rmpi_job::Job;
use rmpi_transport::{Peer, RemoteKey, TransportError};

pub use early::Claimed;
use early::Early;
use failure::Trouble;
pub use links::{LinkId, Links};
use matching::Posted;
pub use matching::{Key, Order};
pub use observation::Observers;
pub use operations::{OperationId, Operations, Started};
use peers::Peers;
pub use receive::Senders;
use revocation::Revocations;
pub use signals::{Attendance, Bell, Signals};

use crate::{Result, Status};

/// A step that an arrival calls for but that needs a transport, and so waits until the poll is over.
enum Chore {
    Fetch {
        receive: OperationId,
        link: LinkId,
        key: RemoteKey,
    },
    /// End a send once its memory is closed to the peer.
    Withdraw(OperationId, Result<Status>),
    Reroute(Peer, TransportError),
    Bury(Peer, TransportError),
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
    early: Early,
    peers: Peers,
    /// Peers whose outbox may hold something.
    backlogged: Vec<Peer>,
    /// How many peers have told us to stop sending eagerly.
    throttling_peers: usize,
    chores: Vec<Chore>,
    polled_link: LinkId,
    /// Set when the last posted receive has just ended.
    satisfied: bool,
    trouble: Trouble,
    /// Set if the job is checked or recorded.
    pub observers: Option<Box<Observers>>,
    revocations: Revocations,
}

pub struct Engine {
    // Declared first, so that transports let go of memory before operations do.
    pub links: Links,
    pub protocol: Protocol,
    job: Option<&'static Job>,
    /// Bytes sent since the last poll.
    unheard: usize,
    /// Whether a transport may be holding a frame for company.
    pub may_hold_output: bool,
}

impl Engine {
    pub fn new(me: Peer, ranks: usize, early_budget: usize, job: Option<&'static Job>) -> Self {
        let protocol = Protocol {
            me,
            operations: Operations::default(),
            signals: Signals::default(),
            frames: FrameCounts::default(),
            posted: Posted::default(),
            early: Early::new(early_budget),
            peers: Peers::new(ranks),
            backlogged: Vec::new(),
            throttling_peers: 0,
            chores: Vec::new(),
            polled_link: LinkId::default(),
            satisfied: false,
            trouble: Trouble::default(),
            observers: None,
            revocations: Revocations::default(),
        };
        Self {
            links: Links::default(),
            protocol,
            job,
            unheard: 0,
            may_hold_output: false,
        }
    }

    /// Takes what has arrived and sends what can leave. Says whether anything happened.
    #[inline]
    pub fn turn(&mut self) -> bool {
        self.unheard = 0;
        self.protocol.satisfied = false;
        let thorough = std::mem::take(&mut self.may_hold_output);
        let active = self.links.poll(&mut self.protocol, thorough) | self.catch_up();
        if active {
            self.protocol.signals.stir();
        }
        active
    }

    /// A turn that also does the transports' slow work.
    pub fn service(&mut self) -> bool {
        self.may_hold_output = true;
        let active = self.links.service(&mut self.protocol) | self.turn();
        // Servicing may have used up what a sleeping thread had armed.
        if active || self.protocol.signals.has_sleepers() && !self.links.arm() {
            self.protocol.signals.stir();
        }
        active
    }

    /// Does what the protocol has left for the transports.
    #[inline]
    fn catch_up(&mut self) -> bool {
        (!self.protocol.chores.is_empty() || !self.protocol.backlogged.is_empty())
            && self.do_chores()
    }

    fn do_chores(&mut self) -> bool {
        let mut active = false;
        loop {
            while let Some(chore) = self.protocol.chores.pop() {
                active = true;
                match chore {
                    Chore::Fetch { receive, link, key } => self.fetch(receive, link, key),
                    Chore::Withdraw(id, outcome) => self.end_send(id, outcome),
                    Chore::Reroute(peer, why) => self.reroute(peer, &why),
                    Chore::Bury(peer, why) => self.bury(peer, &why),
                }
            }
            active |= self.flush_outboxes();
            if self.protocol.chores.is_empty() {
                break;
            }
        }
        if self.has_output() {
            self.protocol.signals.summon();
        }
        active
    }

    /// Gives back the memory of a closed engine.
    pub fn shed(&mut self) {
        let protocol = &mut self.protocol;
        (protocol.posted, protocol.early, protocol.peers) =
            (Posted::default(), Early::new(0), Peers::new(0));
        protocol.operations.shed();
    }

    /// Whether frames are still to leave.
    pub fn has_output(&self) -> bool {
        !self.protocol.backlogged.is_empty() || self.links.holds_output()
    }

    /// Whether something would stall if nobody took turns.
    pub fn has_unattended_work(&self) -> bool {
        self.protocol.operations.attended > 0 || self.has_output()
    }
}
