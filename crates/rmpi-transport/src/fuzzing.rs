//! The ways in for `rmpi-fuzz`: each feeds arbitrary bytes to what reads a socket, a ring or a card.

use bytemuck::Pod;

use crate::auth::Identity;
use crate::session::{Credentials, Start, Stream, after};
pub use crate::shm::fuzzing::shm_ring;
use crate::sockets::Addresses;
use crate::tcp::framing::Deframer;
use crate::verbs::connect;
use crate::verbs::packet::{self, Header};
pub use crate::verbs::slot::verbs_ring;
use crate::{Head, Peer, Sink, Token, TransportError};

const STRANGER: Peer = Peer(1);

/// A TCP stream gets equally far however it is cut.
pub fn tcp_stream(bytes: &[u8]) {
    let read = |step: usize| {
        let (mut deframer, mut seen) = (Deframer::default(), Seen::default());
        let (mut pieces, mut inbox) = (bytes.chunks(step), Stream::at_start().inbox);
        let outcome =
            pieces.try_for_each(|piece| deframer.feed(STRANGER, piece, &mut inbox, &mut seen));
        assert_eq!(inbox.next(), (seen.frames.len() + seen.bodies.len()) as u64);
        (outcome, inbox.next(), deframer.owed())
    };
    let whole = read(usize::MAX);
    for step in [1, 7, 23] {
        assert_eq!(read(step), whole);
    }
}

/// The bytes choose verbs packets out of one stream of frames, which may overlap, repeat and come in
/// any order. The engine gets the stream up to the first gap, and each position once.
pub fn verbs_packets(bytes: &[u8]) {
    const FRAME_POSITIONS: u64 = 16;
    let head_at = |position| (Head(position, 0), FRAME_POSITIONS as usize - 1);
    let (mut inbox, mut seen, mut is_sent) =
        (Stream::at_start().inbox, Seen::default(), [false; 256]);
    for &[position, len] in bytes.as_chunks().0 {
        let position = u64::from(position);
        let start: Start = position
            .is_multiple_of(FRAME_POSITIONS)
            .then(|| head_at(position));
        let (first, frame_end) = (
            after(position, start, 0),
            (position + 1).next_multiple_of(FRAME_POSITIONS),
        );
        let end = frame_end.min(first + u64::from(len % 16));
        let body = Vec::from_iter((first..end).map(|it| it as u8));
        let packet = [
            bytemuck::bytes_of(&Header::of_piece(position, start)),
            &body,
        ]
        .concat();
        packet::accept(&mut inbox, STRANGER, &packet, &mut seen);
        is_sent[position as usize..end as usize].fill(true);
    }
    let in_order = (0..=u8::MAX).take_while(|&it| is_sent[usize::from(it)]);
    let (starts, bodies): (Vec<_>, _) =
        in_order.partition(|&it| u64::from(it).is_multiple_of(FRAME_POSITIONS));
    let frames = starts.into_iter().map(|it| head_at(it.into())).collect();
    assert_eq!(
        seen,
        Seen {
            frames,
            bodies,
            losses: 0
        }
    );
}

/// Whatever a stranger writes, nobody believes it.
pub fn handshakes(bytes: &[u8]) {
    let (identity, restarts) = (Identity::new(7, &[1; 32], Peer(0)), 0);
    let me = Credentials { identity, restarts };
    assert!(!me.believes_greeting(&padded(bytes)));
    assert!(!me.believes_answer(STRANGER, &padded(bytes), &padded(bytes)));
}

/// A card that can be read is written back as it was.
pub fn cards(bytes: &[u8]) {
    if let Some(card) = Addresses::from_bytes(bytes) {
        assert_eq!(card.to_bytes(), bytes);
    }
    for terms in [padded(bytes), padded(&[])] {
        if let Ok(card) = connect::Card::from_bytes(bytes, &terms) {
            assert_eq!(card.to_bytes(&terms), bytes);
        }
    }
}

fn padded<T: Pod>(bytes: &[u8]) -> T {
    let mut value = T::zeroed();
    let places = bytemuck::bytes_of_mut(&mut value).iter_mut();
    places.zip(bytes).for_each(|(place, byte)| *place = *byte);
    value
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Seen {
    frames: Vec<(Head, usize)>,
    pub bodies: Vec<u8>,
    pub losses: u32,
}

impl Sink for Seen {
    fn frame(&mut self, _: Peer, head: Head, len: usize, first: &[u8]) {
        self.frames.push((head, len));
        self.bodies.extend(first);
    }

    fn more(&mut self, _: Peer, bytes: &[u8]) {
        self.bodies.extend(bytes);
    }

    fn landing(&mut self, _: Peer) -> Option<&mut [u8]> {
        None
    }

    fn landed(&mut self, _: Peer, _: usize) {}
    fn transferred(&mut self, _: Token, _: Result<(), TransportError>) {}
    fn link_event(&mut self) {}

    fn lost(&mut self, _: Peer, _: TransportError) {
        self.losses += 1;
    }
}
