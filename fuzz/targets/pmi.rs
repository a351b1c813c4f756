//! PMI's lines and its process mapping.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::pmi(bytes));
