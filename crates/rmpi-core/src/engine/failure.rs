//! Lost peers: whatever depends on one ends with an error, and never hangs.

use std::time::Duration;

use rmpi_transport::{Peer, TransportError};
use rustc_hash::FxHashMap;

use super::arrival::Incoming;
use super::operations::{Operation, Stage};
use super::{Engine, Key, Links, Protocol, Senders};
use crate::{Context, Error, ErrorClass, Result};

/// How long a rank keeps a loss to itself under `rmpirun`. If the peer died, the launcher ends the
/// job meanwhile, with the peer's status and not that of a rank that merely noticed.
const LAUNCHER_HEAD_START: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Trouble {
    exists: bool,
    /// In the order they were found.
    failed: Vec<Peer>,
    /// The failures that no longer disturb receives from any source in a context.
    acknowledged: FxHashMap<Context, Vec<Peer>>,
    /// Set once peers may end without having failed.
    closing: bool,
    closed: bool,
}

impl Trouble {
    /// The one test that the fast paths make.
    #[inline]
    pub fn exists(&self) -> bool {
        self.exists
    }

    pub(super) fn note(&mut self) {
        self.exists = true;
    }
}

fn finalized() -> Error {
    Error::new(
        ErrorClass::Other,
        "this rank has finalized MPI, and can no longer communicate",
    )
}

impl Protocol {
    #[cold]
    pub(super) fn check_send(&mut self, to: Peer, key: Key) -> Result<()> {
        self.check_context(key.context())?;
        self.check_peer(to)
    }

    /// What arrived from a peer before it failed can still be received.
    #[cold]
    pub(super) fn check_receive(
        &mut self,
        senders: Senders<'_>,
        pattern: Key,
        has_match: bool,
    ) -> Result<()> {
        self.check_context(pattern.context())?;
        let culprit = match senders {
            _ if has_match => None,
            Senders::One(peer) => Some(peer),
            Senders::AnyOf(members) => {
                let acknowledged = self.trouble.acknowledged.get(&pattern.context());
                let is_news = |peer: &Peer| acknowledged.is_none_or(|known| !known.contains(peer));
                self.trouble
                    .failed
                    .iter()
                    .copied()
                    .filter(is_news)
                    .find(|&peer| members.position(peer).is_some())
            }
        };
        culprit.map_or(Ok(()), |peer| self.check_peer(peer))
    }

    #[inline]
    pub fn check_context(&self, context: Context) -> Result<()> {
        if !self.trouble.exists {
            return Ok(());
        }
        self.revocations.check(context).and(self.check_open())
    }

    pub(super) fn check_open(&self) -> Result<()> {
        if self.trouble.closed {
            Err(finalized())
        } else {
            Ok(())
        }
    }

    pub fn check_peer(&mut self, peer: Peer) -> Result<()> {
        self.peers.get(peer).failure.clone().map_or(Ok(()), Err)
    }

    pub fn failed_peers(&self) -> &[Peer] {
        &self.trouble.failed
    }

    pub fn acknowledge(&mut self, context: Context, peers: Vec<Peer>) {
        self.trouble.acknowledged.insert(context, peers);
    }

    /// Says whether this is the first call.
    pub fn begin_closing(&mut self) -> bool {
        !std::mem::replace(&mut self.trouble.closing, true)
    }
}

impl Engine {
    /// Ends everything that involves `peer`, but for transfers, whose end their transport reports.
    pub fn bury(&mut self, peer: Peer, why: &TransportError) {
        let protocol = &mut self.protocol;
        if protocol.peers.get(peer).failure.is_some() {
            return;
        }
        let launcher_ends_job = self
            .job
            .is_some_and(|job| job.control().is_some() && !job.settings().keep_going);
        if launcher_ends_job && protocol.trouble.failed.is_empty() && !protocol.trouble.closing {
            std::thread::sleep(LAUNCHER_HEAD_START);
        }
        let host = self
            .job
            .map(|job| format!(" on {}", job.host_name(peer.0)))
            .unwrap_or_default();
        let error = Error::new(
            ErrorClass::ProcFailed,
            format!("{peer}{host} is lost: {why}"),
        );
        let state = protocol.peers.get(peer);
        state.failure = Some(error.clone());
        state.incoming = Incoming::Nothing;
        state.outbox.clear();
        protocol.trouble.failed.push(peer);
        protocol.trouble.exists = true;

        let involves = |operation: &Operation| match (
            operation.stage,
            operation.rare.as_ref().and_then(|it| it.any_of.as_ref()),
        ) {
            (Stage::Posted | Stage::Watching, Some(members)) => members.position(peer).is_some(),
            (Stage::Fetching | Stage::Transferring | Stage::Manual, _) => false,
            _ => operation.peer == peer,
        };
        let ended: Vec<_> = protocol
            .operations
            .running()
            .filter(|(_, it)| involves(it))
            .map(|(id, it)| (id, it.stage))
            .collect();
        for (id, stage) in ended {
            match stage {
                Stage::Posted | Stage::Watching => self.protocol.abandon(id, Some(error.clone())),
                _ => self.end_send(id, Err(error.clone())),
            }
        }
        self.protocol.mourn(peer, &error);
        self.protocol.signals.stir();
    }

    /// Closes the transports, and ends with an error whatever was still going on.
    pub fn close(&mut self) {
        self.links = Links::default();
        let protocol = &mut self.protocol;
        (
            protocol.trouble.exists,
            protocol.trouble.closing,
            protocol.trouble.closed,
        ) = (true, true, true);
        protocol.backlogged.clear();
        for state in protocol.peers.iter_mut() {
            state.failure.get_or_insert_with(finalized);
        }
        let running: Vec<_> = protocol
            .operations
            .running()
            .map(|(id, it)| (id, it.stage))
            .collect();
        for (id, stage) in running {
            match stage {
                Stage::Manual => {}
                Stage::Posted | Stage::Watching => protocol.abandon(id, Some(finalized())),
                _ => protocol.finish(id, Err(finalized())),
            }
        }
        // A hash table points into the middle of its memory, which valgrind takes for a leak.
        protocol.posted = Default::default();
        protocol.early.shed();
    }
}
