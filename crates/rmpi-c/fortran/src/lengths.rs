//! The lengths of arrays that depend on a communicator.

use crate::handles::Kind;
use crate::{Pointer, c, pointer, read, sentinels};

type Comm = <c::Comm as Kind>::C;

/// The answer of a query, or 0 if it fails.
unsafe fn ask(query: unsafe extern "C" fn(Comm, Pointer) -> i32, comm: Pointer) -> i32 {
    let mut answer = 0;
    query(c::Comm::to_c(read(comm)), pointer(&mut answer));
    answer
}

pub unsafe fn peers(comm: Pointer) -> usize {
    match ask(c::PMPI_Comm_test_inter, comm) {
        0 => ask(c::PMPI_Comm_size, comm) as usize,
        _ => ask(c::PMPI_Comm_remote_size, comm) as usize,
    }
}

pub unsafe fn sent(sendbuf: Pointer, comm: Pointer) -> usize {
    match sentinels::buffer(sendbuf) {
        buffer if buffer == c::MPI_IN_PLACE => 0,
        _ => peers(comm),
    }
}

unsafe fn degrees(comm: Pointer) -> [usize; 2] {
    let handle = c::Comm::to_c(read(comm));
    let [mut sources, mut destinations, mut weighted] = [0; 3];
    match ask(c::PMPI_Topo_test, comm) {
        c::MPI_CART => [sources, destinations] = [2 * ask(c::PMPI_Cartdim_get, comm); 2],
        c::MPI_GRAPH => {
            let rank = ask(c::PMPI_Comm_rank, comm);
            c::PMPI_Graph_neighbors_count(handle, rank, pointer(&mut sources));
            destinations = sources;
        }
        c::MPI_DIST_GRAPH => {
            let [sources, destinations, weighted] =
                [&mut sources, &mut destinations, &mut weighted].map(pointer);
            c::PMPI_Dist_graph_neighbors_count(handle, sources, destinations, weighted);
        }
        _ => {}
    }
    [sources as usize, destinations as usize]
}

pub unsafe fn indegree(comm: Pointer) -> usize {
    degrees(comm)[0]
}

pub unsafe fn outdegree(comm: Pointer) -> usize {
    degrees(comm)[1]
}

pub unsafe fn at_root(length: usize, root: Pointer, comm: Pointer) -> usize {
    match ask(c::PMPI_Comm_rank, comm) == read::<i32>(root) {
        true => length,
        false => 0,
    }
}
