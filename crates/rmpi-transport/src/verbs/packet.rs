//! What one work request carries, and the id under which its completion comes back.

use bytemuck::{Pod, Zeroable};

use crate::session::{Inbox, Start};
use crate::{Head, Peer, Sink};

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u32);

impl Kind {
    /// The caller's first packet on a lane, all zeros. On iWARP the callee may not send before it.
    pub const HELLO: Kind = Kind(0);
    pub const CREDITS: Kind = Kind(1);
    /// The head is a [`ring::Offer`](super::ring::Offer).
    pub const RING_OFFER: Kind = Kind(2);
    /// Only carries [`Header::ring_taken`].
    pub const RING_ROOM: Kind = Kind(3);
    /// The end of the replay.
    pub const MARK: Kind = Kind(4);
    /// Asks that the link be closed. The head has the position up to which the sender has received.
    pub const IDLE: Kind = Kind(5);
    /// Asks the caller to add stripes.
    pub const STRIPES: Kind = Kind(6);
    /// The next part of a frame.
    pub const MORE: Kind = Kind(7);
    /// The start of an empty frame. Longer ones count up from it.
    const FRAME: Kind = Kind(8);

    #[inline]
    pub fn spends_credit(self) -> bool {
        self.0 > Kind::CREDITS.0
    }

    #[inline]
    pub fn is_data(self) -> bool {
        self.0 >= Kind::MORE.0
    }
}

/// The start of every packet, in the byte order that both ends share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The packet's place in the stream, over all lanes and the ring.
    pub position: u64,
    pub kind: Kind,
    /// Credits returned for the lane that the packet travels on.
    pub credits: u16,
    /// How many packets the sender has taken out of its ring.
    pub ring_taken: u16,
    pub head: [u64; 2],
}

impl Header {
    pub const BYTES: usize = size_of::<Header>();

    #[inline(always)]
    pub fn new(position: u64, kind: Kind, Head(first, second): Head) -> Header {
        Header {
            position,
            kind,
            credits: 0,
            ring_taken: 0,
            head: [first, second],
        }
    }

    #[inline(always)]
    pub fn of_piece(position: u64, start: Start) -> Header {
        match start {
            Some((head, len)) => Header::new(position, Kind(Kind::FRAME.0 + len as u32), head),
            None => Header::new(position, Kind::MORE, Head::default()),
        }
    }

    #[inline]
    pub fn of(packet: &[u8]) -> Header {
        bytemuck::pod_read_unaligned(&packet[..Header::BYTES])
    }

    #[inline(always)]
    pub fn start(&self) -> Start {
        let len = self.kind.0.checked_sub(Kind::FRAME.0)?;
        Some((Head(self.head[0], self.head[1]), len as usize))
    }
}

/// Gives the inbox what a packet has for it.
#[inline(always)]
pub fn accept(inbox: &mut Inbox, from: Peer, packet: &[u8], sink: &mut dyn Sink) -> Header {
    let header = Header::of(packet);
    accept_parts(inbox, from, &header, &packet[Header::BYTES..], sink);
    header
}

#[inline(always)]
pub fn accept_parts(
    inbox: &mut Inbox,
    from: Peer,
    header: &Header,
    payload: &[u8],
    sink: &mut dyn Sink,
) {
    if header.kind.is_data() {
        inbox.accept(from, header.position, header.start(), payload, sink);
    } else if header.kind == Kind::MARK {
        inbox.accept_mark(from, header.position, sink);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Send,
    Receive,
    /// A receive on a shared queue, whose id has the port in place of a peer.
    SharedReceive,
}

/// From the top: 2 bits of [`Work`], 6 of generation, 8 of lane, 24 of peer and 24 of number,
/// which names a receive's buffer or a send's place on its lane.
#[derive(Clone, Copy)]
pub struct WorkId(pub u64);

impl WorkId {
    pub const MAX_RANKS: u32 = 1 << 24;
    pub const NUMBERS: u32 = 1 << 24;
    pub const GENERATIONS: u8 = 64;

    /// The generation tells a link from the peer's others, and from those before it.
    pub fn new(peer: Peer, generation: u8, lane: usize) -> WorkId {
        WorkId(u64::from(generation) << 56 | (lane as u64) << 48 | u64::from(peer.0) << 24)
    }

    #[inline]
    pub fn of(self, work: Work, number: u32) -> u64 {
        self.0 | (work as u64) << 62 | u64::from(number)
    }

    /// Whether both ids belong to the same lane of the same link.
    #[inline]
    pub fn is_on(self, lane: WorkId) -> bool {
        (self.0 ^ lane.0) << 2 >> 26 == 0
    }

    #[inline]
    pub fn work(self) -> Work {
        match self.0 >> 62 {
            0 => Work::Send,
            1 => Work::Receive,
            _ => Work::SharedReceive,
        }
    }

    #[inline]
    pub fn lane(self) -> usize {
        usize::from((self.0 >> 48) as u8)
    }

    #[inline]
    pub fn peer(self) -> Peer {
        Peer((self.0 >> 24) as u32 % Self::MAX_RANKS)
    }

    #[inline]
    pub fn number(self) -> u32 {
        self.0 as u32 % Self::NUMBERS
    }
}
