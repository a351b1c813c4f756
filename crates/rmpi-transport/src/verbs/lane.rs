//! One queue pair to one peer: its receive buffers, its credits and the room in its send queue.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::buffers::{Pool, SendBuffer, SendBuffers};
use super::credits::Credits;
use super::device::{Operation, QueuePair, RemoteAddress, Request, Shape, Source};
use super::fabric::Fabric;
use super::kept::Kept;
use super::liveness::Liveness;
use super::packet::{Header, Work, WorkId};
use super::plan::{LanePlan, RDMA_HEADROOM};
use super::rail::Rail;
use super::transfers::Piece;
use crate::session::{self, Stream};

/// A poll comes in time if it frees the send queue while this much room is left.
const SPARE_REQUESTS: u32 = 16;
/// A lane asks for a completion when so many of its buffers wait for one.
const BUFFERS_PER_SIGNAL: u32 = 8;

/// What a signalled request's completion sets off.
pub enum Then {
    Nothing,
    /// Nothing, but the completion itself is wanted.
    Confirm,
    /// The end of so many of the lane's pieces, the oldest first.
    Finish(u32),
    CloseRing,
}

/// How a packet's bytes reach the device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Inline,
    /// The same, where no signal is due. With no call in its way, it compiles to one run of stores.
    Plain,
    Buffered,
    /// From a buffer, and with the doorbell of the next packet.
    Held,
}

/// Requests in a row, how many of them send from a buffer, and what is kept of those sent inline.
#[derive(Clone, Copy, Default)]
struct Run {
    requests: u32,
    buffers: u32,
    inlined: u32,
}

pub struct Lane {
    /// Declared first: it must be destroyed before the buffers that are posted to it.
    pub pair: Arc<QueuePair>,
    pub id: WorkId,
    pub rail: usize,
    pub plan: LanePlan,
    pub credits: Option<Credits>,
    /// None where the lane receives from a shared queue.
    pub pool: Option<Pool>,
    /// Whether the hello has been sent or received.
    pub is_ready: bool,
    /// Whether anything is known to have crossed.
    pub has_worked: bool,
    /// Whether the device has yet to say that the pair takes no more from its shared queue.
    pub holds_receives: bool,
    /// Set where the device would not notice that the link is cut.
    pub liveness: Option<Liveness>,
    /// Requests that no completion has accounted for, and the pieces of transfers among them.
    outstanding: u32,
    pub pieces: VecDeque<Piece>,
    /// How many of the latest pieces are writes that no read follows yet, and where the last went.
    /// A write's completion does not say that its bytes are in place, but a later read's does.
    unconfirmed: Option<(u32, RemoteAddress)>,
    unsignalled: Run,
    /// The packets of those requests, oldest first. They are sent again if the lane fails.
    buffers: VecDeque<(SendBuffer, u32)>,
    inlined: Kept,
    /// On iWARP a send or write completes before it has arrived, and only a read's completion vouches
    /// for what came before (RFC 5040, 5.5). This is what to read.
    pub witness: Option<RemoteAddress>,
    /// From the oldest signalled request that has not completed on: the requests that
    /// each accounts for, and what follows it unless it has completed.
    signalled: VecDeque<(Run, Option<Then>)>,
    /// The number that the first of those carries in its id.
    oldest: u32,
}

impl Lane {
    /// Posts the lane's receives to the queue pair that `create` makes.
    pub fn new(
        fabric: &mut Fabric,
        id: WorkId,
        rail_index: usize,
        create: impl FnOnce(&Rail, Shape) -> io::Result<QueuePair>,
    ) -> io::Result<Lane> {
        let (plan, rail) = (fabric.plan.lane(id.lane()), &mut fabric.rails[rail_index]);
        let credited = plan.credits.map_or(0, |credits| credits.receives());
        let shared = rail.memory.promise(id.lane(), credited)?;
        let take_pool = || rail.memory.take_pool(id.lane(), &plan);
        let mut pool = shared.is_none().then(take_pool).transpose()?;
        let receives = pool.as_ref().map_or(0, Pool::len);
        let lanes = fabric.plan.lanes.iter();
        let all_shared = lanes.filter_map(|lane| Some(lane.shared?.buffers)).sum();
        let sends = plan.send_depth();
        let most_lanes = (fabric.plan.most_links).saturating_mul(fabric.plan.lanes.len());
        let completions = rail.completions_for(sends + receives, all_shared, most_lanes)?;
        let is_credited = plan.credits.is_some();
        let liveness = rail.needs_probes(is_credited).then(Liveness::default);
        let shape = Shape {
            domain: rail.domain.clone(),
            completions: completions.clone(),
            shared,
            sends,
            receives,
            inline: if plan.payload == 0 {
                0
            } else {
                rail.memory.inline as u32
            },
            retries: rail.retries(is_credited),
        };
        let pair = create(rail, shape).map_err(|it| rail.pair_failure(it));
        let posted = pair.and_then(|pair| {
            let post = |pool: &mut Pool| pool.post_idle(&pair, id, Work::Receive);
            pool.as_mut().map_or(Ok(()), post).map(|()| pair)
        });
        let pair = posted.inspect_err(|_| {
            rail.release_completions(&completions, sends + receives);
            rail.memory.give_back(id.lane(), pool.take(), credited);
        })?;
        Ok(Lane {
            pair: Arc::new(pair),
            id,
            rail: rail_index,
            plan,
            credits: plan.credits.map(Credits::new),
            pool,
            is_ready: false,
            has_worked: false,
            holds_receives: false,
            liveness,
            outstanding: 0,
            pieces: VecDeque::new(),
            unconfirmed: None,
            unsignalled: Run::default(),
            buffers: VecDeque::new(),
            inlined: Kept::new(),
            witness: None,
            signalled: VecDeque::new(),
            oldest: 0,
        })
    }

    /// Destroys the queue pair, hands what it has not delivered for sure back to the stream, and
    /// frees what it was using.
    pub fn close(self, fabric: &mut Fabric, stream: &mut Stream) {
        fabric.doorbell.ring();
        let (rail, shape) = (&mut fabric.rails[self.rail], &self.pair.shape);
        rail.release_completions(&shape.completions, shape.sends + shape.receives);
        drop(self.pair);
        let credited = self.plan.credits.map_or(0, |credits| credits.receives());
        rail.memory.give_back(self.id.lane(), self.pool, credited);
        let mut keep = |packet: &[u8]| {
            let header = Header::of(packet);
            if header.kind.is_data() {
                stream.replay.keep(session::Piece {
                    position: header.position,
                    start: header.start(),
                    bytes: packet[Header::BYTES..].to_vec(),
                });
            }
        };
        self.inlined.packets().for_each(&mut keep);
        for (buffer, len) in self.buffers {
            let (memory, offset) = rail.memory.send_buffers.place(buffer);
            keep(memory.bytes(offset, len as usize));
            rail.memory.send_buffers.release(buffer);
        }
    }

    #[inline]
    pub fn has_room_for_packet(&self) -> bool {
        self.outstanding < self.plan.send_limit
    }

    /// Whether the next packet must ask for a completion, so that the send queue drains.
    #[inline]
    pub fn is_signal_due(&self) -> bool {
        2 * (self.unsignalled.requests + 1) >= self.plan.send_limit
    }

    /// Whether it is time to look for the completion that frees half of the send queue.
    #[inline]
    pub fn is_filling(&self) -> bool {
        self.outstanding + SPARE_REQUESTS >= self.plan.send_limit
    }

    /// A piece is up to two requests, and two more places are always left for closing the ring.
    pub fn has_room_for_piece(&self) -> bool {
        self.outstanding + 4 <= self.plan.send_limit + RDMA_HEADROOM
    }

    #[inline]
    pub fn has_credit(&self) -> bool {
        self.credits.as_ref().is_none_or(Credits::can_spend)
    }

    #[inline]
    pub fn owes_credits(&self) -> bool {
        self.credits.as_ref().is_some_and(Credits::are_due)
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// The numbers of the signalled requests that are not accounted for.
    #[inline]
    pub fn awaited(&self) -> Range<u32> {
        self.oldest..self.oldest + self.signalled.len() as u32
    }

    #[inline]
    pub fn next_number(&self) -> u32 {
        self.awaited().end % WorkId::NUMBERS
    }

    /// Posts one request, which is signalled if something must follow it.
    #[inline(always)]
    pub fn post(
        &mut self,
        fabric: &mut Fabric,
        operation: Operation,
        source: Source,
        then: Then,
        hold: bool,
    ) {
        let request = self.account(fabric, operation, then);
        fabric
            .doorbell
            .post(&self.pair, Request { source, ..request }, hold);
    }

    /// A request with no source yet.
    #[inline(always)]
    fn account(
        &mut self,
        fabric: &mut Fabric,
        operation: Operation,
        then: Then,
    ) -> Request<'static> {
        self.outstanding += 1;
        self.unsignalled.requests += 1;
        let signalled = !matches!(then, Then::Nothing);
        // The device reports an unsignalled request only if it fails, and then its lane is enough.
        let number = if signalled {
            self.await_completion(fabric, then)
        } else {
            0
        };
        fabric.counts.work_requests += 1;
        Request {
            id: self.id.of(Work::Send, number),
            operation,
            source: Source::Inline(&[]),
            signalled,
        }
    }

    /// Posts a piece of a put, which ends with the lane's next read. Says whether it is the only one
    /// that waits for that.
    pub fn write(
        &mut self,
        fabric: &mut Fabric,
        piece: Piece,
        (source, remote): (Source, RemoteAddress),
        may_wait: bool,
    ) -> bool {
        let is_due = !may_wait || self.is_signal_due();
        self.post(
            fabric,
            Operation::Write(remote),
            source,
            Then::Nothing,
            is_due,
        );
        self.pieces.push_back(piece);
        let before = self.unconfirmed.map_or(0, |(count, _)| count);
        self.unconfirmed = Some((before + 1, remote));
        if is_due {
            self.confirm_writes(fabric);
        }
        before == 0 && !is_due
    }

    pub fn read(
        &mut self,
        fabric: &mut Fabric,
        piece: Piece,
        (into, remote): (Source, RemoteAddress),
    ) {
        self.pieces.push_back(piece);
        let writes = self.unconfirmed.take().map_or(0, |(count, _)| count);
        self.post(
            fabric,
            Operation::Read(remote),
            into,
            Then::Finish(writes + 1),
            false,
        );
    }

    pub fn confirm_writes(&mut self, fabric: &mut Fabric) {
        if let Some((count, last)) = self.unconfirmed.take() {
            let discarded = Source::Registered(fabric.rails[self.rail].discarded_byte());
            self.post(
                fabric,
                Operation::Read(last),
                discarded,
                Then::Finish(count),
                false,
            );
        }
    }

    /// Asks for a completion that says that all before it has arrived.
    #[inline(never)]
    pub fn probe(&mut self, fabric: &mut Fabric, readable: RemoteAddress) {
        let discarded = Source::Registered(fabric.rails[self.rail].discarded_byte());
        self.post(
            fabric,
            Operation::Read(readable),
            discarded,
            Then::Confirm,
            false,
        );
        fabric.counts.probes += 1;
    }

    /// Returns the number that the request is to carry.
    #[inline(never)]
    fn await_completion(&mut self, fabric: &mut Fabric, then: Then) -> u32 {
        let number = self.next_number();
        self.unsignalled.inlined = self.inlined.end_run();
        (self.signalled).push_back((std::mem::take(&mut self.unsignalled), Some(then)));
        fabric.counts.signalled_requests += 1;
        number
    }

    /// Keeps a packet of `len` bytes, which `fill` writes after `header`, and posts the range `sent`
    /// of what that wrote. Returns false for want of a buffer.
    #[inline(always)]
    pub fn post_packet(
        &mut self,
        fabric: &mut Fabric,
        operation: Operation,
        mut header: Header,
        (len, sent): (usize, Range<usize>),
        way: Way,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let mut write = |credits: &mut Option<Credits>, packet: &mut [u8]| {
            header.credits = credits.as_mut().map_or(0, Credits::repay);
            packet[..Header::BYTES].copy_from_slice(bytemuck::bytes_of(&header));
        };
        let is_due = way != Way::Plain && self.is_signal_due();
        let then = |lane: &Self, is_due: bool| match is_due && lane.witness.is_none() {
            true => Then::Confirm,
            false => Then::Nothing,
        };
        let is_due = if matches!(way, Way::Inline | Way::Plain) {
            let request = self.account(fabric, operation, then(self, is_due));
            let packet = &mut self.inlined.room()[..sent.end];
            write(&mut self.credits, packet);
            fill(packet);
            fabric.counts.inline_requests += 1;
            let source = Source::Inline(&packet[sent.start..]);
            (fabric.doorbell).post(&self.pair, Request { source, ..request }, false);
            // A signalled packet thus counts with the next run, and is only kept a little longer.
            self.inlined.keep(len);
            is_due
        } else {
            let send_buffers = &mut fabric.rails[self.rail].memory.send_buffers;
            let Some(buffer) = send_buffers.take(sent.end - Header::BYTES) else {
                return false;
            };
            let (memory, offset) = send_buffers.place(buffer);
            let source = Source::Registered(memory.local(offset + sent.start, sent.len()));
            let packet = memory.bytes_mut(offset, sent.end);
            write(&mut self.credits, packet);
            fill(packet);
            self.buffers.push_back((buffer, len as u32));
            self.unsignalled.buffers += 1;
            // Half of the buffers at most wait for a completion that nobody has asked for yet.
            let is_due = is_due
                || self.unsignalled.buffers >= BUFFERS_PER_SIGNAL
                || send_buffers.is_scarce(buffer);
            self.post(
                fabric,
                operation,
                source,
                then(self, is_due),
                way == Way::Held,
            );
            is_due
        };
        if is_due && let Some(witness) = self.witness {
            self.probe(fabric, witness);
        }
        true
    }

    /// Accounts for a signalled request's completion. They need not come in order: Soft-iWARP
    /// completes a send while an earlier read still awaits its data.
    #[inline]
    pub fn complete(&mut self, id: WorkId, pool: &mut SendBuffers) -> Option<Then> {
        self.has_worked = true;
        let place = id.number().wrapping_sub(self.oldest) % WorkId::NUMBERS;
        let then = self.signalled.get_mut(place as usize)?.1.take();
        while let Some(&(run, None)) = self.signalled.front() {
            self.signalled.pop_front();
            self.outstanding -= run.requests;
            (self.buffers.drain(..run.buffers as usize)).for_each(|(it, _)| pool.release(it));
            self.inlined.release(run.inlined);
            self.oldest = (self.oldest + 1) % WorkId::NUMBERS;
        }
        then
    }
}
