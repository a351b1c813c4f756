fn main() {
    rmpi_c_table::build_entries();
}
