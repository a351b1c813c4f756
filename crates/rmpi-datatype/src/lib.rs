//! Layouts, packing and reduction kernels.
//!
//! A [`Datatype`] says where the bytes of one item lie, a [`Buffer`] puts some items at an address,
//! and an [`Op`] combines two buffers. The bytes of a buffer, in the order of its type map and
//! without the gaps, are its *packed stream*; every offset in this crate counts in that stream, and
//! every displacement counts in memory. Nothing here knows of ranks or messages.
//!
//! The crate is internal to rmpi, and programs use it through the crate `rmpi`. A `Buffer` is a raw
//! pointer whose users must order their accesses, so it and the kernels are hidden.

mod array;
mod buffer;
mod builtin;
mod construct;
mod copy;
mod datatype;
mod error;
mod exact_sum;
mod external32;
mod op;
mod plan;
mod runs;
mod shape;
mod signature;
mod wire;

pub use array::{Distribution, Order};
#[doc(hidden)]
pub use buffer::Buffer;
pub use builtin::Builtin;
pub use construct::MAX_DEPTH;
pub use datatype::{Block, Datatype, Field, Layout};
pub use error::DatatypeError;
pub use exact_sum::ExactSum;
#[doc(hidden)]
pub use op::{BuiltinOp, Op};
pub use runs::{Run, Runs};
pub use signature::Signature;

/// The source of the formats that cross `rmpi-bridge`, whose two sides compare a digest of it.
pub const BRIDGED_SOURCE: &str = concat!(include_str!("builtin.rs"), include_str!("wire.rs"));
