//! The two ends of a ring, each with the socket that wakes the other.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::backoff::Backoff;
use super::blocks::{BLOCK_BYTES, Blocks};
use super::copies::Copy;
use super::memory::{Mapped, RingMemory};
use super::ring::{LINE, Reader, Writer};
use super::sockets;
use super::stores::{STREAMABLE, Store, StoreChoice};
use crate::{Body, Head, Peer, Sink};

/// A frame goes in about so many pieces, so that the reader starts early, within bounds for their length.
const PIECES: usize = 3;
const PIECE_BYTES: (usize, usize) = (8 << 10, BLOCK_BYTES);
/// A shorter piece gains more from the ring, where its reader can ask for it beside its cell.
const SHORTEST_IN_BLOCK: usize = 2 * LINE + 1;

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
    pub fn write(
        &mut self,
        head: Option<Head>,
        body: Body<'_>,
        blocks: Option<&mut Blocks>,
    ) -> Option<usize> {
        match body.len() {
            STREAMABLE.. => self.write_pieces(head, body, blocks),
            len => self.write_piece(head, body, blocks).then_some(len),
        }
    }

    #[inline(always)]
    pub fn write_piece(
        &mut self,
        head: Option<Head>,
        body: Body<'_>,
        blocks: Option<&mut Blocks>,
    ) -> bool {
        let frame = head.map(|head| (head, body.len()));
        let written = match blocks.filter(|it| body.len() >= SHORTEST_IN_BLOCK && it.holds_any()) {
            Some(blocks) => self.writer.write_block(frame, body, blocks),
            None => self.writer.write(frame, body, Store::Cached),
        };
        self.blocked = !written;
        self.wake_reader();
        written
    }

    #[inline(never)]
    fn write_pieces(
        &mut self,
        head: Option<Head>,
        body: Body<'_>,
        mut blocks: Option<&mut Blocks>,
    ) -> Option<usize> {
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
            let (writer, frame) = (&mut self.writer, frame.take());
            let written = match blocks.as_deref_mut().filter(|it| it.holds_any()) {
                Some(blocks) => writer.write_block(frame, part, blocks),
                None if piece < STREAMABLE => writer.write(frame, part, Store::Cached),
                None => (self.stores).write(piece, |store| writer.write(frame, part, store)),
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
    /// Whether a copy is posted on the ring's board.
    pub board_in_use: bool,
    /// The copies that wait for the board, oldest first.
    pub next_copies: VecDeque<Copy>,
}

impl Inlet {
    /// Spins until a piece is there, or for a microsecond or two.
    #[inline(always)]
    pub fn await_piece(&mut self, is_answer: bool) {
        (self.backoff).spin(is_answer, || self.reader.has_piece().then_some(()));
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
