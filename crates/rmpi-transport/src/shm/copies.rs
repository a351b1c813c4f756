//! Transfers in progress. Each poll copies one chunk, so that a huge one holds nothing else up.
#![allow(unsafe_code)]

use super::SharedMemory;
use super::assist::MOST_CHUNKS;
use super::direct::Location;
use crate::{Direction, Peer, Region, Sink, Transfer, TransportError};

/// A longer chunk saves system calls; a shorter one shares the work more evenly.
const LONGEST_CHUNK: usize = 1 << 20;
const PAGE: usize = 4096;

/// An even number of equal chunks, so that two processes finish together.
fn chunk_len(len: usize) -> usize {
    let chunks = len
        .div_ceil(LONGEST_CHUNK)
        .next_multiple_of(2)
        .min(MOST_CHUNKS - 1);
    len.div_ceil(chunks).next_multiple_of(PAGE)
}

pub struct Copy {
    peer: Peer,
    transfer: Transfer,
    theirs: Location,
    /// The inlet on whose board the copy is posted. Without one, we copy each chunk in turn.
    board: Option<usize>,
    next_chunk: usize,
    failure: Option<std::io::Error>,
}

impl Copy {
    fn chunks(&self) -> usize {
        self.transfer
            .local
            .len()
            .div_ceil(chunk_len(self.transfer.local.len()))
    }
}

impl SharedMemory {
    pub(super) fn begin_copy(
        &mut self,
        peer: Peer,
        transfer: Transfer,
    ) -> Result<(), TransportError> {
        let (theirs, reader) = Location::from_key(transfer.key);
        let (theirs, is_message) = (theirs.advanced(transfer.offset as usize), reader.is_some());
        let neighbour = self.neighbour(peer);
        if !neighbour
            .access
            .as_ref()
            .is_some_and(|access| access.may_reach(&theirs))
        {
            return Err(TransportError(format!(
                "the kernel does not let us reach the memory of {peer}"
            )));
        }
        let board = neighbour
            .inlet
            .filter(|&inlet| is_message && !self.inlets[inlet].board_in_use);
        let copy = Copy {
            peer,
            transfer,
            theirs,
            board,
            next_chunk: 0,
            failure: None,
        };
        if let Some(inlet) = board {
            let [a, b, c] = Location::of(transfer.local, self.arena).words();
            let job = [a, b, c, theirs.words()[0], transfer.local.len() as u64];
            self.inlets[inlet]
                .reader
                .memory
                .header()
                .board
                .post(job, copy.chunks());
            self.inlets[inlet].board_in_use = true;
        }
        self.copies.push_back(copy);
        Ok(())
    }

    /// Takes one step of the oldest copy that can take one, and says whether there was any.
    pub(super) fn advance_copies(&mut self, sink: &mut dyn Sink) -> bool {
        for _ in 0..self.copies.len() {
            let Some(mut copy) = self.copies.pop_front() else {
                break;
            };
            let chunk = match copy.board {
                Some(inlet) => self.inlets[inlet]
                    .reader
                    .memory
                    .header()
                    .board
                    .claim_front(),
                None => Some(copy.next_chunk).filter(|&chunk| chunk < copy.chunks()),
            };
            if let Some(chunk) = chunk {
                self.copy_chunk(&mut copy, chunk);
            }
            if self.has_ended(&mut copy) {
                let peer = copy.peer;
                let failure = copy
                    .failure
                    .map(|error| TransportError(format!("cannot copy with {peer}: {error}")));
                sink.transferred(copy.transfer.token, failure.map_or(Ok(()), Err));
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
        let Transfer {
            direction, local, ..
        } = copy.transfer;
        copy.next_chunk = chunk + 1;
        let Some(access) = self
            .neighbour(copy.peer)
            .access
            .as_mut()
            .filter(|_| copy.failure.is_none())
        else {
            return;
        };
        let (offset, len) = chunk_range(local.len(), chunk);
        copy.failure = access
            .copy(direction, local, copy.theirs, offset, len)
            .err();
        self.counts.copied_bytes += len as u64;
    }

    fn has_ended(&mut self, copy: &mut Copy) -> bool {
        let Some(inlet) = copy.board else {
            return copy.next_chunk == copy.chunks();
        };
        let is_gone = self.neighbour(copy.peer).is_gone;
        let board = &self.inlets[inlet].reader.memory.header().board;
        if board.has_work() {
            return false;
        }
        let Some(all_copied) = board.verdict(copy.chunks()).or(is_gone.then_some(false)) else {
            return false;
        };
        self.inlets[inlet].board_in_use = false;
        // What the sender could not copy is left to us.
        copy.board = None;
        all_copied
    }

    /// Whether some copy can go on without waiting for its sender.
    pub(super) fn can_copy(&self) -> bool {
        self.copies.iter().any(|copy| {
            let board = copy
                .board
                .map(|inlet| &self.inlets[inlet].reader.memory.header().board);
            board.is_none_or(|board| board.has_work() || board.verdict(copy.chunks()).is_some())
        })
    }

    /// Copies a chunk of one of our own messages for its receiver, if one is to be had.
    pub(super) fn assist(&mut self) -> bool {
        for at in 0..self.readers_of_messages.len() {
            let neighbour = &mut self.neighbours[self.readers_of_messages[at]];
            let (Some(outlet), Some(access)) = (neighbour.outlet, &mut neighbour.access) else {
                continue;
            };
            let outlet = &self.outlets[outlet];
            let board = &outlet.writer.memory.header().board;
            if neighbour.refuses_help || !board.has_work() {
                continue;
            }
            let Some(([a, b, c, address, total], chunk)) = board.claim_back() else {
                continue;
            };
            // SAFETY: the receiver names a message that we exposed to it, and which stays exposed until
            // it says that it has all of it. It is a process of our own user, and trusted as we are.
            let ours = unsafe {
                Region::new(
                    std::ptr::with_exposed_provenance_mut(address as usize),
                    total as usize,
                )
            };
            let (offset, len) = chunk_range(ours.len(), chunk);
            let copied = access
                .copy(
                    Direction::Put,
                    ours,
                    Location::from_words([a, b, c]),
                    offset,
                    len,
                )
                .is_ok();
            neighbour.refuses_help = !copied;
            board.report(copied);
            outlet.wake_reader();
            self.counts.copied_bytes += len as u64;
            return true;
        }
        false
    }
}

fn chunk_range(total: usize, chunk: usize) -> (usize, usize) {
    let len = chunk_len(total);
    (chunk * len, len.min(total - chunk * len))
}
