//! Communicators whose ranks have neighbours: grids and graphs.

use std::ops::Deref;

use crate::engine::{Comm, DistributedGraph, Rank};
use crate::{Communicator, Result, address, engine};

/// A communicator whose ranks form a grid, in row-major order.
///
/// The neighbours of its collectives are, for each axis, the rank before and the rank after.
///
/// ```
/// # let world = rmpi::init()?;
/// let ring = world.cartesian(&[world.size()], &[true])?.expect("every rank is on the ring");
/// let (left, right) = ring.shift(0, 1)?;
/// let mut from_left = 0usize;
/// ring.sendrecv(&ring.rank(), right, &mut from_left, left)?;
/// assert_eq!(Some(from_left), left);
/// # Ok::<(), rmpi::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cartesian {
    comm: Communicator,
    coordinates: Vec<usize>,
}

/// A communicator whose ranks form a directed graph, of which each knows its own edges.
#[derive(Clone, Debug)]
pub struct Graph(Communicator);

/// An edge of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The rank that sends along it.
    pub source: usize,
    /// The rank that receives.
    pub destination: usize,
}

/// The lengths of the `N` axes of a grid of `ranks`, as equal as can be, longest first.
///
/// ```
/// assert_eq!(rmpi::balanced_dimensions(12)?, [4, 3]);
/// # Ok::<(), rmpi::Error>(())
/// ```
pub fn balanced_dimensions<const N: usize>(ranks: usize) -> Result<[usize; N]> {
    let mut dimensions = [0; N];
    engine::balanced_dimensions(ranks, &mut dimensions)?;
    Ok(dimensions)
}

/// # Topologies
impl Communicator {
    /// Arranges the first ranks in a grid; those left over get `None`. Collective.
    #[track_caller]
    pub fn cartesian(&self, dimensions: &[usize], periodic: &[bool]) -> Result<Option<Cartesian>> {
        let grid = engine::Cartesian::new(dimensions, periodic)?;
        let comm = self.construct("cartesian", self.core().with_cartesian(grid, false))?;
        comm.map(Cartesian::new).transpose()
    }

    /// Makes a graph from each rank's own incoming and outgoing edges. Collective.
    #[track_caller]
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Graph> {
        let graph = DistributedGraph {
            sources: address::ranks(sources.iter().copied())?,
            destinations: address::ranks(destinations.iter().copied())?,
            weights: None,
        };
        let comm = self.construct("graph", self.core().with_adjacent(graph))?;
        Ok(Graph(Communicator::new(comm)))
    }

    /// Makes a graph of all the edges that the ranks give, whichever ranks they join. Collective.
    #[track_caller]
    pub fn graph_from_edges(&self, edges: &[Edge]) -> Result<Graph> {
        let to_core = |edge: &Edge| {
            Ok(engine::Edge {
                source: address::rank(edge.source)?,
                destination: address::rank(edge.destination)?,
                weight: 1,
            })
        };
        let edges: Vec<_> = edges.iter().map(to_core).collect::<Result<_>>()?;
        let comm = self.construct("graph_from_edges", self.core().with_edges(&edges, false))?;
        Ok(Graph(Communicator::new(comm)))
    }
}

impl Cartesian {
    fn new(comm: Comm) -> Result<Cartesian> {
        Ok(Cartesian {
            coordinates: comm.cartesian()?.coordinates(comm.rank())?,
            comm: Communicator::new(comm),
        })
    }

    fn grid(&self) -> &engine::Cartesian {
        self.core().cartesian().expect("it was made with a grid")
    }

    /// The length of each axis.
    pub fn dimensions(&self) -> &[usize] {
        self.grid().dimensions()
    }

    /// Which axes wrap round.
    pub fn periodic(&self) -> &[bool] {
        self.grid().periodic()
    }

    /// Where this rank is.
    pub fn coordinates(&self) -> &[usize] {
        &self.coordinates
    }

    /// Where `rank` is.
    pub fn coordinates_of(&self, rank: usize) -> Result<Vec<usize>> {
        self.grid().coordinates(address::rank(rank)?)
    }

    /// The rank at these coordinates, which wrap round on periodic axes.
    pub fn rank_at(&self, coordinates: &[isize]) -> Result<usize> {
        Ok(self.grid().rank_at(coordinates)?.index())
    }

    /// The source and the destination when data moves `by` steps along `axis`. Past an edge they
    /// are `None`, which sends and receives accept.
    pub fn shift(&self, axis: usize, by: isize) -> Result<(Option<usize>, Option<usize>)> {
        let (source, destination) = self.grid().shift(self.core().rank(), axis, by)?;
        Ok((address::index(source), address::index(destination)))
    }

    /// The line, plane or block through this rank along the axes to `keep`. Collective.
    #[track_caller]
    pub fn subgrid(&self, keep: &[bool]) -> Result<Cartesian> {
        Cartesian::new(self.construct("subgrid", self.core().cartesian_sub(keep))?)
    }
}

impl Graph {
    /// The ranks that send to this one, in the order of the neighbourhood collectives.
    pub fn sources(&self) -> Vec<usize> {
        self.neighbors().0.iter().map(|rank| rank.index()).collect()
    }

    /// The ranks that this one sends to, in the order of the neighbourhood collectives.
    pub fn destinations(&self) -> Vec<usize> {
        self.neighbors().1.iter().map(|rank| rank.index()).collect()
    }

    fn neighbors(&self) -> (&[Rank], &[Rank]) {
        self.core().neighbors().expect("it was made with a graph")
    }
}

impl Deref for Cartesian {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.comm
    }
}

impl Deref for Graph {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.0
    }
}
