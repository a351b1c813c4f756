//! Communicators and collectives, with the production core on the simulated transport.

mod agreement;
mod cases;
mod communicators;
mod mistakes;
mod recovery;
mod scale;
mod topologies;
mod vectors;
