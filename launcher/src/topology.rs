//! The CPUs that a host lets us use, and how they group into cores, caches, NUMA nodes and sockets.

use std::collections::HashMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// No CPU list may name a higher number.
const CPU_LIMIT: u32 = 65_535;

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
        let quota = quota.filter(|&it| (it as usize) < cpus.len());
        Ok(Hardware { cpus, quota })
    }

    /// How many cores or threads can run at once.
    pub fn capacity(&self, level: Level) -> u32 {
        (objects(&self.cpus, level).len() as u32).min(self.quota.unwrap_or(u32::MAX))
    }
}

/// What sysfs does not say counts as shared,
/// except that each CPU is then its own core.
fn allowed_cpus() -> std::io::Result<Vec<Cpu>> {
    let nodes = numa_nodes();
    let describe = |id: u32| {
        let first =
            |file: &str| Some(read_list(&format!("/sys/devices/system/cpu/cpu{id}/{file}"))?[0]);
        Cpu {
            socket: first("topology/physical_package_id").unwrap_or(0),
            numa: nodes.get(&id).copied().unwrap_or(0),
            cache: first("cache/index3/shared_cpu_list").unwrap_or(0),
            core: first("topology/thread_siblings_list").unwrap_or(id),
            id,
        }
    };
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let ids = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&id| allowed.is_set(id));
    let mut cpus: Vec<Cpu> = ids.map(|id| describe(id as u32)).collect();
    cpus.sort();
    Ok(cpus)
}

fn numa_nodes() -> HashMap<u32, u32> {
    let nodes = read_list("/sys/devices/system/node/online").unwrap_or_default();
    let cpus_of = |node| {
        let cpus = read_list(&format!("/sys/devices/system/node/node{node}/cpulist"));
        cpus.into_iter().flatten().map(move |cpu| (cpu, node))
    };
    nodes.into_iter().flat_map(cpus_of).collect()
}

fn read_list(path: &str) -> Option<Vec<u32>> {
    parse_list(&std::fs::read_to_string(path).ok()?)
}

/// Parses `0-3,8` into at least one number.
pub fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last > CPU_LIMIT || numbers.len() > CPU_LIMIT as usize {
            return None;
        }
        numbers.extend(first..=last);
    }
    Some(numbers)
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
