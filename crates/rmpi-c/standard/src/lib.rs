//! `libmpi_abi.so.1`: the functions of `rmpi-c`, exported with the types of the MPI 5.0 ABI.
#![allow(unsafe_code)]

#[unsafe(no_mangle)]
static RMPI_STANDARD_ABI: bool = true;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
