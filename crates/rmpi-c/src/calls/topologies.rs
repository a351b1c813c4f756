//! Grids and graphs. Only a grid may reorder its ranks.

use rmpi_core::{Cartesian, DistributedGraph, Edge, Graph, Rank, Topology, balanced_dimensions};

use super::communicators::derive;
use super::{Comm, Hints};
use crate::boundary::{Array, Length, Out, Value};
use crate::failure::{Result, refuse};
use crate::{Constant, mpi};

pub fn topo_test(comm: Comm, status: Out<Constant>) -> Result {
    status.set(match comm.topology() {
        Some(Topology::Cartesian(_)) => mpi::CART,
        Some(Topology::Graph(_)) => mpi::GRAPH,
        Some(Topology::Distributed(_)) => mpi::DIST_GRAPH,
        None => mpi::UNDEFINED,
    })
}

fn dimensions(ndims: i32, dims: &Array<i32>) -> Result<Vec<usize>> {
    let Ok(ndims) = usize::try_from(ndims) else {
        refuse!(ERR_DIMS, "ndims", "it is {ndims}, and cannot be negative");
    };
    let checked = |length: i32| match usize::try_from(length) {
        Ok(length) => Ok(length),
        Err(_) => refuse!(ERR_DIMS, "dims", "{length} is not a length"),
    };
    dims.to_vec(ndims)?.into_iter().map(checked).collect()
}

pub fn dims_create(Length(nnodes): Length, ndims: i32, dims: Array<i32>) -> Result {
    let mut lengths = dimensions(ndims, &dims)?;
    balanced_dimensions(nnodes, &mut lengths)?;
    dims.fill(lengths.into_iter().map(|length| length as i32))
}

fn grid(ndims: i32, dims: &Array<i32>, periods: &Array<bool>) -> Result<Cartesian> {
    let lengths = dimensions(ndims, dims)?;
    Ok(Cartesian::new(&lengths, &periods.to_vec(lengths.len())?)?)
}

pub fn cart_create(
    comm: Comm,
    ndims: i32,
    dims: Array<i32>,
    periods: Array<bool>,
    reorder: bool,
    comm_cart: Out<Comm>,
) -> Result {
    derive(
        comm,
        comm.with_cartesian(grid(ndims, &dims, &periods)?, reorder),
        &comm_cart,
    )
}

pub fn cart_map(
    comm: Comm,
    ndims: i32,
    dims: Array<i32>,
    periods: Array<bool>,
    newrank: Out<Option<Rank>>,
) -> Result {
    let ranks = comm.ranks_on(&grid(ndims, &dims, &periods)?, true)?;
    newrank.set(ranks.rank_of(comm.runtime().me()))
}

pub fn cart_sub(comm: Comm, remain_dims: Array<bool>, newcomm: Out<Comm>) -> Result {
    let keep = remain_dims.to_vec(comm.cartesian()?.dimensions().len())?;
    derive(comm, comm.cartesian_sub(&keep), &newcomm)
}

pub fn cartdim_get(comm: Comm, ndims: Out<usize>) -> Result {
    ndims.set(comm.cartesian()?.dimensions().len())
}

pub fn cart_get(
    comm: Comm,
    maxdims: Length,
    dims: Array<usize>,
    periods: Array<bool>,
    coords: Array<usize>,
) -> Result {
    cart_coords(comm, comm.rank(), maxdims, coords)?;
    let grid = comm.cartesian()?;
    dims.fill(grid.dimensions().iter().copied())?;
    periods.fill(grid.periodic().iter().copied())
}

pub fn cart_coords(
    comm: Comm,
    rank: Rank,
    Length(maxdims): Length,
    coords: Array<usize>,
) -> Result {
    let coordinates = comm.cartesian()?.coordinates(rank)?;
    if maxdims < coordinates.len() {
        refuse!(
            ERR_ARG,
            "maxdims",
            "it is {maxdims}, and the grid has {} dimensions",
            coordinates.len()
        );
    }
    coords.fill(coordinates)
}

pub fn cart_rank(comm: Comm, coords: Array<isize>, rank: Out<Rank>) -> Result {
    let grid = comm.cartesian()?;
    rank.set(grid.rank_at(&coords.to_vec(grid.dimensions().len())?)?)
}

pub fn cart_shift(
    comm: Comm,
    Length(direction): Length,
    disp: isize,
    source: Out<Rank>,
    dest: Out<Rank>,
) -> Result {
    let (from, to) = comm.cartesian()?.shift(comm.rank(), direction, disp)?;
    source.set(from)?;
    dest.set(to)
}

fn graph(nnodes: usize, index: &Array<Length>, edges: &Array<Rank>) -> Result<Graph> {
    let index: Vec<usize> = index
        .to_vec(nnodes)?
        .into_iter()
        .map(|Length(end)| end)
        .collect();
    Ok(Graph::new(
        &index,
        &edges.to_vec(index.last().map_or(0, |&end| end))?,
    )?)
}

pub fn graph_create(
    comm: Comm,
    Length(nnodes): Length,
    index: Array<Length>,
    edges: Array<Rank>,
    _reorder: bool,
    comm_graph: Out<Comm>,
) -> Result {
    derive(
        comm,
        comm.with_graph(graph(nnodes, &index, &edges)?),
        &comm_graph,
    )
}

pub fn graph_map(
    comm: Comm,
    Length(nnodes): Length,
    index: Array<Length>,
    edges: Array<Rank>,
    newrank: Out<Option<Rank>>,
) -> Result {
    let size = graph(nnodes, &index, &edges)?.size();
    if size > comm.size() {
        refuse!(
            ERR_ARG,
            "comm",
            "it has {} ranks, and the topology needs {size}",
            comm.size()
        );
    }
    newrank.set(Some(comm.rank()).filter(|rank| rank.index() < size))
}

pub fn graphdims_get(comm: Comm, nnodes: Out<usize>, nedges: Out<usize>) -> Result {
    nnodes.set(comm.graph()?.size())?;
    nedges.set(comm.graph()?.edges().len())
}

pub fn graph_get(
    comm: Comm,
    Length(maxindex): Length,
    Length(maxedges): Length,
    index: Array<usize>,
    edges: Array<Rank>,
) -> Result {
    index.fill(comm.graph()?.index().iter().copied().take(maxindex))?;
    edges.fill(comm.graph()?.edges().iter().copied().take(maxedges))
}

pub fn graph_neighbors_count(comm: Comm, rank: Rank, nneighbors: Out<usize>) -> Result {
    nneighbors.set(comm.graph()?.neighbors(rank)?.len())
}

pub fn graph_neighbors(
    comm: Comm,
    rank: Rank,
    Length(maxneighbors): Length,
    neighbors: Array<Rank>,
) -> Result {
    neighbors.fill(
        comm.graph()?
            .neighbors(rank)?
            .iter()
            .copied()
            .take(maxneighbors),
    )
}

fn is_unweighted(weights: &Array<i32>) -> bool {
    weights.is_at(mpi::UNWEIGHTED.sentinel())
}

fn read_weights(weights: &Array<i32>, count: usize) -> Result<Option<Vec<i32>>> {
    if count > 0 && weights.is_at(mpi::WEIGHTS_EMPTY.sentinel()) {
        refuse!(
            ERR_ARG,
            "weights",
            "it is MPI_WEIGHTS_EMPTY, but there are {count} edges"
        );
    }
    (!is_unweighted(weights))
        .then(|| weights.to_vec(count))
        .transpose()
}

pub fn dist_graph_create_adjacent(
    comm: Comm,
    Length(indegree): Length,
    sources: Array<Rank>,
    sourceweights: Array<i32>,
    Length(outdegree): Length,
    destinations: Array<Rank>,
    destweights: Array<i32>,
    _info: Hints,
    _reorder: bool,
    comm_dist_graph: Out<Comm>,
) -> Result {
    let graph = DistributedGraph {
        sources: sources.to_vec(indegree)?,
        destinations: destinations.to_vec(outdegree)?,
        weights: read_weights(&sourceweights, indegree)?
            .zip(read_weights(&destweights, outdegree)?),
    };
    derive(comm, comm.with_adjacent(graph), &comm_dist_graph)
}

pub fn dist_graph_create(
    comm: Comm,
    Length(n): Length,
    sources: Array<Rank>,
    degrees: Array<Length>,
    destinations: Array<Rank>,
    weights: Array<i32>,
    _info: Hints,
    _reorder: Value,
    comm_dist_graph: Out<Comm>,
) -> Result {
    let mut edges = Vec::new();
    for (source, Length(degree)) in sources.to_vec(n)?.into_iter().zip(degrees.to_vec(n)?) {
        for _ in 0..degree {
            edges.push(Edge {
                source,
                destination: destinations.at(edges.len())?.get()?,
                weight: 1,
            });
        }
    }
    let weights = read_weights(&weights, edges.len())?;
    for (edge, &weight) in edges.iter_mut().zip(weights.iter().flatten()) {
        edge.weight = weight;
    }
    derive(
        comm,
        comm.with_edges(&edges, weights.is_some()),
        &comm_dist_graph,
    )
}

pub fn dist_graph_neighbors_count(
    comm: Comm,
    indegree: Out<usize>,
    outdegree: Out<usize>,
    weighted: Out<bool>,
) -> Result {
    let graph = comm.distributed_graph()?;
    indegree.set(graph.sources.len())?;
    outdegree.set(graph.destinations.len())?;
    weighted.set(graph.weights.is_some())
}

pub fn dist_graph_neighbors(
    comm: Comm,
    Length(maxindegree): Length,
    sources: Array<Rank>,
    sourceweights: Array<i32>,
    Length(maxoutdegree): Length,
    destinations: Array<Rank>,
    destweights: Array<i32>,
) -> Result {
    let graph = comm.distributed_graph()?;
    sources.fill(graph.sources.iter().copied().take(maxindegree))?;
    destinations.fill(graph.destinations.iter().copied().take(maxoutdegree))?;
    let Some((incoming, outgoing)) = &graph.weights else {
        return Ok(());
    };
    for (out, weights, room) in [
        (sourceweights, incoming, maxindegree),
        (destweights, outgoing, maxoutdegree),
    ] {
        if !is_unweighted(&out) && !out.is_at(mpi::WEIGHTS_EMPTY.sentinel()) {
            out.fill(weights.iter().copied().take(room))?;
        }
    }
    Ok(())
}
