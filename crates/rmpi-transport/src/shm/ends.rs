//! The two ends of a ring, each with the socket that wakes the other.

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::hesitation::Hesitation;
use super::meeting;
use super::memory::{Mapped, RingMemory};
use super::ring::{INLINE_BYTES, LINE, Reader, Writer};
use super::stores::{STREAMABLE, Store, StoreChoice};
use crate::{Body, Head, Peer, Sink};

/// A frame goes in about so many pieces, so that the reader starts early, within bounds for their length.
const PIECES: usize = 8;
const PIECE_BYTES: (usize, usize) = (4 << 10, 16 << 10);

const LONGEST_PREFETCH: usize = 512;
/// Looks are a pause apart, so these are about 40 and 2 microseconds.
const LOOKS_FOR_THE_REST: u32 = 2048;
const LOOKS_FOR_NEXT: u32 = 96;
/// A longer message takes longer to begin: one more look for so many bytes, up to 20 microseconds.
const BYTES_PER_LOOK: usize = 32;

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
    pub stores: StoreChoice,
    /// Whether the last attempt to write found no room.
    pub blocked: bool,
}

impl Outlet {
    /// Writes as much of `body` as fits, beginning a frame if there is a `head`.
    /// `None` if not even the first piece fitted.
    #[inline(always)]
    pub fn write(&mut self, head: Option<Head>, body: Body<'_>) -> Option<usize> {
        let len = body.len();
        if len >= STREAMABLE {
            return self.write_pieces(head, body);
        }
        self.blocked = !self
            .writer
            .write(head.map(|head| (head, len)), body, Store::Cached);
        self.wake_reader();
        (!self.blocked).then_some(len)
    }

    /// Writes a frame if there is room for all of it.
    #[inline(always)]
    pub fn write_whole(&mut self, head: Head, body: &[u8]) -> bool {
        // Apart from the longer ones, this case compiles to a few stores.
        if body.len() > INLINE_BYTES {
            return self.write_longer(head, body);
        }
        let written = self
            .writer
            .write(Some((head, body.len())), Body::Bytes(body), Store::Cached);
        self.wake_reader();
        written
    }

    #[inline(never)]
    fn write_longer(&mut self, head: Head, body: &[u8]) -> bool {
        let len = body.len();
        let goes_whole = len < STREAMABLE
            || len <= self.writer.longest_piece()
                && self.writer.has_room_for(len, len.div_ceil(PIECE_BYTES.0));
        goes_whole && self.write(Some(head), Body::Bytes(body)).is_some()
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
            let mut write = |store| {
                self.writer
                    .write(frame.take(), body.part(done, piece), store)
            };
            let written = if piece < STREAMABLE {
                write(Store::Cached)
            } else {
                self.stores.write(piece, write)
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
    pub hesitation: Hesitation,
    /// How much data the next answer is likely to have ready at the first look.
    pub expected_len: usize,
    /// Whether a copy is posted on the ring's board.
    pub board_in_use: bool,
}

impl Inlet {
    /// As [`Transport::take_next`](crate::Transport::take_next).
    #[inline]
    pub fn take_next(&mut self, head: Head, into: &mut [u8], is_answer: bool) -> Option<usize> {
        if is_answer {
            self.hesitation.pause();
            self.reader.prefetch(self.expected_len);
        }
        let mut vain_looks = 0;
        let most_looks = || {
            LOOKS_FOR_NEXT
                + (into.len() / BYTES_PER_LOOK).min(LOOKS_FOR_THE_REST as usize / 2) as u32
        };
        while !self.reader.has_piece() && vain_looks < most_looks() {
            vain_looks += 1;
            std::hint::spin_loop();
        }
        if is_answer {
            self.hesitation.learn(vain_looks);
        }
        let mut looks = 0..LOOKS_FOR_THE_REST;
        let keep_waiting = || looks.next().inspect(|_| std::hint::spin_loop()).is_some();
        let (len, made_room) = self.reader.read_frame(head, into, keep_waiting)?;
        // Asking too early would take the lines from their writer.
        self.expected_len = if vain_looks == 0 && len > INLINE_BYTES {
            len.min(LONGEST_PREFETCH)
        } else {
            0
        };
        if made_room {
            self.wake_writer();
        }
        Some(len)
    }

    fn wake_writer(&self) {
        wake_if_sleeping(&self.reader.memory.header().writer_sleeps.0, &self.socket);
    }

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
                Some(true) => self.wake_writer(),
                Some(false) => {}
            }
            if sink.is_satisfied() {
                return;
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn the_shortcut_writes_all_of_a_frame_or_none_however_full_the_ring_is() {
        const CAPACITY: u32 = 32 << 10;
        let (memory, file) = Mapped::create(CAPACITY).unwrap();
        let mut reader = Reader::new(Mapped::open(file.as_fd(), CAPACITY).unwrap());
        let mut outlet = Outlet {
            peer: Peer(1),
            writer: Writer::new(memory),
            socket: UnixStream::pair().unwrap().0.into(),
            stores: StoreChoice::default(),
            blocked: false,
        };
        let bytes: Vec<u8> = (0..9000).map(|at| (at % 251) as u8).collect();
        let (mut into, mut unread) = (bytes.clone(), std::collections::VecDeque::new());
        let mut in_pieces = 0;
        for len in (0..4000).map(|turn| turn * 2741 % bytes.len()) {
            if outlet.write_whole(Head(1, 2), &bytes[..len]) {
                unread.push_back(len);
                in_pieces += usize::from(len > PIECE_BYTES.0);
            } else if let Some(sent) = unread.pop_front() {
                into.fill(0);
                let read = reader.read_frame(Head(1, 2), &mut into, || false);
                assert_eq!(read.map(|(len, _)| len), Some(sent));
                assert!(into[..sent] == bytes[..sent]);
            }
        }
        assert!(in_pieces > 100);
    }
}
