//! `libmpi_abi.so.1`: the functions of `rmpi-c`, exported with the types of the MPI 5.0 ABI.
#![allow(unsafe_code)]

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
