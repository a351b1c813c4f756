use rmpi_c_table::{Abi, fortran};

fn main() {
    fortran::build_library(Abi::OpenMpi, "libmpi_mpifh.so.40", "libmpi.so.40");
}
