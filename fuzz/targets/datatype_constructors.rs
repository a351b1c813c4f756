//! Datatypes made from any arguments.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::datatype_constructors(bytes));
