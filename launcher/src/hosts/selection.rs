//! Which source of hosts wins, and what its names mean to the launcher whose line this is.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};

use super::scheduler::{Allocation, Scheduler};
use super::{Directory, Entry, Offer, Pool, entry, hostfile, identity, local, merge};
use crate::text_file::TextFile;

/// How a list of hosts becomes slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rule {
    /// A host's mentions add up. A bare name has its cores in a file, and one slot in a list.
    #[default]
    OpenMpi,
    /// Mentions keep their order, a bare name has one slot, and ranks wrap round.
    Hydra,
    /// The same, but each mention has the host's cores, and its number counts only with several programs.
    Intel,
    /// Open MPI's `seq`: one rank for each mention.
    Sequence,
    /// Open MPI's, unless that launcher would refuse the job: then the line was Hydra's.
    Either,
}

/// What the command line says about the hosts of one program.
#[derive(Default)]
pub struct Selection<'a> {
    /// Comma-separated hosts; empty if none were given.
    pub list: String,
    pub file: Option<&'a Path>,
    pub rule: Rule,
    /// Open MPI and Hydra both have the flag that named the file, so its lines may tell whose it is.
    pub is_shared_flag: bool,
    /// That flag was `-machinefile`, which is mostly Hydra's.
    pub is_machinefile: bool,
    pub has_rank_count: bool,
    pub has_several_programs: bool,
    /// Hydra's `-ppn`.
    pub ranks_per_turn: Option<u32>,
    /// Those of a bare name, in place of its cores.
    pub default_slots: Option<u32>,
    pub skips_this_machine: bool,
}

impl Selection<'_> {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.file.is_none()
    }

    pub fn into_pool(
        mut self,
        allocation: Option<&Allocation>,
        directory: &mut Directory,
        notices: &mut Vec<String>,
    ) -> Result<Pool> {
        let listed = match self.list.as_str() {
            "" => None,
            list => Some(entry::parse_list(list, notices).context("in --host")?),
        };
        let mut overflow = None;
        let (entries, origin) = match (self.file, listed, allocation) {
            (Some(path), listed, _) => {
                let (file, origin) = (TextFile::read(path)?, path.display().to_string());
                let mut entries = hostfile::parse(&file, notices)?;
                if self.is_shared_flag && self.rule != Rule::Sequence {
                    self.rule = self.rule_of_file(&file, &entries);
                }
                if let Some(listed) = listed {
                    let in_file = merge(entries);
                    overflow = Some((pick(listed.clone(), &in_file, &origin)?, Rule::OpenMpi));
                    entries = pick(with_slots(listed, Some(1)), &in_file, &origin)?;
                }
                (entries, origin)
            }
            (None, Some(listed), _) => {
                let origin = "--host, where a bare name has one slot and NAME:4 has four";
                (listed, origin.into())
            }
            (None, None, Some(allocation)) => {
                (allocation.entries.clone(), allocation.origin.into())
            }
            (None, None, None) => {
                let name = local::name();
                (
                    vec![Entry {
                        name,
                        ..Entry::default()
                    }],
                    "the cores of this machine".into(),
                )
            }
        };
        let states_slots = !self.is_empty() && entries.iter().any(|it| it.slots.is_some());
        if states_slots
            && self.rule == Rule::Intel
            && !self.is_machinefile
            && !self.has_several_programs
        {
            notices.push(
                "the hosts' counts have no effect, as in Intel MPI, whose flags or variables this line \
                 has; to keep them give --host or --hostfile, with two dashes".into(),
            );
        }
        let mut pool_of = |entries, rule| -> Result<Pool> {
            let mut entries = self.with_rule(entries, rule);
            if let Some(allocation) = allocation {
                fit_to_allocation(&mut entries, allocation)?;
            }
            let offer = |entry: &Entry| Offer {
                host: directory.index_of(entry, notices),
                slots: entry.slots.or(self.default_slots),
                max_slots: entry.max_slots,
            };
            let mut offers = Vec::from_iter(entries.iter().map(offer));
            let is_local = |offer: &Offer| directory.hosts[offer.host].is_local;
            offers.retain(|it| !(self.skips_this_machine && is_local(it)));
            anyhow::ensure!(!offers.is_empty(), "--nolocal leaves no host; name another");
            Ok(Pool {
                is_this_machine: !states_slots && offers.iter().all(is_local),
                offers,
                origin: String::clone(&origin),
                wraps: matches!(rule, Rule::Hydra | Rule::Intel) || self.ranks_per_turn.is_some(),
                overflow: None,
            })
        };
        let mut pool = pool_of(entries.clone(), self.rule)?;
        if self.rule != Rule::Sequence && (self.rule == Rule::Either || pool.is_this_machine) {
            overflow = overflow.or(Some((entries, Rule::Hydra)));
        }
        if let Some((entries, rule)) = overflow {
            pool.overflow = Some(pool_of(entries, rule)?.into());
        }
        Ok(pool)
    }

    fn rule_of_file(&self, file: &TextFile, entries: &[Entry]) -> Rule {
        let has_counts = entries.iter().any(|it| it.slots.is_some());
        let has_repeats = by_name(entries).len() < entries.len();
        match self.rule {
            _ if hostfile::is_open_mpi_s(file) => Rule::OpenMpi,
            Rule::Either if has_counts => Rule::Hydra,
            Rule::Either if self.is_machinefile && (self.has_rank_count || has_repeats) => {
                Rule::Hydra
            }
            rule => rule,
        }
    }

    fn with_rule(&self, mut entries: Vec<Entry>, rule: Rule) -> Vec<Entry> {
        let is_intel_s_machinefile = rule == Rule::Intel && self.is_machinefile;
        let each = |entries: &mut Vec<Entry>, slots: Option<u32>| {
            entries.retain(|it| it.slots != Some(0));
            for entry in entries {
                entry.slots = slots.map(|it| it.min(entry.max_slots.unwrap_or(it)));
            }
        };
        match rule {
            Rule::Sequence if self.is_empty() => {}
            Rule::Sequence => each(&mut entries, Some(1)),
            _ if self.is_empty() => {}
            Rule::OpenMpi | Rule::Either => {
                entries = merge(with_slots(entries, self.file.is_none().then_some(1)));
            }
            Rule::Intel if !is_intel_s_machinefile => {
                let is_again =
                    |a: &Entry, b: &Entry| identity(a) == identity(b) && self.file.is_some();
                let is_counted = self.has_several_programs && self.ranks_per_turn.is_none();
                entries.dedup_by(|a, b| is_again(a, b) && !(is_counted && a.slots.is_some()));
                if is_counted {
                    return with_slots(entries, self.file.map(|_| 1));
                }
                each(&mut entries, self.ranks_per_turn);
                return entries;
            }
            Rule::Hydra | Rule::Intel => entries = with_slots(entries, Some(1)),
        }
        if self.ranks_per_turn.is_some() && !is_intel_s_machinefile {
            entries.dedup_by_key(|it| identity(it));
            each(&mut entries, self.ranks_per_turn);
        }
        entries
    }
}

/// Gives the bare names these slots.
fn with_slots(mut entries: Vec<Entry>, slots: Option<u32>) -> Vec<Entry> {
    (entries.iter_mut()).for_each(|entry| entry.slots = entry.slots.or(slots));
    entries
}

fn by_name(entries: &[Entry]) -> HashMap<String, &Entry> {
    entries
        .iter()
        .map(|entry| (entry.name.to_ascii_lowercase(), entry))
        .collect()
}

/// With both `--host` and a hostfile, the list picks from the file.
fn pick(listed: Vec<Entry>, in_file: &[Entry], file: &str) -> Result<Vec<Entry>> {
    let in_file = by_name(in_file);
    let find = |entry: Entry| {
        let found = in_file
            .get(&entry.name.to_ascii_lowercase())
            .with_context(|| {
                format!(
                    "--host names {}, which {file} does not; add it there, or drop one flag",
                    entry.name
                )
            })?;
        Ok(Entry {
            slots: entry.slots.or(found.slots),
            ..(*found).clone()
        })
    };
    merge(listed).into_iter().map(find).collect()
}

/// Inside an allocation a bare name has its allocated slots, and `srun` reaches no other host.
fn fit_to_allocation(entries: &mut [Entry], allocation: &Allocation) -> Result<()> {
    let allocated = by_name(&allocation.entries);
    for entry in entries {
        let name = entry.name.to_ascii_lowercase();
        let short = name.split('.').next().unwrap_or(&name);
        match allocated.get(&name).or_else(|| allocated.get(short)) {
            Some(found) => {
                entry.slots = entry.slots.or(found.slots);
                if allocation.scheduler == Scheduler::Slurm {
                    entry.name = found.name.clone();
                }
            }
            None => anyhow::ensure!(
                allocation.scheduler != Scheduler::Slurm
                    || local::ThisMachine::default().is_called(&name, &mut Vec::new()),
                "{} is not in the Slurm allocation; name only its nodes, or no hosts at all",
                entry.name
            ),
        }
    }
    Ok(())
}
