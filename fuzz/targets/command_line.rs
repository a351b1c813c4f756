//! Command lines, as far as the placement.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rmpirun::fuzzing::command_line(bytes));
