//! The heads and offers that engines exchange.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::engine_frames(bytes));
