//! The greetings and proofs of TCP and verbs.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::handshakes(bytes));
