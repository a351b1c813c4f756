//! The connection to one peer, and the way a frame leaves on it: by the ring or by a lane.

use super::device::{MAX_INLINE, Operation, Pinned, RemoteAddress, Source};
use super::fabric::Fabric;
use super::idle::Idleness;
use super::lane::{Lane, Then, Way};
use super::packet::{Header, Kind};
use super::ring::{Mailbox, Reader, Writer};
use super::slot::{self, Form};
use crate::session::{Call, Event, LinkKey, Resend, Start, Stream, after};
use crate::{Body, Head};

/// Past this size, posting a packet at once lets the wire work while the next one is copied.
const HELD_PAYLOAD: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Connecting,
    /// The session has been told that it may open the link.
    Ready,
    /// It is open, but new frames wait for the replay.
    Resuming,
    Carrying,
    Failed,
}

pub struct Link {
    pub key: LinkKey,
    pub generation: u8,
    pub stage: Stage,
    /// Whether the peer is on the transport's list for [`Link::send_reports`].
    pub has_reports_due: bool,
    /// The port of the lanes for packets, and how much it sends inline.
    pub rail: usize,
    pub inline: u8,
    pub lanes: Vec<Lane>,
    pub stream: Stream,
    pub writer: Writer,
    pub reader: Reader,
    /// Where we, as the writer of the peer's ring, meet its closing handshake.
    pub own_mailbox: Mailbox,
    /// The peer's mailbox for us.
    pub mailbox: RemoteAddress,
    pub is_caller: bool,
    pub wants_stripes: bool,
    pub idleness: Idleness,
    /// The first lane's call, which is kept to tell of the peer's end.
    pub call: Option<Call>,
}

impl Link {
    pub fn new(
        key: LinkKey,
        generation: u8,
        rail: usize,
        fabric: &mut Fabric,
    ) -> std::io::Result<Link> {
        fabric.prepare_for_packets(rail)?;
        let memory = &mut fabric.rails[rail].memory;
        Ok(Link {
            key,
            generation,
            stage: Stage::Connecting,
            has_reports_due: false,
            rail,
            inline: memory.inline.min(MAX_INLINE) as u8,
            lanes: Vec::new(),
            stream: Stream::default(),
            writer: Writer::default(),
            reader: Reader::new(),
            own_mailbox: memory.take_mailbox()?,
            mailbox: RemoteAddress::default(),
            is_caller: false,
            wants_stripes: fabric.plan.stripes_at_once,
            idleness: Idleness::default(),
            call: None,
        })
    }

    /// Destroys the link, after which the device touches nothing on its behalf.
    pub fn close(mut self, fabric: &mut Fabric) -> Stream {
        for lane in self.lanes {
            lane.close(fabric, &mut self.stream);
        }
        let memory = &mut fabric.rails[self.rail].memory;
        memory.spare_rings.extend(self.reader.close());
        memory.spare_mailboxes.push(self.own_mailbox);
        self.stream
    }

    #[inline(always)]
    pub fn is_carrying(&self) -> bool {
        self.stage == Stage::Carrying
    }

    /// Sends one packet with as much of `body` as it holds, and returns how much that is.
    pub fn send_data(
        &mut self,
        fabric: &mut Fabric,
        start: Start,
        body: Body<'_>,
    ) -> Option<usize> {
        let len = body.len();
        let form = self.writer.form(self.stream.position, start, len);
        let way = if form.sent() <= self.inline.into() {
            Way::Inline
        } else {
            Way::Buffered
        };
        if len <= slot::MAX_PAYLOAD && self.write_to_ring(fabric, start, body, form, way) {
            return Some(len);
        }
        let (lane, position) = (fabric.plan.lane_for(len), self.stream.position);
        let taken = len.min(self.lanes[lane].plan.payload);
        let (header, hold) = (
            Header::of_piece(position, start),
            taken < len && taken <= HELD_PAYLOAD,
        );
        (self.send_on_lane(fabric, lane, header, body.part(0, taken), hold)).then_some(())?;
        self.stream.position = after(position, start, taken);
        Some(taken)
    }

    /// The commonest case: a brief packet, inline and with no signal due. It declines any other.
    #[inline(always)]
    pub fn write_short(&mut self, fabric: &mut Fabric, head: Head, body: &[u8]) -> bool {
        let start = Some((head, body.len()));
        let form = self.writer.form(self.stream.position, start, body.len());
        form.is_brief
            && form.sent() <= self.inline.into()
            && self.write_to_ring(fabric, start, Body::Bytes(body), form, Way::Plain)
    }

    #[inline(always)]
    fn write_to_ring(
        &mut self,
        fabric: &mut Fabric,
        start: Start,
        body: Body<'_>,
        form: Form,
        way: Way,
    ) -> bool {
        let header = Header {
            ring_taken: self.reader.taken(),
            ..Header::of_piece(self.stream.position, start)
        };
        let (len, is_carrying) = (Header::BYTES + body.len(), self.is_carrying());
        let first = self.lanes.first_mut();
        let suits =
            |it: &Lane| it.has_room_for_packet() && !(way == Way::Plain && it.is_signal_due());
        let Some(lane) = first.filter(|it| is_carrying && suits(it)) else {
            return false;
        };
        let Some(claim) = self.writer.claim() else {
            return false;
        };
        let write = Operation::Write(claim.target(form));
        let posted = lane.post_packet(
            fabric,
            write,
            header,
            (len, form.omitted()..form.omitted() + form.sent()),
            way,
            #[inline(always)]
            |packet| {
                body.copy_to(0, &mut packet[Header::BYTES..len]);
                form.seal(packet, claim.number);
            },
        );
        if posted {
            fabric.counts.ring_writes += 1;
            self.reader.reported();
            self.stream.position = after(header.position, start, body.len());
            self.writer.end = self.stream.position;
        } else {
            self.writer.give_back();
        }
        posted
    }

    fn send_on_lane(
        &mut self,
        fabric: &mut Fabric,
        lane: usize,
        mut header: Header,
        body: Body<'_>,
        hold: bool,
    ) -> bool {
        header.ring_taken = self.reader.taken();
        let (lane, len) = (&mut self.lanes[lane], Header::BYTES + body.len());
        let way = match hold {
            _ if len <= self.inline.into() => Way::Inline,
            true => Way::Held,
            false => Way::Buffered,
        };
        let spends = header.kind.spends_credit();
        let fill = |packet: &mut [u8]| body.copy_to(0, &mut packet[Header::BYTES..]);
        let posted = lane.has_room_for_packet()
            && (!spends || lane.has_credit())
            && lane.post_packet(fabric, Operation::Send, header, (len, 0..len), way, fill);
        if posted {
            self.reader.reported();
            if let Some(credits) = lane.credits.as_mut().filter(|_| spends) {
                credits.spend();
            }
        }
        posted
    }

    pub fn send_control(
        &mut self,
        fabric: &mut Fabric,
        lane: usize,
        kind: Kind,
        head: Head,
    ) -> bool {
        self.send_on_lane(
            fabric,
            lane,
            Header::new(0, kind, head),
            Body::Bytes(&[]),
            false,
        )
    }

    /// Only the caller adds stripes. If it cannot be told now, it is at the next long transfer.
    #[cold]
    pub fn ask_for_stripes(&mut self, fabric: &mut Fabric) -> Option<Event> {
        self.wants_stripes = self.is_caller
            || self.is_carrying() && self.send_control(fabric, 0, Kind::STRIPES, Head::default());
        self.is_caller.then_some(Event::Needed(self.key.peer))
    }

    /// Sends what it can of the replay, on the largest lane.
    #[cold]
    pub fn resume(&mut self, fabric: &mut Fabric) {
        let (lane, mut replay) = (
            fabric.plan.lanes.len() - 1,
            std::mem::take(&mut self.stream.replay),
        );
        let had_pieces = replay.has_pieces();
        replay.run(|resend| {
            let (header, bytes) = match resend {
                Resend::Piece(position, start, bytes) => (Header::of_piece(position, start), bytes),
                Resend::Mark(at) => (Header::new(at, Kind::MARK, Head::default()), &[][..]),
            };
            let part = &bytes[..bytes.len().min(self.lanes[lane].plan.payload)];
            (self.send_on_lane(fabric, lane, header, Body::Bytes(part), false))
                .then_some(part.len())
        });
        // Otherwise the replay would still count as undelivered at the next break.
        if had_pieces && !replay.has_pieces() && self.lanes[lane].has_room_for_piece() {
            self.lanes[lane].probe(fabric, self.mailbox);
        }
        self.stream.replay = replay;
        if self.stream.may_send() {
            self.stage = Stage::Carrying;
        }
    }

    /// Sends the credits and news of the ring that no frame has carried, and says whether any
    /// are left for want of room.
    pub fn send_reports(&mut self, fabric: &mut Fabric) -> bool {
        if self.reader.owes_report() {
            self.send_control(fabric, 0, Kind::RING_ROOM, Head::default());
        }
        self.has_reports_due = self.reader.owes_report();
        for lane in 0..self.lanes.len() {
            if self.lanes[lane].owes_credits() {
                let sent = self.send_control(fabric, lane, Kind::CREDITS, Head::default());
                fabric.counts.credit_packets += u64::from(sent);
                self.has_reports_due |= !sent;
            }
        }
        self.has_reports_due
    }

    /// Takes in what any packet says beside its content.
    #[inline]
    pub fn note_header(&mut self, lane: usize, header: &Header) {
        self.writer.note_taken(header.ring_taken);
        if let Some(credits) = &mut self.lanes[lane].credits {
            credits.gain(header.credits);
        }
    }

    /// Opens a ring for the peer, unless the offer cannot be sent just now.
    pub fn offer_ring(&mut self, fabric: &mut Fabric, mut memory: Pinned) -> bool {
        let offer = self.reader.offer(&mut memory);
        let [first, second]: [u64; 2] = bytemuck::cast(offer);
        let sent = self.send_control(fabric, 0, Kind::RING_OFFER, Head(first, second));
        if sent {
            fabric.counts.rings_opened += 1;
            self.reader.open(memory, offer);
        } else {
            fabric.rails[self.rail].memory.spare_rings.push(memory);
        }
        sent
    }

    /// Starts the handshake that closes our ring. Its completion comes as [`Then::CloseRing`].
    pub fn revoke_ring(&mut self, fabric: &mut Fabric) {
        let [(revocation, revoked), (copy, claimed)] = self.reader.revoke(self.mailbox);
        let lane = &mut self.lanes[0];
        let (write, read) = (Operation::Write(revoked), Operation::Read(claimed));
        let [revocation, copy] = [revocation, copy].map(Source::Registered);
        lane.post(fabric, write, revocation, Then::Nothing, true);
        lane.post(fabric, read, copy, Then::CloseRing, false);
    }
}
