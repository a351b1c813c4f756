//! The task that carries out commands on this rank's part of a window, also while the program computes.
//!
//! It takes commands one at a time, in each origin's order. That orders accumulates, and makes any
//! reply proof that the origin's earlier commands are done.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use rmpi_datatype::{Buffer, Datatype};

use super::access::{Access, Place, Update};
use super::command::{COMMAND, Channels, Command, INLINE_BYTES, Verb};
use super::control::Claim;
use super::memory::Own;
use crate::{ErrorClass, Mode, Rank, Result, Status, Tag};

pub(super) struct Server {
    channels: Channels,
    own: Arc<Own>,
    /// The origins that have yet to hear that a command of theirs was refused.
    refused: HashSet<Rank>,
}

impl Server {
    pub fn new(channels: Channels, own: Arc<Own>) -> Server {
        Server {
            channels,
            own,
            refused: HashSet::new(),
        }
    }

    /// Ends on [`Verb::Stop`]. A lost rank does not stop the service of the others.
    pub async fn run(mut self) -> Result<Status> {
        let inbox = Buffer::scratch(2 * INLINE_BYTES, &Datatype::BYTE);
        let (runtime, context) = (
            self.channels.commands.runtime(),
            self.channels.commands.context(),
        );
        loop {
            match self.serve_next(&inbox).await {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => return Ok(Status::EMPTY),
                Err(error) if error.class() == ErrorClass::ProcFailed => {
                    runtime.acknowledge_failures(context, runtime.failed_peers());
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn serve_next(&mut self, inbox: &Buffer) -> Result<ControlFlow<()>> {
        let message = self.channels.commands.message(Rank::ANY, COMMAND).await?;
        let Status { source, bytes, .. } = message.status();
        let room = if bytes <= inbox.bytes() {
            inbox.slice(0, bytes)
        } else {
            Buffer::scratch(bytes, &Datatype::BYTE)
        };
        message.receive(&room).await?;
        let (command, inline) = Command::decode(&room)?;
        match command.verb {
            Verb::Stop => return Ok(ControlFlow::Break(())),
            Verb::Lock(claim) => self.grant(claim, source, command.tag),
            Verb::Unlock(kind) => {
                self.own.control.lock.release(kind);
                self.reply(&acknowledgement(), source, command.tag)?;
            }
            Verb::Flush => self.reply(&acknowledgement(), source, command.tag)?,
            _ => self.access(&command, inline, source).await?,
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Replies once the lock is the origin's, in a task of its own since the holder needs this one.
    fn grant(&self, claim: Claim, origin: Rank, tag: Tag) {
        let (replies, own) = (self.channels.replies.clone(), self.own.clone());
        let runtime = replies.runtime();
        drop(runtime.spawn_served(async move {
            let held = own.control.lock.acquire(claim, &replies).await;
            let reply = if held.is_ok() {
                acknowledgement()
            } else {
                Buffer::empty()
            };
            replies.isend(&reply, origin, tag, Mode::Standard)?.await
        }));
    }

    async fn access(&mut self, command: &Command, mut data: Buffer, origin: Rank) -> Result<()> {
        let place = self.own.buffer(&command.items);
        if command.data_follows() {
            if let (Verb::Put, Some(place)) = (command.verb, &place) {
                return self
                    .channels
                    .commands
                    .irecv(place, origin, command.tag)?
                    .await
                    .map(drop);
            }
            data = Buffer::scratch(command.data_bytes, &Datatype::BYTE);
            self.channels
                .commands
                .irecv(&data, origin, command.tag)?
                .await?;
        }
        let result = place.and_then(|place| self.perform(command.verb, &data, place, origin));
        if result.is_none() {
            self.refused.insert(origin);
        }
        if command.verb.has_reply() {
            self.reply(&result.unwrap_or_else(Buffer::empty), origin, command.tag)?;
        }
        Ok(())
    }

    /// What to reply with, or `None` if the command does not fit its place.
    fn perform(&self, verb: Verb, data: &Buffer, place: Buffer, origin: Rank) -> Option<Buffer> {
        let update = |update: Update<'_>| {
            let previous = verb
                .has_reply()
                .then(|| Buffer::scratch(place.bytes(), &Datatype::BYTE));
            let items = Place {
                rank: origin,
                displacement: 0,
                count: place.count(),
                datatype: place.datatype(),
            };
            let count = Access::Update {
                update,
                previous: None,
            }
            .check(items)
            .ok()?;
            update.apply(
                &self.own.control.gate,
                origin.index(),
                &place.slice(0, count),
                previous.as_ref(),
            );
            Some(previous.unwrap_or_else(Buffer::empty))
        };
        match verb {
            Verb::Accumulate(op) | Verb::GetAccumulate(op) => {
                update(Update::Combine { op, operand: data })
            }
            Verb::CompareAndSwap => {
                let half = data.count() / 2;
                update(Update::CompareAndSwap {
                    expected: &data.slice(0, half),
                    new: &data.slice(half, half),
                })
            }
            Verb::Put => {
                place.copy_from(data);
                Some(Buffer::empty())
            }
            _ => Some(place),
        }
    }

    fn reply(&mut self, data: &Buffer, origin: Rank, tag: Tag) -> Result<()> {
        let data = if self.refused.remove(&origin) {
            &Buffer::empty()
        } else {
            data
        };
        self.channels
            .replies
            .isend(data, origin, tag, Mode::Standard)
            .map(drop)
    }
}

fn acknowledgement() -> Buffer {
    Buffer::from_vec(vec![1])
}
