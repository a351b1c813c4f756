//! The C interface of rmpi, in the MPICH and the standard ABI.
