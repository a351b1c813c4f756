//! IMB-like MPI benchmarks, written against the rmpi API.
