//! Which host each rank of one program runs on.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::RANK_LIMIT;
use super::policy::{Numbering, Policy};
use crate::hosts::{Host, Pool};

/// The slots of one mention of a host, and how many earlier ranks have taken.
#[derive(Clone, Copy, Debug)]
pub struct Slots {
    pub host: usize,
    pub count: u32,
    pub max: u32,
    /// With `-N` or `ppr:`, the ranks that the host is to get.
    pub quota: Option<u32>,
    pub taken: u32,
}

impl Slots {
    fn free(&self) -> u32 {
        self.count.saturating_sub(self.taken)
    }
}

pub struct Mapper<'a> {
    pub pool: &'a Pool,
    pub hosts: &'a [Host],
    pub policy: &'a Policy,
    pub slots: Vec<Slots>,
}

impl Mapper<'_> {
    /// The host of each rank of the next program. With no count, it gets every free slot.
    pub fn map(&mut self, ranks: Option<u32>) -> Result<Vec<usize>> {
        let available: u64 = self
            .slots
            .iter()
            .map(|s| u64::from(s.quota.unwrap_or(s.free())))
            .sum();
        let wanted = ranks.map_or(available, u64::from);
        ensure!(
            wanted > 0,
            "no slot is left in {}; give each program its -n",
            self.pool.origin
        );
        ensure!(
            wanted <= RANK_LIMIT.into(),
            "{wanted} ranks are past the limit of {RANK_LIMIT}"
        );
        let wanted = wanted as usize;
        let mut chosen = Vec::with_capacity(wanted);
        if self.slots.iter().any(|slots| slots.quota.is_some()) {
            self.by_quota(wanted, &mut chosen)?;
        } else {
            self.by_slots(wanted, &mut chosen)?;
        }
        let in_dealt_order =
            self.pool.wraps || (self.policy.map_by_node && self.policy.object.is_none());
        match self.policy.numbering {
            None if in_dealt_order => {}
            Some(Numbering::AcrossHosts) => interleave(&mut chosen),
            _ => chosen.sort_unstable(),
        }
        Ok(chosen
            .into_iter()
            .map(|index| self.slots[index].host)
            .collect())
    }

    fn by_quota(&mut self, wanted: usize, chosen: &mut Vec<usize>) -> Result<()> {
        self.fill(wanted, chosen, |slots| slots.quota.unwrap_or(0));
        ensure!(
            chosen.len() == wanted,
            "{wanted} ranks were asked for, but -N or ppr: places only {} on these hosts; lower -n \
             or raise the count",
            chosen.len()
        );
        let limit = |slots: &Slots| {
            if self.may_oversubscribe() {
                slots.max
            } else {
                slots.count
            }
        };
        match self.slots.iter().find(|slots| slots.taken > limit(slots)) {
            Some(slots) => bail!(
                "{} is to run {} ranks, but has {} (from {}). {}",
                self.hosts[slots.host].name,
                slots.taken,
                count_slots(limit(slots).into()),
                self.pool.origin,
                self.cure()
            ),
            None => Ok(()),
        }
    }

    fn by_slots(&mut self, wanted: usize, chosen: &mut Vec<usize>) -> Result<()> {
        if self.policy.map_by_node {
            self.deal(wanted, chosen, |slots| slots.taken < slots.count);
        } else {
            self.fill(wanted, chosen, Slots::free);
        }
        if self.pool.wraps && !self.policy.map_by_node {
            let mut before = None;
            while before.replace(chosen.len()) != Some(chosen.len()) {
                self.fill(wanted, chosen, |slots| {
                    slots.count.min(slots.max.saturating_sub(slots.taken))
                });
            }
        } else if self.may_oversubscribe() {
            self.deal(wanted, chosen, |slots| {
                slots.count > 0 && slots.taken < slots.max
            });
        }
        if chosen.len() < wanted {
            let shown = self.slots.iter().take(8);
            let list: Vec<_> = shown
                .map(|s| format!("{}:{}", self.hosts[s.host].name, s.taken))
                .collect();
            let total: u64 = self.slots.iter().map(|slots| u64::from(slots.taken)).sum();
            bail!(
                "{} ranks were asked for, but the hosts have {} ({}{}), from {}. {}",
                total + (wanted - chosen.len()) as u64,
                count_slots(total),
                list.join(", "),
                if self.slots.len() > list.len() {
                    ", ..."
                } else {
                    ""
                },
                self.pool.origin,
                self.cure()
            );
        }
        Ok(())
    }

    /// Gives each host in turn up to its `share` of the ranks.
    fn fill(&mut self, wanted: usize, chosen: &mut Vec<usize>, share: impl Fn(&Slots) -> u32) {
        for (index, slots) in self.slots.iter_mut().enumerate() {
            let count = (share(slots) as usize).min(wanted - chosen.len());
            slots.taken += count as u32;
            chosen.extend(std::iter::repeat_n(index, count));
        }
    }

    /// Gives one rank to each host that has room, round after round.
    fn deal(&mut self, wanted: usize, chosen: &mut Vec<usize>, has_room: impl Fn(&Slots) -> bool) {
        let mut round: Vec<usize> = (0..self.slots.len()).collect();
        // A later program goes on where an earlier one stopped.
        round.sort_by_key(|&index| self.slots[index].taken > 0);
        while !round.is_empty() {
            round.retain(|&index| {
                let takes = chosen.len() < wanted && has_room(&self.slots[index]);
                if takes {
                    self.slots[index].taken += 1;
                    chosen.push(index);
                }
                takes
            });
        }
    }

    fn may_oversubscribe(&self) -> bool {
        self.policy.oversubscribe || self.pool.wraps
    }

    fn cure(&self) -> &'static str {
        if self.may_oversubscribe() {
            "Raise slots or max_slots, or name more hosts"
        } else {
            "Add --oversubscribe to run more ranks than slots"
        }
    }
}

fn count_slots(count: u64) -> String {
    format!("{count} slot{}", if count == 1 { "" } else { "s" })
}

/// Orders ranks as the first of each host, then the second of each, and so on.
fn interleave(chosen: &mut [usize]) {
    let mut seen: HashMap<usize, u32> = HashMap::new();
    let turn = |&index: &usize| {
        (
            *seen.entry(index).and_modify(|turn| *turn += 1).or_default(),
            index,
        )
    };
    let mut turns: Vec<(u32, usize)> = chosen.iter().map(turn).collect();
    turns.sort_unstable();
    chosen
        .iter_mut()
        .zip(turns)
        .for_each(|(place, (_, index))| *place = index);
}
