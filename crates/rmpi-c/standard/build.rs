fn main() {
    rmpi_c_table::build_library(rmpi_c_table::Abi::Standard, "libmpi_abi.so.1");
}
