//! The table of operations in progress, and how one ends.

use std::mem;
use std::ops::{Index, IndexMut};
use std::task::Waker;

use rmpi_datatype::Buffer;
use rmpi_transport::{Peer, RemoteKey};

use super::Protocol;
use super::links::LinkId;
use super::matching::Key;
use crate::{Error, Members, Mode, Result, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperationId(pub u32);

/// An operation that has just been asked for.
pub enum Started {
    Ended(Result<Status>),
    Running(OperationId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A send in its peer's outbox, of which nothing has left.
    Queued(Mode),
    /// A send whose offer awaits an answer.
    Offered,
    /// An offered send that has been asked back.
    Retracting,
    /// A send whose payload is leaving.
    Sending,
    /// A receive that no message has matched.
    Posted,
    /// A receive whose payload is arriving in frames.
    Receiving,
    /// A receive that copies its payload out of the sender's memory.
    Fetching,
    /// A put or get on a window.
    Transferring,
    /// A probe that awaits a message.
    Watching,
    /// Work that a completer ends.
    Manual,
    Done,
    Free,
}

/// What few operations need, kept apart so that the common ones stay small.
#[derive(Default)]
pub struct Rare {
    pub exposed: Option<(LinkId, RemoteKey)>,
    /// Who can match a receive from any source.
    pub any_of: Option<Members>,
    /// Why a send was asked back, unless it was cancelled.
    pub retracted_for: Option<Error>,
    waker: Option<Waker>,
    /// Whether the waker's executor leaves the engine to the service thread.
    foreign: bool,
}

pub struct Operation {
    pub stage: Stage,
    pub buffer: Buffer,
    /// A receive's pattern until it has matched, and then its message's key.
    pub key: Key,
    pub peer: Peer,
    /// The other side's name for a rendezvous. In a free row, the next free one.
    pub partner: OperationId,
    /// A queued send's number in its outbox.
    pub(super) ticket: u32,
    /// The size of the message, which may exceed a receive's buffer.
    pub size: usize,
    /// How much of the message travels, and how much of that has.
    pub wanted: usize,
    pub moved: usize,
    /// Whether the service thread is to keep it moving while the program computes.
    pub served: bool,
    pub detached: bool,
    /// Whether a send that could be eager is better offered, if its memory can be exposed.
    pub(super) prefers_fetch: bool,
    pub outcome: Result<Status>,
    pub rare: Option<Box<Rare>>,
}

impl Operation {
    fn free(next: u32) -> Self {
        Self {
            stage: Stage::Free,
            buffer: Buffer::empty(),
            key: Key::NONE,
            peer: Peer(0),
            partner: OperationId(next),
            ticket: 0,
            size: 0,
            wanted: 0,
            moved: 0,
            served: false,
            detached: false,
            prefers_fetch: false,
            outcome: Ok(Status::EMPTY),
            rare: None,
        }
    }

    #[inline(always)]
    pub(super) fn end(&mut self, outcome: Result<Status>) {
        self.stage = Stage::Done;
        // Until now it has held no error.
        mem::forget(mem::replace(&mut self.outcome, outcome));
    }

    #[inline(always)]
    pub(super) fn needs_tidying(&self) -> bool {
        self.served || self.detached || self.rare.is_some()
    }

    pub(super) fn any_of(&self) -> Option<&Members> {
        self.rare.as_ref()?.any_of.as_ref()
    }

    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }
}

#[derive(Default)]
pub struct Operations {
    table: Vec<Operation>,
    /// The first free row. The list ends just past the table.
    free: u32,
    /// How many running operations are served, and how many waits leave the engine to the service thread.
    pub served: usize,
    pub awaited: usize,
}

impl Operations {
    #[inline(always)]
    pub fn insert(&mut self, stage: Stage, buffer: &Buffer, key: Key, peer: Peer) -> OperationId {
        if self.free as usize == self.table.len() {
            self.grow();
        }
        let inserted = self.insert_with_room(stage, buffer, key, peer, |_| {});
        inserted.expect("the table has grown")
    }

    /// Declines if the table is full. `note` is told the operation's name first.
    #[inline(always)]
    pub fn insert_with_room(
        &mut self,
        stage: Stage,
        buffer: &Buffer,
        key: Key,
        peer: Peer,
        note: impl FnOnce(OperationId),
    ) -> Option<OperationId> {
        let (id, row) = (
            OperationId(self.free),
            self.table.get_mut(self.free as usize)?,
        );
        note(id);
        self.free = row.partner.0;
        // Field by field, the row is written straight from registers. A free row's buffer holds nothing.
        mem::forget(mem::replace(&mut row.buffer, buffer.clone()));
        (row.stage, row.key, row.peer) = (stage, key, peer);
        (row.size, row.wanted, row.moved) = (buffer.bytes(), buffer.bytes(), 0);
        (row.served, row.detached) = (false, false);
        Some(id)
    }

    /// The name of the next to be inserted.
    pub(super) fn next(&self) -> OperationId {
        OperationId(self.free)
    }

    #[cold]
    fn grow(&mut self) {
        self.table.push(Operation::free(self.free + 1));
    }

    /// Has the service thread keep a running operation moving.
    #[inline]
    pub fn serve(&mut self, id: OperationId) {
        self[id].served = true;
        self.served += 1;
    }

    /// Gives back the table's memory, if no request refers to it.
    pub fn free_memory(&mut self) {
        if self.table.iter().all(|it| it.stage == Stage::Free) {
            *self = Self::default();
        }
    }

    pub fn manual(&mut self) -> OperationId {
        self.insert(Stage::Manual, &Buffer::empty(), Key::NONE, Peer(0))
    }

    /// The stage of the operation that a frame names, if it is one with that peer.
    pub fn stage_with(&self, peer: Peer, id: OperationId) -> Option<Stage> {
        let operation = self.table.get(id.0 as usize)?;
        (operation.peer == peer).then_some(operation.stage)
    }

    /// Every operation that has not ended.
    pub fn running(&self) -> impl Iterator<Item = (OperationId, &Operation)> {
        let rows = (0..).map(OperationId).zip(&self.table);
        rows.filter(|(_, it)| !matches!(it.stage, Stage::Done | Stage::Free))
    }

    /// A list of some of those, for the caller to end.
    pub fn select(&self, wanted: impl Fn(&Operation) -> bool) -> Vec<(OperationId, Stage)> {
        let chosen = self.running().filter(|(_, it)| wanted(it));
        chosen.map(|(id, it)| (id, it.stage)).collect()
    }

    #[inline]
    pub fn is_done(&self, id: OperationId) -> bool {
        matches!(self[id].stage, Stage::Done)
    }

    pub fn outcome(&self, id: OperationId) -> Option<Result<Status>> {
        self.is_done(id).then(|| self[id].outcome.clone())
    }

    /// Frees an operation that has succeeded, if that takes no more than listing its row as free.
    #[inline(always)]
    pub fn take_plain(&mut self, id: OperationId) -> Option<Status> {
        let operation = &mut self.table[id.0 as usize];
        // Field by field, since copying the padding too would go through memory.
        let (
            Stage::Done,
            &Ok(Status {
                source,
                tag,
                bytes,
                cancelled,
            }),
            true,
        ) = (
            operation.stage,
            &operation.outcome,
            operation.buffer.is_plain(),
        )
        else {
            return None;
        };
        (operation.stage, operation.partner.0) = (Stage::Free, self.free);
        self.free = id.0;
        Some(Status {
            source,
            tag,
            bytes,
            cancelled,
        })
    }

    #[inline]
    fn release(&mut self, id: OperationId) -> Result<Status> {
        (self[id].stage, self[id].partner.0) = (Stage::Free, self.free);
        self.free = id.0;
        mem::replace(&mut self[id].outcome, Ok(Status::EMPTY))
    }
}

impl Index<OperationId> for Operations {
    type Output = Operation;

    #[inline]
    fn index(&self, id: OperationId) -> &Operation {
        &self.table[id.0 as usize]
    }
}

impl IndexMut<OperationId> for Operations {
    #[inline]
    fn index_mut(&mut self, id: OperationId) -> &mut Operation {
        &mut self.table[id.0 as usize]
    }
}

impl Protocol {
    /// The operation, or one that only holds the outcome.
    #[inline(always)]
    pub fn operation_of(&mut self, started: Started) -> OperationId {
        match started {
            Started::Running(id) => id,
            Started::Ended(outcome) => {
                let id = self.operations.manual();
                (self.operations[id].stage, self.operations[id].outcome) = (Stage::Done, outcome);
                id
            }
        }
    }

    /// Ends an operation. Nothing may touch its buffer any more.
    #[inline(always)]
    pub fn finish(&mut self, id: OperationId, outcome: Result<Status>) {
        let operation = &mut self.operations[id];
        operation.end(outcome);
        if operation.needs_tidying() {
            self.tidy_up(id);
        }
        self.signals.notify();
    }

    #[inline(never)]
    fn tidy_up(&mut self, id: OperationId) {
        self.forget_waker(id, true);
        self.operations[id].rare = None;
        self.operations.served -= usize::from(self.operations[id].served);
        if self.operations[id].detached {
            drop(self.take(id));
        }
    }

    /// Frees an operation that has ended, and gives its outcome.
    #[inline(always)]
    pub fn take(&mut self, id: OperationId) -> Option<Result<Status>> {
        if !self.operations.is_done(id) {
            return None;
        }
        self.observe(id, |observer, it| observer.freed(id, it));
        if !self.operations[id].buffer.is_plain() {
            self.release_buffer(id);
        }
        Some(self.operations.release(id))
    }

    #[inline(never)]
    fn release_buffer(&mut self, id: OperationId) {
        let buffer = mem::replace(&mut self.operations[id].buffer, Buffer::empty());
        if buffer.is_kept_alive() {
            self.signals.drop_later(buffer);
        }
    }

    /// Nobody will ask for the operation's outcome.
    pub fn detach(&mut self, id: OperationId) {
        self.forget_waker(id, false);
        self.operations[id].detached = true;
        match self.operations[id].stage {
            Stage::Done => drop(self.take(id)),
            Stage::Watching => self.stop_watching(id, Ok(Status::CANCELLED)),
            _ => {}
        }
    }

    /// Has `waker` woken when the operation ends. Returns a waker that is not needed, for the caller
    /// to drop outside the lock.
    pub fn set_waker(&mut self, id: OperationId, waker: Waker, foreign: bool) -> Option<Waker> {
        if self.operations.is_done(id) {
            return Some(waker);
        }
        let rare = self.operations[id].rare();
        let previous = rare.waker.replace(waker);
        let was_foreign = mem::replace(&mut rare.foreign, foreign);
        self.operations.awaited =
            self.operations.awaited + usize::from(foreign) - usize::from(was_foreign);
        if foreign {
            self.signals.require_service();
        }
        // The service thread may be asleep beside a task that it has only now become free to run.
        if foreign && !was_foreign && self.operations[id].stage == Stage::Manual {
            self.signals.notify();
        }
        previous
    }

    fn forget_waker(&mut self, id: OperationId, wake: bool) {
        let Some(rare) = &mut self.operations[id].rare else {
            return;
        };
        let (waker, foreign) = (rare.waker.take(), mem::take(&mut rare.foreign));
        self.operations.awaited -= usize::from(foreign);
        match waker {
            Some(waker) if wake => self.signals.wake_later(waker),
            Some(waker) => self.signals.drop_later(waker),
            None => {}
        }
    }
}
