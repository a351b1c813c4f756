//! Procedural macros for rmpi.
