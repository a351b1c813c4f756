//! Shared-memory, TCP and RDMA verbs transports for rmpi.
