//! Where each rank runs: its host and its CPUs. This is arithmetic on a request and on what the
//! hosts said of their hardware; it does no I/O.

mod binding;
pub mod growth;
mod intel;
mod mapping;
pub mod policy;
pub mod rankfile;

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};

use crate::hosts::{Offer, Pool};
use crate::request::Request;
use crate::topology::{Cpu, Hardware, format_list, objects};
use mapping::{Mapper, Slots};

/// The most ranks in one job.
pub const RANK_LIMIT: u32 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Placed {
    /// An index into the request's hosts.
    pub host: usize,
    /// An index into the request's programs.
    pub program: usize,
    /// The kernel's numbers for the rank's CPUs, ascending.
    pub cpus: Vec<u32>,
}

/// The hosts that must answer before ranks can be placed. Where the slots are all known, only those
/// that get a rank are contacted, and too few slots are found out before any is.
pub fn hosts_to_reach(request: &Request) -> Result<Vec<usize>> {
    let policy = &request.policy;
    let offers = request.pools.iter().flat_map(|pool| {
        pool.offers
            .iter()
            .chain(pool.overflow.iter().flat_map(|it| &it.offers))
    });
    let counts_objects = policy.ranks_per_object.is_some() || policy.spans;
    let mut hosts: Vec<usize> = if request.pinned.is_empty()
        && (counts_objects || offers.clone().any(|o| o.slots.is_none()))
    {
        offers
            .filter(|offer| offer.slots != Some(0))
            .map(|offer| offer.host)
            .collect()
    } else {
        map(request, &vec![Hardware::default(); request.hosts.len()])?
            .iter()
            .map(|rank| rank.host)
            .collect()
    };
    hosts.sort_unstable();
    hosts.dedup();
    Ok(hosts)
}

pub fn place(request: &Request, hardware: &[Hardware]) -> Result<Vec<Placed>> {
    let on_host = |host: usize| format!("on {}", request.hosts[host].name);
    let usable = |(host, all): (usize, &Hardware)| match all.cpus.as_slice() {
        [] => Ok(Hardware::default()),
        _ => binding::usable(all, &request.policy).with_context(|| on_host(host)),
    };
    let hardware: Vec<Hardware> = hardware
        .iter()
        .enumerate()
        .map(usable)
        .collect::<Result<_>>()?;
    let mut ranks = map(request, &hardware)?;
    for (host, members) in by_host(&ranks) {
        let pinned = |&rank: &usize| {
            let cpus = request.pinned[rank]
                .1
                .cpus(&hardware[host].cpus, request.policy.cpu_level());
            cpus.with_context(|| format!("for rank {rank} of the rankfile"))
        };
        let Hardware { cpus, quota } = &hardware[host];
        let bindings = if !request.pinned.is_empty() {
            members.iter().map(pinned).collect()
        } else if quota.is_some() && !request.policy.asks_for_binding() {
            // A quota means that others use these CPUs too, and only the kernel knows which are free.
            Ok(vec![cpus.clone(); members.len()])
        } else {
            binding::bind(cpus, members.len(), &request.policy)
        };
        for (rank, cpus) in members
            .into_iter()
            .zip(bindings.with_context(|| on_host(host))?)
        {
            ranks[rank].cpus = ids(&cpus);
        }
    }
    Ok(ranks)
}

/// The ranks of each host that has any.
pub fn by_host(ranks: &[Placed]) -> BTreeMap<usize, Vec<usize>> {
    let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (rank, placed) in ranks.iter().enumerate() {
        members.entry(placed.host).or_default().push(rank);
    }
    members
}

/// What to say of a job that has more ranks than this machine has cores.
pub fn crowding(request: &Request, hardware: &[Hardware], ranks: &[Placed]) -> Option<String> {
    let (policy, host) = (&request.policy, &hardware[ranks.first()?.host]);
    let cores = binding::usable(host, policy)
        .ok()?
        .capacity(policy.cpu_level());
    let is_unasked = request.pools.iter().all(|it| it.is_this_machine) && request.pinned.is_empty();
    let source = host.quota.map_or("", |_| ", by the control group's quota");
    let plural = if cores == 1 { "" } else { "s" };
    (is_unasked && !policy.oversubscribe && ranks.len() > cores as usize).then(|| {
        format!(
            "{} ranks share {cores} core{plural}{source}; --oversubscribe leaves this notice out",
            ranks.len()
        )
    })
}

fn map(request: &Request, hardware: &[Hardware]) -> Result<Vec<Placed>> {
    let pools = request.pools.iter();
    map_onto(request, hardware, pools.clone()).or_else(|error| {
        let overflows = pools.map(|it| it.overflow.as_deref().unwrap_or(it));
        match request.policy.forbids_overflow {
            true => Err(error),
            false => map_onto(request, hardware, overflows).or(Err(error)),
        }
    })
}

fn map_onto<'a>(
    request: &'a Request,
    hardware: &[Hardware],
    pools: impl Iterator<Item = &'a Pool>,
) -> Result<Vec<Placed>> {
    let policy = &request.policy;
    let count = |host: usize, level| objects(&hardware[host].cpus, level).len().max(1) as u32;
    let slots = |offer: &Offer| Slots {
        host: offer.host,
        count: offer.slots.unwrap_or_else(|| {
            (hardware[offer.host].capacity(policy.cpu_level()) / policy.cpus_per_rank.unwrap_or(1))
                .max(1)
        }),
        max: offer.max_slots.unwrap_or(u32::MAX),
        quota: (policy.ranks_per_object.zip(policy.object))
            .map(|(ranks, level)| ranks.saturating_mul(count(offer.host, level)))
            .or(policy.ranks_per_host)
            .map(|quota| if offer.slots == Some(0) { 0 } else { quota }),
        hand: (policy
            .object
            .filter(|_| policy.spans || policy.numbers_by_span))
        .map_or(1, |it| count(offer.host, it)),
        taken: 0,
    };
    let mapper = |pool| Mapper {
        pool,
        hosts: &request.hosts,
        policy,
        slots: pool.offers.iter().map(slots).collect(),
    };
    let mut mappers: Vec<Mapper> = pools.map(mapper).collect();
    let mut ranks = Vec::new();
    for (program, part) in request.parts.iter().enumerate() {
        let hosts = if request.pinned.is_empty() {
            mappers[part.pool].map(part.ranks)?
        } else {
            let left = &request.pinned[ranks.len()..];
            let wanted = part.ranks.map_or(left.len().max(1), |ranks| ranks as usize);
            let missing = request.pinned.len();
            ensure!(
                wanted <= left.len(),
                "the rankfile does not place rank {missing}; add it, or lower -n"
            );
            left[..wanted].iter().map(|(host, _)| *host).collect()
        };
        ranks.extend(hosts.into_iter().map(|host| Placed {
            host,
            program,
            cpus: Vec::new(),
        }));
        ensure!(
            ranks.len() <= RANK_LIMIT as usize,
            "the job is past the limit of {RANK_LIMIT} ranks"
        );
    }
    Ok(ranks)
}

fn ids(cpus: &[Cpu]) -> Vec<u32> {
    let mut ids: Vec<u32> = cpus.iter().map(|cpu| cpu.id).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// One line for each rank.
pub fn describe(request: &Request, ranks: &[Placed]) -> String {
    let mut text = String::new();
    for (rank, placed) in ranks.iter().enumerate() {
        let (host, cpus) = (&request.hosts[placed.host].name, format_list(&placed.cpus));
        let program = request.parts[placed.program].program.command[0].display();
        let _ = writeln!(text, "rank {rank} on {host}, CPUs {cpus}: {program}");
    }
    text
}
