//! Prints one of the generated files.

use std::process::ExitCode;

use rmpi_c_table::{Abi, coverage, fortran, header};

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("mpi.h") => print!("{}", header(Abi::Mpich)),
        Some("mpi_abi.h") => print!("{}", header(Abi::Standard)),
        Some("mpif.h") => print!("{}", fortran::include_file()),
        Some("modules.F90") => print!("{}", fortran::modules()),
        Some("entries.f90") => print!("{}", fortran::gfortran_entries()),
        Some("coverage") => print!("{}", coverage()),
        _ => {
            eprintln!(
                "usage: rmpi-c-table mpi.h | mpi_abi.h | mpif.h | modules.F90 | entries.f90 | coverage"
            );
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
