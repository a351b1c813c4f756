//! The CPUs that a host lets us use, and how they group into cores, caches, NUMA nodes and sockets.

use std::fmt::Write;

pub use rmpi_job::machine::parse_list;
use rmpi_job::machine::{Machine, Part};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Thread,
    Core,
    Cache,
    Numa,
    Socket,
    Host,
}

/// A hardware thread. The order of the fields is the logical order of CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpu {
    pub socket: u32,
    pub numa: u32,
    pub cache: u32,
    pub core: u32,
    /// The kernel's number for it.
    pub id: u32,
}

impl Cpu {
    /// Equal for two CPUs exactly when they share their object at this level.
    pub fn place(&self, level: Level) -> (u32, u32) {
        match level {
            Level::Thread => (self.socket, self.id),
            Level::Core => (self.socket, self.core),
            Level::Cache => (self.socket, self.cache),
            Level::Numa => (0, self.numa),
            Level::Socket => (0, self.socket),
            Level::Host => (0, 0),
        }
    }
}

/// The objects of one level among `cpus`, which are in logical order.
pub fn objects(cpus: &[Cpu], level: Level) -> Vec<&[Cpu]> {
    cpus.chunk_by(|a, b| a.place(level) == b.place(level))
        .collect()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    /// Those that we may run on, in logical order. None if the host was not asked.
    pub cpus: Vec<Cpu>,
    /// How many of them a control group's quota can keep busy, if that is fewer.
    pub quota: Option<u32>,
}

impl Hardware {
    pub fn of_this_host() -> std::io::Result<Hardware> {
        let cpus = allowed_cpus()?;
        let quota = std::thread::available_parallelism()
            .ok()
            .map(|it| it.get() as u32);
        let quota = quota.filter(|&it| (it as usize) < cpus.len() && !Machine::is_made_up());
        Ok(Hardware { cpus, quota })
    }

    /// How many cores or threads can run at once.
    pub fn capacity(&self, level: Level) -> u32 {
        (objects(&self.cpus, level).len() as u32).min(self.quota.unwrap_or(u32::MAX))
    }
}

/// What sysfs does not say counts as shared.
fn allowed_cpus() -> std::io::Result<Vec<Cpu>> {
    let machine = Machine::here()?;
    let describe = |&id: &u32| {
        let part = |part| machine.part_of(part, id).unwrap_or(0);
        Cpu {
            socket: part(Part::Package),
            numa: part(Part::Numa),
            cache: part(Part::Cache(3)),
            core: part(Part::Core),
            id,
        }
    };
    let mut cpus: Vec<Cpu> = machine.allowed().iter().map(describe).collect();
    cpus.sort();
    Ok(cpus)
}

/// Writes ascending numbers as `0-3,8`.
pub fn format_list(numbers: &[u32]) -> String {
    let mut text = String::new();
    for run in numbers.chunk_by(|a, b| a + 1 == *b) {
        let _ = match run {
            [first, .., last] => write!(text, ",{first}-{last}"),
            _ => write!(text, ",{}", run[0]),
        };
    }
    text.trim_start_matches(',').into()
}
