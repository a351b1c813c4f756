//! The addresses that TCP and verbs publish.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::cards(bytes));
