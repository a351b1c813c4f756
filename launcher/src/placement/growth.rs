//! Where the ranks of a spawned job run, among those that run already. They are not bound.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};

use super::{Placed, RANK_LIMIT, binding, ids};
use crate::request::Request;
use crate::topology::Hardware;

/// Unless the job may oversubscribe, a spawn stops at so many processes for each slot of a host.
const MOST_PER_SLOT: u32 = 128;

/// What the launcher knows of a host.
#[derive(Clone, Default)]
pub struct Capacity {
    /// The slots that its CPUs give. It is 0 until the host has answered.
    cores: u32,
    /// Empty unless `--cpu-set` chooses some.
    cpus: Vec<u32>,
    /// The ranks that run there.
    pub load: u32,
}

impl Capacity {
    pub fn learn(&mut self, request: &Request, hardware: &Hardware) {
        let policy = &request.policy;
        let usable = binding::usable(hardware, policy).unwrap_or_default();
        let count = usable.capacity(policy.cpu_level());
        self.cores = count / policy.cpus_per_rank.unwrap_or(1);
        self.cpus = policy
            .cpu_set
            .as_ref()
            .map_or_else(Vec::new, |_| ids(&usable.cpus));
    }

    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }
}

/// One program of a spawn.
pub struct Wish {
    pub ranks: u32,
    pub soft: Option<Soft>,
    /// The hosts that it names, with their slots. Ranks wrap round them.
    pub hosts: Vec<(usize, u32)>,
}

/// The numbers of ranks that will do: triples of first, last and step.
pub struct Soft(Vec<[i64; 3]>);

impl Soft {
    pub fn parse(text: &str) -> Result<Soft> {
        let triple = |item: &str| {
            let numbers = item
                .split(':')
                .map(|it| it.trim().parse::<i32>().ok().map(i64::from));
            match numbers.collect::<Option<Vec<_>>>()?[..] {
                [only] => Some([only, only, 1]),
                [first, last] => Some([first, last, 1]),
                [first, last, step] if step != 0 => Some([first, last, step]),
                _ => None,
            }
        };
        let triples = text.split(',').map(triple).collect::<Option<_>>();
        triples.map(Soft).with_context(|| {
            format!("soft cannot be {text:?}; write numbers and ranges, as in 1:4,8")
        })
    }

    fn accepts(&self, ranks: u32) -> bool {
        self.0.iter().any(|&[first, last, step]| {
            let distance = i64::from(ranks) - first;
            distance % step == 0 && distance / step >= 0 && (last - i64::from(ranks)) * step >= 0
        })
    }
}

#[derive(Clone, Copy)]
struct Slots {
    count: u32,
    /// How many ranks the host may run.
    limit: u32,
}

/// The slots of the hosts that the job was given, in their order.
fn slots(request: &Request, capacities: &[Capacity]) -> Vec<(usize, Slots)> {
    let mut all = BTreeMap::new();
    for pool in &request.pools {
        let mut of_pool = BTreeMap::new();
        for offer in &pool.offers {
            let count = offer.slots.unwrap_or(capacities[offer.host].cores.max(1));
            let limit = match offer.slots {
                Some(0) => 0,
                _ if request.policy.oversubscribe => RANK_LIMIT,
                Some(slots) if !pool.wraps => slots,
                _ => count.saturating_mul(MOST_PER_SLOT),
            };
            let limit = limit.min(offer.max_slots.unwrap_or(limit));
            let sum = of_pool
                .entry(offer.host)
                .or_insert(Slots { count: 0, limit: 0 });
            (sum.count, sum.limit) = (
                sum.count.saturating_add(count),
                sum.limit.saturating_add(limit),
            );
        }
        of_pool
            .into_iter()
            .for_each(|(host, slots)| _ = all.entry(host).or_insert(slots));
    }
    all.into_iter().collect()
}

pub fn universe_size(request: &Request, capacities: &[Capacity]) -> u32 {
    let counts = || {
        slots(request, capacities)
            .into_iter()
            .map(|(_, it)| it.count)
    };
    (request.settings.universe_size)
        .unwrap_or_else(|| counts().fold(0, u32::saturating_add).min(RANK_LIMIT))
}

/// Also says whether some host then has more ranks than slots. The `lost` hosts get only ranks that name them.
pub fn place(
    request: &Request,
    capacities: &[Capacity],
    lost: &BTreeSet<usize>,
    wishes: &[Wish],
) -> Result<(Vec<Placed>, bool)> {
    let (given, policy) = (slots(request, capacities), &request.policy);
    let mut loads = Vec::from_iter(capacities.iter().map(|it| it.load));
    let (mut placed, mut is_crowded) = (Vec::new(), false);
    for (program, wish) in wishes.iter().enumerate() {
        let named = |&(host, count): &(usize, u32)| {
            let count = count.max(capacities[host].cores);
            let limit = if policy.oversubscribe {
                RANK_LIMIT
            } else {
                count.saturating_mul(MOST_PER_SLOT)
            };
            let known = given.iter().find(|(known, _)| *known == host);
            (
                host,
                known.map_or(Slots { count, limit }, |(_, slots)| *slots),
            )
        };
        let hosts: BTreeMap<usize, Slots> = match wish.hosts.is_empty() {
            true => given
                .iter()
                .copied()
                .filter(|(host, _)| !lost.contains(host))
                .collect(),
            false => wish.hosts.iter().map(named).collect(),
        };
        let spare = |most: fn(&Slots) -> u32| {
            let each = hosts
                .iter()
                .map(|(&host, it)| most(it).saturating_sub(loads[host]));
            each.fold(0, u32::saturating_add)
        };
        let running: u32 = loads.iter().sum();
        let universe = request
            .settings
            .universe_size
            .filter(|_| !policy.oversubscribe);
        let in_universe = universe.unwrap_or(RANK_LIMIT).saturating_sub(running);
        let room = spare(|it| it.limit).min(in_universe).min(wish.ranks);
        let free = spare(|it| it.count).min(room);
        let ranks = match &wish.soft {
            Some(soft) => ((1..=free).rev().chain(free + 1..=room)).find(|&it| soft.accepts(it)),
            None => (room == wish.ranks).then_some(room),
        };
        let Some(ranks) = ranks else {
            let cure = match universe {
                Some(size) if room == in_universe => {
                    format!("the universe of {size} holds {running} already; raise -usize")
                }
                _ if room == wish.ranks => "soft accepts no number up to that; change it".into(),
                _ => "name more hosts or slots".into(),
            };
            bail!(
                "there are slots for {room} of {} processes: {cure}, or add --oversubscribe",
                wish.ranks
            );
        };
        let turns = wish
            .hosts
            .iter()
            .flat_map(|&(host, count)| std::iter::repeat_n(host, count as usize));
        let mut turns = turns.cycle();
        for _ in 0..ranks {
            let has_room = |host: &usize| loads[*host] < hosts[host].limit;
            // Hosts fill up in turn, and past their slots evenly.
            let fullness = |host: &usize| match loads[*host] / hosts[host].count.max(1) {
                0 if policy.map_by_node => (0, loads[*host]),
                rounds => (rounds, 0),
            };
            let host = turns
                .find(has_room)
                .or_else(|| hosts.keys().copied().filter(has_room).min_by_key(fullness));
            let host = host.expect("the room was counted");
            is_crowded |= wish.hosts.is_empty() && loads[host] >= hosts[&host].count;
            loads[host] += 1;
            placed.push(Placed {
                host,
                program,
                cpus: Vec::new(),
            });
        }
    }
    Ok((placed, is_crowded))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::CommandLine;

    /// The hosts of a spawn by the one rank on the first host.
    fn hosts(flags: &str, ranks: u32, soft: &str, named: &[(usize, u32)]) -> Result<Vec<usize>> {
        let words = flags.split(' ').chain(["app"]).map(Into::into);
        let request = Request::new(CommandLine::parse(words.collect())?)?;
        let mut capacities = vec![Capacity::default(); request.hosts.len()];
        capacities[0].load = 1;
        let soft = (!soft.is_empty()).then(|| Soft::parse(soft)).transpose()?;
        let wish = Wish {
            ranks,
            soft,
            hosts: named.to_vec(),
        };
        let (placed, _) = place(&request, &capacities, &BTreeSet::new(), &[wish])?;
        Ok(placed.iter().map(|it| it.host).collect())
    }

    #[test]
    fn free_slots_fill_in_order_and_limit_the_spawn() {
        let two = "--host a.test:2,b.test:2";
        assert_eq!(hosts(two, 3, "", &[]).unwrap(), [0, 1, 1]);
        let refusal = hosts(two, 4, "", &[]).unwrap_err().to_string();
        assert!(
            refusal.starts_with("there are slots for 3 of 4"),
            "{refusal}"
        );
        assert_eq!(
            hosts(&format!("{two} --oversubscribe"), 5, "", &[])
                .unwrap()
                .len(),
            5
        );
        assert!(
            hosts(&format!("{two} -usize 2"), 2, "", &[])
                .unwrap_err()
                .to_string()
                .contains("-usize")
        );
        assert_eq!(hosts(two, 3, "", &[(1, 1), (0, 1)]).unwrap(), [1, 0, 1]);
        assert!(hosts(two, u32::MAX, "", &[]).is_err());
    }

    #[test]
    fn a_soft_spawn_takes_the_most_that_fit() {
        let count = |soft| {
            hosts("--host a.test:6", 9, soft, &[])
                .map(|it| it.len())
                .ok()
        };
        let counts = ["1:9", "0:8:2", "9:1:-3", " 2, 7 ", "6:9", "1:x", "1:4:0"].map(count);
        assert_eq!(
            counts,
            [Some(5), Some(4), Some(3), Some(2), None, None, None]
        );
    }
}
