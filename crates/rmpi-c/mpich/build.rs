fn main() {
    rmpi_c_table::build_library(rmpi_c_table::Abi::Mpich, "libmpi.so.12");
}
