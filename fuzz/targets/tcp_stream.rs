//! Frames in a TCP stream.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::tcp_stream(bytes));
