//! The results that `rmpi-bench plot` reads.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::bench_results(bytes));
