//! As much of `rmpi-core` as the crate `rmpi` uses, under the same names and with the same promises.
//! What holds an engine's state is a proxy here, and the rest is the core's own.

pub(crate) mod channel;
pub(crate) mod comm;
pub mod dynamic;
pub mod io;
pub(crate) mod request;
pub mod rma;
pub(crate) mod runtime;

pub use channel::{Channel, Message, Turn};
pub use comm::{Comm, Handle, PersistentCollective};
pub use request::Request;
pub use rmpi_core::{
    Cartesian, Collective, Completion, DistributedGraph, Edge, Error, ErrorClass, Group, Mode,
    Rank, Similarity, Site, State, Status, Tag, balanced_dimensions,
};
pub use runtime::Runtime;
