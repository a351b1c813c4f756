//! One process's part in meeting other jobs, and in parting from them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rmpi_job::{Kind, RankMessage, locked};
use rmpi_transport::{
    Contact, Directory, Guests, Name, Peer, Reach, TransportError, Whereabouts, shm, verbs,
};
use serde::{Deserialize, Serialize};

use super::Runtime;
use crate::engine::Links;
use crate::engine::wire::Courtesy;
use crate::{Error, ErrorClass, Members, Result};

/// What each process of a meeting tells first.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Attendee {
    pub at: Whereabouts,
    pub shares_memory: bool,
    /// Set if its verbs are open. See [`Reach::verbs_ranks`].
    pub verbs_ranks: Option<u32>,
    /// A random number, from which the context is chosen.
    pub offer: u64,
}

/// Keeps some guests known, and their jobs connected to this one.
pub(crate) struct Lease {
    guests: Option<&'static Guests>,
    rows: Mutex<Vec<Peer>>,
}

/// Keeps the guests of a lease known while they are being disconnected.
pub(crate) struct Parting(Option<&'static Guests>, Vec<Peer>);

impl Lease {
    pub fn new(runtime: &Runtime, members: &Members) -> Lease {
        let guests = runtime.guests().filter(|it| it.have_come());
        let of_guests = |it: &'static Guests| members.iter().filter(|&peer| it.is_guest(peer));
        let rows = Vec::from_iter(guests.into_iter().flat_map(of_guests));
        guests.inspect(|it| rows.iter().for_each(|&row| it.lease(row)));
        Lease {
            guests,
            rows: rows.into(),
        }
    }

    pub fn is_empty(&self) -> bool {
        locked(&self.rows).is_empty()
    }

    pub fn end_by_disconnect(&self) -> Parting {
        let rows = std::mem::take(&mut *locked(&self.rows));
        (self.guests).inspect(|it| rows.iter().for_each(|&row| it.begin_parting(row)));
        Parting(self.guests, rows)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        (self.guests).inspect(|it| locked(&self.rows).iter().for_each(|&row| it.release(row)));
    }
}

impl Drop for Parting {
    fn drop(&mut self) {
        (self.0).inspect(|it| self.1.iter().for_each(|&row| it.end_parting(row)));
    }
}

fn failure(why: impl ToString) -> Error {
    Error::new(ErrorClass::Other, why.to_string())
}

impl Runtime {
    pub(crate) fn guests(&self) -> Option<&'static Guests> {
        self.directory.map(|it| &it.guests)
    }

    pub(crate) fn is_guest(&self, peer: Peer) -> bool {
        self.guests().is_some_and(|it| it.is_guest(peer))
    }

    /// Unlike a [`Peer`], it is the same in every job.
    pub(crate) fn name(&self, peer: Peer) -> Name {
        let simulated = Name {
            rank: peer.0,
            ..Name::default()
        };
        self.guests().map_or(simulated, |it| it.name(peer))
    }

    pub(crate) fn real_directory(&self) -> Result<&'static Directory> {
        self.check_context(crate::Context::SELF)?;
        (self.directory).ok_or_else(|| failure("a simulated rank meets no other job"))
    }

    pub(crate) fn verbs_ranks(&self) -> Option<u32> {
        let opener = locked(self.opener.as_ref()?);
        Some(opener.reach.filter(|_| opener.has_verbs)?.verbs_ranks)
    }

    pub(crate) fn attendee(&self) -> Result<Attendee> {
        let directory = self.real_directory()?;
        self.engine().sweep_guests();
        Ok(Attendee {
            at: directory.guests.whereabouts(),
            shares_memory: self.settings.transports.allows(Kind::SharedMemory),
            verbs_ranks: self.verbs_ranks(),
            offer: crate::Context::at_random().to_bits(),
        })
    }

    /// Opens the transports that reach all who attend, and says how to call this process.
    pub(crate) fn prepare_for(&self, everyone: &[Attendee]) -> Result<Contact> {
        let directory = self.real_directory()?;
        let (job, mut links) = (directory.job, Links::default());
        let mut opener = locked(self.opener.as_ref().expect("a real rank opens transports"));
        let (universe, shares_memory) = (job.universe(), opener.allows(Kind::SharedMemory));
        let guests = || everyone.iter().filter(|it| it.at.name.job != job.id());
        let is_beside = |it: &Attendee| it.at.host == universe.host;
        let is_near = |it: &&Attendee| is_beside(it) && it.shares_memory && shares_memory;
        let (near, far): (Vec<_>, Vec<_>) = guests().partition(is_near);
        let planned = everyone.iter().find_map(|it| it.verbs_ranks);
        let reach = Reach {
            one_host: guests().all(is_beside) && !universe.has_other_hosts && !shares_memory,
            verbs_ranks: planned.unwrap_or(universe.size.max(everyone.len() as u32)),
        };
        if !near.is_empty() {
            shm::make_room_for_sockets(2 * near.len());
            opener.open_shared_memory(&mut links)?;
            self.add_links(std::mem::take(&mut links))?;
        }
        if !far.is_empty() {
            opener.open_network(reach, &mut links)?;
            self.add_links(links)?;
        }
        let reach = opener.reach.unwrap_or(reach);
        if let Some(other) = guests().find(|it| reach.one_host && !is_beside(it)) {
            return Err(failure(format!(
                "btl leaves out shared memory, so this job listens on loopback alone, where {} \
                 cannot reach it. Allow vader in btl",
                other.at.host_name
            )));
        }
        let differs = |ranks| verbs::is_small_job(ranks) != verbs::is_small_job(reach.verbs_ranks);
        if opener.has_verbs
            && self.settings.verbs_receive_queues.is_none()
            && far.iter().any(|it| it.verbs_ranks.is_some_and(differs))
        {
            job.notice(
                "a small job and a large one have different verbs queues, so they meet over TCP. \
                 Give both the same btl_openib_receive_queues",
            );
        }
        directory.contact().map_err(failure)
    }

    fn add_links(&self, links: Links) -> Result<()> {
        let mut engine = self.engine();
        engine.links.extend(links);
        self.sleepers
            .watch(engine.links.wake_fds().map_err(failure)?);
        self.service
            .watch(engine.links.service_fds().map_err(failure)?);
        engine.protocol.signals.notify();
        engine.protocol.signals.wake_service();
        Ok(())
    }

    /// From now on, those who attend may call. Gives their rows.
    pub(crate) fn admit(
        &self,
        everyone: &[Attendee],
        contacts: Vec<Contact>,
    ) -> Result<(Vec<Peer>, Lease)> {
        let guests = &self.real_directory()?.guests;
        let (mut rows, lease) = (
            Vec::new(),
            Lease {
                guests: Some(guests),
                rows: Mutex::default(),
            },
        );
        for (attendee, contact) in everyone.iter().zip(contacts) {
            let row = guests.admit(&attendee.at, contact).map_err(failure)?;
            locked(&lease.rows).extend(guests.is_guest(row).then_some(row));
            rows.push(row);
        }
        Ok((rows, lease))
    }

    /// Makes a link to each job of another launcher, whose closing will show that job's failure.
    /// One process speaks for a job that fails as a whole.
    pub(crate) async fn watch_outsiders(&self, everyone: &[Attendee], rows: &[Peer]) -> Result<()> {
        let (guests, mut jobs) = (
            &self.real_directory()?.guests,
            BTreeMap::<_, Vec<Peer>>::new(),
        );
        for (Attendee { at, .. }, &row) in everyone.iter().zip(rows) {
            let speaker = (at.name.job, at.keeps_going.then_some(at.name.rank));
            if guests.is_outsider(row) {
                jobs.entry(speaker).or_default().push(row);
            }
        }
        let watched = Vec::from_iter(jobs.values().map(|it| it[self.me.index() % it.len()]));
        self.hail(&watched, Courtesy::Hail).await;
        watched.iter().try_for_each(|&guest| self.check_peer(guest))
    }

    async fn hail(&self, guests: &[Peer], courtesy: Courtesy) {
        guests
            .iter()
            .for_each(|&guest| self.engine().greet(guest, courtesy));
        for &guest in guests {
            self.until(|| !self.engine().awaits_answer(guest)).await;
        }
    }

    /// Waits until the guests that are still connected have all that was sent to them.
    pub(super) fn take_leave(&'static self) {
        let Some(guests) = self.guests().filter(|it| it.have_come()) else {
            return;
        };
        let mut linked = guests.living();
        linked.retain(|&guest| self.engine().links.knows(guest));
        let connected =
            Vec::from_iter(linked.iter().copied().filter(|&it| guests.is_connected(it)));
        let mut unserved = connected.clone();
        unserved.retain(|&guest| self.engine().is_sending_to(guest));
        self.block_on(self.hail(&connected, Courtesy::LastHail));
        // Sends that nobody waited for may still be asked for their payload.
        self.wait_until(|| {
            !unserved
                .iter()
                .any(|&guest| self.engine().is_sending_to(guest))
        });
        self.block_on(self.hail(&unserved, Courtesy::LastHail));
        linked
            .iter()
            .for_each(|&guest| self.engine().greet(guest, Courtesy::Farewell));
        self.wait_until(|| !self.engine().has_output());
    }

    /// The launcher says that these processes are dead. `is_job` is set if their whole job is.
    pub(super) fn hear_of_deaths(&self, dead: Vec<Peer>, is_job: bool) {
        let mut engine = self.engine();
        // What they sent before they died is still to be received.
        (0..1024).take_while(|_| engine.service()).count();
        let ends_this_job = is_job && dead.iter().any(|&peer| engine.depends_on(peer));
        for peer in dead {
            engine.note_loss(peer, TransportError("its process has ended".into()));
        }
        drop(engine);
        if let Some(job) = self.job().filter(|_| ends_this_job) {
            job.tell_launcher(&RankMessage::EndWithOtherJob);
        }
    }

    /// Ready with what `look` finds, which comes from no rank. Such a wait is no part of a deadlock.
    pub(crate) async fn await_outside<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let (_noted, mut found) = (self.long_waits.outside.begin(), None);
        let has_found = || {
            found = look();
            found.is_some()
        };
        self.until(has_found).await;
        found.expect("it has been found")
    }
}
