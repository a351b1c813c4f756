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
    /// The ranks that it gets in each round of a deal.
    pub hand: u32,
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
            .map(|s| {
                u64::from(
                    s.quota
                        .unwrap_or(if self.pool.wraps { s.count } else { s.free() }),
                )
            })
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
        let in_dealt_order = self.pool.wraps || self.policy.map_by_node;
        match self.policy.numbering {
            None if in_dealt_order => {}
            _ if self.policy.numbers_by_span => interleave(&mut chosen, |it| self.slots[it].hand),
            Some(Numbering::AcrossHosts) => interleave(&mut chosen, |_| 1),
            _ => chosen.sort_unstable(),
        }
        Ok(chosen
            .into_iter()
            .map(|index| self.slots[index].host)
            .collect())
    }

    fn by_quota(&mut self, wanted: usize, chosen: &mut Vec<usize>) -> Result<()> {
        // A later program passes over the hosts that an earlier one has filled.
        let may_crowd = self.may_oversubscribe();
        let has_room = |it: &Slots| may_crowd || it.taken == 0 || it.free() > 0;
        self.fill(wanted, chosen, |it| {
            it.quota.filter(|_| has_room(it)).unwrap_or(0)
        });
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
        let fits = wanted as u64 <= self.slots.iter().map(|it| u64::from(it.free())).sum();
        let deals = self.policy.map_by_node || (self.policy.spans && self.policy.object.is_some());
        if self.pool.wraps && !deals {
            self.wrap(wanted, chosen);
        } else if deals && (fits || !self.may_oversubscribe()) {
            self.deal(wanted, chosen, |slots| slots.taken < slots.count);
        } else if !deals {
            self.fill(wanted, chosen, Slots::free);
        }
        if self.may_oversubscribe() {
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

    /// Fills the slots again and again, from where an earlier program stopped.
    fn wrap(&mut self, wanted: usize, chosen: &mut Vec<usize>) {
        while chosen.len() < wanted {
            let open = self
                .slots
                .iter()
                .filter(|it| it.count > 0 && it.taken < it.max);
            let Some(round) = open.map(|it| it.taken / it.count + 1).min() else {
                return;
            };
            self.fill(wanted, chosen, |it| {
                it.count
                    .saturating_mul(round)
                    .min(it.max)
                    .saturating_sub(it.taken)
            });
        }
    }

    /// Gives a hand of ranks to each host that has room, round after round.
    fn deal(&mut self, wanted: usize, chosen: &mut Vec<usize>, has_room: impl Fn(&Slots) -> bool) {
        let mut round: Vec<usize> = (0..self.slots.len()).collect();
        while !round.is_empty() {
            round.retain(|&index| {
                let slots = &mut self.slots[index];
                (0..slots.hand).all(|_| {
                    let takes = chosen.len() < wanted && has_room(slots);
                    slots.taken += u32::from(takes);
                    chosen.extend(takes.then_some(index));
                    takes
                })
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

/// Orders ranks as the first hand of each host, then the second of each, and so on.
fn interleave(chosen: &mut [usize], hand: impl Fn(usize) -> u32) {
    let mut seen: HashMap<usize, u32> = HashMap::new();
    let turn = |&index: &usize| {
        (
            *seen.entry(index).and_modify(|turn| *turn += 1).or_default() / hand(index),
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
