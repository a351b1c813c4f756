//! The frames between the launcher, a daemon and a rank.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::launcher_frames(bytes));
