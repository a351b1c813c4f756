fn main() {
    rmpi_c_table::build_library(rmpi_c_table::Abi::OpenMpi, "libmpi.so.40");
}
