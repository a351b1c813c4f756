use rmpi_c_table::{Abi, fortran};

fn main() {
    fortran::build_library(Abi::Mpich, "librmpi_fortran.so.1", "libmpi.so.12");
}
