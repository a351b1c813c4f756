//! The hosts of a job and their slots, from the command line, a hostfile or a scheduler.
//! Nothing here contacts a host.

pub mod entry;
pub mod hostfile;
pub mod local;
mod ranges;
pub mod scheduler;
pub mod selection;

use std::collections::HashMap;

pub use entry::Entry;

#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub is_local: bool,
}

/// The slots that one or more programs of a job share.
#[derive(Clone, Debug)]
pub struct Pool {
    pub offers: Vec<Offer>,
    /// Where the slots came from, for messages.
    pub origin: String,
    /// Hydra's rule: when the slots run out, start again at the first.
    pub wraps: bool,
    /// Another reading of the same hosts, for a job that these slots do not hold.
    pub overflow: Option<Box<Pool>>,
    /// It has no other host, and the user did not say how many slots.
    pub is_this_machine: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// An index into the job's hosts.
    pub host: usize,
    /// `None` means one for each core.
    pub slots: Option<u32>,
    pub max_slots: Option<u32>,
}

/// Gives each distinct host one index. All the names of this machine are one host.
#[derive(Default)]
pub struct Directory {
    pub hosts: Vec<Host>,
    indexes: HashMap<Option<(String, Option<u16>)>, usize>,
    this_machine: local::ThisMachine,
}

impl Directory {
    /// Goes on from the hosts of an earlier one.
    pub fn of(hosts: Vec<Host>) -> Directory {
        let identity = |it: &Host| (!it.is_local).then(|| (it.name.to_ascii_lowercase(), it.port));
        let indexes = hosts.iter().map(identity).zip(0..).collect();
        Directory {
            hosts,
            indexes,
            ..Directory::default()
        }
    }

    pub fn index_of(&mut self, entry: &Entry, notices: &mut Vec<String>) -> usize {
        let is_own_user = entry.user.is_none() || entry.user == std::env::var("USER").ok();
        let is_local = is_own_user
            && entry.port.is_none()
            && self.this_machine.is_called(&entry.name, notices);
        *self
            .indexes
            .entry((!is_local).then(|| identity(entry)))
            .or_insert_with(|| {
                let (name, user, port) = (entry.name.clone(), entry.user.clone(), entry.port);
                self.hosts.push(Host {
                    name,
                    user,
                    port,
                    is_local,
                });
                self.hosts.len() - 1
            })
    }
}

fn identity(entry: &Entry) -> (String, Option<u16>) {
    (entry.name.to_ascii_lowercase(), entry.port)
}

/// Adds up the mentions of each host, at the place of the first. A repeated bare name counts one
/// slot a mention.
fn merge(entries: Vec<Entry>) -> Vec<Entry> {
    let mut places = HashMap::new();
    let mut merged: Vec<Entry> = Vec::new();
    for entry in entries {
        let place = *places.entry(identity(&entry)).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(first) => {
                first.slots = Some(
                    first
                        .slots
                        .unwrap_or(1)
                        .saturating_add(entry.slots.unwrap_or(1)),
                );
                first.max_slots = first
                    .max_slots
                    .zip(entry.max_slots)
                    .map(|(a, b)| a.saturating_add(b));
                first.user = first.user.take().or(entry.user);
            }
            None => merged.push(entry),
        }
    }
    merged
}
