//! Hostfiles, rankfiles, the settings file and the schedulers' lists.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::hostfiles(bytes));
