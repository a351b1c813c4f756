//! Transfers in progress. Each poll copies one chunk, so that a huge one holds nothing else up.
//!
//! A large message can always be copied by its receiver alone, so it arrives while its sender
//! computes. A sender that is waiting anyway does better, by copying chunks itself. Where the kernel
//! copies slowly, it takes the message back instead, unless little is left, and sends it through the
//! ring. The messages of one sender take their turns on its board.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use super::SharedMemory;
use super::assist::{Board, MOST_CHUNKS};
use super::direct::{Access, Key};
use crate::remote_memory::note_foreign_write;
use crate::{Direction, Peer, Region, Sink, Transfer, TransportError};

/// A longer chunk saves system calls; a shorter one shares the work more evenly, and less is wasted if
/// the sender takes the message back.
const LONGEST_CHUNK: usize = 256 << 10;
const PAGE: usize = 4096;
/// A receiver gives the sender a nanosecond for so many bytes to take a message back, up to a limit.
const BYTES_PER_NANOSECOND_OF_GRACE: usize = 32;
const LONGEST_GRACE: Duration = Duration::from_micros(50);
/// A sender that puts this much into its ring is busy with an earlier message.
const BUSY_BYTES: u32 = 16 << 10;

/// An even number of equal chunks, so that two processes finish together.
fn chunk_len(total: usize) -> usize {
    let chunks = total.div_ceil(LONGEST_CHUNK).next_multiple_of(2);
    (total.div_ceil(chunks.min(MOST_CHUNKS - 1))).next_multiple_of(PAGE)
}

fn chunk_range(total: usize, chunk: usize) -> (usize, usize) {
    let len = chunk_len(total);
    (chunk * len, len.min(total - chunk * len))
}

/// The time that a sender has to take its message back before the receiver starts on it.
#[derive(Clone, Copy)]
struct Grace {
    end: Instant,
    /// The count of the sender's ring when it began.
    data_read: u32,
}

impl Grace {
    fn new(len: usize, data_read: u32) -> Self {
        let length = Duration::from_nanos((len / BYTES_PER_NANOSECOND_OF_GRACE) as u64);
        let end = Instant::now() + length.min(LONGEST_GRACE);
        Self { end, data_read }
    }

    /// A busy sender gets its time anew.
    fn remaining(self, len: usize, data_read: u32) -> Option<Self> {
        match data_read.wrapping_sub(self.data_read) {
            BUSY_BYTES.. => Some(Self::new(len, data_read)),
            _ => (Instant::now() < self.end).then_some(self),
        }
    }
}

pub struct Copy {
    peer: Peer,
    transfer: Transfer,
    theirs: usize,
    chunks: usize,
    /// The inlet on whose board the copy is posted. Without one, we copy each chunk in turn.
    board: Option<usize>,
    grace: Option<Grace>,
    next_chunk: usize,
    failure: Option<TransportError>,
}

impl SharedMemory {
    /// Lets `reader` copy a message, and starts looking for its call for help.
    pub(super) fn expose_message(&mut self, reader: Peer) {
        let neighbour = self.neighbours[reader].get_or_insert_default();
        neighbour.exposed_messages += 1;
        if neighbour.exposed_messages == 1 {
            self.readers_of_messages.push(reader);
        }
    }

    pub(super) fn withdraw_message(&mut self, reader: Peer) {
        self.neighbour(reader).exposed_messages -= 1;
        if self.neighbour(reader).exposed_messages == 0 {
            self.readers_of_messages.retain(|&other| other != reader);
        }
    }

    /// An inlet has got another index.
    pub(super) fn move_boards(&mut self, from: usize, to: usize) {
        for copy in self.copies.iter_mut().filter(|it| it.board == Some(from)) {
            copy.board = Some(to);
        }
    }

    fn board(&self, inlet: usize) -> &Board {
        &self.inlets[inlet].reader.memory.header().board
    }

    pub(super) fn begin_copy(
        &mut self,
        peer: Peer,
        transfer: Transfer,
    ) -> Result<(), TransportError> {
        let (key, len) = (Key::from(transfer.key), transfer.local.len());
        let theirs = key.address + transfer.offset as usize;
        let neighbour = self.neighbour(peer);
        if !neighbour.access.as_ref().is_some_and(Access::may_reach) {
            let why = format!("the kernel does not let us reach the memory of {peer}");
            return Err(TransportError(why));
        }
        // In an exchange the sender has a copy of its own to make. Its help would only leave the bytes
        // in the wrong cache, and the ring would double the work.
        let is_exchange = neighbour.exposed_messages > 0 && rmpi_copy::kernel_copies_as_fast();
        let inlet = (neighbour.inlet).filter(|_| key.reader.is_some() && !is_exchange);
        let copy = Copy {
            peer,
            transfer,
            theirs,
            chunks: len.div_ceil(chunk_len(len)),
            board: None,
            grace: None,
            next_chunk: 0,
            failure: None,
        };
        match inlet {
            Some(inlet) if self.inlets[inlet].board_in_use => {
                self.inlets[inlet].next_copies.push_back(copy);
            }
            Some(inlet) => self.post(inlet, copy, true),
            None => self.copies.push_back(copy),
        }
        Ok(())
    }

    fn post(&mut self, inlet: usize, mut copy: Copy, sender_may_be_waiting: bool) {
        let (local, key) = (copy.transfer.local, Key::from(copy.transfer.key));
        let job = [
            local.base().addr(),
            copy.theirs,
            local.len(),
            key.ring_is_faster.into(),
        ];
        self.board(inlet)
            .post(job.map(|word| word as u64), copy.chunks);
        self.inlets[inlet].board_in_use = true;
        copy.board = Some(inlet);
        copy.grace = (key.ring_is_faster && sender_may_be_waiting)
            .then(|| Grace::new(local.len(), self.inlets[inlet].reader.data_read()));
        self.copies.push_back(copy);
    }

    /// Takes one step of the oldest copy that can take one, and says whether there was any.
    pub(super) fn advance_copies(&mut self, sink: &mut dyn Sink) -> bool {
        for _ in 0..self.copies.len() {
            let Some(mut copy) = self.copies.pop_front() else {
                break;
            };
            if let (Some(grace), Some(inlet)) = (copy.grace, copy.board) {
                let data_read = self.inlets[inlet].reader.data_read();
                copy.grace = grace.remaining(copy.transfer.local.len(), data_read);
            }
            let chunk = match copy.board {
                Some(_) if copy.grace.is_some() => None,
                Some(inlet) => self.board(inlet).claim_front(),
                None => Some(copy.next_chunk),
            };
            if let Some(chunk) = chunk {
                self.copy_chunk(&mut copy, chunk);
            }
            if self.has_ended(&mut copy) {
                sink.transferred(copy.transfer.token, copy.failure.map_or(Ok(()), Err));
                return true;
            }
            if chunk.is_some() {
                self.copies.push_front(copy);
                return true;
            }
            self.copies.push_back(copy);
        }
        false
    }

    fn copy_chunk(&mut self, copy: &mut Copy, chunk: usize) {
        let (peer, direction, local) = (copy.peer, copy.transfer.direction, copy.transfer.local);
        copy.next_chunk = chunk + 1;
        let access = self.neighbour(peer).access.as_mut();
        let Some(access) = access.filter(|_| copy.failure.is_none()) else {
            return;
        };
        let (offset, len) = chunk_range(local.len(), chunk);
        let copied = access.copy(direction, local, copy.theirs, offset, len);
        let explain = |error| TransportError(format!("cannot copy with {peer}: {error}"));
        copy.failure = copied.err().map(explain);
        self.copied_bytes += len as u64;
    }

    fn has_ended(&mut self, copy: &mut Copy) -> bool {
        let Some(inlet) = copy.board else {
            return copy.next_chunk == copy.chunks;
        };
        let is_gone = self.neighbour(copy.peer).is_gone;
        let board = self.board(inlet);
        if board.has_work() {
            return false;
        }
        let was_helped = board.was_helped(copy.chunks);
        match board.verdict(copy.chunks) {
            None if !is_gone => return false,
            Some(true) => {}
            // The engine then asks for the message in frames.
            _ => copy.failure = Some(TransportError(String::new())),
        }
        if was_helped {
            note_foreign_write();
        }
        self.inlets[inlet].board_in_use = false;
        if let Some(next) = self.inlets[inlet].next_copies.pop_front() {
            self.post(inlet, next, copy.next_chunk < copy.chunks);
        }
        true
    }

    /// Whether some copy can go on without waiting for its sender.
    pub(super) fn can_copy(&self) -> bool {
        self.copies.iter().any(|copy| {
            let board = copy.board.map(|inlet| self.board(inlet));
            board.is_none_or(|board| board.has_work() || board.verdict(copy.chunks).is_some())
        })
    }

    /// Helps a receiver of one of our own messages, if one is asking.
    pub(super) fn assist(&mut self) -> bool {
        for &reader in &self.readers_of_messages {
            let neighbour = self.neighbours[reader].get_or_insert_default();
            let (Some(outlet), Some(access)) = (&self.outlets[reader], &mut neighbour.access)
            else {
                continue;
            };
            let board = &outlet.writer.memory.header().board;
            let Some(vacancy) = board.vacancy() else {
                continue;
            };
            let [theirs, address, total, ring_is_faster] = vacancy.job.map(|word| word as usize);
            if ring_is_faster != 0 && vacancy.is_worth_taking_back() {
                board.take_back(&vacancy);
            } else if !access.may_reach() {
                continue;
            } else if let Some(chunk) = board.claim_back(&vacancy) {
                let base = std::ptr::with_exposed_provenance_mut(address);
                // SAFETY: the receiver names a message that we exposed to it, and which stays exposed
                // until it has all of it. It is a process of our own user, and trusted as we are.
                let ours = unsafe { Region::new(base, total) };
                let (offset, len) = chunk_range(ours.len(), chunk);
                let copied = access.copy(Direction::Put, ours, theirs, offset, len);
                board.report(copied.is_ok());
                self.copied_bytes += len as u64;
            }
            outlet.wake_reader();
            return true;
        }
        false
    }
}
