//! Safe, fast MPI message passing over RDMA, shared memory and TCP.
