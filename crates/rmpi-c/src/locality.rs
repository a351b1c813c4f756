//! The kinds of `MPI_Comm_split_type` that name hardware.

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::{Constant, mpi};

pub const HOSTS: [Constant; 4] = [
    mpi::COMM_TYPE_SHARED,
    mpi::OMPI_COMM_TYPE_BOARD,
    mpi::OMPI_COMM_TYPE_HOST,
    mpi::OMPI_COMM_TYPE_CU,
];

/// For each part of a host, the file in a CPU's folder that lists the part's CPUs.
const PARTS: [(Constant, &str); 5] = [
    (mpi::OMPI_COMM_TYPE_CORE, "topology/thread_siblings_list"),
    (mpi::OMPI_COMM_TYPE_L1CACHE, "cache/index0/shared_cpu_list"),
    (mpi::OMPI_COMM_TYPE_L2CACHE, "cache/index2/shared_cpu_list"),
    (mpi::OMPI_COMM_TYPE_L3CACHE, "cache/index3/shared_cpu_list"),
    (mpi::OMPI_COMM_TYPE_SOCKET, "topology/core_siblings_list"),
];

/// A number for the part that holds the first CPU which this thread may use, if `kind` names a part.
/// Where the kernel shows no such part, the host counts as one.
pub fn part_of_host(kind: i32) -> Option<i32> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cpu = (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu))?;
    let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
    let number = if mpi::OMPI_COMM_TYPE_HWTHREAD.is(kind) {
        Some(cpu as i32)
    } else if mpi::OMPI_COMM_TYPE_NUMA.is(kind) {
        let node = |it: fs::DirEntry| it.file_name().to_str()?.strip_prefix("node")?.parse().ok();
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .find_map(node)
    } else {
        let (_, file) = PARTS.iter().find(|(part, _)| part.is(kind))?;
        let list = fs::read_to_string(format!("{folder}/{file}")).unwrap_or_default();
        list.split([',', '-', '\n'])
            .next()
            .and_then(|first| first.parse().ok())
    };
    Some(number.unwrap_or(0))
}
