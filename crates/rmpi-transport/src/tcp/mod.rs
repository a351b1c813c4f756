//! Frames over TCP. It also serves IPoIB.
//!
//! ```text
//! carrier             makes links of the session's calls
//! links, link         polls them; one peer's sockets, and what is read from them
//! output, outlet      how a frame leaves; one socket's records, until they are acknowledged
//! framing, lender     the records' layout; sending without a copy
//! ```

mod carrier;
pub(crate) mod framing;
mod lender;
mod link;
mod links;
mod outlet;
mod output;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use rmpi_job::Settings;

use crate::readiness::is_readable;
use crate::session::{Call, Carrier, LinkKey};
use crate::sockets::{Addresses, Calls};
use crate::{
    Body, Directory, Flood, Head, Limits, Peer, Reach, Roster, Sink, Transport, TransportError,
};
use carrier::Answered;
use links::Links;

const CARD_KEY: &str = "tcp";
/// Asking first costs a round trip, which only a message this long can hide.
const EAGER_BYTES: usize = 4 << 20;

/// Listens, and adds the rank's card.
pub fn open(
    directory: &'static Directory,
    reach: Reach,
) -> Result<Box<dyn Transport>, TransportError> {
    let job = directory.job;
    let unusable = |why: String| {
        let me = directory.describe(Peer(job.rank()));
        TransportError(format!("{me} cannot use TCP: {why}"))
    };
    let tcp = Tcp::listen(job.settings(), reach.one_host, directory).map_err(unusable)?;
    directory.add_card(CARD_KEY, tcp.calls.addresses.to_bytes());
    Ok(Box::new(tcp))
}

struct Tcp {
    roster: &'static dyn Roster,
    calls: Calls<()>,
    answered: BTreeMap<Call, Answered>,
    /// The same by link, in the order of their answers.
    calls_of: BTreeMap<LinkKey, Vec<Call>>,
    links: Links,
    connections: u64,
}

impl Tcp {
    fn listen(
        settings: &Settings,
        one_host: bool,
        roster: &'static dyn Roster,
    ) -> Result<Tcp, String> {
        Ok(Tcp {
            roster,
            calls: Calls::listen(settings, one_host)?,
            answered: BTreeMap::new(),
            calls_of: BTreeMap::new(),
            links: Links::new()?,
            connections: 0,
        })
    }

    /// Where to call the peer, in order.
    fn addresses(&self, peer: Peer) -> Result<Vec<SocketAddr>, String> {
        let card = Addresses::from_bytes(&self.roster.card(peer, CARD_KEY)?);
        let card = card.ok_or("its address card cannot be read")?;
        Ok(self.calls.interfaces.candidates(&card))
    }

    #[inline]
    fn report_events(&self, sink: &mut dyn Sink) {
        if !self.links.events.is_empty() {
            sink.link_event();
        }
    }
}

impl Transport for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn route(&mut self, peer: Peer) -> Result<String, TransportError> {
        let first = self.addresses(peer).map_err(TransportError)?[0];
        let interface = self.calls.interfaces.path_to(first).port;
        Ok(format!("{first} by {interface}"))
    }

    fn carrier(&mut self) -> Option<&mut dyn Carrier> {
        Some(self)
    }

    fn limits(&self) -> Limits {
        Limits {
            eager: EAGER_BYTES,
            packet: output::COPY_BYTES,
            buffers_output: true,
            polls_kernel: true,
            flood: Some(Flood::OF_NETWORK),
            ..Limits::default()
        }
    }

    fn send(&mut self, to: Peer, head: Head, body: Body<'_>) -> Option<usize> {
        (self.links).write(to, |output, stream, sending| {
            output.begin(stream, head, body, sending)
        })?
    }

    fn send_more(&mut self, to: Peer, rest: Body<'_>) -> usize {
        let taken = (self.links).write(to, |output, stream, sending| {
            output.put(stream, rest, sending)
        });
        taken.unwrap_or(0)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        let busy = self.links.poll(sink);
        self.report_events(sink);
        busy
    }

    fn holds_output(&self) -> bool {
        self.links.holds_output()
    }

    fn arm(&mut self) -> bool {
        self.links.events.is_empty()
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.links.epoll.as_fd())
    }

    fn service_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.calls.fd())
    }

    fn service(&mut self, sink: &mut dyn Sink) -> bool {
        if is_readable(self.calls.fd()) {
            sink.link_event();
        }
        self.links.serve_ready(sink)
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        let Links {
            sending, receiving, ..
        } = &self.links;
        vec![
            ("connections", self.connections),
            ("strangers_dropped", self.calls.strangers),
            ("frames_sent", sending.frames),
            ("frames_lent", sending.loans),
            ("bytes_sent", sending.bytes),
            ("bytes_received", receiving.bytes),
            ("writes", sending.writes),
            ("reads", receiving.reads),
        ]
    }
}
