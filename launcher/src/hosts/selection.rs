//! Which source of hosts wins, and how many slots a bare name has in each.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};

use super::scheduler::Allocation;
use super::{Directory, Entry, Offer, Pool, entry, hostfile, local, merge};
use crate::text_file::TextFile;

/// What the command line says about the hosts of one program.
#[derive(Default)]
pub struct Selection<'a> {
    /// Comma-separated hosts; empty if none were given.
    pub list: String,
    pub file: Option<&'a Path>,
    /// Hydra's spelling was used, which brings its rule.
    pub is_hydra: bool,
}

impl Selection<'_> {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.file.is_none()
    }

    pub fn into_pool(
        self,
        allocation: Option<&Allocation>,
        directory: &mut Directory,
        notices: &mut Vec<String>,
    ) -> Result<Pool> {
        let (mut entries, origin) = self.entries(allocation, notices)?;
        if self.is_hydra && !self.is_empty() {
            entries
                .iter_mut()
                .for_each(|entry| entry.slots = entry.slots.or(Some(1)));
        } else {
            entries = merge(entries);
        }
        if let Some(allocation) = allocation {
            fit_to_allocation(&mut entries, allocation)?;
        }
        let offer = |entry: &Entry| Offer {
            host: directory.index_of(entry, notices),
            slots: entry.slots,
            max_slots: entry.max_slots,
        };
        Ok(Pool {
            offers: entries.iter().map(offer).collect(),
            origin,
            wraps: self.is_hydra,
        })
    }

    fn entries(
        &self,
        allocation: Option<&Allocation>,
        notices: &mut Vec<String>,
    ) -> Result<(Vec<Entry>, String)> {
        let listed = match self.list.as_str() {
            "" => None,
            list => Some(entry::parse_list(list, notices).context("in --host")?),
        };
        if let Some(path) = self.file {
            let origin = path.display().to_string();
            let entries = hostfile::parse(&TextFile::read(path)?, notices)?;
            return Ok(match listed {
                Some(listed) => (pick(listed, merge(entries), &origin)?, origin),
                None => (entries, origin),
            });
        }
        Ok(match (listed, allocation) {
            (Some(mut listed), _) => {
                listed
                    .iter_mut()
                    .for_each(|entry| entry.slots = entry.slots.or(Some(1)));
                (
                    listed,
                    "--host, where a bare name has one slot and NAME:4 has four".into(),
                )
            }
            (None, Some(allocation)) => (allocation.entries.clone(), allocation.origin.into()),
            (None, None) => {
                let here = Entry {
                    name: local::name(),
                    ..Entry::default()
                };
                (vec![here], "the cores of this machine".into())
            }
        })
    }
}

fn by_name(entries: &[Entry]) -> HashMap<String, &Entry> {
    entries
        .iter()
        .map(|entry| (entry.name.to_ascii_lowercase(), entry))
        .collect()
}

/// With both `--host` and a hostfile, the list picks from the file.
fn pick(listed: Vec<Entry>, in_file: Vec<Entry>, file: &str) -> Result<Vec<Entry>> {
    let in_file = by_name(&in_file);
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
                if allocation.is_slurm {
                    entry.name = found.name.clone();
                }
            }
            None => anyhow::ensure!(
                !allocation.is_slurm
                    || local::ThisMachine::default().is_called(&name, &mut Vec::new()),
                "{} is not in the Slurm allocation; name only its nodes, or no hosts at all",
                entry.name
            ),
        }
    }
    Ok(())
}
