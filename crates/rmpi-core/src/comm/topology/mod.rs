//! Topologies, and the communicators that carry them. Ranks keep their numbers.

mod cartesian;
mod dimensions;
mod graph;

pub use cartesian::Cartesian;
pub use dimensions::balanced_dimensions;
pub use graph::{DistributedGraph, Edge, Graph};

use super::{Comm, Group};
use crate::coll::words;
use crate::{Error, ErrorClass, Rank, Result};

#[derive(Clone, Debug)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    Distributed(DistributedGraph),
}

impl Comm {
    pub fn topology(&self) -> Option<&Topology> {
        self.0.topology.as_ref()
    }

    pub fn cartesian(&self) -> Result<&Cartesian> {
        match self.topology() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(lacks("Cartesian topology")),
        }
    }

    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(lacks("graph topology")),
        }
    }

    pub fn distributed_graph(&self) -> Result<&DistributedGraph> {
        match self.topology() {
            Some(Topology::Distributed(graph)) => Ok(graph),
            _ => Err(lacks("distributed graph topology")),
        }
    }

    /// This rank's sources and destinations, in the order of a neighborhood collective's blocks.
    /// Past the edge of a grid they are [`Rank::NULL`].
    pub fn neighbors(&self) -> Result<(&[Rank], &[Rank])> {
        let both_ways = match self.topology().ok_or_else(|| lacks("topology"))? {
            Topology::Cartesian(grid) => grid.home_neighbors(),
            Topology::Graph(graph) => graph.neighbors(self.rank())?,
            Topology::Distributed(graph) => return Ok((&graph.sources, &graph.destinations)),
        };
        Ok((both_ways, both_ways))
    }

    /// Lays the first ranks out on `grid`. The others get no communicator.
    pub async fn with_cartesian(&self, grid: Cartesian) -> Result<Option<Comm>> {
        let group = self.first_ranks(grid.size(), "grid")?;
        let grid = grid.seen_from(self.rank());
        self.create_with(&group, Some(Topology::Cartesian(grid)))
            .await
    }

    /// The part of the grid that passes through this rank along the dimensions kept.
    pub async fn cartesian_sub(&self, keep: &[bool]) -> Result<Comm> {
        let (part, which) = self.cartesian()?.part_through(self.rank(), keep)?;
        let topology = Some(Topology::Cartesian(part));
        let comm = self.split_with(Some(which as i32), 0, topology).await?;
        Ok(comm.expect("a rank with a color gets a communicator"))
    }

    /// Makes the first ranks the nodes of `graph`. The others get no communicator.
    pub async fn with_graph(&self, graph: Graph) -> Result<Option<Comm>> {
        let group = self.first_ranks(graph.size(), "graph")?;
        self.create_with(&group, Some(Topology::Graph(graph))).await
    }

    /// Each rank names its own neighbors.
    pub async fn with_adjacent(&self, graph: DistributedGraph) -> Result<Comm> {
        self.require_intra("a topology")?;
        graph.check(self.size())?;
        let topology = Some(Topology::Distributed(graph));
        self.duplicate_with(self.venue().next_tag(), topology).await
    }

    /// Any rank names any edges, and each is delivered to its two ends.
    pub async fn with_edges(&self, edges: &[Edge], weighted: bool) -> Result<Comm> {
        self.require_intra("a topology")?;
        let letters = graph::address_edges(edges, self.size(), weighted)?;
        let call = self.venue().call(self.venue().next_tag());
        let delivered = words::deliver(self.venue().everyone(&call), &letters).await?;
        self.with_adjacent(graph::read_edges(&delivered, weighted))
            .await
    }

    fn first_ranks(&self, count: usize, shape: &str) -> Result<Group> {
        self.require_intra("a topology")?;
        if count > self.size() {
            let message = format!(
                "the {shape} needs {count} ranks, but the communicator has {}",
                self.size()
            );
            return Err(Error::new(ErrorClass::Arg, message));
        }
        Ok(self.group().members().iter().take(count).collect())
    }
}

fn lacks(topology: &str) -> Error {
    Error::new(
        ErrorClass::Topology,
        format!("the communicator has no {topology}"),
    )
}
