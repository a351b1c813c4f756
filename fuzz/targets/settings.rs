//! The value of every setting, among them the string of receive queues.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::settings(bytes));
