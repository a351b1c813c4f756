//! The command lines of `rmpirun`, as far as the placement.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpi_fuzz::command_line(bytes));
