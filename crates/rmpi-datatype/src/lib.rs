//! Layouts, packing and reduction kernels for rmpi.
