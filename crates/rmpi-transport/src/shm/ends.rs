//! The two ends of a ring, each with the socket that wakes the other.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::backoff::Backoff;
use super::copies::Copy;
use super::memory::{Mapped, RingMemory};
use super::ring::{INLINE_BYTES, LINE, Reader, Writer};
use super::sockets;
use super::stores::{STREAMABLE, Store, StoreChoice};
use crate::{Body, Head, Peer, Sink};

/// A frame goes in about so many pieces, so that the reader starts early, within bounds for their length.
const PIECES: usize = 3;
const PIECE_BYTES: (usize, usize) = (8 << 10, 32 << 10);

const LONGEST_PREFETCH: usize = 512;
/// Looks are a pause apart, so this is about 2 microseconds.
const MOST_LOOKS: u32 = 96;

/// No fence precedes this look, which would stall every send. A sleeper that it misses wakes by its
/// own first, short timeout.
#[inline]
fn wake_if_sleeping(flag: &AtomicBool, socket: &OwnedFd) {
    if flag.load(Relaxed) {
        wake(flag, socket);
    }
}

#[cold]
fn wake(flag: &AtomicBool, socket: &OwnedFd) {
    if flag.swap(false, Relaxed) {
        sockets::wake(socket);
    }
}

pub struct Outlet {
    pub writer: Writer<Mapped>,
    pub socket: OwnedFd,
    pub stores: StoreChoice,
    /// Whether the last attempt to write found no room.
    pub blocked: bool,
}

impl Outlet {
    /// Writes as much of `body` as fits, beginning a frame if there is a `head`.
    /// `None` if not even the first piece fitted.
    pub fn write(&mut self, head: Option<Head>, body: Body<'_>) -> Option<usize> {
        match body.len() {
            STREAMABLE.. => self.write_pieces(head, body),
            len => self.write_piece(head, body).then_some(len),
        }
    }

    #[inline(always)]
    pub fn write_piece(&mut self, head: Option<Head>, body: Body<'_>) -> bool {
        let frame = head.map(|head| (head, body.len()));
        let written = self.writer.write(frame, body, Store::Cached);
        self.blocked = !written;
        self.wake_reader();
        written
    }

    #[inline(never)]
    fn write_pieces(&mut self, head: Option<Head>, body: Body<'_>) -> Option<usize> {
        let longest = (body.len() / PIECES).clamp(PIECE_BYTES.0, PIECE_BYTES.1);
        let longest = longest
            .next_multiple_of(PIECE_BYTES.0)
            .min(self.writer.longest_piece());
        let pieces = body.len().div_ceil(longest);
        let longest = body.len().div_ceil(pieces).next_multiple_of(LINE);
        let (mut frame, mut done) = (head.map(|head| (head, body.len())), 0);
        while done < body.len() {
            // Equal pieces let a trial compare like with like.
            let piece = longest.min(body.len() - done);
            let part = body.part(done, piece);
            let mut write = |store| self.writer.write(frame.take(), part, store);
            let written = match piece {
                ..STREAMABLE => write(Store::Cached),
                _ => self.stores.write(piece, write),
            };
            self.blocked = !written;
            self.wake_reader();
            if self.blocked {
                break;
            }
            done += piece;
        }
        (done > 0).then_some(done)
    }

    #[inline]
    pub fn wake_reader(&self) {
        wake_if_sleeping(&self.writer.memory.header().reader_sleeps.0, &self.socket);
    }
}

pub struct Inlet {
    pub peer: Peer,
    pub reader: Reader<Mapped>,
    pub socket: OwnedFd,
    pub backoff: Backoff,
    /// How much data the next answer is likely to have ready at the first look.
    pub expected_len: usize,
    /// Whether a copy is posted on the ring's board.
    pub board_in_use: bool,
    /// The copies that wait for the board, oldest first.
    pub next_copies: VecDeque<Copy>,
}

impl Inlet {
    /// Spins until a piece is there, or for a microsecond or two.
    #[inline(always)]
    pub fn await_piece(&mut self, is_answer: bool) {
        if is_answer {
            self.backoff.pause();
            if (INLINE_BYTES + 1..STREAMABLE).contains(&self.expected_len) {
                self.reader
                    .prefetch(self.expected_len.min(LONGEST_PREFETCH));
            }
        }
        match self.reader.next_len() {
            Some(len) if is_answer => {
                self.backoff.learn(0);
                self.expected_len = len;
            }
            Some(_) => {}
            None => self.keep_looking(is_answer),
        }
    }

    #[inline(never)]
    fn keep_looking(&mut self, is_answer: bool) {
        let has_come = |_: &u32| {
            std::hint::spin_loop();
            self.reader.has_piece()
        };
        let vain_looks = (1..MOST_LOOKS).find(has_come).unwrap_or(MOST_LOOKS);
        if is_answer {
            self.backoff.learn(vain_looks);
        }
        // Asking too early would take the lines from their writer.
        self.expected_len = 0;
    }

    fn wake_writer(&self) {
        wake_if_sleeping(&self.reader.memory.header().writer_sleeps.0, &self.socket);
    }

    /// Delivers pieces until there are none, the sink is satisfied or a ringful has passed, and says
    /// whether there were any.
    #[inline(always)]
    pub fn deliver(&mut self, sink: &mut dyn Sink) -> bool {
        let delivered = self.deliver_one(sink);
        if delivered && !sink.is_satisfied() {
            self.deliver_all(sink);
        }
        delivered
    }

    /// As [`Inlet::deliver`], and out of line.
    #[inline(never)]
    pub fn deliver_all(&mut self, sink: &mut dyn Sink) {
        for _ in 0..Mapped::CELLS {
            if !self.deliver_one(sink) || sink.is_satisfied() {
                return;
            }
        }
    }

    #[inline(always)]
    fn deliver_one(&mut self, sink: &mut dyn Sink) -> bool {
        let from = self.peer;
        let made_room = self.reader.read(
            #[inline(always)]
            |frame, bytes| match frame {
                Some((head, len)) => sink.frame(from, head, len, bytes),
                None => sink.more(from, bytes),
            },
        );
        if made_room == Some(true) {
            self.wake_writer();
        }
        made_room.is_some()
    }
}
