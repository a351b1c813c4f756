//! The open transports, in order of preference, and the choice of one for each peer.

use std::ops::{Index, IndexMut};
use std::os::fd::{BorrowedFd, OwnedFd};

use rmpi_job::Job;
use rmpi_transport::{Peer, RemoteKey, Transport, TransportError};

use super::Protocol;

/// While another link carries the traffic, the last one, whose poll is a system call, gets one turn in this many.
const COSTLY_POLL_INTERVAL: u32 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkId(pub u8);

#[derive(Default)]
pub struct Links {
    open: Vec<Box<dyn Transport>>,
    /// Why each of the other transports is not open.
    absent: Vec<String>,
    /// The link that last sent or received.
    pub busiest: LinkId,
    /// No other process and no device may write the program's memory: data arrives in frames.
    pub seals_memory: bool,
    polls: u32,
}

impl Links {
    pub fn add(&mut self, transport: Box<dyn Transport>) {
        self.open.push(transport);
    }

    pub fn note_absent(&mut self, why: String) {
        self.absent.push(why);
    }

    /// The preferred link, which is shared memory if that is open.
    #[inline]
    pub fn first(&mut self) -> Option<&mut Box<dyn Transport>> {
        self.open.first_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (LinkId, &dyn Transport)> {
        (0..).map(LinkId).zip(self.open.iter().map(|link| &**link))
    }

    /// The first link from `first` on that reaches `peer`. With `-v`, tells the user which and why.
    pub fn route(
        &mut self,
        peer: Peer,
        first: LinkId,
        job: Option<&Job>,
    ) -> Result<LinkId, TransportError> {
        let mut refusals = Vec::new();
        for (id, link) in (0..).map(LinkId).zip(&mut self.open).skip(first.0.into()) {
            match link.route(peer) {
                Ok(how) => {
                    if let Some(job) = job.filter(|job| job.settings().verbose) {
                        let others = refusals
                            .iter()
                            .chain(&self.absent)
                            .map(|why| format!("; {why}"));
                        let (me, name, others) =
                            (job.rank(), link.name(), others.collect::<String>());
                        job.notice(&format!("rank {me} -> {peer}: {name} ({how}{others})"));
                    }
                    return Ok(id);
                }
                Err(why) => refusals.push(format!("not {}: {why}", link.name())),
            }
        }
        refusals.extend(self.absent.iter().cloned());
        Err(TransportError(refusals.join("; ")))
    }

    #[inline]
    pub fn poll(&mut self, protocol: &mut Protocol, thorough: bool) -> bool {
        if let [only] = &mut self.open[..] {
            return only.poll(protocol);
        }
        self.polls = self.polls.wrapping_add(1);
        let mut count = self.open.len();
        if !thorough
            && usize::from(self.busiest.0) + 1 != count
            && !self.polls.is_multiple_of(COSTLY_POLL_INTERVAL)
        {
            count = count.saturating_sub(1);
        }
        let mut active = false;
        for (id, link) in (0..).map(LinkId).zip(&mut self.open[..count]) {
            protocol.polled_link = id;
            if link.poll(protocol) {
                (active, self.busiest) = (true, id);
            }
        }
        active
    }

    pub fn service(&mut self, protocol: &mut Protocol) -> bool {
        let mut active = false;
        for (id, link) in (0..).map(LinkId).zip(&mut self.open) {
            protocol.polled_link = id;
            active |= link.service(protocol);
        }
        active
    }

    /// Whether it is safe to sleep on the wake descriptors.
    pub fn arm(&mut self) -> bool {
        self.open.iter_mut().all(|link| link.arm())
    }

    /// A link that has been closed holds no keys.
    pub fn withdraw(&mut self, id: LinkId, key: RemoteKey) {
        if let Some(link) = self.open.get_mut(usize::from(id.0)) {
            link.withdraw(key);
        }
    }

    pub fn holds_output(&self) -> bool {
        self.open.iter().any(|link| link.holds_output())
    }

    /// Copies of one descriptor of each link, to wait on outside the lock.
    pub fn descriptors(
        &self,
        which: impl Fn(&dyn Transport) -> Option<BorrowedFd<'_>>,
    ) -> std::io::Result<Vec<OwnedFd>> {
        self.iter()
            .filter_map(|(_, link)| which(link))
            .map(|fd| fd.try_clone_to_owned())
            .collect()
    }
}

impl Index<LinkId> for Links {
    type Output = dyn Transport;

    #[inline]
    fn index(&self, id: LinkId) -> &Self::Output {
        &*self.open[usize::from(id.0)]
    }
}

impl IndexMut<LinkId> for Links {
    #[inline]
    fn index_mut(&mut self, id: LinkId) -> &mut Self::Output {
        &mut *self.open[usize::from(id.0)]
    }
}
