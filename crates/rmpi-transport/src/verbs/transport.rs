//! The verbs transport as the engine sees it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytemuck::Zeroable;
use rustix::event::epoll;

use super::arrivals::read_packet;
use super::connect::{Card, Exchange, Terms};
use super::fabric::Fabric;
use super::link::{Link, Stage};
use super::links::Links;
use super::sys::ibv_wc;
use super::transfers::{STRIPED_BYTES, Transfers, serves_on};
use crate::readiness::ready_events;
use crate::session::Carrier;
use crate::{
    Access, Body, Flood, Head, Limits, Peer, Region, RemoteKey, Roster, Sink, Transfer, Transport,
    TransportError,
};

pub const COMPLETION_BATCH: usize = 32;

/// What made a descriptor readable.
const COMPLETIONS: u64 = 0;
const SERVICE: u64 = 1;

/// The fields are dropped in order, so queue pairs go before the memory that they use.
///
/// Its queues [may have no locks](super::quirks::can_drop_locks), so on a card none may be lent to another thread.
pub struct Verbs {
    pub links: Links,
    pub fabric: Fabric,
    pub transfers: Transfers,
    pub exchange: Box<dyn Exchange>,
    terms: Terms,
    pub roster: &'static dyn Roster,
    /// The peers whose rings are not closed.
    pub rings: Vec<Peer>,
    pub max_rings: usize,
    pub reports_due: Vec<Peer>,
    /// The peers whose links are resuming.
    pub resuming: Vec<Peer>,
    /// Completions, of which `reaped` were found while arming and await the next poll.
    pub completions: Box<[ibv_wc; COMPLETION_BATCH]>,
    pub reaped: usize,
    /// How often a poll has taken the last completions of a queue.
    pub catch_ups: u64,
    has_warned_of_copies: bool,
    wake_epoll: OwnedFd,
    service_epoll: OwnedFd,
}

fn epoll_over<'a>(fds: impl Iterator<Item = (BorrowedFd<'a>, u64)>) -> io::Result<OwnedFd> {
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for (fd, meaning) in fds {
        let data = epoll::EventData::new_u64(meaning);
        match epoll::add(&epoll, fd, data, epoll::EventFlags::IN) {
            // Two ports of one device have one descriptor for its events.
            Ok(()) | Err(rustix::io::Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(epoll)
}

impl Verbs {
    pub fn new(
        fabric: Fabric,
        transfers: Transfers,
        exchange: Box<dyn Exchange>,
        terms: Terms,
        roster: &'static dyn Roster,
        max_rings: usize,
    ) -> io::Result<Verbs> {
        let devices = fabric.rails.iter().map(|rail| rail.port.context.event_fd());
        let slow = devices.chain([exchange.fd()]);
        let service_epoll = epoll_over(slow.map(|fd| (fd, SERVICE)))?;
        let rails = fabric.rails.iter();
        let channels = rails.map(|rail| (rail.channel.fd(), COMPLETIONS));
        let wake_epoll = epoll_over(channels.chain([(service_epoll.as_fd(), SERVICE)]))?;
        Ok(Verbs {
            links: Links::default(),
            fabric,
            transfers,
            exchange,
            terms,
            roster,
            rings: Vec::new(),
            max_rings,
            reports_due: Vec::new(),
            resuming: Vec::new(),
            completions: Box::new(Zeroable::zeroed()),
            reaped: 0,
            catch_ups: 0,
            has_warned_of_copies: false,
            wake_epoll,
            service_epoll,
        })
    }

    pub fn card(&self) -> Vec<u8> {
        let tiers = self.fabric.rails.iter().map(|it| it.port.tier).collect();
        let addresses = self.exchange.addresses();
        Card { tiers, addresses }.to_bytes(&self.terms)
    }

    /// With only the ports that both ends have, which are joined in order.
    pub fn card_of(&self, peer: Peer) -> Result<Card, String> {
        let mut card = Card::from_bytes(&self.roster.card(peer, Card::KEY)?, &self.terms)?;
        card.tiers.truncate(self.fabric.rails.len());
        Ok(card)
    }

    /// The descriptors of a device that was removed stay ready, and would end every sleep.
    pub fn stop_hearing(&self, rail: usize) {
        let context = &self.fabric.rails[rail].port.context;
        // They are gone already if the device has broken down before.
        let _ = epoll::delete(&self.service_epoll, context.event_fd());
        let ports = self.fabric.rails.iter();
        for port in ports.filter(|it| it.port.context.name() == context.name()) {
            let _ = epoll::delete(&self.wake_epoll, port.channel.fd());
        }
    }

    /// Goes on with the replays, and says whether any link now takes frames.
    #[cold]
    pub fn resume_links(&mut self) -> bool {
        let before = self.resuming.len();
        self.resuming.retain(|&peer| {
            let link = self
                .links
                .open
                .get_mut(peer)
                .filter(|it| it.stage == Stage::Resuming);
            link.is_some_and(|link| {
                link.resume(&mut self.fabric);
                !link.is_carrying()
            })
        });
        self.resuming.len() < before
    }

    #[inline]
    fn has_pending_work(&self) -> bool {
        self.reaped != 0
            || !self.links.events.is_empty()
            || !self.fabric.doorbell.refused.is_empty()
    }
}

impl Transport for Verbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn route(&mut self, peer: Peer) -> Result<String, TransportError> {
        let card = self.card_of(peer).map_err(|why| {
            let (me, other) = (&self.fabric.whoami, self.roster.describe(peer));
            let port = &self.fabric.rails[0].port.name;
            TransportError(format!("{me} cannot reach {other} over {port}: {why}"))
        })?;
        let rails = self.fabric.rails.iter().take(card.tiers.len());
        let rails = rails.filter(|rail| rail.port.tier == self.fabric.rails[0].port.tier);
        let ports: Vec<_> = rails.map(|rail| rail.port.name.as_str()).collect();
        let (ports, first) = (ports.join(" and "), &self.fabric.rails[0]);
        let way = match first.port.cm_address {
            Some(address) => format!("from {address}"),
            None => format!("with GID {}", first.path.gid_index),
        };
        let (network, exchange) = (first.port.network.name(), self.exchange.name());
        let mut route = format!("{network} on {ports}, by {exchange} {way}");
        if let Some(why) = &first.why_not_inline {
            route += &format!(", with no inline sends, as {why}");
        }
        Ok(route)
    }

    fn carrier(&mut self) -> Option<&mut dyn Carrier> {
        Some(self)
    }

    fn limits(&self) -> Limits {
        let plan = &self.fabric.plan;
        Limits {
            eager: plan.eager,
            fetched_in_burst: plan.fetched_in_burst,
            packet: plan.lanes[plan.lanes.len() - 1].payload,
            remote_memory: true,
            orders_transfers: true,
            polls_kernel: false,
            buffers_output: false,
            flood: Some(Flood::OF_NETWORK),
        }
    }

    #[inline(never)]
    fn send(&mut self, to: Peer, head: Head, body: Body<'_>) -> Option<usize> {
        let link = self.links.for_frames(to)?;
        let taken = link.send_data(&mut self.fabric, Some((head, body.len())), body)?;
        self.fabric.counts.frames += 1;
        if taken == body.len() {
            return Some(taken);
        }
        Some(taken + self.send_more(to, body.part(taken, body.len() - taken)))
    }

    fn send_short(&mut self, to: Peer, head: Head, body: &[u8]) -> bool {
        if let Some(link) = self.links.open.get_mut(to)
            && link.write_short(&mut self.fabric, head, body)
        {
            self.fabric.counts.frames += 1;
            return true;
        }
        self.send(to, head, Body::Bytes(body)).is_some()
    }

    fn send_more(&mut self, to: Peer, rest: Body<'_>) -> usize {
        let mut taken = 0;
        while taken < rest.len()
            && let Some(link) = self.links.for_frames(to)
            && let part = rest.part(taken, rest.len() - taken)
            && let Some(more) = link.send_data(&mut self.fabric, None, part)
        {
            taken += more;
        }
        self.fabric.doorbell.ring();
        taken
    }

    #[inline(never)]
    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.fabric.doorbell.ring();
        let mut busy = self.transfers.need_polls()
            && (self.transfers).advance(&mut self.fabric, &mut self.links.open);
        busy |= self.read_rings(sink);
        busy |= self.reap(sink);
        if !self.reports_due.is_empty() {
            self.reports_due.retain(|&peer| {
                let link = self.links.open.get_mut(peer);
                link.is_some_and(|link| link.send_reports(&mut self.fabric))
            });
        }
        if !self.resuming.is_empty() {
            busy |= self.resume_links();
        }
        if self.has_pending_work() {
            self.note_refused_requests();
            sink.link_event();
            busy = true;
        }
        busy
    }

    /// While the peer's ring delivers, completions can wait until the send queue needs them.
    fn poll_peer(&mut self, from: Peer, _: bool, sink: &mut dyn Sink) -> bool {
        let Some(link) = self.links.open.get_mut(from) else {
            return self.poll(sink);
        };
        let arrived = read_packet(link, sink);
        let can_wait = |it: &Link| {
            !(it.has_reports_due || it.reader.owes_report() || it.lanes[0].is_filling())
        };
        if arrived && sink.is_satisfied() && can_wait(link) {
            return true;
        }
        arrived | self.poll(sink)
    }

    fn holds_output(&self) -> bool {
        self.transfers.need_polls() || !self.resuming.is_empty()
    }

    fn arm(&mut self) -> bool {
        self.fabric.counts.sleeps += 1;
        self.close_rings();
        // Memory that the program has freed should not stay pinned.
        self.transfers.registrations.forget_changed();
        (self.transfers).advance(&mut self.fabric, &mut self.links.open);
        self.fabric.doorbell.ring();
        if self.has_pending_work() {
            return false;
        }
        // A notification covers only later completions, so each queue is looked at once more.
        let rails = self.fabric.rails.iter().filter(|it| it.breakdown.is_none());
        for queue in rails.flat_map(|rail| &rail.completions) {
            let will_notify = queue.notify().is_ok();
            self.reaped = queue.poll(&mut self.completions[..]);
            if !will_notify || self.reaped != 0 {
                return false;
            }
        }
        true
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.wake_epoll.as_fd())
    }

    fn service_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.service_epoll.as_fd())
    }

    fn service(&mut self, sink: &mut dyn Sink) -> bool {
        let mut room = [MaybeUninit::uninit(); 8];
        let ready = ready_events(&self.wake_epoll, &mut room);
        let is_ready = |meaning| ready.iter().any(|event| event.data.u64() == meaning);
        if is_ready(COMPLETIONS) {
            // One event a queue is due at most. Any other leaves the descriptor readable.
            for rail in &self.fabric.rails {
                rail.channel.take_event();
            }
        }
        if is_ready(SERVICE) {
            self.serve_devices(sink);
            sink.link_event();
        }
        !ready.is_empty()
    }

    fn expose(
        &mut self,
        region: Region,
        access: Access,
        _: Option<Peer>,
    ) -> Result<RemoteKey, TransportError> {
        let key = self.transfers.expose(region, access).map_err(|error| {
            let why = format!("{} {error}", self.fabric.whoami);
            if !std::mem::replace(&mut self.has_warned_of_copies, true) {
                self.roster.notice(&format!(
                    "{why}. Large messages are copied instead, which is slower"
                ));
            }
            TransportError(why)
        })?;
        // No one reads the reason, and an empty one costs no allocation.
        key.ok_or(TransportError(String::new()))
    }

    fn withdraw(&mut self, key: RemoteKey) {
        self.transfers.withdraw(key);
    }

    fn transfer(&mut self, with: Peer, transfer: Transfer) -> Result<(), TransportError> {
        let link = self
            .links
            .open
            .get_mut(with)
            .filter(|it| it.stage != Stage::Failed && serves_on(transfer.key, it.rail));
        let link = link.ok_or_else(|| TransportError(format!("{with} has no link over verbs")))?;
        link.idleness.end();
        if transfer.local.len() >= STRIPED_BYTES && !link.wants_stripes {
            let event = link.ask_for_stripes(&mut self.fabric);
            self.links.events.extend(event);
        }
        self.transfers.start(link, &mut self.fabric, transfer);
        Ok(())
    }

    fn forget(&mut self, peer: Peer) {
        self.links.closed.remove(&peer);
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        let mut counts = self.fabric.named_counts();
        let cache = &self.transfers.registrations;
        counts.extend([
            ("cache_hits", cache.hits),
            ("cache_invalidations", cache.invalidations),
            ("strangers", self.exchange.strangers()),
        ]);
        counts
    }
}
