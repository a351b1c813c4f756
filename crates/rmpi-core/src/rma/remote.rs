//! The origin's side of a target whose memory it cannot address: transfers where the transport has
//! them, commands otherwise, and the record of what a flush must wait for.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rmpi_datatype::{Buffer, BuiltinOp, Datatype};

use super::access::{Access, Update};
use super::command::{COMMAND, Channels, Command, Items, Verb};
use super::control::Claim;
use crate::{
    Direction, Error, ErrorClass, Mode, Rank, Request, Result, Runtime, Status, Tag, WindowKey,
};

/// Past this many unfinished operations to one target, a call waits for the older half.
const MAX_UNFINISHED: usize = 1024;

pub(super) struct Remote {
    channels: Channels,
    rank: Rank,
    key: WindowKey,
    /// Cleared once a transfer has failed; commands then do its work.
    transfers_work: AtomicBool,
    last_tag: AtomicU32,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// In the order they were issued.
    unfinished: VecDeque<Issued>,
    /// How many have left the front of `unfinished`.
    finished: usize,
    /// Whether a command was sent that no reply will vouch for.
    unconfirmed: bool,
    /// The first failure that nobody has been told of.
    failure: Option<Error>,
}

/// The part of an operation that ends last at the origin.
struct Issued {
    request: Request,
    is_reply: bool,
}

impl Remote {
    pub fn new(channels: Channels, rank: Rank, key: WindowKey) -> Arc<Remote> {
        Arc::new(Remote {
            channels,
            rank,
            key,
            transfers_work: true.into(),
            last_tag: 0.into(),
            ledger: Mutex::default(),
        })
    }

    pub fn access(self: &Arc<Self>, access: Access<'_>, items: Items) -> Result<()> {
        let issued = self.issue(access, items)?;
        self.record(issued);
        Ok(())
    }

    /// Like [`Remote::access`], with a request that ends when the buffers are free again.
    pub fn request(self: &Arc<Self>, access: Access<'_>, items: Items) -> Result<Request> {
        let Issued { request, is_reply } = self.issue(access, items)?;
        let (for_caller, completer) = self.runtime().manual_request();
        let rank = self.rank;
        let request = self.runtime().spawn_served(async move {
            let outcome = judge(request.await, is_reply, rank);
            completer.complete(outcome.clone());
            outcome
        });
        self.record(Issued {
            request,
            is_reply: false,
        });
        Ok(for_caller)
    }

    /// Sends a command that moves no data. [`Remote::finish`] waits for its reply.
    pub fn signal(&self, verb: Verb) -> Result<()> {
        self.signal_in(&mut self.ledger(), verb)
    }

    /// Returns once the target's server has granted the lock.
    pub fn lock(&self, claim: Claim) -> Result<()> {
        self.signal(Verb::Lock(claim))?;
        self.finish().map_err(|error| match error.class() {
            ErrorClass::RmaRange => Error::new(
                ErrorClass::ProcFailed,
                format!(
                    "rank {}'s lock may be held by a rank that is lost",
                    self.rank
                ),
            ),
            _ => error,
        })
    }

    /// Asks the target to confirm the commands that no reply vouches for, if there are any.
    pub fn confirm(&self) -> Result<()> {
        let mut ledger = self.ledger();
        if ledger.unconfirmed {
            self.signal_in(&mut ledger, Verb::Flush)
        } else {
            Ok(())
        }
    }

    /// Waits until all that was issued so far has ended at the origin.
    pub fn finish(&self) -> Result<()> {
        self.wait_for_all_but(0);
        self.ledger().failure.take().map_or(Ok(()), Err)
    }

    fn issue(self: &Arc<Self>, access: Access<'_>, items: Items) -> Result<Issued> {
        let both;
        let (verb, data) = match access {
            Access::Put(from) => (Verb::Put, from),
            Access::Get(_) => (Verb::Get, &Buffer::empty()),
            Access::Update {
                update: Update::Combine { op, operand },
                previous,
            } => {
                let verb = if previous.is_some() {
                    Verb::GetAccumulate(op)
                } else {
                    Verb::Accumulate(op)
                };
                (
                    verb,
                    if op == BuiltinOp::NoOp {
                        &Buffer::empty()
                    } else {
                        operand
                    },
                )
            }
            Access::Update {
                update: Update::CompareAndSwap { expected, new },
                ..
            } => {
                both = Buffer::from_vec([expected.to_vec(), new.to_vec()].concat());
                (Verb::CompareAndSwap, &both)
            }
        };
        match self.transfer(access, &items) {
            Some(request) => Ok(Issued {
                request,
                is_reply: false,
            }),
            None => self.command(&mut self.ledger(), verb, items, data, access.result()),
        }
    }

    /// Starts a put or get as one transfer, if both ends are contiguous and the transport can.
    fn transfer(self: &Arc<Self>, access: Access<'_>, items: &Items) -> Option<Request> {
        let room = items.count * items.datatype.size();
        let (direction, local) = match access {
            Access::Put(from) => (Direction::Put, from.as_bytes()?),
            Access::Get(into) => (Direction::Get, into.reinterpreted(room, &Datatype::BYTE)?),
            Access::Update { .. } => return None,
        };
        if !items.datatype.is_contiguous(items.count) || !self.transfers_work.load(Relaxed) {
            return None;
        }
        let offset = items.offset + items.datatype.true_lower_bound();
        let peer = self
            .channels
            .commands
            .destinations()
            .peer(self.rank.index());
        let transfer =
            self.runtime()
                .transfer(peer, direction, &local, &self.key, offset as u64)?;
        let remote = self.clone();
        Some(self.runtime().spawn(async move {
            if transfer.await.is_ok() {
                return Ok(Status::EMPTY);
            }
            remote.transfers_work.store(false, Relaxed);
            let access = if direction == Direction::Put {
                Access::Put(&local)
            } else {
                Access::Get(&local)
            };
            let again = remote.issue(
                access,
                Items {
                    offset,
                    count: local.bytes(),
                    datatype: Datatype::BYTE,
                },
            )?;
            judge(again.request.await, again.is_reply, remote.rank)
        }))
    }

    fn signal_in(&self, ledger: &mut Ledger, verb: Verb) -> Result<()> {
        let issued = self.command(ledger, verb, Items::NONE, &Buffer::empty(), None)?;
        ledger.unconfirmed = false;
        ledger.unfinished.push_back(issued);
        Ok(())
    }

    fn command(
        &self,
        ledger: &mut Ledger,
        verb: Verb,
        items: Items,
        data: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<Issued> {
        let tag = Tag((self.last_tag.fetch_add(1, Relaxed) % Tag::MAX.0 as u32 + 1) as i32);
        let command = Command {
            verb,
            tag,
            items,
            data_bytes: data.bytes(),
        };
        let Channels { commands, replies } = &self.channels;
        let mut request =
            commands.isend(&command.encode(data), self.rank, COMMAND, Mode::Standard)?;
        if command.data_follows() {
            request = commands.isend(data, self.rank, tag, Mode::Standard)?;
        }
        if !verb.has_reply() {
            ledger.unconfirmed = true;
            return Ok(Issued {
                request,
                is_reply: false,
            });
        }
        let room = result
            .cloned()
            .unwrap_or_else(|| Buffer::scratch(1, &Datatype::BYTE));
        let reply = replies.irecv(&room, self.rank, tag)?;
        Ok(Issued {
            request: reply,
            is_reply: true,
        })
    }

    fn record(&self, issued: Issued) {
        let mut ledger = self.ledger();
        ledger.unfinished.push_back(issued);
        if ledger.unfinished.len() > MAX_UNFINISHED {
            drop(ledger);
            self.wait_for_all_but(MAX_UNFINISHED / 2);
        }
    }

    /// Other threads may issue and wait meanwhile, so operations are counted and not held.
    fn wait_for_all_but(&self, newest: usize) {
        let ledger = self.ledger();
        let (finished, goal) = (
            ledger.finished,
            ledger.finished + ledger.unfinished.len().saturating_sub(newest),
        );
        drop(ledger);
        if finished < goal {
            self.runtime().wait_until(|| self.retire() >= goal);
        }
    }

    fn retire(&self) -> usize {
        let mut ledger = self.ledger();
        while let Some(oldest) = ledger.unfinished.front_mut()
            && let Some(outcome) = oldest.request.take()
        {
            let failure = judge(outcome, oldest.is_reply, self.rank).err();
            ledger.failure = ledger.failure.take().or(failure);
            ledger.unfinished.pop_front();
            ledger.finished += 1;
        }
        ledger.finished
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn runtime(&self) -> &'static Runtime {
        self.channels.commands.runtime()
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
pub(super) fn flush<'a>(remotes: impl Iterator<Item = &'a Arc<Remote>> + Clone) -> Result<()> {
    let confirm = || {
        remotes
            .clone()
            .map(|remote| remote.confirm())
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

fn judge(outcome: Result<Status>, is_reply: bool, target: Rank) -> Result<Status> {
    if outcome?.bytes == 0 && is_reply {
        let message = format!(
            "a one-sided call named memory that rank {target} has not attached to the window"
        );
        return Err(Error::new(ErrorClass::RmaRange, message));
    }
    Ok(Status::EMPTY)
}
