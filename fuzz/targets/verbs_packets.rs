//! The packets of a verbs link.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::verbs_packets(bytes));
