//! Datatypes as another rank sends them.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::datatype_encodings(bytes));
