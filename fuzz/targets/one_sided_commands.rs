//! The batches that a window serves.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::one_sided_commands(bytes));
