//! The processes of other jobs that this one has met.
//!
//! Each gets a row after those of the job's own ranks, and no row is used twice. Two such processes
//! prove themselves with a key that they derive from each other's public keys, so neither learns the
//! secret of the other's job. A guest is kept while a communicator *leases* it, or a link needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use curve25519_dalek::MontgomeryPoint;
use rmpi_job::{Job, control, locked};
use serde::{Deserialize, Serialize};

use crate::Peer;
use crate::auth::Identity;

/// Verbs name a row in 24 bits.
const MOST_ROWS: u32 = (1 << 24) - 1;
const ALIAS_BIT: u32 = 1 << 31;

/// What a process is called by every other. Parents come before their children.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Name {
    pub generation: u32,
    pub job: u64,
    pub rank: u32,
}

impl Name {
    /// What it says in place of its rank when it calls a guest. Two names may share one.
    pub fn alias(self) -> Peer {
        Peer((self.job as u32).wrapping_add(self.rank) | ALIAS_BIT)
    }
}

/// Where a process is. It is told before any transport is opened for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Whereabouts {
    pub name: Name,
    /// See [`Universe`](rmpi_job::dynamic::Universe) for these four.
    pub host: u64,
    pub launcher: u64,
    pub job_number: u32,
    pub first: u32,
    pub host_name: String,
    /// Whether its job outlives the loss of a rank.
    pub keeps_going: bool,
}

/// How to call a process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    pub(crate) public_key: [u8; 32],
    pub(crate) cards: BTreeMap<String, Vec<u8>>,
}

struct Guest {
    at: Whereabouts,
    contact: Contact,
    pair_key: Option<[u8; 32]>,
    leases: u32,
    /// The disconnects that are under way.
    partings: u32,
    /// Whether its latest lease ended in a disconnect.
    is_dismissed: bool,
    is_lost: bool,
}

#[derive(Default)]
struct Table {
    rows: BTreeMap<Peer, Guest>,
    by_alias: BTreeSet<(Peer, Peer)>,
    rows_used: u32,
    /// The number of each host that a meeting has named.
    hosts: BTreeMap<u64, u32>,
    /// The jobs and ranks whose death the launcher has told. That may overtake their admission.
    dead: BTreeSet<(u64, Option<u32>)>,
}

impl Table {
    /// The newest first.
    fn bearers(&self, alias: Peer) -> impl Iterator<Item = Peer> {
        let rows = self
            .by_alias
            .range((alias, Peer(0))..=(alias, Peer(u32::MAX)));
        rows.rev().map(|&(_, row)| row)
    }
}

struct Keys {
    private: [u8; 32],
    public: [u8; 32],
}

pub struct Guests {
    job: &'static Job,
    keys: OnceLock<Keys>,
    table: Mutex<Table>,
    have_come: AtomicBool,
    had_outsiders: AtomicBool,
}

impl Guests {
    pub(crate) fn new(job: &'static Job) -> Guests {
        Guests {
            job,
            keys: OnceLock::new(),
            table: Mutex::default(),
            have_come: false.into(),
            had_outsiders: false.into(),
        }
    }

    /// Whether there has ever been one.
    #[inline]
    pub fn have_come(&self) -> bool {
        self.have_come.load(Relaxed)
    }

    /// Whether one has ever come from another launcher.
    pub fn had_outsiders(&self) -> bool {
        self.had_outsiders.load(Relaxed)
    }

    #[inline]
    pub fn is_guest(&self, peer: Peer) -> bool {
        peer.0 >= self.job.size()
    }

    fn own_name(&self, rank: u32) -> Name {
        let (generation, job) = (self.job.universe().generation, self.job.id());
        Name {
            generation,
            job,
            rank,
        }
    }

    pub fn whereabouts(&self) -> Whereabouts {
        let (job, universe) = (self.job, self.job.universe());
        Whereabouts {
            name: self.own_name(job.rank()),
            host: universe.host,
            launcher: universe.launcher,
            job_number: universe.job,
            first: universe.first,
            host_name: job.host_name(job.rank()),
            keeps_going: job.settings().keep_going,
        }
    }

    pub(crate) fn public_key(&self) -> Result<[u8; 32], String> {
        if let Some(keys) = self.keys.get() {
            return Ok(keys.public);
        }
        let private = control::random_bytes().map_err(|error| error.to_string())?;
        let public = MontgomeryPoint::mul_base_clamped(private).0;
        Ok(self.keys.get_or_init(|| Keys { private, public }).public)
    }

    /// Notes which host a rank of this job is on. `None` if it is no rank, or another host claims that.
    pub fn learn_host(&self, rank: Peer, host: u64) -> Option<Peer> {
        let number = *self.job.hosts().get(rank.index())?;
        let before = locked(&self.table).hosts.insert(host, number);
        before
            .is_none_or(|it| it == number || it >= self.job.size())
            .then_some(rank)
    }

    /// Gives the row of a process, which for a guest comes with a lease.
    pub fn admit(&self, at: &Whereabouts, contact: Contact) -> Result<Peer, String> {
        let ranks = self.job.size();
        if at.name.job == self.job.id() {
            let why = || {
                format!(
                    "the launcher counts {} as several hosts. Start the job with rmpirun",
                    at.host_name
                )
            };
            return self.learn_host(Peer(at.name.rank), at.host).ok_or_else(why);
        }
        let mut table = locked(&self.table);
        if [None, Some(at.name.rank)]
            .iter()
            .any(|&rank| table.dead.contains(&(at.name.job, rank)))
        {
            return Err(format!(
                "rank {} of job {} has died",
                at.name.rank, at.job_number
            ));
        }
        let new_host = ranks + table.hosts.len() as u32;
        table.hosts.entry(at.host).or_insert(new_host);
        self.have_come.store(true, Relaxed);
        (self.had_outsiders).fetch_or(at.launcher != self.job.universe().launcher, Relaxed);
        let is_it = |row: &Peer| {
            let known = &table.rows[row];
            known.at.name == at.name
                && known.contact.public_key == contact.public_key
                && !known.is_lost
        };
        let known = table.bearers(at.name.alias()).find(is_it);
        let row = known.unwrap_or(Peer(ranks + table.rows_used));
        if row.0 >= MOST_ROWS {
            return Err(format!("a process can meet {MOST_ROWS} others in its life"));
        }
        table.rows_used += u32::from(known.is_none());
        table.by_alias.insert((at.name.alias(), row));
        let guest = table.rows.entry(row).or_insert_with(|| Guest {
            at: at.clone(),
            contact: contact.clone(),
            pair_key: None,
            leases: 0,
            partings: 0,
            is_dismissed: false,
            is_lost: false,
        });
        // It may have opened further transports since.
        (guest.contact, guest.leases) = (contact, guest.leases + 1);
        Ok(row)
    }

    fn with<T>(&self, peer: Peer, action: impl FnOnce(&mut Guest) -> T) -> Option<T> {
        self.is_guest(peer).then_some(())?;
        locked(&self.table).rows.get_mut(&peer).map(action)
    }

    fn select(&self, is_chosen: impl Fn(&Guest) -> bool) -> Vec<Peer> {
        let table = locked(&self.table);
        let chosen = table.rows.iter().filter(|(_, guest)| is_chosen(guest));
        chosen.map(|(&row, _)| row).collect()
    }

    pub fn lease(&self, peer: Peer) {
        self.with(peer, |guest| guest.leases += 1);
    }

    pub fn release(&self, peer: Peer) {
        self.with(peer, |it| {
            (it.leases, it.is_dismissed) = (it.leases - 1, false)
        });
    }

    /// Ends a lease, but the guest may still call until [`Guests::end_parting`].
    pub fn begin_parting(&self, peer: Peer) {
        self.with(peer, |it| {
            (it.leases, it.partings, it.is_dismissed) = (it.leases - 1, it.partings + 1, true);
        });
    }

    pub fn end_parting(&self, peer: Peer) {
        self.with(peer, |guest| guest.partings -= 1);
    }

    pub fn is_leased(&self, peer: Peer) -> bool {
        self.with(peer, |guest| guest.leases > 0) == Some(true)
    }

    /// As MPI means it: freeing a communicator does not disconnect.
    pub fn is_connected(&self, peer: Peer) -> bool {
        self.with(peer, |it| it.leases > 0 || !it.is_dismissed) == Some(true)
    }

    pub fn note_loss(&self, peer: Peer) {
        self.with(peer, |guest| guest.is_lost = true);
    }

    pub fn living(&self) -> Vec<Peer> {
        self.select(|guest| !guest.is_lost)
    }

    /// Gives those of the dead that are guests.
    pub fn note_deaths(&self, job: u64, rank: Option<u32>) -> Vec<Peer> {
        locked(&self.table).dead.insert((job, rank));
        self.select(|it| it.at.name.job == job && rank.is_none_or(|rank| rank == it.at.name.rank))
    }

    /// Whether no launcher would tell us of its death.
    pub fn is_outsider(&self, peer: Peer) -> bool {
        self.with(peer, |it| it.at.launcher != self.job.universe().launcher) == Some(true)
    }

    /// The guests whose launcher ends them when `peer` dies, and does not tell us.
    pub fn lost_with(&self, peer: Peer) -> Vec<Peer> {
        let job = self.with(peer, |it| (!it.at.keeps_going).then_some(it.at.name.job));
        let job = job.flatten().filter(|_| self.is_outsider(peer));
        job.map_or_else(Vec::new, |job| {
            self.select(|it| it.at.name.job == job && !it.is_lost)
        })
    }

    /// Removes the guests with no lease that `is_unused` agrees to, and returns them.
    pub fn sweep(&self, mut is_unused: impl FnMut(Peer) -> bool) -> Vec<Peer> {
        let is_free = |guest: &Guest| guest.leases + guest.partings == 0;
        let mut unused = self.select(is_free);
        unused.retain(|&row| is_unused(row));
        let table = &mut *locked(&self.table);
        // Another thread may have met one again meanwhile.
        unused.retain(|row| table.rows.get(row).is_some_and(is_free));
        for row in &unused {
            let alias = table.rows.remove(row).map(|it| it.at.name.alias());
            alias.inspect(|&alias| _ = table.by_alias.remove(&(alias, *row)));
        }
        unused
    }

    pub fn name(&self, peer: Peer) -> Name {
        let of_guest = self.with(peer, |guest| guest.at.name);
        of_guest.unwrap_or(self.own_name(peer.0))
    }

    /// The launcher's number for it, unless it has another launcher.
    pub fn number(&self, peer: Peer) -> Option<u32> {
        match self.is_guest(peer) {
            true if self.is_outsider(peer) => None,
            true => self.with(peer, |it| it.at.first + it.at.name.rank),
            false => Some(self.job.universe().first + peer.0),
        }
    }

    /// It is equal to the number of a host of the job only if it is that host.
    pub fn host_of(&self, peer: Peer) -> Option<u32> {
        let table = locked(&self.table);
        table.hosts.get(&table.rows.get(&peer)?.at.host).copied()
    }

    pub(crate) fn is_beside(&self, peer: Peer) -> bool {
        self.with(peer, |it| it.at.host == self.job.universe().host) == Some(true)
    }

    pub(crate) fn count(&self) -> usize {
        locked(&self.table).rows.len()
    }

    pub(crate) fn describe(&self, peer: Peer) -> String {
        let describe = |Guest { at, .. }: &mut Guest| {
            let job = match at.launcher == self.job.universe().launcher {
                true => format!("job {}", at.job_number),
                false => "another job".into(),
            };
            format!("rank {} of {job} on {}", at.name.rank, at.host_name)
        };
        (self.with(peer, describe)).unwrap_or_else(|| "a process that was disconnected".into())
    }

    pub(crate) fn card(&self, peer: Peer, key: &str) -> Option<Vec<u8>> {
        self.with(peer, |guest| guest.contact.cards.get(key).cloned())?
    }

    /// The guests that go by an alias, and the rank of this job that does.
    pub(crate) fn bearers(&self, alias: Peer) -> Vec<Peer> {
        let rank = alias.0.wrapping_sub(self.job.id() as u32) & !ALIAS_BIT;
        let own: Range<u32> = rank..self.job.size().min(rank + 1);
        locked(&self.table)
            .bearers(alias)
            .chain(own.map(Peer))
            .collect()
    }

    /// What this process proves itself with to a guest, and what that guest calls itself.
    pub(crate) fn pairing(&self, peer: Peer) -> Option<(Identity, Peer)> {
        let (private_key, me) = (self.keys.get()?.private, self.own_name(self.job.rank()));
        self.with(peer, |guest| {
            let theirs = MontgomeryPoint(guest.contact.public_key);
            let derive = || hmac_sha256::Hash::hash(&theirs.mul_clamped(private_key).0);
            let key = guest.pair_key.get_or_insert_with(derive);
            (Identity::new(0, key, me.alias()), guest.at.name.alias())
        })
    }

    /// The process that calls itself `claimed`, and whose proof `holds`. That gets what this process
    /// proves itself with to a guest, or `None` for a rank of the job.
    pub(crate) fn identify(
        &self,
        claimed: Peer,
        holds: impl Fn(Option<Identity>) -> bool,
    ) -> Option<Peer> {
        let suspects = match claimed.0 & ALIAS_BIT {
            0 => vec![claimed],
            _ => self.bearers(claimed),
        };
        suspects.into_iter().find(|&peer| {
            let (identity, alias) = self.pairing(peer).unzip();
            alias.unwrap_or(peer) == claimed && holds(identity)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process() -> Guests {
        Guests::new(Box::leak(Box::new(Job::alone(Default::default()).unwrap())))
    }

    fn admit(host: &Guests, guest: &Guests) -> Peer {
        let (public_key, cards) = (guest.public_key().unwrap(), BTreeMap::new());
        host.public_key().unwrap();
        (host.admit(&guest.whereabouts(), Contact { public_key, cards })).unwrap()
    }

    #[test]
    fn only_the_two_of_a_pair_share_its_key() {
        let [a, b, c] = [(); 3].map(|()| process());
        let (as_a, b_alias) = a.pairing(admit(&a, &b)).unwrap();
        let seal = as_a.seal(b_alias, b"hello");
        let a_at_b = admit(&b, &a);
        let holds = |it: Option<Identity>| it.is_some_and(|it| it.is_sealed(b"hello", &seal));
        assert_eq!(b.identify(as_a.me(), holds), Some(a_at_b));
        assert_eq!(b.identify(a_at_b, holds), None);
        let (as_c, _) = c.pairing(admit(&c, &b)).unwrap();
        assert_ne!(as_c.seal(b_alias, b"hello"), seal);
    }

    #[test]
    fn a_guest_keeps_its_row_until_it_is_lost_or_swept_and_no_row_returns() {
        let (host, guest) = (process(), process());
        assert_eq!([admit(&host, &guest), admit(&host, &guest)], [Peer(1); 2]);
        host.release(Peer(1));
        assert!(host.sweep(|_| true).is_empty() && host.is_connected(Peer(1)));
        host.begin_parting(Peer(1));
        assert!(host.sweep(|_| true).is_empty() && !host.is_connected(Peer(1)));
        host.end_parting(Peer(1));
        assert_eq!(host.sweep(|_| true), [Peer(1)]);
        assert_eq!(admit(&host, &guest), Peer(2));
        host.note_loss(Peer(2));
        assert_eq!(admit(&host, &guest), Peer(3));
    }
}
