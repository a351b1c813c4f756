//! The engine of rmpi: MPI's semantics on bytes and run-time datatypes.
