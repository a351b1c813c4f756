//! The origin's side of a target whose memory it cannot address: the choice between transfers and
//! commands, and the waits that complete them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use rmpi_datatype::{Buffer, BuiltinOp, Datatype};
use rmpi_job::locked;

use super::access::{Access, Update};
use super::command::{Channels, Items, Verb};
use super::control::{Claim, LockKind};
use super::ledger::{Issued, Ledger};
use super::neighbour::{Courier, Neighbour};
use crate::{
    Direction, Error, ErrorClass, Peer, Rank, Request, Result, Runtime, Status, WindowKey,
};

/// Past this many unfinished operations to one target, a call waits for the older half.
const MAX_UNFINISHED: usize = 1024;

pub(super) struct Remote {
    runtime: &'static Runtime,
    peer: Peer,
    key: WindowKey,
    /// Cleared once a transfer has failed; commands then do its work.
    transfers_work: AtomicBool,
    neighbour: Option<Neighbour>,
    ledger: Mutex<Ledger>,
}

impl Remote {
    pub fn new(
        channels: Channels,
        rank: Rank,
        key: WindowKey,
        on_this_host: bool,
        courier: Option<Courier>,
    ) -> Arc<Remote> {
        Arc::new(Remote {
            runtime: channels.commands.runtime(),
            peer: channels.commands.destinations().peer(rank.index()),
            key,
            transfers_work: true.into(),
            neighbour: on_this_host.then(Neighbour::default),
            ledger: Mutex::new(Ledger::new(channels, rank, courier)),
        })
    }

    pub fn access(self: &Arc<Self>, access: Access<'_>, items: Items) -> Result<()> {
        let transfer = self.transfer(access, &items);
        let mut ledger = self.ledger();
        match transfer {
            Some(transfer) => ledger.record(transfer.into()),
            None => as_command(access, |verb, data| {
                ledger.queue(verb, items, data, access.result())
            })?,
        }
        let (issued, finished) = ledger.counts();
        drop(ledger);
        if issued - finished > MAX_UNFINISHED {
            self.wait_for((issued - MAX_UNFINISHED / 2, finished));
        }
        Ok(())
    }

    /// Like [`Remote::access`], with a request that ends when the buffers are free again.
    pub fn request(self: &Arc<Self>, access: Access<'_>, items: Items) -> Result<Request> {
        let issued = match self.transfer(access, &items) {
            Some(transfer) => transfer.into(),
            None => self.command(access, items)?,
        };
        let (for_caller, completer) = self.runtime.manual_request();
        let for_flush = self.runtime.spawn_served(async move {
            let outcome = issued.end().await;
            completer.complete(outcome.clone());
            outcome
        });
        self.ledger().record(for_flush.into());
        Ok(for_caller)
    }

    /// Returns once the target's server has granted the lock.
    pub fn lock(&self, claim: Claim) -> Result<()> {
        let mut ledger = self.ledger();
        let reply = ledger.acknowledgement();
        let issued = ledger.send_now(
            Verb::Lock(claim),
            Items::NONE,
            &Buffer::empty(),
            Some(&reply),
        )?;
        drop(ledger);
        self.runtime
            .block_on(issued.end())
            .map(drop)
            .map_err(|error| match error.class() {
                ErrorClass::RmaRange => Error::new(
                    ErrorClass::ProcFailed,
                    format!(
                        "the lock of {} may be held by a rank that is lost",
                        self.peer
                    ),
                ),
                _ => error,
            })
    }

    /// Ends an epoch, with the release of a lock that the target's server keeps. [`Remote::finish`]
    /// then waits for the one reply that confirms everything.
    pub fn close(&self, lock: Option<LockKind>) -> Result<()> {
        // Transfers and long results use the target's memory until they have ended here.
        let counts = self.ledger().counts();
        self.wait_for(counts);
        let mut ledger = self.ledger();
        if let Some(kind) = lock {
            ledger.queue(Verb::Unlock(kind), Items::NONE, &Buffer::empty(), None)?;
        } else {
            ledger.try_mailbox();
        }
        ledger.confirm()
    }

    /// The quick way to flush, if there is one. Says whether everything is now complete and well.
    #[inline]
    pub fn flush_by_mailbox(&self) -> bool {
        self.neighbour.is_some() && self.ledger().try_mailbox()
    }

    /// Tells the target's server to end.
    pub fn stop(&self) -> Result<()> {
        self.ledger()
            .send_now(Verb::Stop, Items::NONE, &Buffer::empty(), None)
            .map(drop)
    }

    /// Sends what is queued, and waits until all that was issued so far has ended at the origin.
    pub fn finish(&self) -> Result<()> {
        let mut ledger = self.ledger();
        if ledger.awaits_results() && ledger.try_mailbox() {
            return Ok(());
        }
        let (sent, counts) = (ledger.dispatch(), ledger.counts());
        drop(ledger);
        self.wait_for(counts);
        self.ledger().failure.take().map_or(sent, Err)
    }

    fn command(&self, access: Access<'_>, items: Items) -> Result<Issued> {
        as_command(access, |verb, data| {
            self.ledger().send_now(verb, items, data, access.result())
        })
    }

    /// Starts a put or get as one transfer, if both ends are contiguous and that is the better way.
    fn transfer(self: &Arc<Self>, access: Access<'_>, items: &Items) -> Option<Request> {
        if let Some(neighbour) = &self.neighbour {
            neighbour.note_access(items.bytes());
            neighbour.should_bypass().then_some(())?;
        }
        if !items.datatype.is_contiguous(items.count) || !self.transfers_work.load(Relaxed) {
            return None;
        }
        let (direction, local) = match access {
            Access::Put(from) => (Direction::Put, from.as_bytes()?),
            Access::Get(into) => (
                Direction::Get,
                into.reinterpreted(items.bytes(), &Datatype::BYTE)?,
            ),
            Access::Update { .. } => return None,
        };
        let offset = items.offset + items.datatype.true_lower_bound();
        let transfer =
            self.runtime
                .transfer(self.peer, direction, &local, &self.key, offset as u64)?;
        let remote = self.clone();
        Some(self.runtime.spawn(async move {
            if transfer.await.is_ok() {
                return Ok(Status::EMPTY);
            }
            remote.transfers_work.store(false, Relaxed);
            let access = if direction == Direction::Put {
                Access::Put(&local)
            } else {
                Access::Get(&local)
            };
            let again = remote.command(
                access,
                Items {
                    offset,
                    count: local.bytes(),
                    datatype: Datatype::BYTE,
                },
            )?;
            again.end().await
        }))
    }

    /// Waits until `goal` operations have ended. Other threads may issue and wait meanwhile, so
    /// operations are counted and not held.
    fn wait_for(&self, (goal, finished): (usize, usize)) {
        let wait = || self.runtime.wait_until(|| self.ledger().retire() >= goal);
        match &self.neighbour {
            _ if finished >= goal => {}
            Some(neighbour) => neighbour.time(wait),
            None => wait(),
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        locked(&self.ledger)
    }
}

/// Calls `send` with the verb and the data of the command for `access`.
fn as_command<T>(access: Access<'_>, send: impl FnOnce(Verb, &Buffer) -> T) -> T {
    match access {
        Access::Put(from) => send(Verb::Put, from),
        Access::Get(_) => send(Verb::Get, &Buffer::empty()),
        Access::Update {
            update: Update::Combine { op, operand },
            previous,
        } => {
            let verb = if previous.is_some() {
                Verb::GetAccumulate(op)
            } else {
                Verb::Accumulate(op)
            };
            let ignored = Buffer::empty();
            send(
                verb,
                if op == BuiltinOp::NoOp {
                    &ignored
                } else {
                    operand
                },
            )
        }
        Access::Update {
            update: Update::CompareAndSwap { expected, new },
            ..
        } => {
            let mut both = expected.to_vec();
            new.pack_onto(0, new.bytes(), &mut both);
            send(Verb::CompareAndSwap, &Buffer::from_vec(both))
        }
    }
}

/// Completes at the origin all that was issued to `remotes`, even after a failure.
#[inline]
pub(super) fn finish<'a>(remotes: impl Iterator<Item = &'a Arc<Remote>>) -> Result<()> {
    remotes
        .map(|remote| remote.finish())
        .fold(Ok(()), Result::and)
}

/// Completes at the targets too all that was issued to `remotes`, with one round trip for them all.
#[inline]
pub(super) fn flush<'a>(remotes: impl Iterator<Item = &'a Arc<Remote>> + Clone) -> Result<()> {
    let confirm = || {
        remotes
            .clone()
            .map(|remote| remote.ledger().confirm())
            .fold(Ok(()), Result::and)
    };
    let outcome = confirm().and(finish(remotes.clone()));
    // A transfer that failed meanwhile has been sent again as a command.
    let retried = remotes
        .clone()
        .any(|remote| !remote.transfers_work.load(Relaxed));
    if retried {
        outcome.and(confirm()).and(finish(remotes))
    } else {
        outcome
    }
}
