//! The two ends of a ring, each with the socket that wakes the other.

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::meeting;
use super::memory::{Mapped, RingMemory};
use super::ring::{Reader, Writer};
use crate::{Body, Head, Peer, Sink};

/// A frame's first piece is this short, so that the reader starts early. Each next one is as long as
/// all before it, up to a limit.
const FIRST_PIECE: usize = 4 << 10;
const LONGEST_PIECE: usize = 16 << 10;

/// No fence precedes this look, which would stall every send. A sleeper that it misses wakes by its
/// own first, short timeout.
#[inline]
fn wake_if_sleeping(flag: &AtomicBool, socket: &OwnedFd) {
    if flag.load(Relaxed) && flag.swap(false, Relaxed) {
        meeting::wake(socket);
    }
}

pub struct Outlet {
    pub peer: Peer,
    pub writer: Writer<Mapped>,
    pub socket: OwnedFd,
    /// Whether the last attempt to write found no room.
    pub blocked: bool,
}

impl Outlet {
    /// Writes as much of `body` as fits, beginning a frame if there is a `head`.
    /// `None` if not even the first piece fitted.
    #[inline]
    pub fn write(&mut self, head: Option<Head>, body: Body<'_>) -> Option<usize> {
        let len = body.len();
        if len > FIRST_PIECE {
            return self.write_pieces(head, body);
        }
        self.blocked = !self.writer.write(head.map(|head| (head, len)), body);
        self.wake_reader();
        (!self.blocked).then_some(len)
    }

    #[inline(never)]
    fn write_pieces(&mut self, head: Option<Head>, body: Body<'_>) -> Option<usize> {
        let longest = LONGEST_PIECE.min(self.writer.longest_piece());
        let (mut frame, mut done) = (head.map(|head| (head, body.len())), 0);
        while done < body.len() {
            let piece = if head.is_some() {
                done.clamp(FIRST_PIECE, longest)
            } else {
                longest
            };
            let piece = piece.min(body.len() - done);
            self.blocked = !self.writer.write(frame.take(), body.part(done, piece));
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
    /// Whether a copy is posted on the ring's board.
    pub board_in_use: bool,
}

impl Inlet {
    /// Delivers pieces until there are none, the sink is satisfied or a ringful has passed.
    #[inline(never)]
    pub fn deliver(&mut self, sink: &mut dyn Sink) {
        let from = self.peer;
        for _ in 0..Mapped::CELLS {
            let made_room = self.reader.read(|frame, bytes| match frame {
                Some((head, len)) => sink.frame(from, head, len, bytes),
                None => sink.more(from, bytes),
            });
            match made_room {
                None => return,
                Some(true) => {
                    wake_if_sleeping(&self.reader.memory.header().writer_sleeps.0, &self.socket)
                }
                Some(false) => {}
            }
            if sink.is_satisfied() {
                return;
            }
        }
    }
}
