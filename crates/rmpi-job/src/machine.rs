//! How this host's CPUs group into cores, caches, NUMA nodes and packages, as sysfs shows it, and
//! which of them this process may use. Each question reads a few small files of one CPU.
//!
//! A part's number is that of its lowest CPU, so all processes of a host agree on it.

use std::path::PathBuf;
use std::{env, fs, io};

use rustix::thread::{CpuSet, sched_getaffinity};

/// For tests: a folder that stands for `/sys/devices/system`. `ci/lab/made-up-cpus` writes one.
const TREE_VARIABLE: &str = "TEST_RMPI_SYSFS";
/// The CPUs of that tree that a process counts as bound to, in place of all. The launcher sets it.
pub const CPUS_VARIABLE: &str = "TEST_RMPI_CPUS";

/// Every CPU that a process may use has a lower number, and so has every part that holds one.
pub const CPU_COUNT: u32 = CpuSet::MAX_CPU as u32;
/// No CPU list may name a higher number.
const LIST_LIMIT: u32 = 65_535;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Thread,
    Core,
    /// The data or unified cache of this level.
    Cache(u8),
    LastCache,
    Numa,
    Package,
}

/// The parts that a process is bound within. They need not nest in this order: with sub-NUMA
/// clustering a cache spans several nodes, and with interleaved memory a node spans packages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Of the last level.
    pub cache: Option<u32>,
    pub numa: Option<u32>,
    pub package: Option<u32>,
}

impl Place {
    /// By the calling thread's binding at this moment.
    pub fn of_this_process() -> Place {
        Machine::here().map_or_else(|_| Place::default(), |machine| machine.place())
    }
}

pub struct Machine {
    tree: PathBuf,
    allowed: Vec<u32>,
}

impl Machine {
    /// As the calling thread sees it.
    pub fn here() -> io::Result<Machine> {
        let Some(tree) = env::var_os(TREE_VARIABLE).map(PathBuf::from) else {
            let set = sched_getaffinity(None)?;
            let allowed = (0..CPU_COUNT).filter(|&cpu| set.is_set(cpu as usize));
            let (tree, allowed) = ("/sys/devices/system".into(), allowed.collect());
            return Ok(Machine { tree, allowed });
        };
        let online = |_| fs::read_to_string(tree.join("cpu/online"));
        let list = env::var(CPUS_VARIABLE).or_else(online)?;
        let allowed = parse_list(&list).filter(|cpus| cpus.iter().all(|&cpu| cpu < CPU_COUNT));
        let bad = || io::Error::other(format!("{list:?} is no list of CPUs below {CPU_COUNT}"));
        let allowed = allowed.ok_or_else(bad)?;
        Ok(Machine { tree, allowed })
    }

    /// Whether [`Machine::here`] is a test's, to whose CPUs nothing can really be bound.
    pub fn is_made_up() -> bool {
        env::var_os(TREE_VARIABLE).is_some()
    }

    /// The CPUs that this thread may use: at least one.
    pub fn allowed(&self) -> &[u32] {
        &self.allowed
    }

    pub fn place(&self) -> Place {
        Place {
            cache: self.bound_within(Part::LastCache),
            numa: self.bound_within(Part::Numa),
            package: self.bound_within(Part::Package),
        }
    }

    /// The part that holds every allowed CPU, if one does.
    pub fn bound_within(&self, part: Part) -> Option<u32> {
        let cpus = self.cpus_of(part, self.allowed[0])?;
        let holds = |cpu| cpus.binary_search(cpu).is_ok();
        self.allowed.iter().all(holds).then(|| cpus[0])
    }

    /// The part that holds `cpu`, if the kernel shows one.
    pub fn part_of(&self, part: Part, cpu: u32) -> Option<u32> {
        Some(self.cpus_of(part, cpu)?[0])
    }

    /// In ascending order. Where the kernel says nothing, a CPU is its own core, and the host is one
    /// node and one package.
    fn cpus_of(&self, part: Part, cpu: u32) -> Option<Vec<u32>> {
        let own = format!("cpu/cpu{cpu}");
        let topology = |file| self.list(&format!("{own}/topology/{file}"));
        let caches = || self.numbered(&format!("{own}/cache"), "index");
        let of_cache = |index: u32, file| self.read(&format!("{own}/cache/index{index}/{file}"));
        let sharers = |index| parse_list(&of_cache(index, "shared_cpu_list")?);
        let host = || self.list("cpu/online");
        match part {
            Part::Thread => Some(vec![cpu]),
            Part::Core => topology("thread_siblings_list").or_else(|| Some(vec![cpu])),
            Part::Cache(level) => sharers(caches().find(|&index| {
                of_cache(index, "level") == Some(level.to_string())
                    && of_cache(index, "type").is_some_and(|kind| kind != "Instruction")
            })?),
            // The kernel numbers a CPU's caches from the lowest level up.
            Part::LastCache => sharers(caches().max()?),
            Part::Numa => (self.numbered(&own, "node").next())
                .and_then(|node| self.list(&format!("node/node{node}/cpulist")))
                .or_else(host),
            Part::Package => topology("core_siblings_list").or_else(host),
        }
    }

    /// The numbers that follow `prefix` in the names in a folder.
    fn numbered(&self, folder: &str, prefix: &'static str) -> impl Iterator<Item = u32> + use<> {
        let entries = fs::read_dir(self.tree.join(folder)).into_iter().flatten();
        entries.filter_map(move |entry| {
            let name = entry.ok()?.file_name();
            name.to_str()?.strip_prefix(prefix)?.parse().ok()
        })
    }

    fn read(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.tree.join(file)).ok()?.trim().into())
    }

    fn list(&self, file: &str) -> Option<Vec<u32>> {
        parse_list(&self.read(file)?)
    }
}

/// Parses `0-3,8` into at least one number.
pub fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last > LIST_LIMIT || numbers.len() > LIST_LIMIT as usize {
            return None;
        }
        numbers.extend(first..=last);
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(tree: &tempfile::TempDir, allowed: &str) -> Machine {
        let (tree, allowed) = (tree.path().into(), parse_list(allowed).unwrap());
        Machine { tree, allowed }
    }

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let tree = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = tree.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        tree
    }

    #[test]
    fn a_process_is_within_the_parts_that_hold_all_its_cpus() {
        // Only the first allowed CPU has files, so no other's are needed.
        let tree = tree(&[
            ("cpu/cpu14/cache/index0/shared_cpu_list", "14,46"),
            ("cpu/cpu14/cache/index3/shared_cpu_list", "12-15,44-47"),
            ("cpu/cpu14/node17/cpulist", ""),
            ("node/node17/cpulist", "8-19,40-51"),
            ("cpu/cpu14/topology/core_siblings_list", "4-23,36-55"),
        ]);
        for (allowed, cache, numa, package) in [
            ("14", Some(12), Some(8), Some(4)),
            ("14-15,47", Some(12), Some(8), Some(4)),
            ("14-16", None, Some(8), Some(4)),
            ("14,20,47", None, None, Some(4)),
            ("14,24", None, None, None),
        ] {
            let expected = Place {
                cache,
                numa,
                package,
            };
            assert_eq!(machine(&tree, allowed).place(), expected, "{allowed}");
        }
    }

    #[test]
    fn a_cache_is_found_by_its_level_and_not_by_its_index() {
        let tree = tree(&[
            ("cpu/cpu5/cache/index0/level", "1"),
            ("cpu/cpu5/cache/index0/type", "Instruction"),
            ("cpu/cpu5/cache/index0/shared_cpu_list", "4-5"),
            ("cpu/cpu5/cache/index1/level", "1"),
            ("cpu/cpu5/cache/index1/type", "Data"),
            ("cpu/cpu5/cache/index1/shared_cpu_list", "5"),
            ("cpu/cpu5/cache/index2/level", "3"),
            ("cpu/cpu5/cache/index2/type", "Unified"),
            ("cpu/cpu5/cache/index2/shared_cpu_list", "2-7"),
        ]);
        let machine = machine(&tree, "5");
        let caches = [1, 2, 3].map(|level| machine.bound_within(Part::Cache(level)));
        assert_eq!(caches, [Some(5), None, Some(2)]);
        assert_eq!(machine.place().cache, Some(2));
    }

    #[test]
    fn a_kernel_that_shows_little_gives_one_node_and_no_cache() {
        let (bare, empty) = (tree(&[("cpu/online", "0-3")]), tree(&[]));
        let (cache, numa, package) = (None, Some(0), Some(0));
        assert_eq!(
            machine(&bare, "2-3").place(),
            Place {
                cache,
                numa,
                package
            }
        );
        assert_eq!(machine(&bare, "2").bound_within(Part::Core), Some(2));
        assert_eq!(machine(&empty, "2").place(), Place::default());
    }
}
