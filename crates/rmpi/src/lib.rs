//! MPI's message passing in safe Rust, over RDMA, shared memory and TCP, with no C library.
//!
//! ```
//! use rmpi::op::Sum;
//!
//! fn main() -> rmpi::Result<()> {
//!     let world = rmpi::init()?;
//!     let (rank, size) = (world.rank(), world.size());
//!
//!     let mut from_left = 0usize;
//!     world.sendrecv(&rank, (rank + 1) % size, &mut from_left, (rank + size - 1) % size)?;
//!     assert_eq!(world.allreduce(&from_left, Sum)?, size * (size - 1) / 2);
//!
//!     let greeting = format!("hello from rank {rank}");
//!     if let Some(greetings) = world.gather_objects(&greeting, 0)? {
//!         println!("{greetings:#?}");
//!     }
//!     Ok(())
//! }
//! ```
//!
//! Start it with `rmpirun -n 4 PROGRAM`. With no launcher it is rank 0 of 1.
//!
//! | To | See |
//! |---|---|
//! | send, receive, and call collectives | [`Communicator`] |
//! | name a rank and a tag | [`Destination`], [`Source`] |
//! | send structs, columns and subarrays | [`Datatype`], [`Data`], [`Shape`] |
//! | send other crates' types | [`Pod`] |
//! | send any serde value | [`Communicator::send_object`] |
//! | reduce | [`op`] |
//! | overlap communication on borrowed buffers | [`Communicator::scope`] |
//! | await communication | [`Request`] |
//! | make any operation non-blocking, in place or persistent | [`Communicator::prepare`] |
//! | arrange ranks | [`Group`], [`Cartesian`], [`Communicator::split`] |
//! | go on after losing a rank | [`Communicator::agree`], [`Communicator::shrink`] |
//! | start more processes, or connect to another job | [`Communicator::spawn`], [`Port`] |
//! | read and write other ranks' memory | [`window`] |
//! | share a communicator with C, Fortran or Python | `Communicator::to_c` and `from_c`, with the feature `c` |
//! | know what cannot go wrong | [`safety`] |
//!
//! This crate only converts arguments and tracks who owns a buffer. MPI's semantics are in
//! `rmpi-core`, which the C interface shares. With the feature `c`, the copy in the C library does the work.

#![warn(missing_docs)]

mod address;
#[cfg(feature = "c")]
mod c;
mod collective;
mod communicator;
mod data;
mod dynamic;
pub mod file;
mod group;
mod kept;
mod message;
mod object;
pub mod op;
mod operation;
mod p2p;
mod panic;
mod persistent;
mod recovery;
mod request;
mod request_set;
pub mod safety;
mod scope;
mod status;
mod topology;
pub mod window;
mod world;

#[cfg(feature = "c")]
use rmpi_bridge::client as engine;
#[cfg(not(feature = "c"))]
use rmpi_core as engine;

pub use address::{Any, Destination, Root, Source};
#[cfg(feature = "c")]
pub use c::CommHandle;
pub use collective::Ragged;
pub use communicator::Communicator;
pub use data::{
    Data, DataMut, Datatype, Dense, Disjoint, Located, Memory, Partition, Pod, Shape, View, ViewMut,
};
pub use dynamic::{Port, Program, parent, spawned};
pub use group::Group;
#[cfg(feature = "half")]
pub use half::{bf16, f16};
pub use message::Message;
/// The version of `ndarray` whose arrays are [`Data`].
#[cfg(feature = "ndarray")]
pub use ndarray;
#[cfg(feature = "complex")]
pub use num_complex::Complex;
pub use object::OBJECT_LIMIT;
pub use operation::{Input, Operation, Output, Prepare};
pub use panic::catch_panic;
pub use persistent::Persistent;
pub use recovery::Agreement;
pub use request::{Report, Request};
pub use request_set::{RequestSet, Wait, wait_all};
pub use rmpi_core::{Error, ErrorClass, Similarity};
/// Where the bytes of an item lie: MPI's derived datatype, with every one of its constructors.
/// Start from [`Datatype::layout`], and apply the result to a slice with [`Shape::from_layout`].
pub use rmpi_datatype::Datatype as Layout;
pub use rmpi_datatype::{DatatypeError as LayoutError, Distribution, ExactSum, Order};
pub use rmpi_macros::Datatype;
pub use scope::{Borrowed, Pending, Scope};
pub use status::Status;
pub use topology::{Cartesian, Edge, Graph, balanced_dimensions};
pub use window::Window;
pub use world::{finalize, init};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the code of `#[derive(Datatype)]` calls.
#[doc(hidden)]
pub mod derive {
    pub use crate::data::{cached_layout, field_layout, pod_field_layout, struct_layout};
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide.md")]
struct Guide;
