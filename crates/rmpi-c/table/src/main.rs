//! Prints one of the generated files.

use std::process::ExitCode;

use rmpi_c_table::{Abi, coverage, header};

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("mpi.h") => print!("{}", header(Abi::Mpich)),
        Some("mpi_abi.h") => print!("{}", header(Abi::Standard)),
        Some("coverage") => print!("{}", coverage()),
        _ => {
            eprintln!("usage: rmpi-c-table mpi.h | mpi_abi.h | coverage");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
