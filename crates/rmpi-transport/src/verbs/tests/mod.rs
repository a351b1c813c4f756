//! The whole transport on a stand-in device. `ci/checks/verbs` runs it on the kernel's own.

mod cluster;
mod cost;
mod devices;
mod frames;
mod links;
mod newer_ops;
mod remote_memory;
mod stand_in;
mod timeouts;
