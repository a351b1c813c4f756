//! PMI-1, the text protocol by which `rmpirun`, Hydra and `srun --mpi=pmi2` start ranks.
//!
//! The line format and the process mapping are public because `rmpirun` serves the other end.

mod client;
mod line;
pub mod mapping;

pub(crate) use client::Client;
pub use line::Line;

/// The longest key.
pub const KEY_LIMIT: usize = 64;
/// The longest value.
pub const VALUE_LIMIT: usize = 1024;
/// The longest line that either end accepts.
pub const LINE_LIMIT: usize = 4096;
