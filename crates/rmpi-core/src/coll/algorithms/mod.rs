//! The algorithms, a file for each collective. Each works for any number of ranks, and knows
//! nothing of hosts or communicators.

pub(super) mod allgather;
pub(super) mod allreduce;
pub(super) mod alltoall;
pub(super) mod barrier;
pub(super) mod broadcast;
mod fold;
pub(super) mod gather;
mod partial;
pub(super) mod reduce;
pub(super) mod reduce_scatter;
pub(super) mod scan;
pub(super) mod scatter;
mod tree;

pub(super) use fold::Fold;
pub(super) use partial::Reduction;
