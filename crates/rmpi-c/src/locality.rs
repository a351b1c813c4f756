//! The hardware that `MPI_Comm_split_type` splits by, under the names that programs give it.

use rmpi_core::Comm;
use rmpi_job::machine::{CPU_COUNT, Machine, Part};

use crate::{Constant, mpi};

#[derive(Clone, Copy)]
pub enum Resource {
    Cluster,
    Host,
    Part(Part),
}

const SHARED_MEMORY: &str = "mpi_shared_memory";

/// From the largest down, under the names that the standard's examples use.
const PARTS: [(Part, &str); 9] = [
    (Part::Package, "hwloc://Package"),
    (Part::Numa, "hwloc://NUMANode"),
    (Part::Cache(5), "hwloc://L5Cache"),
    (Part::Cache(4), "hwloc://L4Cache"),
    (Part::Cache(3), "hwloc://L3Cache"),
    (Part::Cache(2), "hwloc://L2Cache"),
    (Part::Cache(1), "hwloc://L1Cache"),
    (Part::Core, "hwloc://Core"),
    (Part::Thread, "hwloc://PU"),
];

const OF_OPEN_MPI: [(Constant, Resource); 11] = [
    (mpi::OMPI_COMM_TYPE_HWTHREAD, Resource::Part(Part::Thread)),
    (mpi::OMPI_COMM_TYPE_CORE, Resource::Part(Part::Core)),
    (mpi::OMPI_COMM_TYPE_L1CACHE, Resource::Part(Part::Cache(1))),
    (mpi::OMPI_COMM_TYPE_L2CACHE, Resource::Part(Part::Cache(2))),
    (mpi::OMPI_COMM_TYPE_L3CACHE, Resource::Part(Part::Cache(3))),
    (mpi::OMPI_COMM_TYPE_SOCKET, Resource::Part(Part::Package)),
    (mpi::OMPI_COMM_TYPE_NUMA, Resource::Part(Part::Numa)),
    (mpi::OMPI_COMM_TYPE_BOARD, Resource::Host),
    (mpi::OMPI_COMM_TYPE_HOST, Resource::Host),
    (mpi::OMPI_COMM_TYPE_CU, Resource::Host),
    (mpi::OMPI_COMM_TYPE_CLUSTER, Resource::Cluster),
];

impl Resource {
    pub fn of_open_mpi(kind: i32) -> Option<Resource> {
        let (_, resource) = OF_OPEN_MPI.iter().find(|(known, _)| known.is(kind))?;
        Some(*resource)
    }

    /// By the standard's, MPICH's or Open MPI's name.
    pub fn named(name: &str) -> Option<Resource> {
        let name = name.trim().to_ascii_lowercase();
        let part = match name.strip_prefix("hwloc://").unwrap_or(&name) {
            "cluster" => return Some(Resource::Cluster),
            SHARED_MEMORY | "host" | "node" | "machine" | "board" | "cu" => {
                return Some(Resource::Host);
            }
            "package" | "socket" | "cpu" => Part::Package,
            "numanode" | "numa" | "ddr" => Part::Numa,
            "core" => Part::Core,
            "pu" | "hwthread" => Part::Thread,
            other => match other.strip_suffix("cache").unwrap_or(other).as_bytes() {
                [b'l', level @ b'1'..=b'5'] | [b'l', level @ b'1'..=b'5', b'd' | b'u'] => {
                    Part::Cache(level - b'0')
                }
                _ => return None,
            },
        };
        Some(Resource::Part(part))
    }

    /// The same on the ranks that are bound within one such resource, and none on the others.
    pub fn color(self, comm: &Comm) -> Option<i32> {
        match self {
            Resource::Cluster => Some(0),
            Resource::Host => Some(color(comm, None)),
            Resource::Part(part) => {
                let number = Machine::here().ok()?.bound_within(part)?;
                Some(color(comm, Some(number)))
            }
        }
    }

    /// Open MPI's kinds leave no rank out. Where the kernel shows no such part, the host counts as one.
    pub fn color_by_first_cpu(self, comm: &Comm) -> Option<i32> {
        let Resource::Part(part) = self else {
            return self.color(comm);
        };
        let of_first = |machine: Machine| machine.part_of(part, machine.allowed()[0]);
        Some(color(comm, Machine::here().ok().and_then(of_first)))
    }
}

/// Host and part make one color, so that ranks whose hints differ still run the same collective.
/// There is room for two million ranks.
fn color(comm: &Comm, part: Option<u32>) -> i32 {
    comm.host_color() * (CPU_COUNT as i32 + 1) + part.unwrap_or(CPU_COUNT) as i32
}

/// Splits by the largest resource that divides the ranks, and names it.
pub async fn split_unguided(
    comm: &Comm,
    key: i32,
) -> rmpi_core::Result<Option<(Comm, &'static str)>> {
    let members = |comm: &Comm| comm.size() + comm.remote_group().map_or(0, |it| it.size());
    let parts = PARTS.map(|(part, name)| (Resource::Part(part), name));
    for (resource, name) in [(Resource::Host, SHARED_MEMORY)].into_iter().chain(parts) {
        // Ranks in no one part take a color too: then all see alike whether the split divided them.
        let own = resource.color(comm);
        let part = comm.split(own.or(Some(i32::MAX)), key).await?;
        if part.as_ref().map(members) != Some(members(comm)) {
            return Ok(own.and(part).map(|part| (part, name)));
        }
    }
    Ok(None)
}

/// For each resource of this host, whether the caller is bound within one.
pub fn restrictions() -> Vec<(&'static str, &'static str)> {
    let machine = Machine::here().ok();
    let of_part = |(part, name)| {
        let machine = machine.as_ref()?;
        machine.part_of(part, machine.allowed()[0])?;
        let within = machine.bound_within(part);
        Some((name, within.map_or("false", |_| "true")))
    };
    let parts = PARTS.into_iter().filter_map(of_part);
    [(SHARED_MEMORY, "true")].into_iter().chain(parts).collect()
}
