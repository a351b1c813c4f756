//! Runs a Rust test on several MPI ranks.
