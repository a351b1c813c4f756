//! The links to hosts over time: opened when a job needs them, and closed when none does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::Supervisor;
use crate::link::{Agent, Link, Route};
use crate::placement::growth::Capacity;
use crate::protocol::Order;
use crate::topology::Hardware;

pub struct Hosts {
    /// By host, as are the others.
    pub capacities: Vec<Capacity>,
    /// See [`Universe::host`](rmpi_job::dynamic::Universe::host).
    pub keys: HashMap<usize, u64>,
    /// The first host that was found on each machine.
    machines: HashMap<u64, usize>,
    /// Their daemons take no more ranks.
    closing: BTreeSet<usize>,
    pub lost: BTreeSet<usize>,
    /// The links that a spawn waits for. Any order would give one up.
    pub opening: BTreeMap<usize, Link>,
}

impl Hosts {
    pub fn new(count: usize) -> Hosts {
        Hosts {
            capacities: vec![Capacity::default(); count],
            keys: HashMap::new(),
            machines: HashMap::new(),
            closing: BTreeSet::new(),
            lost: BTreeSet::new(),
            opening: BTreeMap::new(),
        }
    }
}

impl Supervisor {
    pub(super) fn on_ready(&mut self, host: usize, cpus: Hardware, machine: u64) {
        let hosts = &mut self.hosts;
        hosts.capacities[host].learn(&self.job.request, &cpus);
        hosts.lost.remove(&host);
        // Hosts that one machine plays stay apart, in spawned jobs as in the first.
        let is_first = *hosts.machines.entry(machine).or_insert(host) == host;
        (hosts.keys).insert(
            host,
            if is_first {
                machine
            } else {
                self.id.wrapping_add(host as u64)
            },
        );
        if self.pending.remove(&host) {
            self.hardware[host] = cpus;
            self.start_if_ready();
        }
        self.job
            .links
            .extend(self.hosts.opening.remove_entry(&host));
        self.advance_spawns();
    }

    /// Says whether the host can take ranks now. If not, it will be heard of again.
    pub(super) fn reach(&mut self, host: usize) -> Result<bool> {
        if self.job.links.contains_key(&host) || self.hosts.opening.contains_key(&host) {
            return Ok(self.job.links.contains_key(&host) && !self.hosts.closing.contains(&host));
        }
        let (request, target) = (&self.job.request, self.job.request.hosts[host].clone());
        // With threads running, this process can no longer fork a daemon.
        let agent = match target.is_local {
            true => Agent::local()?,
            false => Agent::new(request)?,
        };
        let link = Link::open(
            host,
            Route::Remote(Arc::new(agent), target),
            &request.settings,
            self.events.clone(),
        );
        self.hosts.opening.insert(host, link);
        self.open_links += 1;
        Ok(false)
    }

    pub(super) fn on_closed(&mut self, host: usize, failure: Option<String>) {
        self.open_links -= 1;
        self.hosts.closing.remove(&host);
        self.input.taken(host, false);
        self.hosts.lost.extend(failure.as_ref().map(|_| host));
        match (self.job.links.remove(&host), failure) {
            (Some(_), Some(reason)) => self.on_host_lost(host, reason),
            (None, reason) => self.on_host_unreached(host, reason),
            (Some(_), None) => {}
        }
        self.advance_spawns();
    }

    /// Lets the daemon of a host with no rank finish. Once a job has spawned, it may well again, and
    /// then all stay until the end.
    pub(super) fn release_hosts(&mut self, emptied: impl IntoIterator<Item = usize>) {
        let is_served = self.patron.as_ref().is_some_and(|it| !it.has_finalized);
        let mut idle = Vec::from_iter(emptied);
        if self.job.worlds.is_empty() && !is_served {
            self.hosts.opening.clear();
            idle = self.job.links.keys().copied().collect();
        } else if self.job.firsts.len() > 1 || is_served || !self.spawns.is_empty() {
            return;
        }
        for host in idle {
            let is_idle = self.job.worlds.is_empty() || self.hosts.capacities[host].load == 0;
            if is_idle && self.job.links.contains_key(&host) && self.hosts.closing.insert(host) {
                self.job.order(host, &Order::Finish);
            }
        }
    }
}
