//! MPI's semantics, once, on bytes and run-time datatypes. The Rust and C interfaces only convert
//! arguments for it, and it reaches devices only through the transport contract.

mod board;
mod coll;
mod comm;
mod diagnosis;
pub mod dynamic;
mod engine;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod ids;
pub mod io;
mod p2p;
pub mod rma;
mod runtime;
pub mod simulation;
mod threads;
mod types;

pub use coll::{Agreement, Collective, PersistentCollective};
pub use comm::{
    Cartesian, Comm, DistributedGraph, Edge, Graph, Group, Similarity, Topology,
    balanced_dimensions,
};
pub use diagnosis::{Call, CallGuard, Site};
pub use error::{Error, ErrorClass, Result};
pub use ids::{Context, Plane, Rank, Tag};
pub use p2p::{Channel, Message, Partitioned, Persistent, SendBuffer, Turn};
pub use rmpi_transport::shm::{Segment, Ticket};
pub use rmpi_transport::{Direction, Peer};
pub use runtime::{
    BiasedLock, Completer, Completion, Exposure, Request, Runtime, State, WindowKey,
};
pub use types::{Members, Mode, Status};

/// The source of the formats that cross `rmpi-bridge`, whose two sides compare a digest of it.
pub const BRIDGED_SOURCE: &str = concat!(include_str!("error.rs"), include_str!("io/hints.rs"));
