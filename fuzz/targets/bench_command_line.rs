//! The flags of `rmpi-bench`.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::bench_command_line(bytes));
