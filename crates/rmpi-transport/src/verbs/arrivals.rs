//! What a poll finds: packets in rings, completions, and the device's own events.

use std::collections::BTreeSet;

use super::device::DeviceEvent;
use super::idle;
use super::lane::{Lane, Then};
use super::link::{Link, Stage};
use super::packet::{self, Header, Kind, Work, WorkId};
use super::rail::{Rail, port_down};
use super::ring::{self, State};
use super::slot;
use super::sys::*;
use super::transport::{COMPLETION_BATCH, Verbs};
use crate::session::{Cause, Event, Fault};
use crate::{Peer, Sink};

fn pair_failed() -> Fault {
    Cause::Broken.because("the queue pair has failed")
}

pub fn note_reports_due(link: &mut Link, reports_due: &mut Vec<Peer>) {
    if !std::mem::replace(&mut link.has_reports_due, true) {
        reports_due.push(link.key.peer);
    }
}

#[inline(always)]
pub fn read_packet(link: &mut Link, sink: &mut dyn Sink) -> bool {
    let header = link.reader.take(
        #[inline(always)]
        |header, payload| {
            packet::accept_parts(&mut link.stream.inbox, link.key.peer, header, payload, sink);
        },
    );
    header.inspect(|it| link.note_header(0, it)).is_some()
}

impl Verbs {
    #[inline]
    pub fn read_rings(&mut self, sink: &mut dyn Sink) -> bool {
        let mut any = false;
        for &peer in &self.rings {
            let Some(link) = self.links.open.get_mut(peer) else {
                continue;
            };
            // The writer learns of room only after the loop, so the loop ends.
            while read_packet(link, sink) {
                any = true;
                if sink.is_satisfied() {
                    break;
                }
            }
            if link.reader.owes_report() {
                note_reports_due(link, &mut self.reports_due);
            }
        }
        any
    }

    /// Handles up to a batch of completions from each queue.
    #[inline]
    pub fn reap(&mut self, sink: &mut dyn Sink) -> bool {
        let found_while_arming = std::mem::take(&mut self.reaped);
        let mut any = found_while_arming != 0 && self.complete_batch(found_while_arming, sink);
        for rail in 0..self.fabric.rails.len() {
            for queue in 0..self.fabric.rails[rail].completions.len() {
                let found =
                    self.fabric.rails[rail].completions[queue].poll(&mut self.completions[..]);
                any |= found != 0 && self.complete_batch(found, sink);
            }
        }
        any
    }

    /// Delivers all that has arrived so far, and says whether anything had. Busy peers cannot keep
    /// it going.
    pub fn drain(&mut self, sink: &mut dyn Sink) -> bool {
        let entries: usize = self.fabric.rails.iter().map(Rail::largest_queue).sum();
        let batches = (0..=entries / COMPLETION_BATCH).take_while(|_| self.reap(sink));
        (batches.count() != 0) | self.empty_rings(sink)
    }

    /// Reads on where the sink is satisfied.
    fn empty_rings(&mut self, sink: &mut dyn Sink) -> bool {
        let passes = (0..ring::SLOTS).take_while(|_| self.read_rings(sink));
        passes.count() != 0
    }

    fn complete_batch(&mut self, len: usize, sink: &mut dyn Sink) -> bool {
        self.fabric.counts.completions += len as u64;
        self.fabric.counts.completion_batches += 1;
        for index in 0..len {
            let completion = self.completions[index];
            let id = WorkId(completion.wr_id);
            let failure = match id.work() {
                Work::SharedReceive => self.received_shared(id, &completion, sink),
                _ if completion.status != IBV_WC_SUCCESS => Some((id, self.explain(&completion))),
                Work::Receive => self.received(id, completion.byte_len as usize, sink),
                Work::Send => {
                    self.sent(id, sink);
                    continue;
                }
            };
            if let Some((lane, fault)) = failure {
                self.links.fail(lane, fault, &mut self.fabric);
            }
        }
        self.catch_ups += u64::from(len < COMPLETION_BATCH);
        true
    }

    #[cold]
    fn explain(&self, completion: &ibv_wc) -> Fault {
        let status = self.fabric.rails[0]
            .port
            .context
            .describe_status(completion.status);
        let (cause, hint) = match completion.status {
            IBV_WC_WR_FLUSH_ERR => return pair_failed(),
            IBV_WC_RETRY_EXC_ERR => (
                Cause::Down,
                ". Its host or a link is down, or packets are dropped on the way: check that the MTUs \
                 agree, that btl_openib_gid_index names a routable GID, and on RoCE that PFC or ECN is on",
            ),
            IBV_WC_REM_ACCESS_ERR => (
                Cause::Broken,
                ". The memory is not, or no longer, open to this rank",
            ),
            _ => (Cause::Broken, ""),
        };
        let code = completion.vendor_err;
        cause.because(format!("{status} (vendor code {code:#x}){hint}"))
    }

    /// Returns the lane that has failed, if one has.
    fn received(&mut self, id: WorkId, len: usize, sink: &mut dyn Sink) -> Option<(WorkId, Fault)> {
        let link = self.links.with_lane(id)?;
        let lane = &mut link.lanes[id.lane()];
        let (pool, credits) = lane.pool.as_mut().zip(lane.credits.as_mut())?;
        let bytes = pool.bytes(id.number(), len);
        let header = packet::accept(&mut link.stream.inbox, id.peer(), bytes, sink);
        pool.release(id.number());
        if credits.arrive(header.kind.spends_credit()) && link.stage != Stage::Failed {
            self.fabric.counts.refills += 1;
            if let Err(error) = pool.post_idle(&*lane.pair, lane.id, Work::Receive) {
                return Some((id, Cause::Broken.because(error)));
            }
        }
        self.after_packet(id, &header, len);
        None
    }

    fn received_shared(
        &mut self,
        id: WorkId,
        completion: &ibv_wc,
        sink: &mut dyn Sink,
    ) -> Option<(WorkId, Fault)> {
        let (rail, len) = (id.peer().index(), completion.byte_len as usize);
        let lane = self.links.sharers.get(&(rail, completion.qp_num)).copied();
        let mut fault = (completion.status != IBV_WC_SUCCESS).then(|| self.explain(completion));
        let shared = self.fabric.rails[rail].memory.shared[id.lane()].as_mut()?;
        let link = lane
            .filter(|_| fault.is_none())
            .and_then(|it| self.links.with_lane(it));
        let header = link.map(|link| {
            let bytes = shared.pool.bytes(id.number(), len);
            let header = packet::accept(&mut link.stream.inbox, link.key.peer, bytes, sink);
            if let Some(credits) = &mut link.lanes[id.lane()].credits {
                // The shared queue has promised the buffers, so its own refills stand in for the lane's.
                credits.arrive(header.kind.spends_credit());
            }
            header
        });
        if shared.release(id.number()) {
            self.fabric.counts.refills += 1;
            fault = fault.or(shared.refill().err().map(|it| Cause::Broken.because(it)));
        }
        if shared.count_backlog(self.catch_ups) {
            let queue = shared.queue.id();
            self.grow_shared(queue);
        }
        if let Some((lane, header)) = lane.zip(header) {
            self.after_packet(lane, &header, len);
        }
        lane.zip(fault)
    }

    #[cold]
    fn grow_shared(&mut self, id: usize) {
        let mut rails = self.fabric.rails.iter_mut();
        if let Err(error) = rails.try_for_each(|it| it.memory.grow_shared(id)) {
            let me = &self.fabric.whoami;
            (self.roster).notice(&format!("{me} keeps a shared queue small, as it {error}"));
        }
    }

    fn after_packet(&mut self, id: WorkId, header: &Header, len: usize) {
        let Some(link) = self.links.with_lane(id) else {
            return;
        };
        let lane = id.lane();
        if header.kind == Kind::HELLO {
            (link.lanes[lane].is_ready, link.lanes[lane].has_worked) = (true, true);
        } else {
            link.note_header(lane, header);
        }
        if header.kind == Kind::RING_OFFER {
            (link.writer).accept(bytemuck::cast(header.head), link.own_mailbox.clone());
        }
        match link.stage {
            Stage::Connecting => return self.links.announce_if_ready(id, &self.fabric.plan),
            Stage::Ready | Stage::Failed => return,
            Stage::Resuming | Stage::Carrying => {}
        }
        if link.lanes[lane].owes_credits() {
            note_reports_due(link, &mut self.reports_due);
        }
        if header.kind == Kind::IDLE {
            let event = idle::hear(link, header);
            self.links.events.extend(event);
        } else if header.kind == Kind::STRIPES {
            link.wants_stripes = true;
            self.links.events.push_back(Event::Needed(id.peer()));
        } else if header.start().is_some()
            && len <= Header::BYTES + slot::MAX_PAYLOAD
            && link.reader.count_small_packet(self.fabric.counts.sleeps)
        {
            self.open_ring(id.peer());
        }
    }

    fn sent(&mut self, id: WorkId, sink: &mut dyn Sink) {
        let Some(link) = self.links.with_lane(id) else {
            return;
        };
        let lane = &mut link.lanes[id.lane()];
        let is_hello = !lane.has_worked && link.is_caller;
        let then = lane.complete(id, &mut self.fabric.rails[link.rail].memory.send_buffers);
        match then.unwrap_or(Then::Nothing) {
            _ if is_hello && lane.rail != link.rail => {
                let event = Event::Striped(link.key, Ok(()));
                self.links.events.push_back(event);
            }
            _ if is_hello => self.links.announce_if_ready(id, &self.fabric.plan),
            Then::Nothing | Then::Confirm => {}
            Then::Finish(count) => {
                for piece in lane.pieces.drain(..count as usize) {
                    self.transfers.finish(&mut self.fabric, piece, sink);
                }
            }
            Then::CloseRing if link.stage == Stage::Failed => {}
            Then::CloseRing => {
                self.empty_rings(sink);
                self.finish_closing(id.peer());
            }
        }
    }

    /// Gives a busy peer a ring. If there is none to give, an idle one is closed for the next time.
    #[cold]
    fn open_ring(&mut self, peer: Peer) {
        if self.rings.len() >= self.max_rings {
            for &other in &self.rings {
                if let Some(link) = self.links.open.get_mut(other)
                    && link.reader.state == State::Open
                    && link.reader.is_idle()
                {
                    return link.revoke_ring(&mut self.fabric);
                }
            }
        } else if let Some(link) = self.links.open.get_mut(peer) {
            let Ok(memory) = self.fabric.rails[link.rail].memory.take_ring() else {
                self.max_rings = self.rings.len();
                return;
            };
            if link.offer_ring(&mut self.fabric, memory) {
                self.rings.push(peer);
            }
        }
    }

    /// Starts to close every ring. The end of each handshake is a completion, which ends a sleep.
    pub fn close_rings(&mut self) {
        for &peer in &self.rings {
            if let Some(link) = self.links.open.get_mut(peer)
                && link.reader.state == State::Open
            {
                link.revoke_ring(&mut self.fabric);
            }
        }
    }

    fn finish_closing(&mut self, peer: Peer) {
        let Some(link) = self.links.open.get_mut(peer) else {
            return;
        };
        if link.reader.is_drained() {
            self.fabric.rails[link.rail]
                .memory
                .spare_rings
                .extend(link.reader.close());
            self.rings.retain(|&other| other != peer);
        } else {
            // A packet is on its way, or its claim is about to be given back.
            link.revoke_ring(&mut self.fabric);
        }
    }

    pub fn note_refused_requests(&mut self) {
        for (id, error) in std::mem::take(&mut self.fabric.doorbell.refused) {
            let fault = Cause::Broken.because(format!("the device refused a request: {error}"));
            self.links.fail(WorkId(id), fault, &mut self.fabric);
        }
    }

    /// Handles the devices' own events.
    pub fn serve_devices(&mut self, sink: &mut dyn Sink) {
        // A stripe whose hello has come must not be taken for one that never worked.
        self.drain(sink);
        let mut failed_pairs = BTreeSet::new();
        for rail in 0..self.fabric.rails.len() {
            let context = self.fabric.rails[rail].port.context.clone();
            while let Some(event) = context.next_event() {
                let on_device = |it: &Rail| it.port.context.name() == context.name();
                match event {
                    DeviceEvent::SharedQueueLow(id) => self.grow_shared(id),
                    DeviceEvent::LastReceive(number) => {
                        let rails = self.fabric.rails.iter().enumerate();
                        for (rail, _) in rails.filter(|(_, it)| on_device(it)) {
                            if let Some(&id) = self.links.sharers.get(&(rail, number))
                                && let Some(link) = self.links.with_lane(id)
                            {
                                link.lanes[id.lane()].holds_receives = false;
                            }
                        }
                    }
                    DeviceEvent::PairFailed(id) => _ = failed_pairs.insert(id),
                    DeviceEvent::PortDown(number) => {
                        for it in self.fabric.rails.iter_mut().filter(|it| on_device(it)) {
                            it.is_down |= it.port.number == number;
                        }
                        let is_hit = |it: &Rail, _: &_| on_device(it) && it.port.number == number;
                        self.links.fail_all(is_hit, &port_down(), &mut self.fabric);
                    }
                    DeviceEvent::Broken(why) => {
                        let why = format!("on {}, {why}", context.name());
                        for it in self.fabric.rails.iter_mut().filter(|it| on_device(it)) {
                            it.breakdown = Some(why.clone());
                        }
                        let fault = Cause::Down.because(why);
                        self.links
                            .fail_all(|it, _| on_device(it), &fault, &mut self.fabric);
                        self.stop_hearing(rail);
                    }
                }
            }
        }
        if !failed_pairs.is_empty() {
            let is_hit = |_: &Rail, lane: &Lane| failed_pairs.contains(&lane.pair.id());
            self.links
                .fail_all(is_hit, &pair_failed(), &mut self.fabric);
        }
    }
}
